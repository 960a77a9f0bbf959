package deploy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/prune"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
)

// inheritingHolders finds the new workloads with backups that get a claim which exists already.
func inheritingHolders(ctx context.Context, s *target.Session, p plan.Plan) (found []manifest.Key, _ error) {
	for _, holder := range p.NewHolders() {
		workload := p.Wanted()[holder.Workload.Key]
		claims, err := prune.Pruner{Objects: s.Objects}.ClaimsOf(ctx, workload)
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		if len(claims) > 0 || p.MountsLiveClaim(workload) {
			found = append(found, holder.Workload.Key)
		}
	}
	return found, nil
}

// noteBackupsNotTaken tells the user of the sources that have no pod to dump before the release starts. It returns the
// names of those that may have data all the same.
func (e executor) noteBackupsNotTaken(p plan.Plan) (missed []string) {
	for _, holder := range p.NewHolders() {
		switch {
		case !slices.Contains(p.Facts.Backups.Inheriting, holder.Workload.Key):
			e.console.Note(fmt.Sprintf("no backup of %s was taken: %s is new", holder.Name, holder.Workload))
		case p.HasPreHooks(): // The step ahead of the hooks takes one, or records that it is missed.
			e.console.Warn(fmt.Sprintf("%s starts on a kept volume, and %s can only be backed up once it runs",
				holder.Workload, holder.Name))
		default:
			e.console.Warn(fmt.Sprintf("no backup of %s was taken: %s was not running, and starts on a kept volume",
				holder.Name, holder.Workload))
			missed = append(missed, holder.Name)
		}
	}
	for _, source := range p.Facts.Backups.Sources {
		if _, err := plan.FindHolder(source, plan.RefsOf(p.Changes)); err != nil && p.HasPreHooks() {
			e.console.Warn(fmt.Sprintf("no backup of %s was taken: --only leaves out the new %s", source.Name, source.In))
			missed = append(missed, source.Name)
		}
	}
	return missed
}

// workloadsOf has each workload once.
func workloadsOf(holders []plan.Holder) (refs []manifest.Ref) {
	for _, holder := range holders {
		if !slices.Contains(refs, holder.Workload) {
			refs = append(refs, holder.Workload)
		}
	}
	return refs
}

// startStopped starts the holders that the user has stopped, since a dump or a restore needs their pods. It returns
// those that it has started, with an error too. One that does not become ready counts as down, and is no error.
func (k keeper) startStopped(ctx context.Context, history release.History, holders []plan.Holder, purpose string) ([]manifest.Ref, error) {
	workloads, err := k.pauser(history).Lend(ctx, workloadsOf(holders))
	started := manifest.RefsOf(workloads)
	if err != nil || len(started) == 0 {
		return started, err
	}
	console := k.session.App.Console
	console.Note("starting " + listRefs(started) + " for the " + purpose)
	if err := k.await(ctx, history, workloads); err != nil && ctx.Err() == nil {
		cause, _, _ := strings.Cut(err.Error(), "\n") // Its advice is for a failed deploy.
		console.Warn(cause)
	}
	return started, ctx.Err()
}

// stopAgain stops those of the workloads that startStopped has started, in this command or in one that was killed.
func (k keeper) stopAgain(ctx context.Context, history release.History, workloads []manifest.Ref) error {
	undoing, cancel := kube.Afterwards(ctx)
	defer cancel()
	stopped, err := k.pauser(history).TakeBack(undoing, workloads)
	if refs := manifest.RefsOf(stopped); len(refs) > 0 && err == nil && ctx.Err() == nil {
		k.session.App.Console.Note("stopping " + listRefs(refs) + " again")
		err = k.pauser(history).AwaitStopped(ctx, refs, k.timeout)
	}
	if err != nil {
		return fmt.Errorf("stopping %s again: %w", listRefs(workloads), err)
	}
	return nil
}

// await waits for workloads that have just been started.
func (k keeper) await(ctx context.Context, history release.History, started []*manifest.Object) error {
	facts, err := k.session.FactsOf(ctx, history, cmp.Or(history.Current(), history.Last()))
	if err != nil {
		return err
	}
	waiting := operation{session: k.session, opts: OperateOptions{Timeout: k.timeout}, facts: facts, result: &Operated{}}
	return waiting.await(ctx, started)
}
