package dev

import (
	"context"
	"slices"

	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/dev/watch"
	"github.com/shipit-k8s/shipit/internal/target"
)

// hookRun is a run of the prepare hooks that no deploy has followed yet.
type hookRun struct {
	after watch.View
	err   error
}

// runHooks runs the prepare hooks, and notes what a person may have saved meanwhile.
func (w *watcher) runHooks(ctx context.Context, a *target.App, edited bool) hookRun {
	before := w.scanner.last
	err := deploy.Prepare(ctx, a)
	after := w.scanner.scan(ctx)
	// Only files count: the deploy reads the inputs of images after the hooks, and so sees any save to those.
	notFile := func(key watch.Key) bool { return key.Kind != watch.File }
	w.duringHooks = w.authors.MaybeEdited(slices.DeleteFunc(after.Changed(before), notFile), edited)
	return hookRun{after, err}
}

// prepareDeploy runs the prepare hooks ahead of a deploy, so that what they write is part of its view.
// The hooks do not run again if they have just run for a sync, and no file has changed since.
func (w *watcher) prepareDeploy(ctx context.Context, a *target.App, edited bool) error {
	run := w.hooksRan
	w.hooksRan = hookRun{}
	if len(a.Config.Hooks.Prepare) == 0 {
		w.duringHooks = nil
		return nil
	}
	if run.after == nil || len(w.duringHooks)+len(w.scanner.last.Changed(run.after)) > 0 {
		run = w.runHooks(ctx, a, edited)
	}
	w.deployed = w.scanner.acceptLast()
	return run.err
}

// prepareSync runs the prepare hooks ahead of a sync, and returns all that has changed once they have run.
func (w *watcher) prepareSync(ctx context.Context, edited bool) ([]watch.Key, error) {
	a, err := target.Open(ctx, w.opts)
	if err != nil {
		return nil, err
	}
	w.hooksRan = w.runHooks(ctx, a, edited)
	return w.hooksRan.after.Changed(w.deployed), w.hooksRan.err
}
