package differ

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"

	"github.com/shipit-k8s/shipit/importer/internal/patch"
)

// ErrTooLarge means that the patch would exceed its limit.
var ErrTooLarge = errors.New("too much of the layer has changed")

// Expand decompresses a zstd layer into scratch, to be the base of Layers.
func Expand(ctx context.Context, scratch *os.File, layer io.Reader) (*io.SectionReader, error) {
	size, err := patch.Expand(scratch, buffered(ctx, layer))
	return io.NewSectionReader(scratch, 0, size), err
}

// Layers writes the compressed patch from a decompressed layer to a zstd layer.
func Layers(ctx context.Context, to io.Writer, limit int64, base *io.SectionReader, target io.Reader) error {
	archive, err := patch.Decompress(buffered(ctx, target))
	if err != nil {
		return err
	}
	defer func() { _ = archive.Close() }()
	compressed, err := zstd.NewWriter(&limited{to, limit}, zstd.WithEncoderLevel(zstd.SpeedBetterCompression),
		zstd.WithWindowSize(4<<20), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	if err := Diff(ctx, compressed, base, archive); err != nil {
		return err
	}
	return compressed.Close()
}

type limited struct {
	to   io.Writer
	left int64
}

func (l *limited) Write(data []byte) (int, error) {
	l.left -= int64(len(data))
	if l.left < 0 {
		return 0, ErrTooLarge
	}
	return l.to.Write(data)
}

// buffered reads in large parts, since a read from a node takes a round trip.
func buffered(ctx context.Context, r io.Reader) io.Reader {
	return bufio.NewReaderSize(cancelable{ctx, r}, 1<<20)
}

type cancelable struct {
	ctx context.Context
	io.Reader
}

func (c cancelable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}

// HeadSize is how much of a compressed layer Names and Reproducible need.
const HeadSize = 256 << 10

// Names returns the paths in the head of a zstd layer. It leaves out folders, which unrelated layers share.
func Names(head []byte) map[string]bool {
	names := map[string]bool{}
	archive, err := patch.Decompress(bytes.NewReader(head))
	if err != nil {
		return names
	}
	defer func() { _ = archive.Close() }()
	for entries := tar.NewReader(io.LimitReader(archive, 8*HeadSize)); ; {
		header, err := entries.Next()
		if err != nil {
			return names
		}
		if header.Typeflag != tar.TypeDir {
			names[header.Name] = true
		}
	}
}

// Reproducible reports whether the head of a layer is what the node's encoder would write. If it is
// not, no patch can give the blob its digest.
func Reproducible(head []byte) bool {
	archive, err := patch.Decompress(bytes.NewReader(head))
	if err != nil {
		return false
	}
	defer func() { _ = archive.Close() }()
	var again bytes.Buffer
	compressed, err := patch.Compress(&again)
	if err != nil {
		return false
	}
	plain, _ := io.ReadAll(io.LimitReader(archive, 4*HeadSize)) // the head ends inside a block
	if _, err := compressed.Write(plain); errors.Join(err, compressed.Close()) != nil {
		return false
	}
	// Closing has added an empty last block and a checksum, which a longer layer does not have there.
	const ending = 3 + 4
	return again.Len() > 2*ending && bytes.HasPrefix(head, again.Bytes()[:again.Len()-ending])
}
