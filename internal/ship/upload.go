package ship

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// send stages an image's manifest on a node, and reports the progress.
func (n *Nodes) send(ctx context.Context, r Request, image release.Image, node *fleet.Node, manifest ocispec.Descriptor) error {
	var staged atomic.Int64
	stage := func() error {
		return node.Stage(ctx, manifest, n.sources(r, node), func(sent, total int64) {
			staged.Store(sent)
			if ahead := n.count(r, node, 0); total > 0 {
				n.opts.Report.Transfer(progress.Transfer{Image: r.Name, Node: node.Name(), Sent: ahead + sent, Total: ahead + total})
			}
		})
	}
	err := stage()
	if errors.Is(err, fleet.ErrCorrupt) {
		// Try again even if Heal finds nothing to drop: another node's upload may have just dropped the blob.
		_, _ = n.opts.Store.Heal(ctx, image.Target)
		err = stage()
	}
	sent := n.count(r, node, staged.Load())
	if sent > 0 && (err == nil || errors.Is(err, fleet.ErrIncomplete)) {
		n.opts.Report.Transfer(progress.Transfer{
			Image: r.Name, Node: node.Name(), Sent: sent, Total: sent, Saved: n.deltas.savedBytes(r, node), Done: true,
		})
	}
	return markUnavailable(err)
}

// mend stores the blobs that a node lacks of an image which it can already start. Earlier versions of shipit, and
// pulls, leave out the blob of a layer that the node has unpacked from another image. The pods do not need that blob,
// so it is only a warning if it cannot be stored. target is what the node's name for the image points to.
func (n *Nodes) mend(ctx context.Context, r Request, image release.Image, node *fleet.Node, target ocispec.Descriptor) error {
	missing, err := node.Missing(ctx, target, n.sources(r, node))
	if err == nil && missing > 0 {
		err = n.send(ctx, r, image, node, target)
		if err == nil || errors.Is(err, fleet.ErrIncomplete) {
			// The name exists already. Giving it again ends the import, and so releases its lease.
			err = cmp.Or(node.Tag(ctx, image.Ref, target, n.sources(r, node)), err)
		}
	}
	if errors.Is(err, fleet.ErrDiskFull) || errors.Is(err, fleet.ErrUnavailable) {
		n.opts.Report.Warn(fmt.Sprintf("%s runs, but some of its blobs cannot be stored: %v", image.Ref, err))
		return nil
	}
	return n.warnIfIncomplete(r, node, err)
}

// warnIfIncomplete turns ErrIncomplete into a warning, and returns any other error.
func (n *Nodes) warnIfIncomplete(r Request, node *fleet.Node, err error) error {
	if !errors.Is(err, fleet.ErrIncomplete) {
		return err
	}
	n.warnOnce("incomplete "+r.Name, fmt.Sprintf(
		"%s can start %s, but lacks the blob of a layer, as do this machine and the other nodes: a new node cannot be given the image\n"+
			"  run `shipit fill` on the machine that built it, or after `shipit build` of its commit", node.Name(), r.Name))
	return nil
}

// findManifest returns the manifest to give a node: the recorded one, if any source has it. Otherwise it is the
// manifest under which another node runs the same image. The two differ if the image was built again, or imported by
// another tool, with its layers compressed another way.
func (n *Nodes) findManifest(ctx context.Context, r Request, to *fleet.Node, variant release.Variant) ocispec.Descriptor {
	if reader, err := n.sources(r, to).ReaderAt(ctx, variant.Manifest); err == nil {
		_ = reader.Close() // nothing was read
		return variant.Manifest
	}
	if known := knownAs(r); known.Ref != "" && !known.Pushed {
		for node := range n.sourceNodes(ctx, r) {
			if found, err := n.lookUp(ctx, node, known.Ref); err == nil && found.ID == variant.ID {
				return found.Target
			}
		}
	}
	return variant.Manifest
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

// sources reads each blob for a node from the first place that has it: the local store, that node, another node, or
// the environment that offers the image.
func (n *Nodes) sources(r Request, to *fleet.Node) content.Provider {
	return n.withDeltas(r, to, providerFunc(func(ctx context.Context, blob ocispec.Descriptor) (content.ReaderAt, error) {
		reader, missing := n.opts.Store.ReaderAt(ctx, blob)
		if missing == nil {
			return reader, nil
		}
		if reader, err := to.Content().ReaderAt(ctx, blob); err == nil {
			return reader, nil
		}
		for other := range n.sourceNodes(ctx, r) {
			if other == to {
				continue
			}
			if reader, err := other.Content().ReaderAt(ctx, blob); err == nil {
				return reader, nil
			}
		}
		if r.content != nil {
			return r.content.ReaderAt(ctx, blob)
		}
		return nil, missing
	}))
}

// sourceNodes yields the nodes that may have a request's image, and connects to each only when its turn comes.
func (n *Nodes) sourceNodes(ctx context.Context, r Request) iter.Seq[*fleet.Node] {
	nodes := r.Targets.Nodes
	if r.Restore != nil { // the last copy may be on a node that no longer needs the image
		nodes = slices.Concat(nodes, n.opts.All.Ready())
	}
	return func(yield func(*fleet.Node) bool) {
		for _, node := range nodes {
			if reached, err := n.opts.Fleet.Reach(ctx, node); err == nil && !yield(reached) {
				return
			}
		}
	}
}

type providerFunc func(context.Context, ocispec.Descriptor) (content.ReaderAt, error)

func (f providerFunc) ReaderAt(ctx context.Context, blob ocispec.Descriptor) (content.ReaderAt, error) {
	return f(ctx, blob)
}
