package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
)

// keepCount is how many healthy releases stay.
func keepCount(a *target.App, history release.History) int {
	if a.Config.Keep > 0 {
		return a.Config.Keep
	}
	if last := history.Last(); last != nil && last.Keep > 0 {
		return last.Keep
	}
	return config.DefaultKeep
}

// postpone reports an error of the clean-up, which does not fail a deploy: the next one tries again.
func postpone(console target.Console, what string, err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		console.Warn(fmt.Sprintf("%s is left for the next deploy: %v", what, err))
	}
}

// cleanUp removes all that neither the kept releases nor live pods need: records, images, snapshots,
// and what hooks left. It returns the history as it is afterwards.
func (e executor) cleanUp(ctx context.Context, p plan.Plan, before release.History) release.History {
	history := before.Clone()
	inUse, err := e.storage.FillInUse(ctx, history)
	kept := plan.KeptWith(history, e.opts.keep, inUse)
	if err != nil { // any of them may still run
		postpone(e.console, "removing old releases", err)
		kept = history
	}
	retired := slices.DeleteFunc(history.Kept(), func(r *release.Record) bool { return slices.Contains(kept, r) })
	var work sync.WaitGroup
	work.Go(func() { postpone(e.console, "removing old images", e.storage.KeepOnNodes(ctx, kept, retired)) })
	work.Go(func() { e.storage.KeepLocally(ctx, kept) })
	previous := p.Facts.History.Last()
	if len(p.Facts.Hooks) > 0 || p.HasHelmHooks() || (previous != nil && previous.Status != release.Healthy) {
		work.Go(func() { postpone(e.console, "removing the hooks' pods", e.hooks.CleanUp(ctx, namespacesOf(p))) })
	}
	work.Wait()
	if len(history.Backups()) > 0 {
		postpone(e.console, "removing old backups", e.data.trim(ctx, history, kept))
	}
	// Retire the records last. If this deploy is killed before then, the next one still knows which nodes to clean up.
	postpone(e.console, "removing old records", e.retire(ctx, history, kept, retired))
	return history
}

func (e executor) retire(ctx context.Context, history, kept, retired release.History) error {
	for _, record := range retired {
		if err := e.records.Retire(ctx, record); err != nil {
			return err
		}
	}
	for _, record := range history[:max(0, len(history)-plan.HistoryLength)] {
		if !slices.Contains(kept, record) {
			if err := e.records.Forget(ctx, record); err != nil {
				return err
			}
		}
	}
	return e.records.Sweep(ctx, history)
}
