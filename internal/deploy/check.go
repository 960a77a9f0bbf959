package deploy

import (
	"cmp"
	"context"
	"errors"

	"github.com/shipit-k8s/shipit/internal/cluster/prune"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// checkedPlan makes the plan of a deploy or a rollback. It creates the namespaces and CRDs that the dry run needs.
func checkedPlan(ctx context.Context, s *target.Session, facts plan.Facts, clock *clock) (plan.Plan, error) {
	defer clock.lap("check")
	p, err := newPlan(ctx, s, facts)
	if err != nil {
		return p, err
	}
	created, err := s.Objects.CreatePrerequisites(ctx, p.WithHookChanges())
	if err != nil {
		return p, err
	}
	p, err = dryRun(ctx, s, p.WithPrerequisites(created))
	if err == nil && p.BacksUp() && !p.Idle() && !facts.Backups.Optional {
		err = s.CheckBackupFolder(facts.Backups.Dir)
	}
	if err != nil || s.App.Config.SettleGiven {
		return p, err
	}
	if len(ship.Imported(p.Facts.Images)) > 0 { // the nodes can be asked whether a container listens
		return p, nil
	}
	return p, rollout.CheckAccess(ctx, s.Cluster, s.Owner, p.Facts.Manifests, p.WithNewPods())
}

// newPlan also reads what else the order of the changes depends on, which is usually nothing.
func newPlan(ctx context.Context, s *target.Session, facts plan.Facts) (plan.Plan, error) {
	p, err := plan.New(facts)
	if err != nil {
		return p, err
	}
	if err := p.CheckScaleDown(); err != nil {
		return p, errors.New(s.Cluster.Addressed(err.Error()))
	}
	if p.Facts.Backups.Inheriting, err = inheritingHolders(ctx, s, p); err != nil {
		return p, err
	}
	nearby, err := s.Objects.Nearby(ctx, p.NearbyQuery())
	return p.WithNearby(nearby), err
}

// dryPlan is checkedPlan for a preview: it writes nothing.
func dryPlan(ctx context.Context, s *target.Session, facts plan.Facts) (plan.Plan, error) {
	p, err := newPlan(ctx, s, facts)
	if err != nil {
		return p, err
	}
	return dryRun(ctx, s, p)
}

// dryRun returns the plan with the action that the API server's answer gives each change.
func dryRun(ctx context.Context, s *target.Session, p plan.Plan) (plan.Plan, error) {
	changes, err := s.Objects.Check(ctx, p)
	if err == nil {
		err = prune.Pruner{Objects: s.Objects}.CheckReplacements(ctx, changes)
	}
	if err != nil {
		return p, err
	}
	p = p.WithChanges(changes)
	// The cluster may be as wanted because somebody made it so by hand. Then the current record no
	// longer describes it, and there is a release to record though no object changes.
	if current := p.Facts.History.Current(); p.Idle() && current.Sum != p.Sum() {
		recorded, err := s.FactsOf(ctx, p.Facts.History, current)
		if err != nil {
			return p, err
		}
		drift, err := s.Drift(ctx, recorded)
		p.Supersedes = err != nil || len(drift) > 0 // If the cluster refuses the recorded release, that is not what runs.
	}
	warnOfRemovedCharts(ctx, s, p)
	if p.HasHelmHooks() && !p.Idle() {
		_, err = s.Objects.Check(ctx, p.WithHookChanges())
	}
	return p, cmp.Or(err, ctx.Err())
}
