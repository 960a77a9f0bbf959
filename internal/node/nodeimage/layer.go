package nodeimage

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// decompress writes a layer's tar archive to w, and returns its size.
func decompress(ctx context.Context, w io.Writer, from content.Provider, layer ocispec.Descriptor) (size int64, err error) {
	source, err := Open(ctx, from, layer)
	if err != nil {
		return 0, err
	}
	defer func() { _ = source.Close() }()
	r := bufio.NewReaderSize(io.NewSectionReader(source, 0, layer.Size), int(min(layer.Size, 1<<20)))
	var tar io.Reader = r
	switch magic, _ := r.Peek(4); {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		if tar, err = gzip.NewReader(r); err != nil {
			return 0, err
		}
	case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return 0, err
		}
		defer decoder.Close()
		tar = decoder
	}
	for ctx.Err() == nil {
		n, err := io.CopyN(w, tar, 1<<20)
		size += n
		if errors.Is(err, io.EOF) {
			return size, nil
		} else if err != nil {
			return 0, err
		}
	}
	return 0, ctx.Err()
}
