package deploy

import (
	"context"
	"errors"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// runPreHooks runs Helm's pre hooks and then deploy.yaml's, and returns what is left of the plan.
func (e executor) runPreHooks(ctx context.Context, p plan.Plan, record *release.Record) (plan.Plan, error) {
	due := p.Facts.Hooks.Running(plan.Pre).Hooks()
	own := func(p plan.Plan) (plan.Plan, error) {
		if len(due) == 0 {
			return p, nil
		}
		early := p.Early(due)
		return e.afterEarly(ctx, p, early, func(rest plan.Plan) (plan.Plan, error) {
			return rest, early.HookFailed(e.runHooks(ctx, p, plan.Pre, record, rest.Pending()))
		})
	}
	if len(p.PreHooks()) == 0 {
		return own(p)
	}
	early := p.EarlyForHelm()
	return e.afterEarly(ctx, p, early, func(rest plan.Plan) (plan.Plan, error) {
		if err := e.helm.Run(ctx, p.PreHooks(), p.Attempt(), rest.Pending()); err != nil {
			return rest, early.HookFailed(err)
		}
		return own(rest)
	})
}

// afterEarly applies and awaits what may precede the hooks, runs the hooks, and returns what is
// left of the plan. Nothing that was running sees a change: a key that a new workload needs in an
// existing ConfigMap or Secret is added, and removed again if a hook fails.
func (e executor) afterEarly(ctx context.Context, p plan.Plan, early plan.Early, hooks func(plan.Plan) (plan.Plan, error)) (rest plan.Plan, err error) {
	for _, c := range p.Outdated(early.Changes) {
		remove, addErr := e.objects.AddMissingKeys(ctx, c.Live, c.Wanted)
		if addErr != nil {
			return p, addErr
		}
		defer func() {
			if err != nil {
				undoing, cancel := kube.Afterwards(ctx)
				defer cancel()
				err = errors.Join(err, remove(undoing))
			}
		}()
	}
	written, err := e.objects.Apply(ctx, early.Changes, e.opts.cause)
	rest = p.AfterEarly(written)
	if err != nil {
		return rest, err
	}
	if _, err := e.rollouts.Wait(ctx, plan.Objects(early.Changes, written)); err != nil {
		return rest, early.NotReady(err)
	}
	return hooks(rest)
}
