package deploy

import (
	"cmp"
	"fmt"
	"os"

	"github.com/shipit-k8s/shipit/internal/backup"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// backupFolders are this machine's, for the two ends of a move.
func (m move) backupFolders(history release.History) (from, to backup.Folder, _ error) {
	declared, err := m.to.Backups(history)
	from, fromErr := m.from.BackupFolder(declared.Dir)
	to, toErr := m.to.BackupFolder(declared.Dir)
	return from, to, cmp.Or(err, fromErr, toErr)
}

func (m move) hasBackups() bool {
	from, _, err := m.backupFolders(nil)
	if err != nil {
		return false
	}
	stored, _, _ := from.List() // What cannot be listed cannot be moved either.
	return len(stored) > 0
}

// moveBackups moves this machine's files, and returns the records in which it has changed a path. A file that stays is
// still found by its record, so a failure does not stop the move.
func (m move) moveBackups(history release.History) (changed release.History) {
	from, to, err := m.backupFolders(history)
	if err != nil { // This machine then cannot have taken one.
		return nil
	}
	if err := to.TakeOver(from); err != nil {
		m.to.App.Console.Warn(fmt.Sprintf("some backups stay in %s\n  %v", from.Path(), err))
	}
	host, _ := os.Hostname()
	for _, record := range history {
		moved := false
		for i, b := range record.Backups {
			if found, _ := to.Locate(b); found.Path != b.Path {
				record.Backups[i].Host, record.Backups[i].Path, moved = host, found.Path, true
			}
		}
		if moved {
			changed = append(changed, record)
		}
	}
	return changed
}
