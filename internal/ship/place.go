package ship

import (
	"maps"
	"slices"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/node/placement"
)

// NodeList is the cluster's nodes.
type NodeList struct {
	Items []*corev1.Node
	// Assumed is set when the nodes are those of deploy.yaml, so that their labels and taints are unknown.
	Assumed bool
}

// Find returns the node of that name, or nil.
func (l NodeList) Find(name string) *corev1.Node {
	if i := slices.IndexFunc(l.Items, func(n *corev1.Node) bool { return n.Name == name }); i >= 0 {
		return l.Items[i]
	}
	return nil
}

// Ready returns the nodes that are Ready.
func (l NodeList) Ready() []*corev1.Node {
	return slices.DeleteFunc(slices.Clone(l.Items), func(node *corev1.Node) bool { return !placement.Ready(node) })
}

// Targets is where one image goes.
type Targets struct {
	Nodes []*corev1.Node // those that are Ready
	// Platforms include those of the nodes that are NotReady, so that filling such a node later needs no build.
	Platforms []ocispec.Platform
	// Mounted says that a pod has the image as a volume.
	Mounted bool
}

// Placement is where all the images go.
type Placement struct {
	Targets map[string]Targets // by the image's name
	// NotReady names the nodes that need an image and cannot take it now.
	NotReady []string
	// Unschedulable has the workloads that fit no Ready node.
	Unschedulable []*UnschedulableError
}

// Place finds, for each image in refs, the nodes on which its pods can be scheduled.
func (l NodeList) Place(objects []*manifest.Object, refs map[string]string) Placement {
	placed := Placement{Targets: map[string]Targets{}}
	fitting := map[string][]*corev1.Node{} // by reference; an image that no field names has no entry
	mounted := map[string]bool{}
	wanted := slices.Collect(maps.Values(refs))
	for _, object := range objects {
		var unschedulable *UnschedulableError
		for _, use := range manifest.Images(object) {
			if !slices.Contains(wanted, use.Ref) {
				continue
			}
			mounted[use.Ref] = mounted[use.Ref] || use.IsVolume()
			spec := use.PodSpec()
			fit := l.fitting(spec, manifest.KeyOf(object).Is(manifest.DaemonSet))
			fitting[use.Ref] = append(fitting[use.Ref], fit...)
			if !slices.ContainsFunc(fit, placement.Ready) && needsNode(object) {
				notReady := slices.Sorted(maps.Keys(nodesByName(fit)))
				unschedulable = &UnschedulableError{Workload: manifest.KeyOf(object), NotReady: notReady, spec: spec, nodes: l.Items}
			}
		}
		if unschedulable != nil {
			placed.Unschedulable = append(placed.Unschedulable, unschedulable)
		}
	}
	for name, ref := range refs {
		fit, named := fitting[ref]
		if !named || slices.ContainsFunc(objects, func(object *manifest.Object) bool { return manifest.PassesOn(object, ref) }) {
			fit = slices.Concat(fit, l.openToAll())
		}
		targets := l.targets(fit)
		targets.Mounted = mounted[ref]
		placed.Targets[name] = targets
		for _, node := range fit {
			if !placement.Ready(node) {
				placed.NotReady = append(placed.NotReady, node.Name)
			}
		}
	}
	placed.NotReady = slices.Compact(slices.Sorted(slices.Values(placed.NotReady)))
	return placed
}

// targets has the platforms of all the nodes for an image that fits none, so that it can still be built.
func (l NodeList) targets(fit []*corev1.Node) (targets Targets) {
	for _, node := range l.Items {
		fits := slices.Contains(fit, node)
		if fits || len(fit) == 0 {
			targets.Platforms = addPlatform(targets.Platforms, placement.Platform(node))
		}
		if fits && placement.Ready(node) {
			targets.Nodes = append(targets.Nodes, node)
		}
	}
	return targets
}

// fitting is every node when the pod spec is nil, as it is for most custom resources.
func (l NodeList) fitting(spec *corev1.PodSpec, daemonSet bool) []*corev1.Node {
	return slices.DeleteFunc(slices.Clone(l.Items), func(node *corev1.Node) bool {
		return spec != nil && !l.Assumed && !placement.Fits(spec, daemonSet, node)
	})
}

// openToAll are the nodes for an image whose pods the manifests do not describe: those that take a pod with no
// tolerations. If every node is tainted, those pods must tolerate some taint, and could be on any node.
func (l NodeList) openToAll() []*corev1.Node {
	if open := l.fitting(&corev1.PodSpec{}, false); len(open) > 0 {
		return open
	}
	return l.Items
}

func needsNode(object *manifest.Object) bool {
	count, stated := manifest.Replicas(object)
	return !manifest.KeyOf(object).Is(manifest.DaemonSet) && (!stated || count > 0)
}
