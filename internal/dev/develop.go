package dev

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/synced"
	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/dev/filesync"
	"github.com/shipit-k8s/shipit/internal/dev/forward"
	"github.com/shipit-k8s/shipit/internal/dev/watch"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// lastCheckTimeout bounds the search for synced pods after Ctrl-C.
const lastCheckTimeout = 5 * time.Second

// DevEvents are called as `dev` goes along.
type DevEvents struct {
	Events
	// Forwarding comes after each deploy, with all local ports.
	Forwarding func([]forward.Address)
	// Synced and Health come at any time between Waiting and Changed. A report's paths are relative to deploy.yaml.
	Synced func(filesync.Report)
	Health func([]Workload)
	// Preparing comes between Waiting and Changed, when an image's `prepare` is due ahead of a sync.
	Preparing func(image string)
	// SyncFailed comes between Waiting and Changed, if an image's build or `prepare` fails ahead of a sync. No deploy follows.
	SyncFailed func(error)
	// Building comes between Waiting and Changed, when an image is built for a sync.
	Building func(image string)
	// Exited comes at any time.
	Exited func(Exit)
	// Finishing comes before the deploy with which `dev` ends after a sync.
	Finishing func()
}

// Develop is Watch with forwarded ports and file sync. When ctx ends after a sync, or with a supervisor in a pod,
// it deploys the working tree, and returns the outcome of that.
func Develop(ctx context.Context, opts target.Options, up deploy.UpOptions, controls Controls, events DevEvents) (*deploy.Result, error) {
	opts.Dev = true
	w, err := newWatcher(ctx, opts, up)
	if err != nil {
		return nil, err
	}
	defer w.close()
	w.controls = controls
	if err := checkUnprotected(opts, w.scanner.config); err != nil {
		return nil, err
	}
	d := &development{watcher: w, events: events}
	defer d.ports.Close()
	w.scanner.notifier.OnPath(func(path string) {
		if syncer := d.syncer.Load(); syncer != nil && d.hinting.Load() {
			syncer.Hint(path)
		}
	})
	err = w.run(ctx, up, events.Events, d)
	d.stop()
	d.closeSyncer()
	if !d.leavesChanges(ctx) {
		return nil, err
	}
	events.Finishing()
	up.Rebuild, w.opts.Dev, w.opts.Watching = false, false, false
	return deploy.Up(context.WithoutCancel(ctx), w.opts, up)
}

// development is what `dev` does between two deploys.
type development struct {
	watcher *watcher
	events  DevEvents

	ports  forward.Listeners
	syncer atomic.Pointer[filesync.Syncer]
	// syncable names the images that the last syncer served.
	syncable []string
	// suspended says why there is no syncer.
	suspended error
	// hinting says that an event may start a sync. It is false with prepare hooks, which must run first.
	hinting atomic.Bool
	// beforePause has the inputs that each syncable image's containers had when the deploy began.
	beforePause map[string]*build.Inputs
	stopHealth  func()
	// synced is true from the first write to a pod until a deploy succeeds.
	synced bool

	rebuilds map[string]*rebuild // by the image's name
	// keepsBuilds says that the local store keeps images for the syncer.
	keepsBuilds bool
}

// leavesChanges reports whether a last deploy is needed. It is not if a deploy or a rollback from elsewhere
// has replaced the synced and supervised pods, and it would then undo that.
func (d *development) leavesChanges(ctx context.Context) bool {
	last := d.watcher.released
	if last == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastCheckTimeout)
	defer cancel()
	for _, object := range last.Objects {
		if supervised := manifest.SupervisedImages(object); len(supervised) > 0 {
			live, err := last.Session.Objects.Get(ctx, manifest.RefOf(object))
			if err != nil || slices.Equal(manifest.SupervisedImages(live), supervised) {
				return true
			}
		}
	}
	if !d.synced {
		return false
	}
	pods, err := synced.List(ctx, last.Session.Cluster.Core, last.Objects)
	return err != nil || len(pods) > 0
}

