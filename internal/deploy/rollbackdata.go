package deploy

import (
	"context"
	"fmt"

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
	chosen, err := data.replaced(wanted)
	if err != nil {
		back := s.App.Options.Command(fmt.Sprintf("rollback %d", wanted.Number))
		return data, fmt.Errorf("%w\n  `%s` goes back without the data\n  %s", err, back, r.listAdvice())
	}
	steps, restoration, err := r.prepare(ctx, chosen, deployedObjects(release.History{wanted}))
	if err != nil {
		return data, err
	}
	data.Loads = steps.Loads
	if wanted == history.Current() {
		s.App.Console.Note(fmt.Sprintf("the code stays that of release %d, and only the data goes back", wanted.Number))
	} else {
		s.App.Console.Note(fmt.Sprintf("the code goes back to release %d", wanted.Number))
	}
	return data, opts.Confirm(restoration)
}

// replaced returns the backups of the data as a release left it, or an error if there are none, or not all.
func (d rollbackData) replaced(wanted *release.Record) ([]release.Backup, error) {
	objects := deployedObjects(release.History{wanted})
	chosen, err := backup.Replaced(d.history, wanted.Number, func(source release.Source) bool {
		_, err := backup.Destination(release.Backup{Source: source}, d.Sources, objects)
		return err == nil // Otherwise its workload came after that release.
	})
	if err != nil {
		return nil, fmt.Errorf("there is no backup of the data as release %d left it\n  %w", wanted.Number, err)
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no backup was taken when release %d was replaced, or ahead of a later one", wanted.Number)
	}
	return chosen, nil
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
