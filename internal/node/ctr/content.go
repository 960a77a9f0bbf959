package ctr

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// Content is the node as a source of blobs. Reading one in order takes a single run of ctr.
func (n *Node) Content() content.Provider { return provider{n} }

type provider struct{ node *Node }

func (p provider) ReaderAt(ctx context.Context, desc ocispec.Descriptor) (content.ReaderAt, error) {
	if err := desc.Digest.Validate(); err != nil {
		return nil, err
	}
	if desc.Size <= 1<<20 { // one run instead of two
		data, err := p.node.run(ctx, "content", "get", desc.Digest.String())
		if err != nil {
			return nil, err
		}
		return smallBlob{strings.NewReader(data)}, nil
	}
	stored, err := p.node.stored(ctx, desc)
	if err != nil {
		return nil, err
	}
	if len(stored) == 0 {
		return nil, fmt.Errorf("blob %s: %w", desc.Digest, errdefs.ErrNotFound)
	}
	return &blobReader{ctx: ctx, node: p.node, desc: desc}, nil
}

type smallBlob struct{ *strings.Reader }

func (smallBlob) Close() error { return nil }

type blobReader struct {
	ctx  context.Context
	node *Node
	desc ocispec.Descriptor

	mu       sync.Mutex
	stream   *transport.Process
	position int64
}

func (r *blobReader) Size() int64 { return r.desc.Size }

func (r *blobReader) ReadAt(p []byte, offset int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stream == nil || offset < r.position {
		r.end()
		stream, err := r.node.host.Start(r.ctx, slices.Concat(r.node.command, []string{"content", "get", r.desc.Digest.String()}))
		if err != nil {
			return 0, err
		}
		r.stream, r.position = stream, 0
	}
	stream := r.stream
	defer context.AfterFunc(r.ctx, func() { _ = stream.Close() })()
	skipped, err := io.CopyN(io.Discard, stream, offset-r.position)
	r.position += skipped
	if err != nil {
		return 0, err
	}
	n, err := io.ReadFull(stream, p)
	r.position += int64(n)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n, err
}

func (r *blobReader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.end()
	return nil
}

func (r *blobReader) end() {
	if r.stream != nil {
		_ = r.stream.Close()
		r.stream = nil
	}
}
