package ship

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

func nodesByName(nodes []*corev1.Node) map[string]*corev1.Node {
	byName := map[string]*corev1.Node{}
	for _, node := range nodes {
		byName[node.Name] = node
	}
	return byName
}

// Prepare implements Streamer.
func (n *Nodes) Prepare(ctx context.Context, r Request) {
	if n.opts.Mirror {
		return
	}
	_ = n.eachNode(ctx, nodesByName(r.Targets.Nodes), func(node *fleet.Node) error {
		node.Expect(ctx)
		return nil
	})
}

// UploadLayer implements Streamer.
func (n *Nodes) UploadLayer(ctx, building context.Context, r Request, layer ocispec.Descriptor) {
	// Only the finished image says which platform a layer is for, and which nodes have most of it.
	if n.opts.DryRun || len(r.Targets.Platforms) != 1 || n.opts.Mirror {
		return
	}
	_ = n.eachNode(ctx, nodesByName(r.Targets.Nodes), func(node *fleet.Node) error {
		sent, err := node.Preload(ctx, building, layer, n.withDeltas(r, node, n.opts.Store))
		n.count(r, node, sent)
		return err
	})
}

// Upload implements Destination.
func (n *Nodes) Upload(ctx context.Context, r Request, image release.Image) error {
	if n.mirrors(image) {
		return n.uploadToHolders(ctx, r, image)
	}
	return n.eachTarget(ctx, r, image, func(ctx context.Context, node *fleet.Node, variant release.Variant) error {
		if has, err := n.has(ctx, node, knownAs(r), variant); has || err != nil {
			return err
		}
		if n.opts.DryRun {
			bytes, err := node.Missing(ctx, variant.Manifest, n.sources(r, node))
			n.count(r, node, bytes)
			return markUnavailable(err)
		}
		return n.send(ctx, r, image, node, variant)
	})
}

func (n *Nodes) send(ctx context.Context, r Request, image release.Image, node *fleet.Node, variant release.Variant) error {
	var staged atomic.Int64
	stage := func() error {
		return node.Stage(ctx, variant.Manifest, n.sources(r, node), func(sent, total int64) {
			staged.Store(sent)
			if ahead := n.count(r, node, 0); total > 0 {
				n.opts.Report.Transfer(progress.Transfer{Image: r.Name, Node: node.Name(), Sent: ahead + sent, Total: ahead + total})
			}
		})
	}
	err := stage()
	if errors.Is(err, fleet.ErrCorrupt) {
		_, _ = n.opts.Store.Heal(ctx, image.Target)
		err = stage() // also if nothing was dropped: another node's upload may just have done that
	}
	if sent := n.count(r, node, staged.Load()); err == nil && sent > 0 {
		n.opts.Report.Transfer(progress.Transfer{Image: r.Name, Node: node.Name(), Sent: sent, Total: sent, Saved: n.deltas.savedBytes(r, node), Done: true})
	}
	return markUnavailable(err)
}

func markUnavailable(err error) error {
	if errors.Is(err, fleet.ErrUnavailable) || errors.Is(err, fleet.ErrCorrupt) {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}

// count adds to the bytes of one image for one node, and returns their sum.
func (n *Nodes) count(r Request, node *fleet.Node, bytes int64) int64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.bytes[nodeImage{node.Name(), r.Name}] += bytes
	return n.bytes[nodeImage{node.Name(), r.Name}]
}

// Bytes is what each node has been sent or, in a dry run, would be.
func (n *Nodes) Bytes() map[string]int64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	byNode := map[string]int64{}
	for key, bytes := range n.bytes {
		byNode[key.node] += bytes
	}
	return byNode
}

// sources gives a node a blob from the local store, else from itself, else from another node, else from
// the environment that offers the image.
func (n *Nodes) sources(r Request, to *fleet.Node) content.Provider {
	others := r.Targets.Nodes
	if r.Restore != nil { // a node that needs the image no longer may have the last copy
		others = slices.Concat(others, n.opts.All.Ready())
	}
	return n.withDeltas(r, to, providerFunc(func(ctx context.Context, blob ocispec.Descriptor) (content.ReaderAt, error) {
		reader, missing := n.opts.Store.ReaderAt(ctx, blob)
		if missing == nil {
			return reader, nil
		}
		if reader, err := to.Content().ReaderAt(ctx, blob); err == nil {
			return reader, nil
		}
		for _, node := range others {
			if other, err := n.opts.Fleet.Reach(ctx, node); err == nil && other != to {
				if reader, err := other.Content().ReaderAt(ctx, blob); err == nil {
					return reader, nil
				}
			}
		}
		if r.content != nil {
			return r.content.ReaderAt(ctx, blob)
		}
		return nil, missing
	}))
}

type providerFunc func(context.Context, ocispec.Descriptor) (content.ReaderAt, error)

func (f providerFunc) ReaderAt(ctx context.Context, blob ocispec.Descriptor) (content.ReaderAt, error) {
	return f(ctx, blob)
}
