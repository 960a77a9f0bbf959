package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/containerd/platforms"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/node/placement"
	"github.com/shipit-k8s/shipit/internal/ship"
)

const (
	mirrorCheck = "mirror"
	mirrorSetUp = "run Spegel there, with " + mirrorname.Registry + " among its registries and resolveTags on; on k3s, set embedded-registry: true on the servers,\n" +
		"and list " + mirrorname.Registry + " under mirrors: in each node's /etc/rancher/k3s/registries.yaml"
)

// checkMirror has the nodes that answer pull from each other. It returns a finding for each, by its name.
func (d *doctor) checkMirror(ctx context.Context, connections *fleet.Fleet, nodes []*corev1.Node) map[string]Finding {
	findings, groups := map[string]Finding{}, map[string][]*corev1.Node{}
	reached := map[string]fleet.MirrorNode{}
	var probed []*corev1.Node
	for _, node := range nodes {
		connection, err := connections.Reach(ctx, node)
		if err == nil {
			reached[node.Name], err = connection.ForMirror()
		}
		if err != nil {
			findings[node.Name] = Finding{
				Check: mirrorCheck, Status: Warned, Detail: "not checked: `up` leaves this node to pull the images when a pod needs them",
				Fix: "give shipit access to containerd's socket there",
			}
			continue
		}
		platform := platforms.Format(placement.Platform(node))
		groups[platform], probed = append(groups[platform], node), append(probed, node)
	}
	if len(probed) == 0 {
		for name, f := range findings {
			f.Status, f.Detail = Failed, "no node can be sent the images, so none has them to share"
			findings[name] = f
		}
	}
	for _, platform := range slices.Sorted(maps.Keys(groups)) {
		group := groups[platform]
		if len(group) == 1 {
			findings[group[0].Name] = Finding{Check: mirrorCheck, Status: Skipped, Detail: "there is no other " + platform + " node to share with"}
			continue
		}
		var members []fleet.MirrorNode
		for _, node := range group {
			members = append(members, reached[node.Name])
		}
		seen := ship.CheckMirror(ctx, members, placement.Platform(group[0]))
		works := slices.ContainsFunc(seen, func(s ship.Sharing) bool { return s.PulledFrom != "" })
		for i, node := range group {
			findings[node.Name] = sharingFinding(node, seen[i], works)
		}
	}
	last, cancel := kube.Afterwards(ctx)
	defer cancel()
	for name, err := range ship.RetainOn(last, connections, probed, nil) {
		d.app.Console.Warn(fmt.Sprintf("a test image of a few kB may stay on %s until the next `shipit doctor`: %v", name, err))
	}
	return findings
}

// sharingFinding is a failure only if no two nodes share images. Otherwise it is a warning, since `up` sends the
// images to a node that cannot pull.
func sharingFinding(node *corev1.Node, seen ship.Sharing, othersShare bool) Finding {
	f := Finding{Check: mirrorCheck, Status: Warned, Fix: mirrorSetUp}
	switch {
	case seen.PulledFrom != "" && seen.ServedTo != "":
		return passed(mirrorCheck, "pulled a test image from %s, and served one to %s", seen.PulledFrom, seen.ServedTo)
	case seen.PulledFrom != "":
		f.Detail = "it pulled a test image from " + seen.PulledFrom + ", but no node could pull one from it"
		f.Fix = "let the other nodes reach Spegel's ports there; on k3s they are 5001 and 6443"
	case !errors.Is(seen.PullErr, importer.ErrNotPulled):
		f.Detail, f.Fix = fmt.Sprintf("the check failed: %v", seen.PullErr), "run `shipit doctor` again"
	case !fleet.MayShare(node):
		f.Detail, f.Fix = "its containerd is too old for Spegel, so `up` sends it every image", "upgrade containerd"
	case othersShare:
		f.Detail = "it could not pull a test image from the other nodes, so `up` sends it every image"
	default:
		f.Detail = "no node could pull a test image from another, so `up` sends every image to each"
	}
	if !othersShare {
		f.Status = Failed
	}
	return f
}
