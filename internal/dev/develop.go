package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/dev/filesync"
	"github.com/shipit-k8s/shipit/internal/dev/forward"
	"github.com/shipit-k8s/shipit/internal/target"
)

// DevEvents are called as `dev` goes along.
type DevEvents struct {
	Events
	// Forwarding comes after each deploy, with all local ports.
	Forwarding func([]forward.Address)
	// Synced and Health come at any time between Waiting and Changed. The paths are relative to deploy.yaml.
	Synced func(filesync.Report)
	Health func([]Workload)
	// Finishing comes before the last deploy.
	Finishing func()
}

// Develop is Watch with forwarded ports and file sync. When ctx ends after a sync, it deploys the
// working tree, and returns the outcome of that.
func Develop(ctx context.Context, opts target.Options, up deploy.UpOptions, events DevEvents) (*deploy.Result, error) {
	w, err := newWatcher(ctx, opts, up)
	if err != nil {
		return nil, err
	}
	defer w.close()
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
	if !d.synced {
		return nil, err
	}
	events.Finishing()
	up.Rebuild = false
	return deploy.Up(context.WithoutCancel(ctx), w.opts, up)
}

// checkUnprotected refuses `protect`, under which only commits are to run.
func checkUnprotected(opts target.Options, c *config.Config) error {
	if !c.Protect {
		return nil
	}
	return fmt.Errorf("%s has `protect`, and `dev` would run files that are not committed\n  name another environment, or deploy with `%s`",
		cmp.Or(c.Environment, c.Name), opts.Command("up"))
}

// development is what `dev` does between two deploys.
type development struct {
	watcher *watcher
	events  DevEvents

	ports    forward.Listeners
	syncer   atomic.Pointer[filesync.Syncer]
	syncable []string // images
	// hinting is false with prepare hooks, which come before each sync.
	hinting    atomic.Bool
	noSyncer   error // why there is none
	stopHealth func()
	// synced is true from the first write to a pod until a deploy succeeds.
	synced bool

	// session and objects are those of the last deploy that got as far as a release.
	session *target.Session
	objects []*manifest.Object
}

func (d *development) start(ctx context.Context, a *target.App, result *deploy.Result, failure error) {
	if result != nil {
		session, err := a.SessionIn(result.Namespace)
		if err != nil {
			return // then nothing was deployed
		}
		d.session, d.objects = session, result.Objects
		d.forward(ctx)
	}
	if d.session != nil {
		d.stopHealth = followHealth(ctx, d.session, d.objects, d.events.Health)
	}
	d.synced = d.synced && failure != nil
	switch {
	case failure != nil:
		d.noSyncer = errors.New("the last deploy did not succeed")
	case len(d.watcher.duringDeploy) > 0: // so it is not certain what the images have
		d.noSyncer = errors.New("it was saved during the last deploy")
	default:
		d.noSyncer = d.startSync(ctx, result)
		if d.noSyncer != nil && ctx.Err() == nil {
			a.Console.Warn("files are not synced: " + d.noSyncer.Error())
		}
	}
}

func (d *development) forward(ctx context.Context) {
	ports, err := forward.Resolve(ctx, d.session, manifest.RefsOf(d.objects), d.session.App.Config.Ports)
	if err == nil {
		var addresses []forward.Address
		addresses, err = d.ports.Set(context.WithoutCancel(ctx), d.session, ports)
		d.events.Forwarding(addresses)
	}
	if err != nil && ctx.Err() == nil {
		d.session.App.Console.Warn("not forwarded: " + err.Error())
	}
}

func (d *development) startSync(ctx context.Context, result *deploy.Result) error {
	a := d.session.App
	if err := checkUnprotected(a.Options, a.Config); err != nil { // deploy.yaml may have changed
		return err
	}
	history, err := d.session.Records.History(ctx)
	if err != nil || history.Current() == nil {
		return err
	}
	var images []filesync.Image
	d.syncable = nil
	for _, built := range history.Current().Images {
		settings, inputs := a.Config.Images[built.Name].Sync, d.watcher.scanner.images[built.Name].deployed
		if settings.Enabled && inputs != nil && slices.Contains(result.Selected, built.Name) {
			images, d.syncable = append(images, filesync.Image{Built: built, Inputs: inputs, Settings: settings}), append(d.syncable, built.Name)
		}
	}
	if len(images) == 0 {
		return nil
	}
	d.hinting.Store(len(a.Config.Hooks.Prepare) == 0)
	selected := slices.DeleteFunc(slices.Clone(d.objects), func(o *manifest.Object) bool { return result.Taken != nil && !result.Taken[manifest.KeyOf(o)] })
	syncer, err := filesync.Start(ctx, d.session, images, selected, func(report filesync.Report) {
		for i, path := range report.Paths {
			report.Paths[i] = a.Project.Relative(path)
		}
		d.events.Synced(report)
	})
	d.syncer.Store(syncer)
	return err
}

func (d *development) sync(ctx context.Context, names []string, edited bool) (done bool, reason error) {
	syncer := d.syncer.Load()
	takesDeploy := func(name string) bool {
		return !slices.Contains(d.syncable, name) && !d.watcher.scanner.onlyForHooks(name)
	}
	switch when := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, whenFact) }); {
	case len(d.syncable) == 0:
		return false, nil
	case when >= 0:
		return false, fmt.Errorf("a hook runs %s changes", names[when])
	case slices.ContainsFunc(names, takesDeploy):
		return false, nil
	case syncer == nil:
		return false, d.noSyncer
	}
	names, err := d.watcher.prepareSync(ctx, names, edited)
	if err != nil || slices.ContainsFunc(names, takesDeploy) {
		return false, nil // the deploy reports the error
	}
	changed, now := map[string][]string{}, map[string]*build.Inputs{}
	for _, name := range names {
		for other, image := range d.session.App.Config.Images {
			if slices.Contains(slices.Collect(maps.Values(image.ImageContexts)), name) {
				return false, fmt.Errorf("%s is built on %s", other, name)
			}
		}
		image := d.watcher.scanner.images[name]
		changed[name], now[name] = image.changedPaths(), image.inputs
		if len(changed[name]) == 0 || d.watcher.scanner.last[name].Sum != image.inputs.Hash.String() {
			return false, nil // its arguments have changed, or it cannot be read
		}
	}
	reason = syncer.Sync(ctx, changed, now)
	return reason == nil, reason
}

func (d *development) stop() {
	if syncer := d.syncer.Swap(nil); syncer != nil {
		d.synced = syncer.Close() || d.synced
	}
	if d.stopHealth != nil {
		d.stopHealth()
		d.stopHealth = nil
	}
}
