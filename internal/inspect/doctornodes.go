package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/containerd/platforms"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/placement"
	"github.com/shipit-k8s/shipit/internal/node/transport"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/ui/bytesize"
)

// ConnectionCheck is the name that JSON has for the check of a node's connection.
const ConnectionCheck = "way in"

const (
	// enoughDisk is the free disk, above the kubelet's own reserve, that deserves no warning.
	enoughDisk = 1e9
	// namespaceTimeout bounds the wait for the helpers' namespace to go.
	namespaceTimeout = 30 * time.Second
)

func (d *doctor) usesHelperPods() bool {
	return d.app.Config.Via == "pod" || slices.ContainsFunc(slices.Collect(maps.Values(d.app.Config.Nodes)), func(n config.Node) bool { return n.Via == "pod" })
}

func (d *doctor) checkNodes(ctx context.Context) {
	if d.session == nil {
		d.add(ctx, Finding{Check: "nodes", Status: Skipped, Detail: "needs the cluster"})
		return
	}
	if d.tree != nil && len(d.tree.Images) == 0 {
		d.add(ctx, Finding{Check: "nodes", Status: Skipped, Detail: "there is no image to import"})
		return
	}
	if d.usesHelperPods() && d.lacksNamespace(ctx, transport.HelperNamespace) {
		defer d.removeHelperNamespace(ctx)
	}
	nodes, err := d.session.Nodes().List(ctx)
	if err == nil && len(nodes.Items) == 0 && !nodes.Assumed {
		err = errors.New("the cluster has no nodes\n  join one")
	}
	if err != nil {
		d.add(ctx, failed("nodes", err, "check that the cluster is up"))
	}
	needed := d.neededNodes(ctx, nodes)
	// The test images of the mirror check have their own owner, so that removing them leaves the app's images alone.
	prober := d.session.Owner
	prober.App += "/doctor"
	connections := d.session.Nodes().Connect(prober)
	defer connections.Close()
	findings := make([][]Finding, len(nodes.Items))
	_ = kube.Each(ctx, nodes.Items, func(ctx context.Context, i int, node *corev1.Node) error {
		findings[i] = d.examine(ctx, connections, node, needed[node.Name])
		return nil // so that every node is checked
	})
	var sharing map[string]Finding
	if d.app.Config.Mirror {
		sharing = d.checkMirror(ctx, connections, slices.DeleteFunc(nodes.Ready(), func(node *corev1.Node) bool { return !needed[node.Name] }))
	}
	for i, node := range nodes.Items {
		if f, checked := sharing[node.Name]; checked {
			findings[i] = append(findings[i], f)
		}
		for _, f := range findings[i] {
			f.Node = node.Name
			d.add(ctx, f)
		}
	}
}

// neededNodes are those on which a built image can be scheduled, or all if that is unknown.
func (d *doctor) neededNodes(ctx context.Context, nodes ship.NodeList) map[string]bool {
	needed := map[string]bool{}
	if d.tree == nil {
		for _, node := range nodes.Items {
			needed[node.Name] = true
		}
		return needed
	}
	placed := nodes.Place(d.draft, d.tree.DraftRefs())
	for _, name := range placed.NotReady {
		needed[name] = true
	}
	for _, targets := range placed.Targets {
		for _, node := range targets.Nodes {
			needed[node.Name] = true
		}
	}
	for _, err := range placed.Unschedulable {
		f := failed("nodes", err, "")
		reported := slices.ContainsFunc(d.checkup.Findings, func(other Finding) bool { return other.Detail == f.Detail })
		if d.app.Config.Registry == "" && len(nodes.Items) > 0 && !reported {
			d.add(ctx, f)
		}
	}
	return needed
}

func (d *doctor) examine(ctx context.Context, connections *fleet.Fleet, node *corev1.Node, needed bool) []Finding {
	switch {
	case !needed:
		return []Finding{{Check: ConnectionCheck, Status: Skipped, Detail: "none of the app's images can be scheduled here"}}
	case !placement.Ready(node):
		return []Finding{{Check: ConnectionCheck, Status: Warned, Detail: "the node is NotReady, so `up` skips it", Fix: "bring it back, and run `shipit up` to give it the images"}}
	}
	reported := []Finding{
		passed("runtime", "%s", strings.Replace(cmp.Or(node.Status.NodeInfo.ContainerRuntimeVersion, "unknown"), "://", " ", 1)),
		passed("platform", "%s", platforms.Format(platforms.Normalize(placement.Platform(node)))),
	}
	if d.app.Config.Registry != "" {
		return append([]Finding{{Check: ConnectionCheck, Status: Skipped, Detail: "it pulls from the registry"}}, reported...)
	}
	reached, err := connections.Reach(ctx, node)
	if err != nil {
		if failure, ok := errors.AsType[*fleet.ConnectError](err); ok {
			err = failure.Err
		}
		f := failed(ConnectionCheck, err, fmt.Sprintf("set nodes.%s.ssh in deploy.yaml, or `via: pod`", node.Name))
		if d.app.Config.Mirror && fleet.MayShare(node) {
			f.Status = Warned
		}
		return []Finding{f, reported[1]}
	}
	report := reached.Check(ctx)
	return []Finding{
		passed(ConnectionCheck, "%s", report.Connection),
		passed("runtime", "%s with %s, at %s", report.Runtime, report.Snapshotter, report.Socket),
		pinningFinding(report),
		passed("platform", "%s", report.Platform),
		diskFinding(report),
	}
}

func pinningFinding(report fleet.Report) Finding {
	if report.Pinning {
		return passed("pinning", "the kubelet keeps the images of kept releases")
	}
	return Finding{
		Check: "pinning", Status: Warned, Detail: "on a full disk, the kubelet may remove images that a rollback needs",
		Fix: "upgrade containerd to 1.6.25, 1.7.10 or later",
	}
}

func diskFinding(report fleet.Report) Finding {
	if report.TotalBytes == 0 {
		return Finding{Check: "disk", Status: Skipped, Detail: "it cannot be measured over this connection"}
	}
	f := passed("disk", "%s free of %s", bytesize.Format(report.FreeBytes), bytesize.Format(report.TotalBytes))
	if spare := report.FreeBytes - report.ReserveBytes; spare < enoughDisk {
		f.Status, f.Fix = Warned, "free some space on the node, or lower `keep:` in deploy.yaml"
		if spare <= 0 {
			f.Status = Failed
		}
		if report.ReserveBytes > 0 {
			f.Detail += "; the kubelet evicts pods below " + bytesize.Format(report.ReserveBytes)
		}
	}
	return f
}

// removeHelperNamespace deletes the namespace that the check of `via: pod` created, unless a deploy has started to use
// it. It waits for the deletion, since no helper pod can start in a namespace that is terminating.
func (d *doctor) removeHelperNamespace(ctx context.Context) {
	last, cancel := kube.Afterwards(ctx)
	defer cancel()
	jobs, err := d.session.Objects.List(last, manifest.Job.WithVersion("v1"), transport.HelperNamespace, "")
	if err != nil || len(jobs) > 0 || d.session.Cluster.Core.Namespaces().Delete(last, transport.HelperNamespace, metav1.DeleteOptions{}) != nil {
		return
	}
	_ = wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, namespaceTimeout, true, func(ctx context.Context) (bool, error) {
		return d.lacksNamespace(ctx, transport.HelperNamespace), nil
	})
}
