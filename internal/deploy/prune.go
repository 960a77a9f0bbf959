package deploy

import (
	"context"
	"fmt"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// prune deletes what the manifests no longer have, and returns the record with what is left. If it
// fails, the record is unchanged, and the next deploy tries again.
func (e executor) prune(ctx context.Context, p plan.Plan, record release.Record, history release.History) release.Record {
	decisions, err := e.pruner.Leftovers(ctx, record.Leftovers, plan.Kept(history, e.opts.keep))
	if err == nil {
		err = e.pruner.Delete(ctx, decisions)
	}
	if err != nil {
		postpone(e.console, "pruning", err)
		return record
	}
	for _, d := range decisions.With(plan.Delete) {
		record.Changes = append(slices.Clip(record.Changes), release.Change{Key: d.Key, Action: string(plan.Prune)})
		e.console.Note("pruned " + d.String())
	}
	record.Leftovers = decisions.Kept().Refs()
	for _, d := range decisions.ToReport(p.Facts.History) {
		e.console.Warn(fmt.Sprintf("%s has left the manifests, but is kept: %s\n  %s: %s", d, d.Reason, d.DeleteAdvice(), d.DeleteCommand()))
	}
	return record
}

// pruningUnfinished reports whether an `up` that changes nothing should try to prune again. The kinds that
// are often kept on purpose do not count, or every such `up` would pay for the requests.
func pruningUnfinished(record *release.Record) bool {
	return slices.ContainsFunc(record.Leftovers, func(ref manifest.Ref) bool {
		return !ref.Is(manifest.ConfigMap, manifest.Secret, manifest.ServiceAccount, manifest.Claim, manifest.Volume)
	})
}
