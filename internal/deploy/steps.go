package deploy

import (
	"cmp"
	"context"
	"sync"

	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/ship"
)

// sourceCheck ties tags and the snapshot to what was built. Each function does its work once, on the first call.
type sourceCheck struct {
	// snapshot stores a dirty tree.
	snapshot func() (string, error)
	// unchanged confirms that no file has changed since the survey, the snapshot included.
	unchanged func() error
}

func (r *upRun) sourceCheck(ctx context.Context, state git.State) sourceCheck {
	snapshot := sync.OnceValues(func() (string, error) {
		if r.mode.dryRun() {
			return "", nil
		}
		known := project.KnownSecrets{Masked: r.app.Console.Masked, Objects: r.draft}
		return r.tree.Snapshot(ctx, state, known, r.app.Console.Note)
	})
	return sourceCheck{snapshot, sync.OnceValue(func() error {
		_, snapshotErr := snapshot()
		if err := r.tree.CheckUnchanged(); err != nil {
			return err
		}
		return cmp.Or(r.builder.CheckUnchanged(ctx), snapshotErr)
	})}
}

// upload reuses, promotes or builds each image, and sends it to its destination.
func (r *upRun) upload(ctx context.Context, found survey, source sourceCheck) (ship.Uploaded, error) {
	var to ship.Destination = r.nodes
	if r.app.Config.Mirror {
		to = r.nodes.Mirror()
	}
	if c := r.app.Config; c.Registry != "" {
		to = ship.NewRegistry(ship.RegistryOptions{
			Address: c.Registry, PlainHTTP: c.RegistryInsecure, Store: r.builder.Store(), Report: r.app.Console, DryRun: r.mode.dryRun(),
		})
	}
	requests := r.restoreKept()
	for _, name := range r.selected.images() {
		running, _ := plan.Running(name, found.history, found.live)
		requests = append(requests, ship.Request{
			Name: name, To: to, Targets: r.targets[name], Running: running, Pull: r.tree.Pulled[name] != "",
		})
	}
	defer r.clock.lap("build and import")
	shipper := ship.Shipper{
		Report: r.app.Console, Store: r.builder.Store(), Source: r.builder, State: found.state, History: found.history,
		Rebuild: r.opts.Rebuild, ConnectFirst: r.app.Options.Passwords != nil,
		DuringBuild: func() { _, _ = source.snapshot() }, // unchanged reports its error
		BeforeTag:   source.unchanged,
	}
	if r.promotion == nil {
		shipper.Offers = r.others.offers
		return shipper.Upload(ctx, requests)
	}
	requests, err := r.promotion.offer(ctx, requests, found.state, r.tree.Pulled)
	if err != nil {
		return ship.Uploaded{}, err
	}
	uploaded, err := shipper.Upload(ctx, requests)
	return uploaded, r.promotion.explain(err)
}

// restoreKept asks for the images that --only leaves out, as the current release has them.
func (r *upRun) restoreKept() (requests []ship.Request) {
	for _, image := range r.selected.kept() {
		request := ship.Request{Name: image.Name, To: r.nodes.DestinationOf(image), Targets: r.targets[image.Name], Running: image, Restore: &image}
		if image.Pushed {
			request.To = ship.NewRegistry(ship.RegistryOptions{PlainHTTP: image.PlainHTTP, Store: r.builder.Store(), Report: r.app.Console, DryRun: r.mode.dryRun()})
		}
		requests = append(requests, request)
	}
	return requests
}
