package config

import (
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

type backupSpec struct {
	position
	In        text `key:"in" doc:"The workload that holds the data, such as statefulset/db."`
	Container text `key:"container" doc:"Its container. Default: the pod's default one, else its first."`
	Dump      text `key:"dump" raw:"" doc:"A shell command, run in that container, that prints the data."`
	Restore   text `key:"restore" raw:"" doc:"A shell command, run in that container, that loads the data from its standard input."`
}

// Backup says how one part of the app's data is dumped and restored.
type Backup struct{ Name, In, Container, Dump, Restore string }

// backups are sorted by name.
func (r *resolver) backups(specs map[string]backupSpec) (backups []Backup) {
	for name, s := range sorted(specs) {
		b := Backup{name, r.word("in", s.In), r.word("container", s.Container), s.Dump.Value, s.Restore.Value}
		switch {
		case name == "" || Label(name) != strings.ReplaceAll(name, "_", "-"): // it becomes part of a file's name
			r.fail(s.Line,
				"a backup cannot be called %q\n  use lower-case letters and digits, with hyphens between them", name)
		case !s.In.given() || b.In != "" && !strings.Contains(b.In, "/"):
			r.fail(s.Line, "the backup %s needs a workload with its kind\n  name it as in `in: statefulset/db`", name)
		case strings.TrimSpace(b.Dump) == "":
			r.fail(s.Line, "the backup %s has no dump\n  give a command that prints the data, as in `dump: pg_dump -Fc shop`", name)
		case strings.TrimSpace(b.Restore) == "":
			r.fail(s.Line,
				"the backup %s has no restore\n  give a command that reads the dump from its standard input", name)
		}
		backups = append(backups, b)
	}
	return backups
}

func (r *resolver) backupDir(t text) string {
	dir := r.path(t)
	if dir != "" && realpath.Within(dir, r.dir) {
		r.fail(t.Line, "backupDir cannot be a folder that holds deploy.yaml\n  give the backups a folder of their own")
	}
	return dir
}