func (d *development) start(ctx context.Context, result *deploy.Result, failure error) {
	if result != nil {
		d.forward(ctx, result)
	}
	if last := d.watcher.released; last != nil {
		d.stopHealth = followHealth(ctx, last.Session, last.Objects, d.events.Health)
	}
	if failed, ofImage := errors.AsType[*ship.ImageError](failure); ofImage && d.syncer.Load() != nil {
		d.resume(ctx, failed.Name)
		return
	}
	d.closeSyncer()
	d.synced = d.synced && failure != nil
	switch {
	case failure != nil:
		d.suspended = errors.New("the last deploy did not succeed")
	case len(d.watcher.duringDeploy) > 0: // the images may or may not have that save
		d.suspended = errors.New("a file was saved during the last deploy")
	default:
		d.suspended = d.startSync(ctx, result)
		if d.suspended != nil && ctx.Err() == nil {
			result.Session.App.Console.Warn("files are not synced: " + d.suspended.Error())
		}
	}
}

// resume goes on syncing after a deploy that has failed at one image, and syncs what was saved along with its edit. An
// image that has failed, or that needs a deploy itself, is not synced again until a deploy succeeds.
func (d *development) resume(ctx context.Context, failed string) {
	d.syncer.Load().Resume()
	d.syncable = slices.DeleteFunc(d.syncable, func(name string) bool {
		saved := watchedImage{inputs: d.watcher.scanner.images[name].deployed, deployed: d.beforePause[name]}
		saved.unprepared = d.watcher.scanner.images[name].unprepared
		changed := len(saved.changedPaths()) > 0 || d.isDue(name)
		return name == failed || changed && d.syncImages(ctx, map[string]watchedImage{name: saved}) != nil
	})
}

func (d *development) forward(ctx context.Context, result *deploy.Result) {
	session := result.Session
	ports, err := forward.Resolve(ctx, session, manifest.RefsOf(result.Objects), session.App.Config.Ports)
	if err == nil {
		var addresses []forward.Address
		addresses, err = d.ports.Set(context.WithoutCancel(ctx), session, ports)
		d.events.Forwarding(addresses)
	}
	if err != nil && ctx.Err() == nil {
		session.App.Console.Warn("a port is not forwarded: " + err.Error())
	}
}

func (d *development) startSync(ctx context.Context, result *deploy.Result) error {
	session, a := result.Session, result.Session.App
	if err := checkUnprotected(a.Options, a.Config); err != nil { // deploy.yaml may have changed
		return err
	}
	history, err := session.Records.History(ctx)
	if err != nil {
		return err
	}
	current := history.Current()
	if current == nil || current.Number != result.Release {
		return filesync.ErrReleaseReplaced
	}
	var images []filesync.Image
	d.syncable, d.rebuilds = nil, map[string]*rebuild{}
	for _, built := range current.Images {
		declared, inputs := a.Config.Images[built.Name], d.watcher.scanner.images[built.Name].deployed
		if !declared.Sync.Enabled || inputs == nil || !slices.Contains(result.Selected, built.Name) {
			continue
		}
		if built.Supervised {
			d.rebuilds[built.Name] = &rebuild{latest: built}
		}
		images = append(images, filesync.Image{Built: built, Inputs: inputs, Settings: declared.Sync, ByCommand: declared.Command != ""})
		d.syncable = append(d.syncable, built.Name)
	}
	if len(images) == 0 {
		return nil
	}
	if d.watcher.scanner.unlistedInputs {
		d.syncable = nil
		return errors.New("an image's command may read any file, so each save is deployed\n  list its inputs in deploy.yaml")
	}
	d.hinting.Store(len(a.Config.Hooks.Prepare) == 0)
	leftOut := func(o *manifest.Object) bool { return result.Taken != nil && !result.Taken[manifest.KeyOf(o)] }
	syncer, err := filesync.Start(ctx, session, filesync.Options{
		Images:  images,
		Objects: slices.DeleteFunc(slices.Clone(result.Objects), leftOut),
		Allowed: func(ctx context.Context) error { return checkMaySync(ctx, session, history) },
		Report: func(report filesync.Report) {
			for i, path := range report.Paths {
				report.Paths[i] = a.Project.Relative(path)
			}
			d.events.Synced(report)
		},
		Exited: d.events.Exited,
	})
	d.syncer.Store(syncer)
	return err
}

