package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
)

const (
	versionFile = dataDir + "/version"
	notesDir    = dataDir + "/notes"
)

// Migrations run while the previous release is still serving, and a rollback does not undo them. So
// each only adds, and is safe to run twice.
var migrations = []struct {
	what string
	run  func() error
}{
	{"make the folder for notes", func() error { return os.MkdirAll(notesDir, 0o700) }},
	{"add a first note", func() error { return os.WriteFile(notesDir+"/0", []byte("Welcome to notes."), 0o600) }},
}

// dataVersion is the number of migrations that the volume has had.
func dataVersion() (int, error) {
	text, err := os.ReadFile(versionFile)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}

func migrate() error {
	version, err := dataVersion()
	if err != nil {
		return err
	}
	for ; version < len(migrations); version++ {
		fmt.Printf("migration %d: %s\n", version+1, migrations[version].what)
		if err := migrations[version].run(); err != nil {
			return err
		}
		if err := writeWhole(versionFile, []byte(strconv.Itoa(version+1))); err != nil {
			return err
		}
	}
	fmt.Println("the data is at version", version)
	return nil
}

// writeWhole leaves the old file or the new one, never a part.
func writeWhole(path string, data []byte) error {
	partial := dataDir + "/partial-" + rand.Text()
	if err := os.WriteFile(partial, data, 0o600); err != nil {
		return err
	}
	return os.Rename(partial, path)
}
