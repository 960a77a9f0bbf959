package target

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/prune"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// RemoveImages takes the images of an app that is down off the nodes of its releases, and warns of
// each node on which they stay.
func (s *Session) RemoveImages(ctx context.Context, history release.History) {
	var images, nodes []string
	for _, record := range history {
		nodes = append(nodes, record.Nodes...)
		for _, image := range record.Images {
			images = append(images, image.Ref)
		}
	}
	if len(nodes) == 0 {
		return
	}
	pruner := prune.Pruner{Objects: s.Objects}
	if err := pruner.AwaitOrphanedPods(ctx, pruner.Namespaces(history.Last().Inventory()), images, s.App.Config.Timeout); err != nil {
		s.warnOfImages(ctx, "a node", err)
	}
	s.retainImages(ctx, nil, func(node *corev1.Node) bool { return slices.Contains(nodes, node.Name) })
}

// RemoveUnrecordedImages does the same on every node, for an app that has no releases. It may have
// images all the same: from a first deploy that was refused, or on a node that an earlier `down` could not reach.
func (s *Session) RemoveUnrecordedImages(ctx context.Context) {
	if s.App.Config.Registry != "" {
		return
	}
	// The lock is not taken, since that would create the namespace. A deploy that holds it is importing.
	_, held, lockErr := lock.Peek(ctx, s.Cluster.Leases, s.Owner)
	if held {
		return
	}
	// The records may have been deleted by hand, under an app that still runs.
	pods, err := s.Objects.Pods(ctx, []string{s.Owner.Namespace})
	if err = cmp.Or(lockErr, err); err != nil {
		s.warnOfImages(ctx, "a node", err)
		return
	}
	var keep []string
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if _, err := reference.ParseNormalizedNamed(container.Image); err == nil && pod.DeletionTimestamp == nil {
				keep = append(keep, container.Image)
			}
		}
	}
	s.retainImages(ctx, keep, func(*corev1.Node) bool { return true })
}

// retainImages tries a node that is NotReady too: its containerd may well answer.
func (s *Session) retainImages(ctx context.Context, keep []string, visit func(*corev1.Node) bool) {
	nodes, err := s.App.ListNodes(ctx, s.Cluster)
	if err != nil {
		s.warnOfImages(ctx, "the nodes", err)
		return
	}
	fleet := s.NewFleet()
	defer fleet.Close()
	failures := ship.RetainOn(ctx, fleet, slices.DeleteFunc(nodes.Items, func(node *corev1.Node) bool { return !visit(node) }), keep)
	for _, name := range slices.Sorted(maps.Keys(failures)) {
		s.warnOfImages(ctx, name, failures[name])
	}
}

func (s *Session) warnOfImages(ctx context.Context, where string, err error) {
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
	s.App.Console.Warn(fmt.Sprintf("images of %s may stay on %s: %s\n  to remove them later: %s", s.Owner.App, where, cause, again.Command("down")))
}
