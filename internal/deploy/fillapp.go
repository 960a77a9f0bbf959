package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// appFill is one app's part of `fill`.
type appFill struct {
	*filler
	session *target.Session
	result  Filled
	// visited keeps an image that several releases have from being looked for twice.
	visited map[FilledImage]bool
	// finished says that there is nothing to do for earlier releases.
	finished bool
	// moved says that the app has moved to an environment, and is filled under that name.
	moved bool
}

func newAppFill(f *filler, s *target.Session) *appFill {
	return &appFill{filler: f, session: s, visited: map[FilledImage]bool{}, result: Filled{
		Where: s.Where(), Images: []FilledImage{}, Bytes: map[string]int64{}, Errors: []string{}, Warnings: []string{},
	}}
}

// fill restores the images that run or, if earlier is set, those of the other kept releases. A failure with an earlier
// release is only a warning.
func (a *appFill) fill(ctx context.Context, earlier bool) {
	a.finished = true
	terminating := a.session.Objects.NamespaceTerminating(ctx)
	var err error
	if !terminating {
		err = a.underLock(ctx, earlier)
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil { // the deletion may have begun meanwhile
		terminating = apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) || a.session.Objects.NamespaceTerminating(ctx)
	}
	if terminating {
		a.finished = true
		a.warn(fmt.Sprintf("%s is skipped: namespace %s is being deleted", a.session.Owner.App, a.session.Owner.Namespace))
	} else if err != nil {
		a.report(err, earlier)
	}
}

func (a *appFill) underLock(ctx context.Context, earlier bool) error {
	s, history, err := finishMove(ctx, a.session, "fill")
	a.moved = s.Owner != a.session.Owner
	if err != nil || a.moved || !hasImported(history) {
		return err
	}
	all, err := a.listNodes(ctx, s)
	if err != nil {
		return err
	}
	// Without the lock, a deploy's clean-up could pass before an image arrives, and leave it for ever.
	return hold(ctx, s, lock.Self("fill"), func(ctx context.Context) error { return a.restoreAll(ctx, all, earlier) })
}