func (d *development) sync(ctx context.Context, changed []watch.Key, edited bool) (done bool, reason error) {
	scanner := d.watcher.scanner
	need := decide(d.situation(), changed)
	if !need.deploy && len(scanner.config.Hooks.Prepare) > 0 {
		var err error
		if changed, err = d.watcher.prepareSync(ctx, edited); err != nil {
			return false, nil //nolint:nilerr // the deploy reports the error
		}
		changed = watch.Union(changed, d.watcher.duringDeploy)
		need = decide(d.situation(), changed)
	}
	if !need.deploy {
		changed, err := d.watcher.prepareChanged(ctx, changed, d.events)
		if err != nil {
			return false, err
		}
		need = decide(d.situation(), changed)
	}
	if need.deploy {
		return false, need.reason
	}
	saved := map[string]watchedImage{}
	for _, name := range d.syncable {
		if slices.Contains(need.sync, name) || d.isDue(name) {
			saved[name] = scanner.images[name]
		}
	}
	if err := d.syncImages(ctx, saved); err != nil {
		return false, err
	}
	d.watcher.acceptSync()
	return true, nil
}

func (d *development) isDue(name string) bool { return d.rebuilds[name] != nil && d.rebuilds[name].due }

// syncImages copies what can be copied, and starts the builds of the rest. An error says why a deploy is needed.
func (d *development) syncImages(ctx context.Context, saved map[string]watchedImage) error {
	changes := map[string]filesync.Change{}
	for name, image := range saved {
		paths := image.changedPaths()
		if r := d.rebuilds[name]; r != nil {
			paths = sortedSet(append(paths, r.unsynced...))
			if r.unsynced = paths; r.cancel != nil { // the outdated build ends by itself, and the image is then due
				continue
			}
		}
		changes[name] = filesync.Change{Paths: paths, Inputs: image.inputs}
	}
	toBuild, err := d.syncer.Load().Sync(ctx, changes)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		switch r := d.rebuilds[name]; {
		case r == nil:
		case !slices.Contains(toBuild, name):
			r.unsynced, r.due = nil, false
		case saved[name].unprepared:
			r.due = true
		default:
			d.startBuild(ctx, r, saved[name].inputs)
		}
	}
	return nil
}

// situation gathers what decide needs from the last scan.
func (d *development) situation() situation {
	scanner := d.watcher.scanner
	s := situation{images: map[string]syncableImage{}, deployReads: scanner.deployReads, suspended: d.suspended}
	baseOf := map[string]string{}
	for name, image := range scanner.config.Images {
		for _, base := range image.ImageContexts {
			baseOf[base] = name
		}
	}
	for _, name := range d.syncable {
		image := scanner.images[name]
		readable := scanner.last[watch.Key{Kind: watch.Image, Name: name}].Sum == image.inputs.Hash.String()
		differs := len(image.changedPaths()) > 0 || d.isDue(name)
		s.images[name] = syncableImage{filesChanged: readable && differs, baseOf: baseOf[name]}
	}
	return s
}

func (d *development) closeSyncer() {
	if syncer := d.syncer.Swap(nil); syncer != nil {
		d.synced = syncer.Close() || d.synced
	}
	if d.keepsBuilds {
		d.keepBuilds(context.Background(), nil)
	}
}

func (d *development) stop() {
	d.stopBuilds()
	// The syncer lives on, in case the deploy fails at an image and so changes nothing.
	if syncer := d.syncer.Load(); syncer != nil {
		syncer.Pause()
	}
	d.beforePause = map[string]*build.Inputs{}
	for _, name := range d.syncable {
		d.beforePause[name] = d.watcher.scanner.images[name].deployed
	}
	if d.stopHealth != nil {
		d.stopHealth()
		d.stopHealth = nil
	}
}
