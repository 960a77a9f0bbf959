package importer

import (
	"context"
	"errors"
	"fmt"
	"io"

	contentapi "github.com/containerd/containerd/api/services/content/v1"
	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Content is the node's blobs, as a source for itself or another node. It may lack a layer that the
// node holds only in unpacked form.
func (n *Node) Content() content.Provider { return provider{n.link} }

type provider struct{ link *link }

func (p provider) ReaderAt(ctx context.Context, desc ocispec.Descriptor) (content.ReaderAt, error) {
	r := &blobReader{ctx: ctx, link: p.link, digest: desc.Digest.String()}
	err := p.link.do(ctx, func(c *client) error {
		info, err := c.content.Info(ctx, &contentapi.InfoRequest{Digest: r.digest})
		r.size = info.GetInfo().GetSize()
		return native(err)
	})
	if err != nil {
		return nil, fmt.Errorf("blob %s: %w", r.digest, err)
	}
	return r, nil
}

type blobReader struct {
	ctx    context.Context
	link   *link
	digest string
	size   int64
}

func (r *blobReader) Size() int64  { return r.size }
func (r *blobReader) Close() error { return nil }

func (r *blobReader) ReadAt(p []byte, offset int64) (n int, err error) {
	want := int(max(0, min(int64(len(p)), r.size-offset)))
	err = r.link.do(r.ctx, func(c *client) error {
		if n == want {
			return nil // a size of 0 would mean everything
		}
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		stream, err := c.content.Read(ctx, &contentapi.ReadContentRequest{Digest: r.digest, Offset: offset + int64(n), Size: int64(want - n)})
		for err == nil && n < want {
			var part *contentapi.ReadContentResponse
			part, err = stream.Recv()
			n += copy(p[n:want], part.GetData())
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}
