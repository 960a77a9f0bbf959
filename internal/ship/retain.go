package ship

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/node/placement"
)

// Retain removes the images that the kept releases do not need. It also visits, one last time, the
// nodes that only retired releases had images on.
func (n *Nodes) Retain(ctx context.Context, kept, retired release.History) error {
	var keep, current []string
	for _, record := range kept {
		current = append(current, record.Nodes...)
		for _, image := range record.Images {
			keep = append(keep, image.Ref)
		}
	}
	visit := n.withSpares()
	for _, record := range retired {
		for _, name := range record.Nodes {
			if node := n.opts.All.Find(name); node != nil && placement.Ready(node) && !slices.Contains(current, name) {
				visit[name] = node
			}
		}
	}
	maps.DeleteFunc(visit, func(name string, _ *corev1.Node) bool {
		cause := n.whySkipped(name)
		return cause != nil && !errors.Is(cause, fleet.ErrOnlyCtr)
	})
	// Adopt only the pulled copies of kept images. Any other pulled image may be another environment's, and since it
	// is not pinned, the kubelet collects it.
	mirrored := slices.DeleteFunc(slices.Clone(keep), func(ref string) bool { return !mirrorname.Is(ref) })
	failures := RetainOn(ctx, n.opts.Fleet, slices.Collect(maps.Values(visit)), keep, mirrored...)
	return errors.Join(slices.Collect(maps.Values(failures))...)
}

// RetainOn removes the images of the fleet's owner from some nodes, except those in keep. Where a kubelet has pulled
// one of the images in mirrored, that copy becomes the owner's. It returns the errors by node name.
func RetainOn(ctx context.Context, connections *fleet.Fleet, nodes []*corev1.Node, keep []string, mirrored ...string) map[string]error {
	var mu sync.Mutex
	failures := map[string]error{}
	_ = kube.Each(ctx, nodes, func(ctx context.Context, _ int, node *corev1.Node) error {
		reached, err := connections.Reach(ctx, node)
		err = errors.Join(err, kube.Fence(ctx))
		if err == nil {
			err = adoptPulled(ctx, reached, mirrored)
		}
		if err == nil {
			_, err = reached.Retain(ctx, keep)
		}
		if err != nil {
			mu.Lock()
			defer mu.Unlock()
			failures[node.Name] = err
		}
		return nil // one node's failure must not cancel the others
	})
	return failures
}

// adoptPulled does nothing on a node that is reached through ctr. Its pulled copies stay unpinned, for the kubelet to
// collect.
func adoptPulled(ctx context.Context, node *fleet.Node, refs []string) error {
	if direct, err := node.ForMirror(); err == nil && len(refs) > 0 {
		return direct.AdoptPulled(ctx, refs)
	}
	return nil
}
