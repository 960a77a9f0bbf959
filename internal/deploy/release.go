package deploy

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/pause"
	"github.com/shipit-k8s/shipit/internal/cluster/prune"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// releaser connects the executor to the real cluster, nodes and local store. It is the executor's storage.
type releaser struct {
	session  *target.Session
	clock    *clock
	nodeList ship.NodeList
	fleet    *fleet.Fleet
	nodes    *ship.Nodes
	store    *build.Store
}

// release executes a plan, and returns the history with the new release in it. Once the release is
// recorded, there is a Result with an error too.
func (r releaser) release(ctx context.Context, p plan.Plan, opts applyOptions) (*Result, release.History, error) {
	s, console := r.session, r.session.App.Console
	shell := Shell(s.App, s.Owner.Namespace, cmp.Or(opts.origin.Commit, opts.origin.Short()))
	pods := &hook.Pods{Client: s.Objects, Vars: shell.Vars, Wanted: p.Wanted()}
	done, err := executor{
		opts: opts, objects: s.Objects, records: s.Records, pruner: prune.Pruner{Objects: s.Objects}, storage: r,
		pauser:   pause.Client{Objects: s.Objects, App: plan.RefsOf(p.Changes)},
		data:     keeper{s, p.Facts.Backups.Dir, opts.timeout},
		rollouts: newClusterRollouts(s, r.nodes, p, opts),
		hooks:    hook.Runner{Shell: shell, Pods: pods, Report: console, Timeout: opts.timeout},
		console:  console, command: s.App.Options.Command, clock: r.clock,
	}.execute(ctx, p)
	if done.record == nil {
		return nil, nil, err
	}
	if err != nil && done.changed && !errors.Is(err, errOutcomeUnknown) {
		stopped := newStopped(err, done, pods.Abandoned, s.App.Options)
		stopped.Restores = len(p.Facts.Backups.Loads) > 0
		err = stopped
	}
	return r.result(p, done), done.history, err
}

func (r releaser) Nodes() []string { return r.nodes.Names() }

func (r releaser) FillInUse(ctx context.Context, history release.History) ([]release.Image, error) {
	inUse, err := ship.EarlierImagesInUse(ctx, r.session.Objects, history, r.nodeList)
	if err != nil || len(inUse.Images) == 0 {
		return nil, err
	}
	r.fleet.StopPrompts()
	nodes := ship.ConnectNodes(ctx, ship.NodesOptions{Fleet: r.fleet, All: r.nodeList, Targets: inUse.Targets, Store: r.store, Report: progress.Discard{}})
	defer nodes.Close()
	requests := inUse.Requests()
	for i, request := range requests {
		requests[i].To = nodes.DestinationOf(*request.Restore)
	}
	_, err = ship.Shipper{Report: progress.Discard{}}.Ship(ctx, requests)
	postpone(r.session.App.Console, "giving the nodes the earlier images that still run", err)
	return inUse.Images, nil
}

func (r releaser) KeepSnapshot(ctx context.Context, number int, snapshot string) error {
	return r.session.App.Project.Repo.Keep(ctx, r.session.Scope(), number, snapshot)
}

func (r releaser) KeepLocally(ctx context.Context, kept release.History) {
	var numbers []int
	for _, record := range kept {
		numbers = append(numbers, record.Number)
	}
	a, scope := r.session.App, r.session.Scope()
	var trimming sync.WaitGroup
	trimming.Go(func() { postpone(a.Console, "removing old snapshots", a.Project.Repo.Trim(ctx, scope, numbers)) })
	postpone(a.Console, "trimming the local store", r.store.Keep(ctx, scope, ship.Descriptors(kept.Images())))
	trimming.Wait()
}

func (r releaser) KeepOnNodes(ctx context.Context, kept, retired release.History) error {
	r.fleet.StopPrompts()
	return r.nodes.Retain(ctx, kept, retired)
}
