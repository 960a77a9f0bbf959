package importer

import (
	"context"

	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Preload sends one layer ahead of Stage, while the rest of its image is still being built, and
// returns the bytes sent.
func (n *Node) Preload(ctx context.Context, layer ocispec.Descriptor, from content.Provider) (sent int64, err error) {
	go n.disk.Warm(ctx)
	n.hold.using.RLock()
	defer n.hold.using.RUnlock()
	m := &meter{}
	err = n.link.do(ctx, func(c *client) error {
		if has, err := hasBlob(ctx, c, layer.Digest); has || err != nil {
			return err
		}
		done, err := n.disk.Admit(ctx, from, []ocispec.Descriptor{layer}, nil)
		if err != nil {
			return err
		}
		defer done()
		l, err := n.lease(ctx, c)
		if err != nil {
			return err
		}
		n.hold.track(true, layer.Digest)
		return n.put(ctx, c, l, upload{blob: layer, from: from, missing: true, meter: m})
	})
	return m.sent, err
}
