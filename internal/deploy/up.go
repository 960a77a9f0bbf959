// Package deploy has the commands that build and change things: up, diff, rollback, down and build.
// up.go is the pipeline, and execute.go applies a plan for both up and rollback.
package deploy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// UpOptions adjust a deploy.
type UpOptions struct {
	Message string
	Timeout time.Duration // zero: deploy.yaml's
	Rebuild bool
	Write   bool
	Atomic  bool
	// From is ENV or ENV:N, the release whose images are deployed in place of a build.
	From string
	// Only limits the deploy to these images and workloads.
	Only      []string
	SkipHooks bool
	// Force overrides protect.
	Force bool
	// OnRollout, if set, is called with each change in the state of a workload that is being waited for.
	OnRollout func(progress.Workload)
}

// Check refuses options that no deploy could succeed with.
func (o UpOptions) Check() error {
	if err := plan.CheckMessage(o.Message); err != nil {
		return target.Usage(err)
	}
	if o.Only != nil && len(o.Only) == 0 { // as from an unset variable, which must not deploy everything
		return target.Usage(errors.New("--only names nothing\n  give images or workloads, as in --only web,worker"))
	}
	return o.checkFrom()
}

// Up builds, imports, applies and waits. It may return a Result along with an error.
func Up(ctx context.Context, opts target.Options, up UpOptions) (*Result, error) {
	if err := up.Check(); err != nil {
		return nil, err
	}
	started := time.Now()
	return withPreparedApp(ctx, opts, up, func(a *target.App) (*Result, error) { return UpOnce(ctx, a, up, started) })
}

// UpOnce is one attempt at Up, after the prepare hooks. started is when the command began.
func UpOnce(ctx context.Context, a *target.App, opts UpOptions, started time.Time) (*Result, error) {
	for overtaken := false; ; {
		result, err := runPipeline(ctx, a, opts, started)
		switch {
		case errors.Is(err, errMoved):
			continue
		case errors.Is(err, target.ErrOvertaken) && !overtaken:
			overtaken = true
		case !errors.Is(err, errBaseReplaced):
			return result, err
		}
		a.Console.Note(err.Error() + ": starting over")
	}
}

func runPipeline(ctx context.Context, a *target.App, opts UpOptions, started time.Time) (result *Result, err error) {
	var resources closers
	defer resources.close()
	run, err := newUpRun(ctx, a, opts, newClock(started), false) // render, place, start to connect
	if err != nil {
		return nil, err
	}
	resources.add(run.close)
	ctx, lock, err := run.session.Lock(ctx, "up")
	if err != nil {
		return nil, err
	}
	resources.add(lock.Release)
	defer func() {
		err = rootCause(ctx, err)
		if result == nil {
			err = lock.Unrecorded(err)
		}
	}()
	run.clock.lap("lock")

	found, err := run.survey(ctx, lock.Pending()) // records, live objects, inputs, git
	if err != nil {
		return nil, err
	}
	source := run.sourceCheck(ctx, found.state)
	images, err := run.shipImages(ctx, found, source, lock.Take) // build, upload, create a missing namespace, tag
	if err != nil {
		return nil, err
	}
	facts, err := run.facts(ctx, found, images) // render with the tags
	if err != nil {
		return nil, err
	}
	p, err := checkedPlan(ctx, run.session, facts, facts.Hooks.Running(plan.Pre).Hooks(), run.clock) // dry run
	if err != nil {
		return nil, err
	}
	apply, err := run.applyOptions(p, found.origin, source, lock)
	if err != nil {
		return nil, err
	}
	if err := run.tree.Manifests.SaveGenerated(ctx); err != nil {
		return nil, err
	}
	run.noteManifestSecrets(p)
	result, history, err := run.releaser().release(ctx, p, apply) // record, hooks, apply, wait, prune
	if result != nil {
		result.Selected = run.selected.images()
	}
	if stopped, ok := errors.AsType[*Stopped](err); ok && opts.Atomic && ctx.Err() == nil {
		return run.undo(ctx, *result, *stopped, history, lock)
	}
	if err == nil && facts.Taken == nil { // a part has not deployed all that the charts gave
		postpone(a.Console, "storing the charts' output", run.tree.Manifests.SaveRenders(ctx))
	}
	if err == nil && opts.Write {
		if err := run.tree.Manifests.Write(ship.Refs(facts.Images)); err != nil {
			return result, fmt.Errorf("the deploy succeeded, but --write did not: %w", err)
		}
	}
	return result, err
}

// withPreparedApp runs the prepare hooks and then do, for a command that needs the cluster.
func withPreparedApp[T any](ctx context.Context, opts target.Options, up UpOptions, do func(*target.App) (*T, error)) (*T, error) {
	retry := target.RetryOnSourceChange[T]
	if up.From != "" {
		retry = target.RetryPromotion[T]
	}
	return retry(ctx, opts, func(a *target.App, prepared bool) (*T, error) {
		_, err := a.Cluster()
		if err == nil && !prepared {
			err = a.Prepare(ctx)
		}
		if err != nil {
			return nil, err
		}
		return do(a)
	})
}
