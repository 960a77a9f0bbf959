package ship

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/node/placement"
)

// copies is how many nodes of each platform are sent a mirrored image. The others pull it.
const copies = 2

// candidate is a node that could be sent an image.
type candidate struct {
	node    *corev1.Node
	reached fleet.MirrorNode
	missing int64
}

// candidates returns the nodes that answer, ordered by how many bytes they lack. Ties go by name, so that images
// with a layer in common go to the same nodes.
func (m *Mirror) candidates(ctx context.Context, r Request, g platformGroup, nodes []*corev1.Node) ([]candidate, error) {
	found := make([]candidate, len(nodes))
	err := kube.Each(ctx, nodes, func(ctx context.Context, i int, node *corev1.Node) (err error) {
		found[i].node = node
		found[i].reached, err = m.reach(ctx, node)
		return m.skipIfHarmless(ctx, node, err)
	})
	if err != nil {
		return nil, err
	}
	failed := func(c candidate) bool { return m.nodes.whySkipped(c.node.Name) != nil }
	found = slices.DeleteFunc(found, failed)
	err = kube.Each(ctx, found, func(ctx context.Context, i int, c candidate) (err error) {
		found[i].missing, err = c.reached.Missing(ctx, g.variant.Manifest, m.nodes.sources(m.withAllSources(r), c.reached.Node))
		return m.skipIfHarmless(ctx, c.node, markUnavailable(err))
	})
	slices.SortFunc(found, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.missing, b.missing), cmp.Compare(a.node.Name, b.node.Name))
	})
	return slices.DeleteFunc(found, failed), err
}

// ranked orders the possible holders. The nodes that may run the image come first. Other nodes of its platform
// follow, so that an image for a single node has a second copy. Nodes that cannot share come last.
func (m *Mirror) ranked(ctx context.Context, r Request, g platformGroup) ([]candidate, error) {
	own, err := m.candidates(ctx, r, g, g.nodes)
	if err != nil {
		return nil, err
	}
	sharing := slices.DeleteFunc(slices.Clone(own), func(c candidate) bool { return !fleet.MayShare(c.node) })
	var spares []candidate
	if len(sharing) < copies {
		if spares, err = m.candidates(ctx, r, g, m.othersLike(g)); err != nil {
			return nil, err
		}
	}
	return slices.Concat(sharing, spares, slices.DeleteFunc(own, func(c candidate) bool { return fleet.MayShare(c.node) })), nil
}

// Upload implements Destination. It sends an image to two nodes of each platform. If one fails, the next takes its place.
func (m *Mirror) Upload(ctx context.Context, r Request, image release.Image) error {
	return eachPlatform(ctx, r, image, func(ctx context.Context, g platformGroup) error {
		waiting, err := m.ranked(ctx, r, g)
		held := 0
		for err == nil && held < copies && len(waiting) > 0 {
			batch := waiting[:min(copies-held, len(waiting))]
			waiting = waiting[len(batch):]
			err = kube.Each(ctx, batch, func(ctx context.Context, _ int, c candidate) error {
				return m.skipIfHarmless(ctx, c.node, m.sendWhole(ctx, m.withAllSources(r), image, g.variant, c))
			})
			for _, c := range batch {
				if err == nil && m.nodes.whySkipped(c.node.Name) == nil {
					held++
					m.addHolder(r, image, c.node)
				}
			}
		}
		if err == nil && held == 0 {
			return m.noHolder(r, g)
		}
		return err
	})
}

func (m *Mirror) addHolder(r Request, image release.Image, node *corev1.Node) {
	m.nodes.noteCopy(node)
	m.mu.Lock()
	defer m.mu.Unlock()
	key := upload{r.Name, image.Target.Digest}
	m.holders[key] = append(m.holders[key], node)
}

// holdersOf returns the nodes of one platform that were sent an image.
func (m *Mirror) holdersOf(r Request, image release.Image, platform string) map[string]*corev1.Node {
	m.mu.Lock()
	defer m.mu.Unlock()
	holders := nodesByName(m.holders[upload{r.Name, image.Target.Digest}])
	maps.DeleteFunc(holders, func(_ string, node *corev1.Node) bool { return platformName(placement.Platform(node)) != platform })
	return holders
}

func (m *Mirror) noHolder(r Request, g platformGroup) error {
	var failures []error
	for _, node := range g.nodes {
		failures = append(failures, m.nodes.whySkipped(node.Name))
	}
	return fmt.Errorf("no %s node could be sent %s: %w", g.platform, r.Name, errors.Join(failures...))
}

// sendWhole leaves a node with every blob of the image.
func (m *Mirror) sendWhole(ctx context.Context, r Request, image release.Image, variant release.Variant, to candidate) error {
	if m.nodes.opts.DryRun {
		m.nodes.count(r, to.reached.Node, to.missing)
		return nil
	}
	if !mirrorname.Is(image.Ref) {
		image = m.Named(image, "new") // the blobs' labels need only the repository, so any tag will do
	}
	if has, err := m.nodes.has(ctx, to.reached.Node, image, variant); err != nil || (has && to.missing == 0) {
		return err
	}
	manifest, err := importer.ForMirror(variant.Manifest, image.Ref)
	if err != nil {
		return err
	}
	err = m.nodes.send(ctx, r, image, to.reached.Node, manifest)
	if errors.Is(err, fleet.ErrIncomplete) { // a mirror serves only blobs
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}
