package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// move assigns an app that was deployed with no environment to one. Every step can be repeated, and the old records go
// last, so a move that was interrupted can be finished.
type move struct {
	from, to *target.Session
	// begun says that an earlier command has copied records already.
	begun bool
}

// findMove returns nil unless the app has to move to its default environment. It leaves alone an app with no
// environment that is not the same app, and says so.
func findMove(ctx context.Context, s *target.Session, draft []*manifest.Object) (*move, error) {
	if !s.App.Config.IsDefault {
		return nil, nil
	}
	found, err := s.Records.Overview(ctx)
	if err != nil || len(found.Unnamed) == 0 {
		return nil, err
	}
	m := &move{from: s.InEnvironment(""), to: s, begun: found.MovingTo != ""}
	if m.begun {
		return m, nil
	}
	if draft, err = s.Objects.Normalize(ctx, draft); err != nil {
		return nil, err
	}
	wanted := manifest.SetOf(draft)
	inCommon := func(ref manifest.Ref) bool { return !ref.Shared() && wanted[ref.Key] != nil }
	if len(found.History) == 0 && slices.ContainsFunc(found.Unnamed.Last().Inventory(), inCommon) {
		return m, nil
	}
	s.App.Console.Warn(fmt.Sprintf("%s is also deployed in namespace %s with no environment, and stays: it has other objects or its own history\n"+
		"  to remove it, run this in a folder with no deploy.yaml: shipit down --app %[1]s -n %[2]s", s.Owner.App, s.Owner.Namespace))
	return nil, nil
}

// finishMove is for a command that changes an app and goes by its records. It finishes a move that was interrupted,
// since until then neither name has all of the app's objects. It returns the app and its history as they are afterwards.
func finishMove(ctx context.Context, s *target.Session, command string) (*target.Session, release.History, error) {
	found, err := s.Records.Overview(ctx)
	if err != nil || found.MovingTo == "" {
		return s, found.History, err
	}
	m := move{from: s.InEnvironment(""), to: s.InEnvironment(found.MovingTo)}
	if err := m.run(ctx, command); err != nil {
		return s, nil, err
	}
	history, err := m.to.Records.History(ctx)
	return m.to, history, err
}

// moveIfDue moves the app once the deploy has passed its checks, which it does under the name that the app has now.
// It returns the manifests to deploy.
func moveIfDue(ctx context.Context, r rendered, opts UpOptions) (rendered, error) {
	m, err := findMove(ctx, r.session, r.draft)
	if m == nil {
		return r, err
	}
	if !m.begun {
		if _, err := m.dryRun(ctx, r, opts, checking); err != nil {
			return r, err
		}
	}
	if err := m.run(ctx, "up"); err != nil {
		return r, err
	}
	return r.under(ctx, m.to, opts)
}

// preview is `diff` for an app that has yet to move.
func (m move) preview(ctx context.Context, r rendered, opts UpOptions) (*Preview, error) {
	a, owner := m.to.App, m.to.Owner
	if m.begun {
		return nil, fmt.Errorf("the move of %s to the environment %s was interrupted\n  `%s` finishes it",
			owner.App, owner.Environment, a.Options.Command("up"))
	}
	a.Console.Note(fmt.Sprintf("%s was deployed with no environment; `up` will assign it to the environment %s",
		owner.App, owner.Environment))
	return m.dryRun(ctx, r, opts, previewing)
}

// dryRun works out the deploy under the app's old name.
func (m move) dryRun(ctx context.Context, r rendered, opts UpOptions, mode mode) (*Preview, error) {
	r, err := r.under(ctx, m.from, opts)
	if err != nil {
		return nil, err
	}
	return previewOf(ctx, r, opts, mode)
}

// under gives the manifests for one end of a move. Only charts have to be rendered again, since they depend on what
// is stored under the app's name.
func (r rendered) under(ctx context.Context, s *target.Session, opts UpOptions) (rendered, error) {
	if r.tree.Stored != nil {
		return render(ctx, s.App, opts)
	}
	r.session = s
	return r, nil
}

// run holds the locks of both names.
func (m move) run(ctx context.Context, command string) error {
	holder := lock.Self(command)
	err := hold(ctx, m.to, holder, func(ctx context.Context) error { return hold(ctx, m.from, holder, m.handOver) })
	if err != nil {
		return fmt.Errorf("moving %s to the environment %s: %w", m.to.Owner.App, m.to.Owner.Environment, err)
	}
	return nil
}

