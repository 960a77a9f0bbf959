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
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// Both mean that the manifests were rendered for an owner that lacked the records and generated values.
var (
	errMoved    = errors.New("the app has moved")
	errNotMoved = errors.New("the app has yet to move")
)

// move gives an app that was deployed with no environment to the default one.
type move struct{ from, to *target.Session }

// move returns errMoved if there was an app to move. Every step can be repeated, and
// the old records go last, so the next `up` finishes a move that was interrupted.
func (r *upRun) move(ctx context.Context) error {
	s := r.session
	m, needed, err := findMove(ctx, s, r.draft)
	if err != nil || !needed {
		return err
	}
	if r.dryRun {
		s.App.Console.Note(fmt.Sprintf("%s was deployed with no environment, and `up` would move it to %s", s.Owner.App, s.Owner.Environment))
		return errNotMoved
	}
	ctx, newLock, err := m.to.Lock(ctx, "up")
	if err != nil {
		return err
	}
	defer newLock.Release()
	ctx, oldLock, err := m.from.Lock(ctx, "up")
	if err != nil {
		return err
	}
	defer oldLock.Release()
	history, err := m.from.Records.History(ctx)
	if err == nil && len(history) > 0 {
		err = m.run(ctx, history)
	}
	if err != nil {
		return fmt.Errorf("moving %s to the environment %s: %w", s.Owner.App, s.Owner.Environment, rootCause(ctx, err))
	}
	return errMoved
}

// findMove leaves alone an app with no environment that is not the same as the default one, and says so.
func findMove(ctx context.Context, s *target.Session, draft []*manifest.Object) (m move, needed bool, err error) {
	if !s.App.Config.IsDefault {
		return m, false, nil
	}
	m.to = s
	if m.from, err = s.App.WithoutEnvironment().SessionIn(s.Owner.Namespace); err != nil {
		return m, false, err
	}
	old, err := m.from.Records.History(ctx)
	if err != nil || len(old) == 0 {
		return m, false, err
	}
	history, err := s.Records.History(ctx)
	if err == nil {
		draft, err = s.Objects.Normalize(ctx, draft)
	}
	if err != nil {
		return m, false, err
	}
	if sameApp(old, history, manifest.SetOf(draft)) {
		return m, true, nil
	}
	s.App.Console.Warn(fmt.Sprintf("%s is also deployed in namespace %s with no environment, and stays: it has other objects or its own history\n"+
		"  to remove it, run this in a folder with no deploy.yaml: shipit down --app %[1]s -n %[2]s", s.Owner.App, s.Owner.Namespace))
	return m, false, nil
}

// sameApp is true of an interrupted move too, after which both histories have a release.
func sameApp(old, history release.History, wanted manifest.Set) bool {
	if len(history) > 0 {
		return slices.ContainsFunc(old, func(r *release.Record) bool {
			copied := history.Find(r.Number)
			return copied != nil && copied.Started.Equal(r.Started)
		})
	}
	return slices.ContainsFunc(old.Last().Inventory(), func(ref manifest.Ref) bool { return !ref.Shared() && wanted[ref.Key] != nil })
}

func (m move) run(ctx context.Context, history release.History) error {
	to := m.to.Owner
	if err := m.from.Records.CopyTo(ctx, m.to.Records); err != nil {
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
	m.to.App.Console.Note(fmt.Sprintf("%s was deployed with no environment, and has moved to %s with its history", to.App, to.Environment))
	return nil
}

// moveImages marks the images as the environment's before it drops the old marks. A node that fails keeps those.
func (m move) moveImages(ctx context.Context, history release.History) {
	var refs, names []string
	for _, record := range history {
		names = append(names, record.Nodes...)
		for _, image := range ship.Imported(record.Images) {
			if record.Parts > 0 && !slices.Contains(refs, image.Ref) {
				refs = append(refs, image.Ref)
			}
		}
	}
	if len(names) == 0 {
		return
	}
	warn := func(where string, err error) {
		if cause, _ := ui.SplitAdvice(err); ctx.Err() == nil {
			m.to.App.Console.Warn(fmt.Sprintf("the images that are on %s now will stay there for good: %s", where, cause))
		}
	}
	nodes, err := m.to.App.ListNodes(ctx, m.to.Cluster)
	if err != nil {
		warn("the nodes", err)
		return
	}
	newOwner, oldOwner := m.to.NewFleet(), m.from.NewFleet()
	defer (&closers{newOwner.Close, oldOwner.Close}).close()
	_ = kube.Each(ctx, nodes.Items, func(ctx context.Context, _ int, node *corev1.Node) error {
		if !slices.Contains(names, node.Name) {
			return nil
		}
		err := claimImages(ctx, newOwner, node, refs)
		if err == nil {
			err = ship.RetainOn(ctx, oldOwner, []*corev1.Node{node}, nil)[node.Name]
		}
		if err != nil {
			warn(node.Name, err)
		}
		return nil // one node's error leaves the others to do
	})
}

func claimImages(ctx context.Context, connections *fleet.Fleet, node *corev1.Node, refs []string) error {
	reached, err := connections.Reach(ctx, node)
	if err != nil {
		return err
	}
	for _, ref := range refs {
		id, _, err := reached.Lookup(ctx, ref)
		if err == nil && id != "" {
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
	var images []release.Image
	for _, record := range history {
		if record.Parts > 0 {
			images = append(images, record.Images...)
		}
	}
	if err := store.Keep(ctx, m.to.Scope(), ship.Descriptors(images)); err != nil {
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
	owners, err := release.OwnersOfApp(ctx, s.Cluster.Core, "", s.Owner.App)
	if apierrors.IsForbidden(err) {
		owners, _ = release.OwnersOfApp(ctx, s.Cluster.Core, s.Cluster.Namespace, s.Owner.App)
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
