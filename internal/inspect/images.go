package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// missingImages lists what the nodes lack of the current release's images, and of earlier ones that
// still run. A node that cannot be asked is named in the error, and the other nodes are still checked.
func missingImages(ctx context.Context, s *target.Session, connections *fleet.Fleet, all ship.NodeList, facts plan.Facts) ([]MissingImage, error) {
	imported := ship.Imported(facts.Images)
	placed := all.Place(facts.Manifests, ship.Refs(imported))
	inUse, err := ship.EarlierImagesInUse(ctx, s.Objects, facts.History, all)
	unchecked := []error{err}
	for _, name := range placed.NotReady {
		unchecked = append(unchecked, fmt.Errorf("%s is NotReady", name))
	}
	for _, err := range placed.Unschedulable {
		unchecked = append(unchecked, err)
	}
	requests := inUse.Requests()
	for _, image := range imported {
		requests = append(requests, ship.Request{Name: image.Name, Targets: placed.Targets[image.Name], Restore: &image})
	}
	nodes := ship.ConnectNodes(ctx, ship.NodesOptions{Fleet: connections, All: all, Report: s.App.Console})
	defer nodes.Close()
	var mu sync.Mutex
	missing, failures := []MissingImage{}, make([]error, len(all.Items))
	_ = kube.Each(ctx, all.Items, func(ctx context.Context, i int, node *corev1.Node) error {
		for _, r := range requests {
			if failures[i] != nil || !slices.Contains(r.Targets.Nodes, node) {
				continue
			}
			var lacks bool
			lacks, failures[i] = nodes.DestinationOf(*r.Restore).Lacks(ctx, r, node)
			if lacks {
				mu.Lock()
				missing = append(missing, MissingImage{node.Name, r.Restore.Ref})
				mu.Unlock()
			}
		}
		return nil
	})
	slices.SortFunc(missing, func(a, b MissingImage) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Ref, b.Ref)) })
	return missing, errors.Join(append(unchecked, failures...)...)
}
