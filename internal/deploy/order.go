package deploy

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// applySteps writes the plan's changes in their order. The outcome says how far it came, with an error too.
func (e executor) applySteps(ctx context.Context, p plan.Plan, record release.Record) (done outcome, err error) {
	done = outcome{record: &record, changed: true}
	written := manifest.Set{}
	defer func() { done.objects = plan.Objects(p.Changes, written) }()
	for _, step := range p.Steps() {
		if len(step.Await) > 0 {
			if done.workloads, err = e.rollouts.Wait(ctx, plan.Objects(step.Await, written)); err != nil {
				return done, step.NotReady(err)
			}
		}
		for _, note := range step.Notes {
			e.console.Note(note)
		}
		if len(step.Remove) > 0 {
			if record, err = e.pruneFirst(ctx, step.Remove, record); err != nil {
				return done, err
			}
		}
		objects, err := e.objects.Apply(ctx, step.Changes, e.opts.cause)
		maps.Copy(written, objects)
		if err != nil {
			return done, err
		}
	}
	return done, nil
}

// pruneFirst deletes the objects that are in the way of a change, with the same care for data as any pruning.
func (e executor) pruneFirst(ctx context.Context, refs []manifest.Ref, record release.Record) (release.Record, error) {
	decisions, err := e.pruner.Leftovers(ctx, refs, nil)
	if err != nil {
		return record, err
	}
	if kept := decisions.Kept(); len(kept) > 0 {
		return record, fmt.Errorf("%s is in the way, but is kept: %s\n  to delete it anyway, before you deploy again: %s", kept[0], kept[0].Reason, kept[0].DeleteCommand())
	}
	for _, d := range decisions.With(plan.Delete) {
		record.Changes = append(slices.Clip(record.Changes), release.Change{Key: d.Key, Action: string(plan.Prune)})
	}
	return record, e.pruner.Delete(ctx, decisions)
}
