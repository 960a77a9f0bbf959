package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/node/placement"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func (c *checker) nodesFor(w workload) []*corev1.Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes.Items), func(node *corev1.Node) bool {
		return !c.Nodes.Assumed && !placement.Fits(w.spec, w.Is(manifest.DaemonSet), node)
	})
}

// keepsNodes reports whether a workload runs, and asks of a node what it has asked so far.
func (w workload) keepsNodes() bool {
	demands := func(spec *corev1.PodSpec) []any {
		return []any{spec.NodeName, spec.NodeSelector, spec.Affinity, spec.Tolerations}
	}
	return w.running != nil && (w.Is(manifest.Pod) || equality.Semantic.DeepEqual(demands(w.spec), demands(w.runningSpec)))
}

// checkScheduling finds the workloads that the labels and taints of every node keep off. A deploy waits for a node
// that fits and is NotReady.
func (c *checker) checkScheduling() {
	imports := c.Session.App.Config.Registry == ""
	for _, w := range c.workloads {
		imported := imports && manifest.Runs(w.object, c.Built)
		if len(c.Nodes.Items) == 0 || len(c.nodesFor(w)) > 0 || w.keepsNodes() && !imported {
			continue
		}
		refs := map[string]string{}
		for _, use := range manifest.Images(w.object) {
			refs[use.Ref] = use.Ref
		}
		for _, err := range c.Nodes.Place([]*manifest.Object{w.object}, refs).Unschedulable {
			b := BlockerOf("nodes", err)
			if imported { // the image has to be on some node before any hook runs
				c.found = append(c.found, b)
				continue
			}
			// A cluster with a registry may add nodes on demand, and a RuntimeClass may add tolerations.
			if !imports || w.spec.RuntimeClassName != nil || !w.awaited {
				b.Certainty = Possible
			}
			if c.possibleMaker(keyOf(schema.GroupKind{Kind: "Node"}, "", ""), []workload{w}) != "" {
				b.Certainty = Possible
			}
			c.found = append(c.found, b)
		}
	}
}

// neverPulled lists a pod's images that must be on its node already.
func neverPulled(spec *corev1.PodSpec) (refs []string) {
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		if container.ImagePullPolicy == corev1.PullNever {
			refs = append(refs, container.Image)
		}
	}
	return refs
}

// checkImages finds the images that shipit does not bring, that may not be pulled, and that no fitting node has.
func (c *checker) checkImages(ctx context.Context) {
	users := map[string][]workload{}
	for _, w := range c.workloads {
		for _, ref := range neverPulled(w.spec) {
			if !slices.Contains(c.Built, ref) && !slices.Contains(neverPulled(w.runningSpec), ref) {
				users[ref] = append(users[ref], w)
			}
		}
	}
	for _, ref := range slices.Sorted(maps.Keys(users)) {
		var nodes []*corev1.Node
		for _, w := range users[ref] {
			nodes = append(nodes, c.nodesFor(w)...)
		}
		if len(nodes) == 0 { // it fits none, which is reported too
			nodes = c.Nodes.Items
		}
		if c.isOnNone(ctx, ref, nodes) {
			c.report(Blocker{
				Check: "images", Detail: fmt.Sprintf("the image %s has imagePullPolicy: Never, and no node for its pods has it", ref),
				Fix: "list it under `images:` in deploy.yaml, import it, or let it be pulled",
			}, manifest.Key{Kind: "Image", Name: ref}, users[ref])
		}
	}
}

// isOnNone is false unless every node's containerd says that it lacks the image. A node's status cannot show that: it
// lags, and lists only the largest images.
func (c *checker) isOnNone(ctx context.Context, ref string, nodes []*corev1.Node) bool {
	name, err := reference.ParseDockerRef(ref)
	if err != nil || len(nodes) == 0 || c.NoLogin {
		return false
	}
	for _, node := range nodes {
		listed := func(image corev1.ContainerImage) bool { return slices.Contains(image.Names, name.String()) }
		if !placement.Ready(node) || slices.ContainsFunc(node.Status.Images, listed) {
			return false
		}
	}
	connections := c.Session.Nodes().Connect(manifest.Owner{})
	defer connections.Close()
	for _, node := range nodes {
		var found importer.Found
		reached, err := connections.Reach(ctx, node)
		if err == nil {
			found, err = reached.Lookup(ctx, name.String())
		}
		if err != nil {
			cause, _ := ui.SplitAdvice(err)
			c.noteUnchecked("images", fmt.Errorf("looking for %s: %s", ref, cause))
		}
		if err != nil || found.Usable || found.ID != "" {
			return false
		}
	}
	return true
}
