package deploy

import (
	"context"
	"fmt"
	"slices"

	"github.com/shipit-k8s/shipit/internal/backup"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
)

// rollbackData is what a rollback does with the app's data. It is worked out, and confirmed, before the lock is taken.
type rollbackData struct {
	plan.Backups
	history release.History
}

func newRollbackData(
	ctx context.Context, s *target.Session, history release.History, wanted *release.Record, opts RollbackOptions,
) (rollbackData, error) {
	declared, err := s.Backups(history)
	declared.Optional = opts.Force
	data := rollbackData{declared, history}
	if !opts.Restore || err != nil {
		return data, err
	}
	r, err := newRestorer(s, history, RestoreOptions{Timeout: opts.Timeout, Force: opts.Force})
	if err != nil {
		return data, err
	}
	back := s.App.Options.Command(fmt.Sprintf("rollback %d", wanted.Number))
	advice := fmt.Sprintf("`%s` goes back without the data; %s", back, r.listAdvice())
	chosen, err := backup.Replaced(history, wanted.Number)
	if err != nil {
		return data, fmt.Errorf("there is no backup of the data as release %d left it: %w\n  %s", wanted.Number, err,
			advice)
	}
	objects := deployedObjects(release.History{wanted})
	chosen = slices.DeleteFunc(chosen, func(b release.Backup) bool { // Its workload came after that release.
		_, err := backup.Destination(b, declared.Sources, objects)
		return err != nil
	})
	if len(chosen) == 0 {
		return data, fmt.Errorf("no backup was taken when release %d was replaced, or ahead of a later one\n  %s",
			wanted.Number, advice)
	}
	steps, restoration, err := r.prepare(ctx, chosen, objects)
	if err != nil {
		return data, err
	}
	data.Loads = steps.Loads
	return data, opts.Confirm(restoration)
}

// checkStillValid is given the history that was read under the lock.
func (d rollbackData) checkStillValid(now release.History) error {
	if len(d.Loads) == 0 {
		return nil
	}
	return checkSameRelease(d.history, now)
}

// atomicData takes no backup on the way back: the failed deploy has just taken one, and nothing may block the repair.
func atomicData(a *target.App) rollbackData {
	declared := a.DeclaredBackups()
	declared.Skip = true
	return rollbackData{Backups: declared}
}
