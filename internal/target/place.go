package target

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/node/placement"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/ship"
)

const nodePollInterval = time.Second

// PlaceImports finds the nodes that the images in refs are imported into, and warns of those that are
// left out. A workload that fits only nodes which are NotReady is an error once the timeout has
// passed, since such a node may only be restarting. The node list that it returns may be newer.
func (s *Session) PlaceImports(ctx context.Context, nodes ship.NodeList, objects []*manifest.Object, refs map[string]string, timeout time.Duration) (_ ship.NodeList, _ map[string]ship.Targets, err error) {
	console, deadline := s.App.Console, time.Now().Add(timeout)
	placed := nodes.Place(objects, refs)
	for told := false; len(placed.Unschedulable) > 0; told = true {
		if i := slices.IndexFunc(placed.Unschedulable, func(e *ship.UnschedulableError) bool { return len(e.NotReady) == 0 }); i >= 0 {
			return nodes, nil, placed.Unschedulable[i]
		}
		first := placed.Unschedulable[0]
		if !time.Now().Before(deadline) {
			return nodes, nil, first
		}
		if !told {
			console.Note(fmt.Sprintf("waiting up to %s for %s to be Ready: %s fits no other node", timeout, strings.Join(first.NotReady, " or "), first.Workload))
		}
		select {
		case <-ctx.Done():
			return nodes, nil, ctx.Err()
		case <-time.After(nodePollInterval):
		}
		if nodes, err = listNodes(ctx, s.Cluster); err != nil {
			return nodes, nil, err
		}
		placed = nodes.Place(objects, refs)
	}
	up := s.App.Options.Command("up")
	for _, name := range placed.NotReady {
		if s.pullsLater(nodes, nodes.Find(name), refs) {
			console.Note(name + " is NotReady: once it is back, it pulls the images from the other nodes")
		} else {
			console.Warn(name + " is NotReady, so it is skipped: a later `" + up + "` brings it the images")
		}
	}
	for _, node := range nodes.Items {
		if node.Spec.Unschedulable && len(refs) > 0 && !s.pullsLater(nodes, node, refs) {
			console.Warn(node.Name + " is cordoned: run `" + up + "` again once it takes pods")
		}
	}
	return nodes, placed.Targets, nil
}

// pullsLater reports whether a node that is left out now can get the images in refs from another.
func (s *Session) pullsLater(nodes ship.NodeList, node *corev1.Node, refs map[string]string) bool {
	for name, ref := range refs {
		if toBuild := ref == project.DraftRef(name); !mirrorname.Is(ref) && (!toBuild || !s.App.Config.Mirror) {
			return false
		}
	}
	return fleet.MayShare(node) && slices.ContainsFunc(nodes.Ready(), func(other *corev1.Node) bool {
		return other != node && fleet.MayShare(other) && placement.Platform(other).Architecture == placement.Platform(node).Architecture
	})
}
