package target

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/containerd/platforms"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/ship"
)

// ListNodes asks the cluster for its nodes. For a user who may not list them, it goes by deploy.yaml.
func (a *App) ListNodes(ctx context.Context, cluster *kube.Cluster) (nodes ship.NodeList, err error) {
	nodes, err = listNodes(ctx, cluster)
	if unreachable, ok := errors.AsType[*kube.UnreachableError](err); ok {
		return nodes, unreachable
	}
	if apierrors.IsForbidden(err) {
		return a.assumeNodes(ctx, cluster)
	}
	if err != nil {
		return nodes, err
	}
	for _, name := range slices.Sorted(maps.Keys(a.Config.Nodes)) {
		if nodes.Find(name) == nil {
			a.Console.Warn(fmt.Sprintf("deploy.yaml has settings for node %s, which the cluster does not have", name))
		}
	}
	return nodes, nil
}

func listNodes(ctx context.Context, cluster *kube.Cluster) (nodes ship.NodeList, err error) {
	list, err := cluster.Core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nodes, fmt.Errorf("listing the nodes: %w", err)
	}
	for i := range list.Items {
		nodes.Items = append(nodes.Items, &list.Items[i])
	}
	return nodes, nil
}

// assumeNodes asks each node of deploy.yaml for its own platform.
func (a *App) assumeNodes(ctx context.Context, cluster *kube.Cluster) (ship.NodeList, error) {
	nodes := ship.NodeList{Assumed: true}
	if len(a.Config.Nodes) == 0 && a.Config.Registry == "" {
		return nodes, errors.New("you may not list the cluster's nodes, so it is unknown where the images must go\n" +
			"  name every node under `nodes:` in deploy.yaml, or get a ClusterRole that may list nodes")
	}
	for _, name := range slices.Sorted(maps.Keys(a.Config.Nodes)) {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		nodes.Items = append(nodes.Items, node)
	}
	probe := a.newFleet(cluster, manifest.Owner{})
	defer probe.Close()
	return nodes, kube.Each(ctx, nodes.Items, func(ctx context.Context, _ int, node *corev1.Node) error {
		reached, err := probe.Reach(ctx, node)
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

// NewFleet connects to nodes on demand, as deploy.yaml says.
func (s *Session) NewFleet() *fleet.Fleet { return s.App.newFleet(s.Cluster, s.Owner) }

func (a *App) newFleet(cluster *kube.Cluster, owner manifest.Owner) *fleet.Fleet {
	opts := fleet.Options{
		Via: a.Config.Via, SSHUser: a.Config.SSH.User, SSHPort: a.Config.SSH.Port, Nodes: map[string]fleet.Override{},
		HelperImage: a.Config.HelperImage, REST: cluster.Config, HTTP: cluster.HTTP, CacheDir: a.Options.CacheDir, Owner: owner.ID(),
		Pause: a.Console.Pause, Note: a.Console.Note, Passwords: a.Options.Passwords,
	}
	for name, node := range a.Config.Nodes {
		opts.Nodes[name] = fleet.Override{SSH: node.SSH, Socket: node.Socket, Via: node.Via}
	}
	return a.Options.Connections.fleet(opts)
}

// ListNodesFor is ListNodes, where failing is no error if none of the images is imported.
func (s *Session) ListNodesFor(ctx context.Context, images []release.Image) (ship.NodeList, error) {
	nodes, err := s.App.ListNodes(ctx, s.Cluster)
	if len(ship.Imported(images)) == 0 {
		return nodes, nil
	}
	return nodes, err
}
