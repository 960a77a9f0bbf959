package dev

import (
	"context"
	"path/filepath"
	"slices"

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
	err := a.Prepare(ctx)
	after := w.scanner.scan(ctx)
	isImage := func(name string) bool { return !filepath.IsAbs(name) } // its inputs are read after this
	w.duringHooks = w.authors.MaybeEdited(slices.DeleteFunc(after.Changed(before), isImage), edited)
	return hookRun{after, err}
}

// prepareDeploy runs the prepare hooks ahead of a deploy, so that what they write is part of its view.
// They do not run again for the files that they have just seen.
func (w *watcher) prepareDeploy(ctx context.Context, a *target.App, edited bool) error {
	run := w.hooksRan
	w.hooksRan = (hookRun{})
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

// prepareSync runs the prepare hooks ahead of a sync, which then copies what they have written. It
// returns what has changed besides the files that only they read.
func (w *watcher) prepareSync(ctx context.Context, changed []string, edited bool) ([]string, error) {
	if len(w.scanner.config.Hooks.Prepare) == 0 {
		return changed, nil
	}
	a, err := target.Open(ctx, w.opts)
	if err != nil {
		return nil, err
	}
	w.hooksRan = w.runHooks(ctx, a, edited)
	return slices.DeleteFunc(w.hooksRan.after.Changed(w.deployed), w.scanner.onlyForHooks), w.hooksRan.err
}
