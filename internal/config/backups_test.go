package config

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestBackups(t *testing.T) {
	const content = minimal + `
backups:
  db: {in: sts/db, dump: 'pg_dump ${DB} $$', restore: psql}
backupDir: saved
environments:
  dev: {backups: null, backupDir: null}
  prod: {backups: {db: {container: postgres}}}
`
	c := must(resolve(t, content, "prod"))
	equal(t, c.Backups, []Backup{{"db", "sts/db", "postgres", "pg_dump ${DB} $$", "psql"}})
	equal(t, c.BackupDir, filepath.Join(c.Dir, "saved"))
	c = must(resolve(t, content, "dev"))
	equal(t, c.Backups, nil)
	equal(t, c.BackupDir, "")
}

func TestFaultsInBackups(t *testing.T) {
	for text, want := range map[string]string{
		"backups: {db: {dump: a, restore: b}}":                "needs a workload",
		"backups: {db: {in: db, dump: a, restore: b}}":        "with its kind",
		"backups: {db: {in: sts/db, restore: b}}":             "has no dump",
		"backups: {db: {in: sts/db, dump: a}}":                "has no restore",
		"backups: {db: {in: sts/db, dump: [a], restore: b}}":  "must be",
		"backups: {../db: {in: sts/db, dump: a, restore: b}}": "cannot be called",
		"backupDir: .": "a folder of their own",
	} {
		if _, err := resolve(t, minimal+text, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
