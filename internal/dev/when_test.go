package dev

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

func TestFoldersBehindLinksAreWatchedForWhen(t *testing.T) {
	root := realpath.Resolve(t.TempDir())
	db, shared := filepath.Join(root, "db"), filepath.Join(root, "shared")
	err := errors.Join(os.Mkdir(db, 0o755), os.Mkdir(shared, 0o755),
		os.Symlink(shared, filepath.Join(db, "link")), os.Symlink(db, filepath.Join(shared, "cycle")))
	if err != nil {
		t.Fatal(err)
	}
	if got := foldersBelow(t.Context(), db, map[string]bool{}); !slices.Equal(got, []string{db, shared}) {
		t.Errorf("got %v", got)
	}
}