func (m move) handOver(ctx context.Context) error {
	// Another command may have moved the app, or deployed the environment, before this one had the locks.
	found, err := m.to.Records.Overview(ctx)
	if err != nil || len(found.Unnamed) == 0 {
		return err
	}
	if len(found.History) > 0 && found.MovingTo == "" {
		return errBaseReplaced
	}
	if err := m.from.Records.CopyTo(ctx, m.to.Records); err != nil {
		return err
	}
	// An interrupted move may have deleted some of the old records, so only the copies are sure to be complete.
	history, err := m.to.Records.History(ctx)
	if err != nil {
		return err
	}
	if err := m.to.Objects.TakeOverFrom(ctx, m.from.Owner, history.Last().Inventory()); err != nil {
		return err
	}
	m.moveImages(ctx, history)
	if err := errors.Join(m.moveLocal(ctx, history), ctx.Err()); err != nil {
		return err
	}
	if err := m.from.Records.DeleteAll(ctx); err != nil {
		return err
	}
	to := m.to.Owner
	m.to.App.Console.Note(fmt.Sprintf("%s was deployed with no environment, and has moved to %s with its history", to.App, to.Environment))
	return nil
}

// moveImages marks the images as the environment's before it drops the old marks. A node that fails keeps those.
func (m move) moveImages(ctx context.Context, history release.History) {
	if !usedNodes(history) {
		return
	}
	refs := refsOf(ship.Imported(history.Kept().Images()))
	warn := func(where string, err error) {
		if ctx.Err() == nil {
			cause, _ := ui.SplitAdvice(err)
			m.to.App.Console.Warn(fmt.Sprintf("the images that are on %s now will stay there for good: %s", where, cause))
		}
	}
	nodes, err := m.to.Nodes().List(ctx)
	if err != nil {
		warn("the nodes", err)
		return
	}
	newOwner, oldOwner := m.to.NewFleet(), m.from.NewFleet()
	defer closeAll(newOwner.Close, oldOwner.Close)
	_ = kube.Each(ctx, nodes.Items, func(ctx context.Context, _ int, node *corev1.Node) error {
		if !history.HasNode(node.Name) {
			return nil
		}
		err := claimImages(ctx, newOwner, node, refs)
		if err == nil {
			err = ship.RetainOn(ctx, oldOwner, []*corev1.Node{node}, nil)[node.Name]
		}
		if err != nil {
			warn(node.Name, err)
		}
		return nil // one node's error must not stop the others
	})
}

func claimImages(ctx context.Context, connections *fleet.Fleet, node *corev1.Node, refs []string) error {
	reached, err := connections.Reach(ctx, node)
	if err != nil {
		return err
	}
	for _, ref := range refs {
		found, err := reached.Lookup(ctx, ref)
		if err == nil && found.ID != "" {
			err = reached.Claim(ctx, ref)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// moveLocal moves this machine's snapshots and cached images.
func (m move) moveLocal(ctx context.Context, history release.History) error {
	a := m.to.App
	store, err := build.OpenStore(a.Options.CacheDir)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()
	if err := store.Keep(ctx, m.to.Scope(), ship.Descriptors(history.Kept().Images())); err != nil {
		return err
	}
	return errors.Join(store.Keep(ctx, m.from.Scope(), nil), a.Project.Repo.Move(ctx, m.from.Scope(), m.to.Scope()))
}

// warnOfOtherCopies is for a first deploy, which may be one only because the namespace has changed.
func (r *upRun) warnOfOtherCopies(ctx context.Context) {
	s := r.session
	if s.App.Options.Namespace != "" { // a copy in a namespace of its own is what -n is for
		return
	}
	owners, err := release.Owners(ctx, s.Cluster.Core, "", s.Owner.App)
	if apierrors.IsForbidden(err) {
		owners, _ = release.Owners(ctx, s.Cluster.Core, s.Cluster.Namespace, s.Owner.App)
	}
	for _, other := range owners {
		if other.Namespace == s.Owner.Namespace || other.Environment != s.Owner.Environment && (other.Environment != "" || !s.App.Config.IsDefault) {
			continue
		}
		down := s.App.Options
		down.Namespace = other.Namespace
		s.App.Console.Warn(fmt.Sprintf("%s is deployed in namespace %s too, and keeps running there: this deploy makes a second copy in %s, with new volumes and no history\n"+
			"  to remove the old one: %s", s.Owner.App, other.Namespace, s.Owner.Namespace, down.Command("down")))
	}
}
