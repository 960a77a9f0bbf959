// Package deploy has the commands that build and change things: up, diff, rollback, down and build.
// up.go is the pipeline, and execute.go applies a plan for both up and rollback.
package deploy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/lock"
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
	// ImagesPrepared says that the caller has just run the images' `prepare` commands.
	ImagesPrepared bool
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
	started := time.Now()
	result, app, err := withPreparedApp(ctx, opts, up, func(a *target.App) (*Result, error) { return UpOnce(ctx, a, up, started) })
	if err != nil && app != nil {
		runFailedHooks(ctx, app, result, err)
	}
	return result, err
}

// UpOnce is one attempt at Up, after the prepare hooks. started is when the command began.
func UpOnce(ctx context.Context, a *target.App, opts UpOptions, started time.Time) (*Result, error) {
	clock := newClock(started)
	rendered, err := render(ctx, a, opts)
	if err != nil {
		return nil, err
	}
	if rendered, err = moveIfDue(ctx, rendered, opts); err != nil {
		return nil, err
	}
	clock.lap("render")
	run, err := newUpRun(ctx, rendered, opts, clock, deploying)
	if err != nil {
		return nil, err
	}
	defer run.close()
	var result *Result
	err = hold(ctx, run.session, run.holder, func(ctx context.Context) error {
		clock.lap("lock")
		staged, err := run.stage(ctx, false)
		if err == nil {
			result, err = run.release(ctx, staged)
		}
		return err
	})
	if errors.Is(err, lock.ErrNoNamespace) {
		clock.lap("lock")
		return run.deployToNewNamespace(ctx)
	}
	return result, err
}

// staged is a deploy whose images have reached their destination, and have no tag yet.
type staged struct {
	found    survey
	source   sourceCheck
	uploaded ship.Uploaded
}

// stage reads the records and the working tree, checks the manifests, and builds and uploads the images. It changes
// no object and no tag.
func (r *upRun) stage(ctx context.Context, noNamespace bool) (staged, error) {
	found, err := r.survey(ctx, noNamespace)
	if err != nil {
		return staged{}, err
	}
	source := r.sourceCheck(ctx, found.state)
	uploaded, err := r.upload(ctx, found, source)
	return staged{found, source, uploaded}, err
}

// release tags the images, makes and checks the plan, and carries it out. The caller holds the lock.
func (r *upRun) release(ctx context.Context, staged staged) (*Result, error) {
	facts, err := r.facts(ctx, staged)
	if err != nil {
		return nil, err
	}
	p, err := checkedPlan(ctx, r.session, facts, r.clock)
	if err != nil {
		return nil, adviseOnChartFields(err, facts)
	}
	apply, err := r.applyOptions(p, staged)
	if err != nil {
		return nil, err
	}
	if err := r.saveGenerated(ctx, p); err != nil {
		return nil, err
	}
	r.noteManifestSecrets(p)
	warnOfSideEffects(ctx, r.session, p)
	result, history, err := r.releaser().release(ctx, p, apply)
	if result != nil {
		result.Selected = r.selected.images()
	}
	if stopped, ok := errors.AsType[*Stopped](err); ok && r.opts.Atomic && ctx.Err() == nil {
		return r.undo(ctx, *result, *stopped, p.Facts, history)
	}
	if err == nil {
		r.finishCharts(ctx, p)
	}
	if err == nil && r.opts.Write {
		if err := r.tree.Manifests.Write(ship.Refs(facts.Images)); err != nil {
			return result, fmt.Errorf("the deploy succeeded, but --write did not: %w", err)
		}
	}
	return result, err
}
