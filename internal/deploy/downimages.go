package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/prune"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// removeReleases removes the images, snapshots and records. The records go last, so that an interrupted `down` can
// be repeated.
func removeReleases(ctx context.Context, s *target.Session, history release.History) error {
	a := s.App
	store, err := build.OpenStore(a.Options.CacheDir)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()
	removeImages(ctx, s, history)
	if err := errors.Join(store.Keep(ctx, s.Scope(), nil), a.Project.Repo.Trim(ctx, s.Scope(), nil)); err != nil {
		a.Console.Warn("the app's cached images or snapshots stay on this machine: " + err.Error())
	}
	for _, record := range history {
		if err := s.Records.Forget(ctx, record); err != nil {
			return err
		}
	}
	return s.Records.Sweep(ctx, nil)
}

// removeImages takes the images of an app that is down off the nodes of its releases. A failure is only a warning.
func removeImages(ctx context.Context, s *target.Session, history release.History) {
	if !usedNodes(history) {
		return
	}
	pruner := prune.Pruner{Objects: s.Objects}
	namespaces := pruner.Namespaces(history.Last().Inventory())
	if err := pruner.AwaitOrphanedPods(ctx, namespaces, refsOf(history.Images()), s.App.Config.Timeout); err != nil {
		warnOfImagesLeft(ctx, s, "a node", err)
	}
	removeImagesExcept(ctx, s, nil, func(node *corev1.Node) bool { return history.HasNode(node.Name) })
}

func usedNodes(history release.History) bool {
	return slices.ContainsFunc(history, func(r *release.Record) bool { return len(r.Nodes) > 0 })
}

// refsOf has each reference once.
func refsOf(images []release.Image) (refs []string) {
	for _, image := range images {
		if !slices.Contains(refs, image.Ref) {
			refs = append(refs, image.Ref)
		}
	}
	return refs
}

// removeUnrecordedImages visits every node, for an app that has no releases. Such an app can still have images: from
// a first deploy that was refused, or on a node that an earlier `down` could not reach.
func removeUnrecordedImages(ctx context.Context, s *target.Session) {
	if s.App.Config.Registry != "" {
		return
	}
	// Taking the lock would create the namespace, so only look at it. A deploy that holds it is importing images.
	_, held, lockErr := lock.Peek(ctx, s.Cluster.Leases, s.Owner)
	if held {
		return
	}
	// Someone may have deleted the records by hand while the app still runs, so keep the images of live pods.
	pods, err := s.Objects.Pods(ctx, []string{s.Owner.Namespace})
	if err := cmp.Or(lockErr, err); err != nil {
		warnOfImagesLeft(ctx, s, "a node", err)
		return
	}
	var keep []string
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil {
			keep = append(keep, manifest.PodImages(&pod.Spec)...)
		}
	}
	keep = slices.DeleteFunc(keep, func(ref string) bool {
		_, err := reference.ParseNormalizedNamed(ref)
		return err != nil
	})
	removeImagesExcept(ctx, s, keep, func(*corev1.Node) bool { return true })
}

// removeImagesExcept also tries the nodes that are NotReady, since their containerd may still answer.
func removeImagesExcept(ctx context.Context, s *target.Session, keep []string, visit func(*corev1.Node) bool) {
	all, err := s.Nodes().List(ctx)
	if err != nil {
		warnOfImagesLeft(ctx, s, "the nodes", err)
		return
	}
	connections := s.NewFleet()
	defer connections.Close()
	nodes := slices.DeleteFunc(all.Items, func(node *corev1.Node) bool { return !visit(node) })
	failures := ship.RetainOn(ctx, connections, nodes, keep)
	for _, name := range slices.Sorted(maps.Keys(failures)) {
		warnOfImagesLeft(ctx, s, name, failures[name])
	}
}

func warnOfImagesLeft(ctx context.Context, s *target.Session, where string, err error) {
	if ctx.Err() != nil {
		return
	}
	// With no records left, the command has to say which app and namespace it means.
	again := s.App.Options
	again.Environment, again.Namespace = s.Owner.Environment, s.Owner.Namespace
	if s.App.Project.File == nil {
		again.App = s.Owner.App
	}
	cause, _ := ui.SplitAdvice(err)
	s.App.Console.Warn(fmt.Sprintf("images of %s may stay on %s: %s\n  to remove them later: %s",
		s.Owner.App, where, cause, again.Command("down")))
}
