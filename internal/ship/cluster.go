package ship

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/containerd/platforms"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/node/placement"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

const nodePollInterval = time.Second

// Cluster finds a cluster's nodes and connects to them, with the settings of one app.
type Cluster struct {
	API    *kube.Cluster
	Config *config.Config
	Report progress.Reporter
	// Command spells out a shipit command for advice, with the flags that select the app.
	Command func(words string) string
	// Connect returns a fleet that marks the images it imports as the owner's. The caller closes it.
	Connect func(manifest.Owner) *fleet.Fleet
}

// List asks the API server for the nodes. If the user may not list nodes, it returns those that deploy.yaml names.
func (c Cluster) List(ctx context.Context) (NodeList, error) {
	nodes, err := c.listFromServer(ctx)
	if unreachable, ok := errors.AsType[*kube.UnreachableError](err); ok {
		return nodes, unreachable
	}
	if apierrors.IsForbidden(err) {
		return c.listFromConfig(ctx)
	}
	if err != nil {
		return nodes, err
	}
	for _, name := range slices.Sorted(maps.Keys(c.Config.Nodes)) {
		if nodes.Find(name) == nil {
			c.Report.Warn(fmt.Sprintf("deploy.yaml has settings for node %s, which the cluster does not have", name))
		}
	}
	return nodes, nil
}

// ListFor is like List, but ignores a failure if all the images are in a registry: they need no node.
func (c Cluster) ListFor(ctx context.Context, images []release.Image) (NodeList, error) {
	nodes, err := c.List(ctx)
	if len(Imported(images)) == 0 {
		return nodes, nil
	}
	return nodes, err
}

func (c Cluster) listFromServer(ctx context.Context) (nodes NodeList, err error) {
	list, err := c.API.Core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nodes, fmt.Errorf("listing the nodes: %w", err)
	}
	for i := range list.Items {
		nodes.Items = append(nodes.Items, &list.Items[i])
	}
	return nodes, nil
}

// listFromConfig takes the nodes' names from deploy.yaml, and asks each node's containerd for its platform.
func (c Cluster) listFromConfig(ctx context.Context) (NodeList, error) {
	nodes := NodeList{Assumed: true}
	if len(c.Config.Nodes) == 0 && c.Config.Registry == "" {
		return nodes, errors.New("you may not list the cluster's nodes, so it is unknown where the images must go\n" +
			"  name every node under `nodes:` in deploy.yaml, or get a ClusterRole that may list nodes")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Config.Nodes)) {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		nodes.Items = append(nodes.Items, node)
	}
	connections := c.Connect(manifest.Owner{})
	defer connections.Close()
	return nodes, kube.Each(ctx, nodes.Items, func(ctx context.Context, _ int, node *corev1.Node) error {
		reached, err := connections.Reach(ctx, node)
		if err != nil {
			return err
		}
		platform, err := platforms.Parse(reached.Check(ctx).Platform)
		if err != nil {
			return fmt.Errorf("%s: its containerd does not report its platform: %w", node.Name, err)
		}
		node.Status.NodeInfo.OperatingSystem, node.Status.NodeInfo.Architecture = platform.OS, platform.Architecture
		return nil
	})
}

// PlaceImports finds the nodes that the images in refs are imported into, and warns of the nodes that are left out.
// If a workload fits only nodes that are NotReady, it waits for them until the timeout, since they may only be
// restarting. It returns the node list as it was after that wait.
func (c Cluster) PlaceImports(
	ctx context.Context, nodes NodeList, objects []*manifest.Object, refs map[string]string, timeout time.Duration,
) (NodeList, map[string]Targets, error) {
	deadline := time.Now().Add(timeout)
	placed := nodes.Place(objects, refs)
	for announced := false; len(placed.Unschedulable) > 0; announced = true {
		for _, refusal := range placed.Unschedulable {
			if len(refusal.NotReady) == 0 { // no wait would help
				return nodes, nil, refusal
			}
		}
		first := placed.Unschedulable[0]
		if !time.Now().Before(deadline) {
			return nodes, nil, first
		}
		if !announced {
			c.Report.Note(fmt.Sprintf("waiting up to %s for %s to be Ready: %s fits no other node",
				timeout, strings.Join(first.NotReady, " or "), first.Workload))
		}
		select {
		case <-ctx.Done():
			return nodes, nil, ctx.Err()
		case <-time.After(nodePollInterval):
		}
		var err error
		if nodes, err = c.listFromServer(ctx); err != nil {
			return nodes, nil, err
		}
		placed = nodes.Place(objects, refs)
	}
	c.warnOfSkipped(nodes, placed.NotReady, refs)
	return nodes, placed.Targets, nil
}

func (c Cluster) warnOfSkipped(nodes NodeList, notReady []string, refs map[string]string) {
	up := c.Command("up")
	for _, name := range notReady {
		if c.canPullLater(nodes, nodes.Find(name), refs) {
			c.Report.Note(name + " is NotReady: once it is back, it pulls the images from the other nodes")
		} else {
			c.Report.Warn(name + " is NotReady, so it is skipped: a later `" + up + "` brings it the images")
		}
	}
	for _, node := range nodes.Items {
		if node.Spec.Unschedulable && len(refs) > 0 && !c.canPullLater(nodes, node, refs) {
			c.Report.Warn(node.Name + " is cordoned: run `" + up + "` again once it takes pods")
		}
	}
}

// canPullLater reports whether a node that is skipped now can get the images in refs from another node.
func (c Cluster) canPullLater(nodes NodeList, node *corev1.Node, refs map[string]string) bool {
	for name, ref := range refs {
		willBeMirrored := c.Config.Mirror && ref == project.DraftRef(name)
		if !willBeMirrored && !mirrorname.Is(ref) {
			return false
		}
	}
	architecture := placement.Platform(node).Architecture
	return fleet.MayShare(node) && slices.ContainsFunc(nodes.Ready(), func(other *corev1.Node) bool {
		return other != node && fleet.MayShare(other) && placement.Platform(other).Architecture == architecture
	})
}
