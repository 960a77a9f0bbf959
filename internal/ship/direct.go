package ship

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
)

// Prepare implements Streamer.
func (n *Nodes) Prepare(ctx context.Context, r Request) {
	n.tryOnEach(ctx, r.Targets.Nodes, func(node *fleet.Node) { node.Expect(ctx) })
}

// UploadLayer implements Streamer.
func (n *Nodes) UploadLayer(ctx context.Context, r Request, layer ocispec.Descriptor) {
	// With several platforms, only the finished image says which one a layer is for.
	if n.opts.DryRun || len(r.Targets.Platforms) != 1 {
		return
	}
	n.tryOnEach(ctx, r.Targets.Nodes, func(node *fleet.Node) {
		sent, _ := node.Preload(ctx, layer, n.withDeltas(r, node, n.opts.Store)) // Upload reports a failure
		n.count(r, node, sent)
	})
}

// tryOnEach calls do, side by side, for those of the nodes that can be reached.
func (n *Nodes) tryOnEach(ctx context.Context, nodes []*corev1.Node, do func(*fleet.Node)) {
	_ = kube.Each(ctx, nodes, func(ctx context.Context, _ int, node *corev1.Node) error {
		if reached, err := n.opts.Fleet.Reach(ctx, node); err == nil {
			do(reached)
		}
		return nil
	})
}

// Upload implements Destination.
func (n *Nodes) Upload(ctx context.Context, r Request, image release.Image) error {
	return n.eachTarget(ctx, r, image, func(ctx context.Context, node *fleet.Node, variant release.Variant) error {
		if has, err := n.has(ctx, node, knownAs(r), variant); has || err != nil {
			return err
		}
		manifest := n.findManifest(ctx, r, node, variant)
		if n.opts.DryRun {
			bytes, err := node.Missing(ctx, manifest, n.sources(r, node))
			n.count(r, node, bytes)
			return markUnavailable(err)
		}
		return n.warnIfIncomplete(r, node, n.send(ctx, r, image, node, manifest))
	})
}

// Named implements Destination.
func (n *Nodes) Named(image release.Image, tag string) release.Image {
	image.Tag, image.Ref, image.Pushed, image.PlainHTTP = tag, Repository("", image.Name)+":"+tag, false, false
	return image
}

// Taken implements Destination.
func (n *Nodes) Taken(ctx context.Context, r Request, image release.Image) (bool, error) {
	var taken atomic.Bool
	err := n.eachTarget(ctx, r, image, func(ctx context.Context, node *fleet.Node, variant release.Variant) error {
		found, err := n.lookUp(ctx, node, image.Ref)
		if found.ID != "" && found.ID != variant.ID {
			taken.Store(true)
		}
		return err
	})
	return taken.Load(), err
}

// Tag implements Destination.
func (n *Nodes) Tag(ctx context.Context, r Request, image release.Image) error {
	if n.opts.DryRun {
		return nil
	}
	return n.eachTarget(ctx, r, image, func(ctx context.Context, node *fleet.Node, variant release.Variant) error {
		if err := n.tagOn(ctx, r, image, node, variant); err != nil {
			return err
		}
		return makeMountable(ctx, r, image, node)
	})
}

func (n *Nodes) tagOn(ctx context.Context, r Request, image release.Image, node *fleet.Node, variant release.Variant) error {
	found, err := n.lookUp(ctx, node, image.Ref)
	if err := errors.Join(err, kube.Fence(ctx)); err != nil {
		return err
	}
	if found.Usable && found.ID == variant.ID {
		var both errgroup.Group // side by side, so that a deploy with no change waits for one round trip
		both.Go(func() error { return node.Claim(ctx, image.Ref) })
		both.Go(func() error { return n.mend(ctx, r, image, node, found.Target) })
		return both.Wait()
	}
	manifest := n.findManifest(ctx, r, node, variant)
	// Upload has skipped a node that has the content under another name.
	if renamed, _ := n.has(ctx, node, knownAs(r), variant); renamed {
		if err := n.warnIfIncomplete(r, node, n.send(ctx, r, image, node, manifest)); err != nil {
			return err
		}
	}
	return node.Tag(ctx, image.Ref, manifest, n.sources(r, node))
}

// makeMountable prepares a tagged image for use as a volume. Any other image is spared the write.
func makeMountable(ctx context.Context, r Request, image release.Image, node *fleet.Node) error {
	if !r.Targets.Mounted {
		return nil
	}
	return node.NameByID(ctx, image.Ref)
}

// Lacks implements NodeDestination.
func (n *Nodes) Lacks(ctx context.Context, r Request, node *corev1.Node) (bool, error) {
	variant, err := variantFor(*r.Restore, node)
	if err != nil {
		return true, nil // it was never built for the node's platform
	}
	reached, err := n.opts.Fleet.Reach(ctx, node)
	if err != nil {
		return false, err
	}
	has, err := n.has(ctx, reached, *r.Restore, variant)
	return err == nil && !has, err
}

// eachTarget calls do for every node of a request, with the image for that node's platform.
func (n *Nodes) eachTarget(
	ctx context.Context, r Request, image release.Image, do func(context.Context, *fleet.Node, release.Variant) error,
) error {
	return kube.Each(ctx, r.Targets.Nodes, func(ctx context.Context, _ int, node *corev1.Node) error {
		variant, err := variantFor(image, node)
		if err != nil {
			return fmt.Errorf("%w: %w", err, ErrUnavailable)
		}
		reached, err := n.opts.Fleet.Reach(ctx, node)
		if err != nil {
			return cmp.Or(n.Connected(ctx), err) // so that the other nodes' errors are shown too
		}
		return do(ctx, reached, variant)
	})
}

// knownAs is the image under whose name the nodes may have the requested content already.
func knownAs(r Request) release.Image {
	if r.Restore != nil {
		return *r.Restore
	}
	return r.Running
}
