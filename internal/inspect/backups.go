package inspect

import (
	"cmp"
	"context"

	"github.com/shipit-k8s/shipit/internal/backup"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Backup is a backup as `backup --list` shows it.
type Backup struct {
	release.Backup
	// Here says that its file is on this machine.
	Here bool `json:"here"`
}

// Backups lists those that the releases record, and those in this machine's folder, oldest first.
func Backups(ctx context.Context, s *target.Session) ([]Backup, error) {
	history, err := s.Records.History(ctx)
	if err != nil {
		return nil, err
	}
	declared, err := s.Backups(history)
	if err != nil {
		return nil, err
	}
	folder, err := s.BackupFolder(declared.Dir)
	if err != nil {
		return nil, err
	}
	stored, unusable, err := folder.List()
	for _, problem := range unusable {
		s.App.Console.Warn(problem.Error())
	}
	listed := []Backup{}
	for _, b := range backup.Merge(history.Backups(), stored) {
		b, here := folder.Locate(b)
		listed = append(listed, Backup{b, here})
	}
	return listed, err
}

// checkBackups runs no dump, which may take long.
func (d *doctor) checkBackups(ctx context.Context) {
	declared := d.app.DeclaredBackups()
	if len(declared.Sources) == 0 || d.session == nil || d.tree == nil {
		return
	}
	folder, err := d.session.BackupFolder(declared.Dir)
	if err = cmp.Or(err, backup.CheckSources(declared.Sources, d.draft),
		d.session.CheckBackupFolder(declared.Dir)); err != nil {
		d.add(ctx, failed("backups", err, "correct `backups` in deploy.yaml"))
		return
	}
	d.add(ctx, passed("backups", "they go to %s", folder.Path()))
}

// noteHalfRestored notes the workloads whose data a restore has begun to overwrite, and has not finished.
func (h *Health) noteHalfRestored(facts plan.Facts) {
	unfinished := facts.History.Restoring()
	if unfinished == nil || !unfinished.Loading {
		return
	}
	for _, b := range unfinished.Backups {
		holder, err := backup.Destination(b, facts.History.Last().Sources, manifest.RefsOf(facts.Manifests))
		h.note(holder.Workload.Key, err != nil, "the restore of "+b.Name+" has not finished")
	}
}
