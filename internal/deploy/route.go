package deploy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/fleet"
	"github.com/shipit-k8s/shipit/internal/kube"
	"github.com/shipit-k8s/shipit/internal/manifest"
	"github.com/shipit-k8s/shipit/internal/placement"
)

// nodeList is the cluster's nodes.
type nodeList struct {
	items []*corev1.Node
	// assumed is set when the nodes are those of deploy.yaml, so that their labels and taints are unknown.
	assumed bool
}

func (a *App) listNodes(ctx context.Context, cluster *kube.Cluster) (nodes nodeList, err error) {
	list, err := cluster.Core.Nodes().List(ctx, metav1.ListOptions{})
	if unreachable := (*kube.UnreachableError)(nil); errors.As(err, &unreachable) {
		return nodes, unreachable
	}
	if apierrors.IsForbidden(err) {
		return a.assumeNodes(ctx, cluster)
	}
	if err != nil {
		return nodes, fmt.Errorf("listing the nodes: %w", err)
	}
	for i := range list.Items {
		nodes.items = append(nodes.items, &list.Items[i])
	}
	for _, name := range slices.Sorted(maps.Keys(a.Config.Nodes)) {
		if nodes.find(name) == nil {
			a.Console.Warn(fmt.Sprintf("deploy.yaml has settings for node %s, which the cluster does not have", name))
		}
	}
	return nodes, nil
}

// assumeNodes serves a user who may not list nodes. Each node of deploy.yaml is asked for its own platform.
func (a *App) assumeNodes(ctx context.Context, cluster *kube.Cluster) (nodeList, error) {
	nodes := nodeList{assumed: true}
	if len(a.Config.Nodes) == 0 && a.Config.Registry == "" {
		return nodes, errors.New("you may not list the cluster's nodes, so it is unknown where the images must go\n" +
			"  name every node under `nodes:` in deploy.yaml, or get a ClusterRole that may list nodes")
	}
	for _, name := range slices.Sorted(maps.Keys(a.Config.Nodes)) {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		nodes.items = append(nodes.items, node)
	}
	probe := a.newFleet(ctx, cluster, manifest.Owner{}, nil)
	defer probe.Close()
	return nodes, kube.Each(ctx, nodes.items, func(ctx context.Context, _ int, node *corev1.Node) error {
		reached, err := probe.Reach(ctx, node)
		if err != nil {
			return err
		}
		platform, err := platforms.Parse(reached.Check(ctx).Platform)
		if err != nil {
			return fmt.Errorf("%s: its containerd does not tell its platform: %w", node.Name, err)
		}
		node.Status.NodeInfo.OperatingSystem, node.Status.NodeInfo.Architecture = platform.OS, platform.Architecture
		return nil
	})
}

func (l nodeList) find(name string) *corev1.Node {
	if i := slices.IndexFunc(l.items, func(n *corev1.Node) bool { return n.Name == name }); i >= 0 {
		return l.items[i]
	}
	return nil
}

// newFleet makes connections to nodes. They may ask for a password while mayAsk, if given, says so.
func (a *App) newFleet(ctx context.Context, cluster *kube.Cluster, owner manifest.Owner, mayAsk func() bool) *fleet.Fleet {
	opts := fleet.Options{
		Via: a.Config.Via, SSHUser: a.Config.SSH.User, SSHPort: a.Config.SSH.Port, Nodes: map[string]fleet.Override{},
		HelperImage: a.Config.HelperImage, REST: cluster.Config, CacheDir: a.CacheDir, Owner: owner.ID(), Pause: a.Console.Pause,
	}
	for name, node := range a.Config.Nodes {
		opts.Nodes[name] = fleet.Override{SSH: node.SSH, Socket: node.Socket, Via: node.Via}
	}
	if a.Password != nil {
		opts.Password = func(prompt string) (string, error) {
			if mayAsk != nil && !mayAsk() {
				return "", errors.New("sudo wants a password, and it is too late in the deploy to ask")
			}
			return a.Password(ctx, prompt)
		}
	}
	nodes := fleet.New(opts)
	a.fleet.Store(nodes)
	return nodes
}

