package deploy

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// mode is how far a run of the pipeline goes.
type mode int

const (
	deploying  mode = iota
	checking        // a dry run that refuses what a deploy would refuse, ahead of a move
	previewing      // the dry run of `diff`, which only warns of what protect would refuse
)

func (m mode) dryRun() bool { return m != deploying }

// upRun is what the steps of one `up` or `diff` depend on. Every field is set from the start, and
// none changes: each step returns what it finds.
type upRun struct {
	app     *target.App
	session *target.Session
	opts    UpOptions
	mode    mode
	clock   *clock
	holder  lock.Holder

	tree     *project.Tree
	selected selection
	// draft is the manifests before the tags are known.
	draft []*manifest.Object
	// taken is what --only takes from the working tree. It is nil for a whole deploy.
	taken map[manifest.Key]bool

	// promotion is nil without --from.
	promotion *promotion
	others    *otherEnvironments

	builder  *ship.Builder
	nodeList ship.NodeList
	targets  map[string]ship.Targets
	fleet    *fleet.Fleet
	nodes    *ship.Nodes // with a registry, it has no targets
}

// rendered is the working tree's manifests before their tags are known, and the place in the cluster that they select.
type rendered struct {
	session *target.Session
	tree    *project.Tree
	draft   []*manifest.Object
	// nodes were listed during the render. nodesErr matters only to an app that has images.
	nodes    ship.NodeList
	nodesErr error
}

func render(ctx context.Context, a *target.App, opts UpOptions) (rendered, error) {
	cluster, err := a.Cluster()
	if err != nil {
		return rendered{}, err
	}
	var r rendered
	group, listing := errgroup.WithContext(ctx)
	group.Go(func() error {
		r.nodes, r.nodesErr = a.Nodes(cluster).List(listing)
		return nil
	})
	group.Go(func() (err error) {
		r.tree, r.draft, err = renderDraft(ctx, a, opts)
		return err
	})
	if err := group.Wait(); err != nil {
		return r, err
	}
	r.session, err = a.Session(r.tree.Manifests)
	return r, err
}

// newUpRun finds the nodes that each image must reach, and starts to connect to them. It changes nothing.
func newUpRun(ctx context.Context, from rendered, opts UpOptions, clock *clock, mode mode) (_ *upRun, err error) {
	a := from.session.App
	run := &upRun{
		app: a, session: from.session, opts: opts, mode: mode, clock: clock, holder: lock.Self("up"),
		tree: from.tree, draft: from.draft, nodeList: from.nodes, others: newOtherEnvironments(ctx, a),
	}
	if run.promotion, err = findPromotion(ctx, a, opts); err != nil {
		return nil, err
	}
	if run.selected, err = newSelection(ctx, run.session, run.tree, run.draft, opts.Only); err != nil {
		return nil, err
	}
	if run.selected.part != nil {
		merged, err := run.selected.render(ctx, run.selected.draftRefs())
		if err != nil {
			return nil, err
		}
		run.draft, run.taken = merged.Manifests, merged.Taken
	}
	placed, refs := run.selected.placed(run.draft)
	if from.nodesErr != nil && len(run.tree.Images) > 0 {
		return nil, from.nodesErr
	}
	var imports map[string]ship.Targets
	if a.Config.Registry != "" {
		run.targets = run.nodeList.Place(placed, refs).Targets
	} else {
		timeout := cmp.Or(opts.Timeout, a.Config.Timeout)
		if mode.dryRun() {
			timeout = 0
		}
		if run.nodeList, imports, err = run.session.Nodes().PlaceImports(ctx, run.nodeList, placed, refs, timeout); err != nil {
			return nil, run.withOtherBlockers(ctx, err)
		}
		run.targets = imports
	}
	if run.promotion == nil {
		if err := PrepareImages(ctx, a, run.tree, run.selected.images(), opts.PrepareMode()); err != nil {
			return nil, err
		}
	}
	if run.builder, err = a.NewBuilder(run.selected.buildTree(), opts.Rebuild); err != nil {
		return nil, err
	}
	run.fleet = run.session.NewFleet()
	run.nodes = ship.ConnectNodes(ctx, ship.NodesOptions{
		Fleet: run.fleet, All: run.nodeList, Targets: imports, Store: run.builder.Store(), Report: a.Console, DryRun: mode.dryRun(),
	})
	return run, nil
}

func renderDraft(ctx context.Context, a *target.App, opts UpOptions) (*project.Tree, []*manifest.Object, error) {
	tree, err := a.ReadTreeToDeploy(ctx)
	if err != nil {
		return nil, nil, err
	}
	if opts.Write {
		if err := tree.Manifests.CheckWrite(tree.Images, a.Config.Mirror || a.Config.Registry != ""); err != nil {
			return nil, nil, target.Usage(err)
		}
	}
	if flag, stated := a.Options.Namespace, tree.Manifests.Namespace(); flag != "" && stated != "" && stated != flag {
		a.Console.Warn(fmt.Sprintf("-n moves only shipit's records and objects that name no namespace: the overlay's go to %s", stated))
	}
	draft, err := tree.Manifests.Objects(ctx, tree.DraftRefs())
	if err != nil {
		return nil, nil, err
	}
	cluster, err := a.Cluster()
	if err != nil {
		return nil, nil, err
	}
	for _, warning := range tree.Manifests.Warnings {
		a.Console.Warn(cluster.Addressed(warning))
	}
	if len(draft)+len(a.Config.Secrets) == 0 {
		return nil, nil, fmt.Errorf("the manifests have no objects, so a deploy would prune the whole app\n  if that is what you want: %s", a.Options.Command("down"))
	}
	return tree, draft, a.Secrets.ReadAll(ctx, draft)
}

func (r *upRun) close() {
	r.nodes.Close()
	open := []func(){r.fleet.Close, r.builder.Close, r.others.close}
	if r.promotion != nil {
		open = append(open, r.promotion.source.close)
	}
	closeAll(open...)
}

func (r *upRun) releaser() releaser {
	return releaser{session: r.session, clock: r.clock, nodeList: r.nodeList, fleet: r.fleet, nodes: r.nodes, store: r.builder.Store()}
}

// closeAll calls the functions at the same time, since each waits for another machine.
func closeAll(closers ...func()) {
	var closing sync.WaitGroup
	for _, closer := range closers {
		closing.Go(closer)
	}
	closing.Wait()
}
