package deploy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shipit-k8s/shipit/internal/plan"
)

// buildAttempts bounds how often a deploy starts over because files changed under it.
const buildAttempts = 3

// UpOptions adjust a deploy.
type UpOptions struct {
	Message string
	Timeout time.Duration // zero: deploy.yaml's
	Rebuild bool
	Write   bool
	Atomic  bool
}

// Up builds, imports, applies and waits. It may return a Result along with an error.
func Up(ctx context.Context, opts Options, up UpOptions) (*Result, error) {
	if err := plan.CheckMessage(up.Message); err != nil {
		return nil, Usage(err)
	}
	clock := newClock()
	return steadily(ctx, opts, func(a *App) (*Result, error) { return a.up(ctx, up, clock) })
}

// steadily starts over when the source changes during a build.
func steadily[T any](ctx context.Context, opts Options, do func(*App) (*T, error)) (*T, error) {
	opts.Password = askOnce(opts.Password)
	prepared := false
	for attempt := 1; ; attempt++ {
		a, err := Open(ctx, opts)
		if err != nil {
			return nil, err
		}
		if prepared { // or simultaneous deploys from one folder would keep touching each other's files
			a.Config.Hooks.Prepare = nil
		}
		result, err := do(a)
		if !errors.Is(err, errMoved) {
			return result, err
		}
		if attempt == buildAttempts {
			return nil, fmt.Errorf("%w, in each of %d tries\n  stop what keeps writing there, or leave it out with .dockerignore", err, attempt)
		}
		prepared = errors.Is(err, errTouched)
		opts.Console.Note(err.Error() + ": starting over")
	}
}

func (a *App) up(ctx context.Context, opts UpOptions, clock *clock) (result *Result, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d, err := a.begin(ctx, opts, clock) // prepare hooks, overlay, placement
	if err != nil {
		return nil, err
	}
	defer d.close()
	if ctx, err = d.lock(ctx, "up"); err != nil {
		return nil, err
	}
	defer func() { err = explain(ctx, err) }()
	clock.lap("lock")
	if err := d.survey(ctx); err != nil { // records, live objects, inputs, git
		return nil, err
	}
	if err := d.shipImages(ctx); err != nil { // build, import, tag
		return nil, err
	}
	p, err := d.plan(ctx) // render with the tags, dry run
	if err != nil {
		return nil, err
	}
	order, err := d.order(ctx, p)
	if err != nil {
		return nil, err
	}
	result, err = d.carryOut(ctx, p, order) // record, hooks, apply, wait, prune
	if err != nil && opts.Atomic && ctx.Err() == nil {
		return result, d.undo(ctx, err, order.timeout)
	}
	if err == nil && opts.Write {
		err = d.write()
	}
	return result, err
}
