package dev

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/dev/filesync"
	"github.com/shipit-k8s/shipit/internal/dev/watch"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// rebuilds is what `dev` remembers of the builds for syncs, from one deploy to the next.
type rebuilds struct {
	// latest has the newest build of each image with `sync: restart`, which at first is the deployed one.
	latest map[string]release.Image
	// unsynced has the saved files of each image whose last build has failed or was outdated.
	unsynced map[string][]string
	// outdated names the images whose last build a save has cancelled, or whose `prepare` has failed. The next sync builds them.
	outdated []string
}

// onlyVerbose drops a build's progress, which belongs to the board of a deploy.
type onlyVerbose struct {
	progress.Discard
	to progress.Reporter
}

func (v onlyVerbose) Verbose(source, line string) { v.to.Verbose(source, line) }

// rebuild builds images at the same time, and syncs each as soon as it is built. saved has each one's changed files.
// A failed build is only reported. An error says why a deploy is needed.
func (d *development) rebuild(ctx context.Context, saved map[string][]string) error {
	state := &d.rebuilds
	for _, name := range state.outdated {
		saved[name] = slices.Clone(saved[name])
	}
	var names []string
	state.outdated = nil
	for _, name := range slices.Sorted(maps.Keys(saved)) {
		state.unsynced[name] = sortedSet(append(saved[name], state.unsynced[name]...))
		if d.watcher.scanner.images[name].unprepared {
			state.outdated = append(state.outdated, name)
		} else {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	built, failures := make([]release.Image, len(names)), make([]error, len(names))
	var building sync.WaitGroup
	for i, name := range names {
		running, paths := state.latest[name], state.unsynced[name]
		d.events.Building(name)
		building.Go(func() { built[i], failures[i] = d.rebuildImage(ctx, running, paths) })
	}
	building.Wait()
	written := d.watcher.scanner.scan(ctx).Written(d.watcher.deployed)
	var needsDeploy error
	for i, name := range names {
		_, outdated := errors.AsType[*project.ChangedError](failures[i])
		_, buildFailed := errors.AsType[*ship.ImageError](failures[i])
		// No later scan shows a change for a save that was undone, or for a temporary file that has cancelled the build.
		if key := (watch.Key{Kind: watch.Image, Name: name}); outdated || slices.Contains(written, key) {
			d.watcher.duringDeploy = append(d.watcher.duringDeploy, key)
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case failures[i] == nil:
			state.latest[name] = built[i]
			delete(state.unsynced, name)
		case outdated:
			state.outdated = append(state.outdated, name)
		case buildFailed:
			d.events.SyncFailed(failures[i])
		default:
			needsDeploy = failures[i]
		}
	}
	d.keepBuilds(ctx, slices.Collect(maps.Values(state.latest)))
	return needsDeploy
}

func (d *development) rebuildImage(ctx context.Context, running release.Image, paths []string) (release.Image, error) {
	a, began := d.session.App, time.Now()
	platforms, err := ship.PlatformsOf(running)
	if err != nil {
		return running, err
	}
	options := a.BuilderOptions()
	options.Report = onlyVerbose{to: a.Console}
	builder, err := ship.NewBuilder(d.watcher.scanner.tree, options)
	if err != nil {
		return running, err
	}
	defer builder.Close()
	image, err := builder.Build(ctx, ship.Request{Name: running.Name, Targets: ship.Targets{Platforms: platforms}}, nil)
	if err == nil {
		err = builder.CheckUnchanged(ctx)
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
func (d *development) keepBuilds(ctx context.Context, images []release.Image) {
	d.keepsBuilds = len(images) > 0
	a := d.session.App
	builder, err := a.NewBuilder(d.watcher.scanner.tree, false)
	if err == nil {
		defer builder.Close()
		err = builder.Store().Keep(ctx, a.LastBuild()+"-dev", ship.Descriptors(images))
	}
	if err != nil && ctx.Err() == nil {
		a.Console.Warn("trimming the local store: " + err.Error())
	}
}
