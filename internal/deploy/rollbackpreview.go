package deploy

import (
	"context"
	"fmt"
	"time"

	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
)

// PreviewRollback works out what a rollback would do. It writes nothing to the cluster, not even a lock.
func PreviewRollback(ctx context.Context, opts target.Options, rollback RollbackOptions) (*Preview, error) {
	if err := plan.CheckMessage(rollback.Message); err != nil {
		return nil, target.Usage(err)
	}
	s, err := target.OpenRecords(ctx, opts)
	if err != nil {
		return nil, err
	}
	found, err := s.Records.Overview(ctx)
	if err != nil {
		return nil, err
	}
	if found.Move != nil {
		return nil, fmt.Errorf("%s was interrupted\n  `%s` finishes it", found.Move, opts.Command("fill"))
	}
	wanted, err := findTarget(ctx, s, found.History, rollback)
	if err != nil {
		return nil, err
	}
	facts, err := s.FactsOf(ctx, found.History, wanted)
	if err != nil {
		return nil, err
	}
	rollback.Confirm = func(*Restoration) error { return nil }
	data, err := rollbackData(ctx, s, found.History, wanted, rollback)
	if err != nil {
		return nil, err
	}
	run := rollbackRun{session: s, fleet: s.NewFleet(), clock: newClock(time.Now()), opts: rollback, data: data, dryRun: true}
	defer run.fleet.Close()
	var preview *Preview
	err = run.withImages(ctx, facts, wanted, func(with releaser, facts plan.Facts) error {
		p, err := dryPlan(ctx, s, facts)
		if err != nil {
			return err
		}
		apply := run.applyOptions(ctx, facts.History, wanted)
		preview, err = previewer{s, with.nodes, facts.Manifests}.preview(ctx, p, apply.origin, apply.cause, wanted.Number)
		preview.Kept = append(preview.Kept, sideEffects(ctx, s, p)...)
		preview.Restored = backupsOf(data.Loads)
		preview.NotUndone = notUndone(facts.History, wanted, facts)
		return err
	})
	return preview, err
}
