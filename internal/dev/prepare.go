package dev

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/dev/watch"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// maxPrepareRounds bounds how often an image's `prepare` runs for one sync.
const maxPrepareRounds = 3

// PrepareHooksError is the failure of the prepare hooks. Their output has gone to the console.
type PrepareHooksError struct{ error }

func (e PrepareHooksError) Unwrap() error { return e.error }

// hookRun is a run of the prepare hooks that no deploy has followed yet.
type hookRun struct {
	after watch.View
	err   error
}

// runHooks runs the prepare hooks, and notes what a person may have saved meanwhile.
func (w *watcher) runHooks(ctx context.Context, a *target.App, edited bool) hookRun {
	before := w.scanner.last
	err := deploy.Prepare(ctx, a)
	if err != nil {
		err = PrepareHooksError{err}
	}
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

// prepareImages runs the images' own commands ahead of a deploy, so that what they write is part of its view too. Until
// a deploy has said which images --only selects, that is left to the deploy.
func (w *watcher) prepareImages(ctx context.Context, a *target.App, up *deploy.UpOptions) error {
	up.ImagesPrepared = false
	if up.From != "" || w.scanner.err != nil || up.Only != nil && w.released == nil {
		return nil
	}
	tree, names := w.scanner.tree, w.scanner.tree.Images
	if up.Only != nil {
		names = w.released.Selected
	}
	if !slices.ContainsFunc(slices.Collect(maps.Values(a.Config.Images)), hasPrepare) {
		return nil
	}
	err := deploy.PrepareImages(ctx, a, tree, names, up.PrepareMode())
	up.ImagesPrepared = true
	w.scanner.scan(ctx)
	w.deployed = w.scanner.acceptLast()
	return err
}

func hasPrepare(image config.Image) bool { return image.Prepare.Run != "" }

// prepareChanged runs, ahead of a sync, the `prepare` of each image whose command's inputs are among the changes. It
// returns all that has changed once they have run. A failure is only reported, so that it holds up no other image.
func (w *watcher) prepareChanged(ctx context.Context, changed []watch.Key, events DevEvents) ([]watch.Key, error) {
	due := ofPrepare(changed)
	if len(due) == 0 {
		return changed, nil
	}
	a, err := target.Open(ctx, w.opts)
	if err != nil {
		return nil, err
	}
	// A save during a run makes the command due again. One that keeps writing to its own inputs is left to the deploy.
	for range maxPrepareRounds {
		before := w.scanner.last
		for _, key := range due {
			events.Preparing(key.Name)
			err := deploy.PrepareImages(ctx, a, w.scanner.tree, []string{key.Name}, ship.PrepareIfStale)
			if err != nil && ctx.Err() == nil {
				err = fmt.Errorf("%w\n  the pods keep what they have of %s until the next save", err, key.Name)
				events.SyncFailed(&ship.ImageError{Name: key.Name, Err: err})
			}
		}
		after := w.scanner.scan(ctx)
		if due = ofPrepare(after.Changed(before)); len(due) == 0 {
			return watch.Union(changed, after.Changed(w.deployed)), nil
		}
	}
	return nil, errors.New("the inputs of prepare keep changing")
}

func ofPrepare(keys []watch.Key) []watch.Key {
	return slices.DeleteFunc(slices.Clone(keys), func(key watch.Key) bool { return key.Kind != watch.Prepare })
}