func (a *appFill) restoreAll(ctx context.Context, all ship.NodeList, earlier bool) error {
	connections := a.session.NewFleet()
	defer connections.Close()
	history, err := a.session.Records.History(ctx)
	if err != nil || len(history) == 0 {
		return err
	}
	a.finished = !hasImported(earlierKept(history))
	find := a.liveGroups
	if earlier {
		find = a.earlierGroups
	}
	// A node is best filled while it is cordoned, before any pod lands there.
	groups, unplaced := find(ctx, history, all.Uncordoned())
	for _, group := range groups {
		// Record the nodes before the import, so that `down` and the clean-up know where to look even if this process
		// is killed.
		if *group.record, err = a.withNodes(ctx, *group.record, a.reach(ctx, connections, group)); err != nil {
			return err
		}
		spares := a.restore(ctx, connections, all, group, earlier)
		*group.record, err = a.withNodes(ctx, *group.record, spares)
		if err != nil || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
	return unplaced
}

// reach connects to a group's nodes side by side. It notes those that fail, and names the others.
func (a *appFill) reach(ctx context.Context, connections *fleet.Fleet, group imageGroup) (reached []string) {
	var nodes []*corev1.Node
	for _, r := range group.requests {
		for _, node := range r.Targets.Nodes {
			if a.unreachable[node.Name] == nil && !slices.Contains(nodes, node) {
				nodes = append(nodes, node)
			}
		}
	}
	failures := make([]error, len(nodes))
	_ = kube.Each(ctx, nodes, func(ctx context.Context, i int, node *corev1.Node) error {
		_, failures[i] = connections.Reach(ctx, node)
		return nil
	})
	for i, err := range failures {
		if _, ok := errors.AsType[*fleet.ConnectError](err); ok {
			a.unreachable[nodes[i].Name] = err
		} else {
			reached = append(reached, nodes[i].Name)
		}
	}
	return reached
}

// transfer is one image for one node.
type transfer struct {
	image  *release.Image
	node   *corev1.Node
	lacked bool
	err    error
}

// restore goes on after a failure, of one image or on one node. It returns the nodes that were given a spare copy.
func (a *appFill) restore(ctx context.Context, connections *fleet.Fleet, all ship.NodeList, group imageGroup, earlier bool) (spares []string) {
	console, reachable := a.session.App.Console, all
	reachable.Items = slices.DeleteFunc(slices.Clone(all.Items), func(node *corev1.Node) bool { return a.unreachable[node.Name] != nil })
	nodes := ship.ConnectNodes(ctx, ship.NodesOptions{Fleet: connections, All: reachable, Store: a.store, Report: fillReporter{console, a}})
	defer nodes.Close()
	planned := a.unvisited(ctx, nodes, group)
	if header := a.header(group, slices.Concat(planned...)); len(header.Images) > 0 {
		console.Start(header)
	}
	done := make([][]transfer, len(planned))
	if kube.Each(ctx, group.requests, func(ctx context.Context, i int, r ship.Request) error {
		done[i] = fillImage(ctx, nodes, r, planned[i])
		return ctx.Err()
	}) != nil {
		return nil
	}
	for _, t := range slices.Concat(done...) {
		canPull := mirrorname.Is(t.image.Ref) && a.unreachable[t.node.Name] != nil
		if t.err != nil {
			a.report(a.advise(t, group, earlier), earlier || canPull || all.Find(t.node.Name).Spec.Unschedulable)
		} else if t.lacked {
			console.Image(progress.Image{Name: t.image.Name, Stage: progress.Reused, Tag: t.image.Tag})
			a.result.Images = append(a.result.Images, FilledImage{t.node.Name, t.image.Ref})
		}
	}
	for node, bytes := range nodes.Bytes() {
		a.result.Bytes[node] += bytes
	}
	return nodes.Names()
}

// unvisited plans a transfer for each image and node of the group that has not been handled yet, and notes whether the
// node lacks the image.
func (a *appFill) unvisited(ctx context.Context, nodes *ship.Nodes, group imageGroup) [][]transfer {
	planned := make([][]transfer, len(group.requests))
	for i, r := range group.requests {
		for _, node := range r.Targets.Nodes {
			if key := (FilledImage{node.Name, r.Restore.Ref}); !a.visited[key] {
				a.visited[key] = true
				planned[i] = append(planned[i], transfer{image: r.Restore, node: node, err: a.unreachable[node.Name]})
			}
		}
		_ = kube.Each(ctx, planned[i], func(ctx context.Context, j int, t transfer) error {
			if t.err == nil {
				whole, err := nodes.Whole(ctx, r, t.node)
				planned[i][j].lacked, planned[i][j].err = err == nil && !whole, err
			}
			return nil
		})
	}
	return planned
}

// fillImage carries out one image's transfers, and returns them with their errors.
func fillImage(ctx context.Context, nodes *ship.Nodes, r ship.Request, planned []transfer) (done []transfer) {
	var tried []transfer
	r.Targets.Nodes = nil
	for _, t := range planned {
		if t.err != nil {
			done = append(done, t)
		} else {
			tried, r.Targets.Nodes = append(tried, t), append(r.Targets.Nodes, t.node)
		}
	}
	for i, err := range nodes.DestinationOf(*r.Restore).Fill(ctx, r) {
		t := tried[i]
		t.err = err
		if err == nil && t.lacked {
			// The node may have been left to pull a mirrored image later, or a blob may have been unavailable.
			t.lacked, t.err = nodes.Whole(ctx, r, t.node)
		}
		done = append(done, t)
	}
	return done
}

func (a *appFill) header(group imageGroup, transfers []transfer) progress.Header {
	s := a.session
	header := progress.Header{
		App: s.Owner.App, Environment: s.Owner.Environment, Context: s.Cluster.Context,
		Commit: group.record.Short(), Dirty: group.record.Dirty, Subject: group.subject,
	}
	for _, t := range transfers {
		if t.lacked && !slices.Contains(header.Images, t.image.Name) {
			header.Images = append(header.Images, t.image.Name)
		}
	}
	return header
}

func (a *appFill) advise(t transfer, group imageGroup, earlier bool) error {
	if a.unreachable[t.node.Name] != nil { // the same for every app and release
		return t.err
	}
	if earlier {
		return fmt.Errorf("a rollback of %s to release %d may fail: %w", a.session.Owner, group.record.Number, t.err)
	}
	up := target.Options{Environment: a.session.Owner.Environment}.Command("up")
	if _, ok := errors.AsType[*ship.PlatformError](t.err); ok {
		return fmt.Errorf("%w\n  `%s` in the app's folder builds for it", t.err, up)
	}
	if _, ok := errors.AsType[*ship.UnavailableError](t.err); ok {
		commit, _, _ := strings.Cut(t.image.Tag, "-")
		return fmt.Errorf("%w\n  check out commit %s and run `%s` to build it again", t.err, commit, up)
	}
	return t.err
}

// report notes a failure, which is only a warning if no pod can need the image now.
func (a *appFill) report(err error, harmless bool) {
	text := a.session.App.Console.Masked(err.Error())
	switch {
	case slices.Contains(a.result.Errors, text):
	case harmless:
		a.warn(text)
	default:
		a.result.Errors = append(a.result.Errors, text)
	}
}

// warn prints each text once, however many apps it is true of.
func (a *appFill) warn(text string) {
	a.warning.Lock()
	defer a.warning.Unlock()
	if !slices.Contains(a.result.Warnings, text) {
		a.result.Warnings = append(a.result.Warnings, text)
	}
	if !a.warned[text] {
		a.warned[text] = true
		a.session.App.Console.Warn(text)
	}
}

// fillReporter adds the warnings of an import to the app's result.
type fillReporter struct {
	progress.Reporter
	app *appFill
}

func (r fillReporter) Warn(text string) { r.app.warn(text) }
