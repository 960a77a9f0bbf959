package deploy

import (
	"cmp"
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

// move hands an app over to another owner: to its new name, or from no environment to the default one. Every step can
// be repeated, and the old records go last, so a move that was interrupted can be finished.
type move struct {
	from, to *target.Session
	// begun says that an earlier command has handed something over already.
	begun bool
	// volumesOnly says that `down` has removed the old records. declared then has the objects of the manifests.
	volumesOnly bool
	declared    []manifest.Ref
}

func (m move) String() string { return release.Move{From: m.from.Owner, To: m.to.Owner}.String() }

func (m move) renames() bool { return m.from.Owner.App != m.to.Owner.App }

// findMove returns nil unless the app has to take over from its former name, or to move to its default environment. It
// leaves alone a deployed app that is not the same one, and says so.
func findMove(ctx context.Context, s *target.Session, draft []*manifest.Object) (*move, error) {
	earlier := s.Owner.Earlier(s.App.Config.Formerly, s.App.Config.IsDefault)
	if len(earlier) == 0 {
		return nil, nil
	}
	found, err := s.Records.Overview(ctx)
	if err != nil {
		return nil, err
	}
	if found.Move != nil && found.Move.To == s.Owner {
		return &move{from: s.As(found.Move.From), to: s, begun: true}, nil
	}
	if s.App.Config.Formerly == "" && len(found.Unnamed) == 0 {
		return nil, nil
	}
	if draft, err = s.Objects.Normalize(ctx, draft); err != nil {
		return nil, err
	}
	for _, owner := range earlier {
		m, err := moveOfRecords(ctx, move{from: s.As(owner), to: s}, found.History, draft)
		if m != nil || err != nil {
			return m, err
		}
	}
	for _, owner := range earlier {
		if owner.App == s.Owner.App || len(found.History) > 0 {
			break
		}
		m, err := moveOfVolumes(ctx, move{from: s.As(owner), to: s, volumesOnly: true, declared: manifest.RefsOf(draft)})
		if m != nil || err != nil {
			return m, err
		}
	}
	return nil, nil
}

// moveOfRecords returns the move if the earlier owner is deployed, and is this app. own has the new owner's releases.
func moveOfRecords(ctx context.Context, m move, own release.History, draft []*manifest.Object) (*move, error) {
	from, to := m.from.Owner, m.to.Owner
	old, err := m.from.Records.Overview(ctx)
	if err != nil || len(old.History) == 0 {
		return nil, err
	}
	if old.Move != nil && old.Move.To != to && m.renames() {
		return nil, fmt.Errorf("%s was interrupted\n  finish it first: shipit fill --app %s -n %s", old.Move, from.App, from.Namespace)
	}
	m.begun = slices.ContainsFunc(old.History, own.Has)
	wanted := manifest.SetOf(draft)
	inCommon := func(ref manifest.Ref) bool { return !ref.Shared() && wanted[ref.Key] != nil }
	isSame := from.Environment == to.Environment || slices.ContainsFunc(old.History.Last().Inventory(), inCommon)
	switch {
	case m.begun || len(own) == 0 && isSame:
		return &m, nil
	case from.Environment == to.Environment:
		m.to.App.Console.Warn(fmt.Sprintf("%s is not taken over, and stays: %s has a history of its own\n"+
			"  if they are two apps, remove `formerly` from deploy.yaml", from, to.App))
	default:
		m.to.App.Console.Warn(fmt.Sprintf("%s is also deployed in namespace %s with no environment, and stays\n"+
			"  it has other objects or its own history\n"+
			"  to remove it, run this in a folder with no deploy.yaml: shipit down --app %[1]s -n %[2]s", from.App, from.Namespace))
	}
	return nil, nil
}

// moveOfVolumes returns the move if `down` has left volumes, generated values or backups under the former name.
func moveOfVolumes(ctx context.Context, m move) (*move, error) {
	// An app that is still deployed has been left alone for a reason.
	if history, err := m.from.Records.History(ctx); err != nil || len(history) > 0 {
		return nil, err
	}
	hasVolumes, err := m.from.Objects.HasVolumes(ctx, m.declared)
	if err != nil {
		return nil, err
	}
	hasSecrets, err := m.from.Records.HasSecrets(ctx)
	if err != nil || !hasVolumes && !hasSecrets && !m.hasBackups() {
		return nil, err
	}
	m.begun, err = m.to.Objects.HasVolumes(ctx, m.declared)
	return &m, err
}

// finishMove is for a command that changes an app and goes by its records. It finishes a move that was interrupted,
// since until then neither name has all of the app's objects. It returns the app and its history as they are afterwards.
func finishMove(ctx context.Context, s *target.Session, command string) (*target.Session, release.History, error) {
	found, err := s.Records.Overview(ctx)
	if err != nil || found.Move == nil {
		return s, found.History, err
	}
	m := move{from: s.As(found.Move.From), to: s.As(found.Move.To)}
	if err := m.run(ctx, command); err != nil {
		return s, nil, err
	}
	history, err := m.to.Records.History(ctx)
	return m.to, history, err
}

// openToChange is finishMove for the app that the options select.
func openToChange(ctx context.Context, opts target.Options, command string) (*target.Session, release.History, error) {
	s, err := target.OpenRecords(ctx, opts)
	if err != nil {
		return nil, nil, err
	}
	return finishMove(ctx, s, command)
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
	switch {
	case m.begun:
		return nil, fmt.Errorf("%s was interrupted\n  `%s` finishes it", m, a.Options.Command("up"))
	case m.renames():
		a.Console.Note(fmt.Sprintf("`up` will rename %s to %s, with its pods, volumes and history", m.from.Owner.App, owner.App))
	default:
		a.Console.Note(fmt.Sprintf("%s was deployed with no environment; `up` will assign it to the environment %s",
			owner.App, owner.Environment))
	}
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
	if errors.Is(err, lock.ErrNoNamespace) { // a PersistentVolume outlives the namespace, in which no deploy can be running
		err = m.handOver(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", m, err)
	}
	return nil
}

func (m move) handOver(ctx context.Context) error {
	// Another command may have moved the app, or deployed the environment, before this one had the locks.
	old, err := m.from.Records.History(ctx)
	if err != nil || len(old) == 0 && !m.volumesOnly {
		return err
	}
	own, err := m.to.Records.History(ctx)
	if err != nil {
		return err
	}
	if len(own) > 0 && !slices.ContainsFunc(old, own.Has) {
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
	refs := m.declared
	if last := history.Last(); last != nil {
		refs = last.Inventory()
	}
	if err := m.to.Objects.TakeOverFrom(ctx, m.from.Owner, refs); err != nil {
		return err
	}
	m.moveImages(ctx, history)
	if err := errors.Join(m.moveLocal(ctx, history), ctx.Err()); err != nil {
		return err
	}
	moved := m.moveBackups(history)
	if err := m.from.Records.DeleteAll(ctx); err != nil {
		return err
	}
	for _, record := range moved { // Only now, since saving a record drops the mark of an unfinished move.
		if err := m.to.Records.Save(ctx, record); err != nil {
			return err
		}
	}
	switch from, to, note := m.from.Owner, m.to.Owner, m.to.App.Console.Note; {
	case len(history) == 0:
		note(fmt.Sprintf("%s has taken over the data that %s had left", to.App, from.App))
	case m.renames():
		note(fmt.Sprintf("%s is now %s, with its pods, volumes and history", from.App, to.App))
	default:
		note(fmt.Sprintf("%s was deployed with no environment, and has moved to %s with its history", to.App, to.Environment))
	}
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
	var owners []manifest.Owner
	for _, name := range slices.Compact([]string{s.Owner.App, cmp.Or(s.App.Config.Formerly, s.Owner.App)}) {
		found, err := release.Owners(ctx, s.Cluster.Core, "", name)
		if apierrors.IsForbidden(err) {
			found, _ = release.Owners(ctx, s.Cluster.Core, s.Cluster.Namespace, name)
		}
		owners = append(owners, found...)
	}
	for _, other := range owners {
		if other.Namespace == s.Owner.Namespace || other.Environment != s.Owner.Environment && (other.Environment != "" || !s.App.Config.IsDefault) {
			continue
		}
		down := s.App.Options
		down.Namespace = other.Namespace
		s.App.Console.Warn(fmt.Sprintf("%s is deployed in namespace %s too, and keeps running there\n"+
			"  this deploy makes a second copy in %s, with new volumes and no history\n"+
			"  to remove the old one: %s", other.App, other.Namespace, s.Owner.Namespace, down.Command("down")))
	}
}
