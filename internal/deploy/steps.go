package deploy

import (
	"cmp"
	"context"
	"sync"

	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/plan"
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
		if r.dryRun {
			return "", nil
		}
		return r.tree.Snapshot(ctx, state, r.app.Console.Warn)
	})
	return sourceCheck{snapshot, sync.OnceValue(func() error {
		_, snapshotErr := snapshot()
		if err := r.tree.CheckUnchanged(); err != nil {
			return err
		}
		return cmp.Or(r.builder.CheckUnchanged(ctx), snapshotErr)
	})}
}

// shipImages gets every image built, uploaded and tagged. It calls takeLock before the first tag, or else at the end.
func (r *upRun) shipImages(ctx context.Context, found survey, source sourceCheck, takeLock func() error) ([]ship.Result, error) {
	var to ship.Destination = r.nodes
	if c := r.app.Config; c.Registry != "" {
		to = ship.NewRegistry(ship.RegistryOptions{
			Address: c.Registry, PlainHTTP: c.RegistryInsecure, Store: r.builder.Store(), Report: r.app.Console, DryRun: r.dryRun,
		})
	}
	requests := r.restoreKept()
	for _, name := range r.selected.images() {
		running, _ := plan.Running(name, found.history, found.live)
		requests = append(requests, ship.Request{Name: name, To: to, Targets: r.targets[name], Running: running})
	}
	defer r.clock.lap("tag")
	shipped, err := r.ship(ctx, ship.Shipper{
		Report: r.app.Console, Source: r.builder, State: found.state, History: found.history,
		Rebuild: r.opts.Rebuild, ConnectFirst: r.app.Options.Passwords != nil,
		DuringBuild: func() { _, _ = source.snapshot() }, // unchanged reports its error
		Uploaded:    func() { r.clock.lap("build and import") },
		BeforeTag: func() error {
			if err := source.unchanged(); err != nil {
				return err
			}
			return takeLock()
		},
	}, requests)
	if err != nil {
		return nil, err
	}
	return shipped, takeLock()
}

// restoreKept asks for the images that --only leaves out, as the current release has them.
func (r *upRun) restoreKept() (requests []ship.Request) {
	for _, image := range r.selected.kept() {
		request := ship.Request{Name: image.Name, To: r.nodes, Targets: r.targets[image.Name], Running: image, Restore: &image}
		if image.Pushed {
			request.To = ship.NewRegistry(ship.RegistryOptions{PlainHTTP: image.PlainHTTP, Store: r.builder.Store(), Report: r.app.Console, DryRun: r.dryRun})
		}
		requests = append(requests, request)
	}
	return requests
}
