package ship

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
)

// pullPatience is longer than the 2.5 s for which Spegel remembers that no node had an image.
const pullPatience = 3 * time.Second

// Tag implements Destination. It names the image on its holders, and has the other nodes pull it. They pull now, not
// when a pod starts, so that a mirror that does not work shows before anything is changed.
func (m *Mirror) Tag(ctx context.Context, r Request, image release.Image) error {
	if m.nodes.opts.DryRun {
		return nil
	}
	return eachPlatform(ctx, r, image, func(ctx context.Context, g platformGroup) error {
		holders := m.holdersOf(r, image, g.platform)
		first := slices.Collect(maps.Values(holders))
		rest := slices.DeleteFunc(slices.Clone(g.nodes), func(node *corev1.Node) bool { return holders[node.Name] != nil })
		named, err := m.give(ctx, r, first, image, g.variant, func(ctx context.Context, _ *corev1.Node, to fleet.MirrorNode) error {
			return to.TagForMirror(ctx, image.Ref, image.Target, g.variant.Manifest, m.nodes.sources(m.withAllSources(r), to.Node))
		})
		if err != nil {
			return err
		}
		var mu sync.Mutex
		var pulled []string
		others, err := m.give(ctx, r, rest, image, g.variant, func(ctx context.Context, node *corev1.Node, to fleet.MirrorNode) error {
			viaMirror, err := m.pullOrSend(ctx, m.withAllSources(r), image, g.variant, node, to)
			mu.Lock()
			if viaMirror {
				pulled = append(pulled, node.Name)
			}
			mu.Unlock()
			return err
		})
		if err != nil {
			return err
		}
		if named+others == 0 {
			return m.noHolder(r, g)
		}
		slices.Sort(pulled)
		if len(pulled) > 0 {
			m.nodes.opts.Report.Note(fmt.Sprintf("%s: %s pulled it from other nodes", r.Name, strings.Join(pulled, ", ")))
		}
		m.warnOfSkipped(g.nodes)
		return nil
	})
}

// give pins an image on the nodes that have it, and calls obtain for the others. It returns how many nodes then
// have the image.
func (m *Mirror) give(
	ctx context.Context, r Request, nodes []*corev1.Node, image release.Image, variant release.Variant,
	obtain func(context.Context, *corev1.Node, fleet.MirrorNode) error,
) (int, error) {
	err := kube.Each(ctx, nodes, func(ctx context.Context, _ int, node *corev1.Node) error {
		to, err := m.reach(ctx, node)
		if err != nil {
			return m.skipIfHarmless(ctx, node, err)
		}
		has, err := m.nodes.has(ctx, to.Node, image, variant)
		if lost := kube.Fence(ctx); lost != nil {
			return lost
		}
		switch {
		case err != nil:
		case has:
			err = to.Adopt(ctx, image.Ref)
		default:
			err = obtain(ctx, node, to)
		}
		if err == nil { // a pull does not fetch the blob of a layer that the node has unpacked
			err = m.mend(ctx, r, image, variant, to)
		}
		if err == nil {
			err = makeMountable(ctx, r, image, to.Node)
		}
		return m.skipIfHarmless(ctx, node, markUnavailable(err))
	})
	return len(m.working(nodes)), err
}

// mend stores the blobs that a node lacks of an image which it can start, with the labels that a mirror looks for.
func (m *Mirror) mend(ctx context.Context, r Request, image release.Image, variant release.Variant, to fleet.MirrorNode) error {
	manifest, err := importer.ForMirror(variant.Manifest, image.Ref)
	if err != nil {
		return err
	}
	return m.nodes.mend(ctx, m.withAllSources(r), image, to.Node, manifest)
}

// pullOrSend sends the image from here to a node that cannot pull it.
func (m *Mirror) pullOrSend(ctx context.Context, r Request, image release.Image, variant release.Variant, node *corev1.Node, to fleet.MirrorNode) (pulled bool, err error) {
	from := m.nodes.sources(r, to.Node)
	if fleet.MayShare(node) {
		err = to.Pull(ctx, image.Ref, variant.Manifest, from, pullPatience)
		if !errors.Is(err, importer.ErrNotPulled) {
			return err == nil, err
		}
		m.nodes.opts.Report.Verbose(r.Name, err.Error())
		m.nodes.warnOnce(node.Name, node.Name+" could not pull from the other nodes, so it is sent the images from here\n  `shipit doctor` checks the mirror")
	} else {
		m.nodes.warnOnce(node.Name, fmt.Sprintf("%s is sent the images from here: Spegel does not run on its %s", node.Name, runtimeOf(node)))
	}
	err = m.nodes.warnIfIncomplete(r, to.Node, m.nodes.send(ctx, r, image, to.Node, variant.Manifest))
	if err == nil {
		err = to.TagForMirror(ctx, image.Ref, image.Target, variant.Manifest, from)
	}
	if err != nil {
		return false, notPulledNorSent(r.Name, err)
	}
	return false, nil
}

// notPulledNorSent stops the deploy: a node that has failed to pull cannot be left to do so later.
func notPulledNorSent(image string, err error) error {
	return fmt.Errorf("%s: %w, and so did sending it: %w", image, importer.ErrNotPulled, err)
}

func runtimeOf(node *corev1.Node) string {
	return strings.Replace(node.Status.NodeInfo.ContainerRuntimeVersion, "://", " ", 1)
}

func (m *Mirror) warnOfSkipped(nodes []*corev1.Node) {
	for _, node := range nodes {
		if err := m.nodes.whySkipped(node.Name); err != nil {
			cause, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), node.Name+": "), "\n")
			m.nodes.warnOnce(node.Name, fmt.Sprintf("%s is left to pull the images when a pod needs them: %s", node.Name, cause))
		}
	}
}
