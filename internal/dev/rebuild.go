package dev

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/dev/filesync"
	"github.com/shipit-k8s/shipit/internal/dev/watch"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// rebuild is what `dev` remembers of an image with the supervisor, from one deploy to the next. Only the watcher's
// goroutine uses it.
type rebuild struct {
	// latest is the newest build that the containers have, which at first is the deployed one.
	latest release.Image
	// unsynced has the saved files that neither the containers nor a running build have.
	unsynced []string
	// due says that the next sync includes the image, even if it has not been saved again.
	due bool
	// cancel is nil unless a build runs.
	cancel func()
}

// onlyVerbose drops a build's progress, which belongs to the board of a deploy.
type onlyVerbose struct {
	progress.Discard
	to progress.Reporter
}

func (v onlyVerbose) Verbose(source, line string) { v.to.Verbose(source, line) }

// startBuild builds an image and syncs it in the background, so that saves to the others are served meanwhile.
// A failed build is only reported.
func (d *development) startBuild(ctx context.Context, r *rebuild, atStart *build.Inputs) {
	w, name := d.watcher, r.latest.Name
	running, paths, tree := r.latest, r.unsynced, w.scanner.tree
	building, cancel := context.WithCancel(ctx)
	r.unsynced, r.due, r.cancel = nil, false, cancel
	d.events.Building(name)
	go func() {
		defer cancel()
		built, err := d.rebuildImage(ctx, building, tree, running, paths)
		_, outdated := errors.AsType[*project.ChangedError](err)
		_, buildFailed := errors.AsType[*ship.ImageError](err)
		outdated = outdated || buildFailed && building.Err() != nil
		w.finished <- func() (next trigger) {
			key := watch.Key{Kind: watch.Image, Name: name}
			// No later scan shows a change for a save that was undone, or for a temporary file that has cancelled the build.
			w.scanner.scan(ctx)
			r.unsynced = append(r.unsynced, watchedImage{inputs: w.scanner.images[name].inputs, deployed: atStart}.changedPaths()...)
			if r.cancel, r.due = nil, outdated || len(r.unsynced) > 0; r.due {
				w.duringDeploy = append(w.duringDeploy, key)
			}
			switch {
			case err == nil:
				r.latest, paths = built, nil
			case outdated:
			case buildFailed:
				d.events.SyncFailed(err)
			default:
				d.syncable = slices.DeleteFunc(d.syncable, func(other string) bool { return other == name })
				next = trigger{changed: []watch.Key{key}, edited: true, notSynced: err}
			}
			r.unsynced = append(r.unsynced, paths...)
			if !d.isBuilding() { // another build's image may be in the store, and not yet be known here
				d.keepBuilds(ctx, d.rebuilds)
			}
			return next
		}
	}()
}

// stopBuilds cancels the running builds, and waits for those that are already being synced.
func (d *development) stopBuilds() {
	for _, r := range d.rebuilds {
		if r.cancel != nil {
			r.cancel()
		}
	}
	for d.isBuilding() {
		(<-d.watcher.finished)()
	}
}

func (d *development) isBuilding() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(d.rebuilds)), func(r *rebuild) bool { return r.cancel != nil })
}

// rebuildImage returns a ship.ImageError if the build fails. The end of building stops only the build, and not the sync.
func (d *development) rebuildImage(
	ctx, building context.Context, tree *project.Tree, running release.Image, paths []string,
) (release.Image, error) {
	a, began := d.watcher.released.Session.App, time.Now()
	platforms, err := ship.PlatformsOf(running)
	if err != nil {
		return running, err
	}
	options := a.BuilderOptions()
	options.Report = onlyVerbose{to: a.Console}
	builder, err := ship.NewBuilder(tree, options)
	if err != nil {
		return running, err
	}
	defer builder.Close()
	image, err := builder.Build(building, ship.Request{Name: running.Name, Targets: ship.Targets{Platforms: platforms}}, nil)
	if err == nil {
		err = builder.CheckUnchanged(building)
	}
	if err != nil {
		return running, &ship.ImageError{Name: running.Name, Err: err}
	}
	inputs, err := builder.Inputs(ctx, running.Name, platforms)
	if err != nil {
		return running, err
	}
	built := time.Since(began)
	err = d.syncer.Load().SyncBuilt(ctx, filesync.Rebuilt{Image: image, Inputs: inputs.Own, Paths: paths, Began: began})
	a.Console.Verbose(running.Name, fmt.Sprintf("the build took %.2fs, and the sync %.2fs", built.Seconds(), (time.Since(began)-built).Seconds()))
	return image, err
}

// keepBuilds keeps the images that the next builds are compared with, and lets the local store drop the earlier ones.
func (d *development) keepBuilds(ctx context.Context, of map[string]*rebuild) {
	var images []release.Image
	for _, r := range of {
		images = append(images, r.latest)
	}
	d.keepsBuilds = len(images) > 0
	a := d.watcher.released.Session.App
	builder, err := a.NewBuilder(d.watcher.scanner.tree, false)
	if err == nil {
		defer builder.Close()
		err = builder.Store().Keep(ctx, a.LastBuild()+"-dev", ship.Descriptors(images))
	}
	if err != nil && ctx.Err() == nil {
		a.Console.Warn("trimming the local store: " + err.Error())
	}
}
