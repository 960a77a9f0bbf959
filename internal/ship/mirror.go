package ship

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/node/placement"
)

// Mirror is the destination of `mirror: true`. Upload sends an image to a few nodes, its holders, and Tag has the
// other nodes pull it from those. A node that fails is skipped if its kubelet can pull the image later.
type Mirror struct {
	nodes *Nodes

	mu      sync.Mutex
	holders map[upload][]*corev1.Node
}

// upload identifies one content of an image, which has no tag yet when it is uploaded.
type upload struct {
	name   string
	target digest.Digest
}

// Connected implements Streamer. Only the nodes that cannot pull from a mirror have to be reachable.
func (m *Mirror) Connected(ctx context.Context) error {
	return m.nodes.connectedTo(ctx, func(node *corev1.Node) bool { return !fleet.MayShare(node) })
}

// Prepare implements Streamer. It does nothing, since the holders are chosen only after the build.
func (*Mirror) Prepare(context.Context, Request) {}

// UploadLayer implements Streamer. It does nothing, for the same reason as Prepare.
func (*Mirror) UploadLayer(context.Context, Request, ocispec.Descriptor) {}

// Named implements Destination.
func (m *Mirror) Named(image release.Image, tag string) release.Image {
	image = m.nodes.Named(image, tag)
	image.Ref = mirrorname.Repository(image.Name, image.Target.Digest) + ":" + tag
	return image
}

// Taken implements Destination. A mirrored image's name has its digest, so no other content can have that name.
func (*Mirror) Taken(context.Context, Request, release.Image) (bool, error) { return false, nil }

// Lacks implements NodeDestination. A node does not lack an image that it can pull from another node.
func (m *Mirror) Lacks(ctx context.Context, r Request, node *corev1.Node) (bool, error) {
	variant, err := variantFor(*r.Restore, node)
	if err == nil && fleet.MayShare(node) {
		group := platformGroup{platformName(placement.Platform(node)), variant, []*corev1.Node{node}}
		for _, server := range slices.Concat(group.nodes, m.othersLike(group)) {
			if m.serves(ctx, server, *r.Restore, variant) {
				return false, nil
			}
		}
	}
	return m.nodes.Lacks(ctx, r, node)
}

// serves reports whether a node is known to have every blob of an image, and could share it.
func (m *Mirror) serves(ctx context.Context, node *corev1.Node, image release.Image, variant release.Variant) bool {
	if !fleet.MayShare(node) {
		return false
	}
	reached, err := m.reach(ctx, node)
	if err != nil {
		return false
	}
	if has, _ := m.nodes.has(ctx, reached.Node, image, variant); !has {
		return false
	}
	missing, err := reached.Missing(ctx, variant.Manifest, reached.Content())
	return err == nil && missing == 0
}

// platformGroup is the nodes of one request that have the same platform, and their variant of the image.
type platformGroup struct {
	platform string
	variant  release.Variant
	nodes    []*corev1.Node
}

func eachPlatform(ctx context.Context, r Request, image release.Image, do func(context.Context, platformGroup) error) error {
	groups := map[string]platformGroup{}
	for _, node := range r.Targets.Nodes {
		variant, err := variantFor(image, node)
		if err != nil {
			return fmt.Errorf("%w: %w", err, ErrUnavailable)
		}
		platform := platformName(placement.Platform(node))
		groups[platform] = platformGroup{platform, variant, append(groups[platform].nodes, node)}
	}
	return kube.Each(ctx, slices.Collect(maps.Values(groups)), func(ctx context.Context, _ int, g platformGroup) error {
		return do(ctx, g)
	})
}

// othersLike are the nodes that could share a group's image, and do not run it.
func (m *Mirror) othersLike(g platformGroup) []*corev1.Node {
	own := nodesByName(g.nodes)
	return slices.DeleteFunc(m.nodes.opts.All.Ready(), func(node *corev1.Node) bool {
		return own[node.Name] != nil || !fleet.MayShare(node) || platformName(placement.Platform(node)) != g.platform
	})
}

// reach does not try a node again once it has failed, since each try may take many seconds.
func (m *Mirror) reach(ctx context.Context, node *corev1.Node) (fleet.MirrorNode, error) {
	if err := m.nodes.awaitConnections(ctx); err != nil {
		return fleet.MirrorNode{}, err
	}
	if err := cmp.Or(m.nodes.unreachable[node.Name], m.nodes.whySkipped(node.Name)); err != nil {
		return fleet.MirrorNode{}, err
	}
	reached, err := m.nodes.opts.Fleet.Reach(ctx, node)
	if err != nil {
		return fleet.MirrorNode{}, err
	}
	return reached.ForMirror()
}

// skipIfHarmless lets the deploy go on without a node that has failed. It returns the error instead if the fault is
// in the image, or if the node needs the image and will not be able to pull it.
func (m *Mirror) skipIfHarmless(ctx context.Context, node *corev1.Node, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	badImage := errors.Is(err, ErrUnavailable) || errors.Is(err, fleet.ErrTagTaken) || errors.Is(err, importer.ErrPulledOther)
	cannotPull := errors.Is(err, fleet.ErrDiskFull) || errors.Is(err, importer.ErrNotPulled) || !fleet.MayShare(node)
	if badImage || (cannotPull && m.nodes.needed[node.Name] != nil) {
		return err
	}
	m.nodes.skip(node.Name, err)
	return nil
}

// withAllSources makes every working node a source of the request's blobs, since any of them may be a holder.
func (m *Mirror) withAllSources(r Request) Request {
	r.Targets.Nodes = m.working(slices.Concat(r.Targets.Nodes, m.nodes.opts.All.Ready()))
	return r
}

func (m *Mirror) working(nodes []*corev1.Node) []*corev1.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool { return m.nodes.whySkipped(node.Name) != nil })
}