// route is where one image goes.
type route struct {
	nodes []*corev1.Node // those that are Ready
	// platforms include those of nodes that are not, so that refilling one later takes no build.
	platforms []ocispec.Platform
}

// route finds, for each image in refs, the nodes on which the objects that name it can be scheduled.
// When the images are to be imported, a workload that fits no Ready node is an error.
func (a *App) route(nodes nodeList, objects []*manifest.Object, refs map[string]string, importing bool) (map[string]route, error) {
	fitting := map[string]map[*corev1.Node]bool{}
	for _, ref := range refs {
		fitting[ref] = map[*corev1.Node]bool{}
	}
	for _, object := range objects {
		for _, use := range manifest.Images(object) {
			if fitting[use.Ref] == nil {
				continue
			}
			fit := nodes.fitting(object, use.PodSpec())
			if importing && !slices.ContainsFunc(fit, placement.Ready) && needsNode(object) {
				return nil, unplaceable(object, fit)
			}
			for _, node := range fit {
				fitting[use.Ref][node] = true
			}
		}
	}
	routes, skipped := map[string]route{}, map[string]bool{}
	for name, ref := range refs {
		var r route
		for _, node := range nodes.items {
			fits := fitting[ref][node]
			if fits || len(fitting[ref]) == 0 {
				r.platforms = addPlatform(r.platforms, placement.Platform(node))
			}
			if fits && placement.Ready(node) {
				r.nodes = append(r.nodes, node)
			} else if fits && importing {
				skipped[node.Name] = true
			}
		}
		routes[name] = r
	}
	for _, name := range slices.Sorted(maps.Keys(skipped)) {
		a.Console.Warn(name + " is NotReady, so it is skipped: a later `" + a.Command("up") + "` brings it the images")
	}
	for _, node := range nodes.items {
		if importing && node.Spec.Unschedulable && len(refs) > 0 {
			a.Console.Warn(node.Name + " is cordoned: run `" + a.Command("up") + "` again once it takes pods")
		}
	}
	return routes, nil
}

// fitting is every node when the pod spec is unknown, as with most custom resources.
func (l nodeList) fitting(object *manifest.Object, spec *corev1.PodSpec) []*corev1.Node {
	return slices.DeleteFunc(slices.Clone(l.items), func(node *corev1.Node) bool {
		return spec != nil && !l.assumed && !placement.Fits(spec, manifest.KeyOf(object).Is(manifest.DaemonSet), node)
	})
}

func needsNode(object *manifest.Object) bool {
	count, stated := manifest.Replicas(object)
	return !manifest.KeyOf(object).Is(manifest.DaemonSet) && (!stated || count > 0)
}

func unplaceable(object *manifest.Object, fit []*corev1.Node) error {
	if len(fit) == 0 {
		return fmt.Errorf("%s cannot be scheduled: no node matches its nodeSelector, affinity and tolerations\n"+
			"  compare them with the nodes' labels, taints and cordons: kubectl describe nodes", manifest.KeyOf(object))
	}
	var names []string
	for _, node := range fit {
		names = append(names, node.Name)
	}
	return fmt.Errorf("%s cannot be scheduled: it fits only %s, which is NotReady\n  bring that back, or let the workload run elsewhere",
		manifest.KeyOf(object), strings.Join(names, " and "))
}

func platformName(p ocispec.Platform) string { return platforms.Format(platforms.Normalize(p)) }

func platformNames(list []ocispec.Platform) (names []string) {
	for _, p := range list {
		names = append(names, platformName(p))
	}
	return names
}

// addPlatform keeps the list sorted, and free of repeats.
func addPlatform(list []ocispec.Platform, p ocispec.Platform) []ocispec.Platform {
	if i, found := slices.BinarySearch(platformNames(list), platformName(p)); !found {
		return slices.Insert(list, i, p)
	}
	return list
}
