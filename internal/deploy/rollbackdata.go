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
func rollbackData(
	ctx context.Context, s *target.Session, history release.History, wanted *release.Record, opts RollbackOptions,
) (plan.Backups, error) {
	data, err := s.Backups(history)
	data.Optional = opts.Force
	if !opts.Restore || err != nil {
		return data, err
	}
	r, err := newRestorer(s, history, RestoreOptions{Force: opts.Force})
	if err != nil {
		return data, err
	}
	chosen, err := replacedData(history, wanted, data.Sources)
	if err != nil {
		back := s.App.Options.Command(fmt.Sprintf("rollback %d", wanted.Number))
		return data, fmt.Errorf("%w\n  `%s` goes back without the data\n  %s", err, back, r.listAdvice())
	}
	steps, restoration, err := r.prepare(ctx, chosen, release.History{wanted}.Deployed())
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

// replacedData returns the backups of the data as a release left it, or an error if there are none, or not all.
func replacedData(history release.History, wanted *release.Record, sources []release.Source) ([]release.Backup, error) {
	objects := release.History{wanted}.Deployed()
	chosen, err := backup.Replaced(history, wanted.Number, func(source release.Source) bool {
		_, err := backup.Destination(release.Backup{Source: source}, sources, objects)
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
