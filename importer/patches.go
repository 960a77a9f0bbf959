package importer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/importer/internal/differ"
	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

// maxPatch is the size above which a patch saves too little.
func maxPatch(layer ocispec.Descriptor) int64 { return layer.Size * 3 / 4 }

// madePatch provides a compressed patch. It has no file if the patch was too large.
type madePatch struct {
	blob ocispec.Descriptor
	file *os.File
}

func (p madePatch) check() error {
	if p.file == nil {
		return differ.ErrTooLarge
	}
	return nil
}

func (p madePatch) ReaderAt(context.Context, ocispec.Descriptor) (content.ReaderAt, error) {
	return unclosed{io.NewSectionReader(p.file, 0, p.blob.Size)}, nil
}

type unclosed struct{ *io.SectionReader }

func (unclosed) Close() error { return nil }

// baseSize is the size of a decompressed base, for which a node needs room. It is known long before the patch.
type baseSize struct {
	once  sync.Once
	known chan struct{}
	bytes int64
}

func (d *Deltas) sizeOf(old base) *baseSize {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.bases[old.blob.Digest] == nil {
		d.bases[old.blob.Digest] = &baseSize{known: make(chan struct{})}
	}
	return d.bases[old.blob.Digest]
}

// pendingPatch is being made in the background.
type pendingPatch struct {
	base   *baseSize
	cancel context.CancelFunc
	done   chan struct{}
	patch  madePatch
	err    error
}

// begin starts to make the patch from a base to a layer. The caller must call stop.
func (d *Deltas) begin(ctx context.Context, old base, layer ocispec.Descriptor, from content.Provider) *pendingPatch {
	ctx, cancel := context.WithCancel(ctx)
	p := &pendingPatch{base: d.sizeOf(old), cancel: cancel, done: make(chan struct{})}
	var made bool
	p.patch, made = d.made(old, layer)
	if made { // no node should start on a patch that is known to be too large
		p.err = p.patch.check()
		close(p.done)
		return p
	}
	go func() {
		defer close(p.done)
		p.patch, p.err = d.patch(ctx, old, layer, from)
	}()
	return p
}

func (p *pendingPatch) stop() {
	p.cancel()
	<-p.done
}

func (p *pendingPatch) wait() (madePatch, error) {
	<-p.done
	return p.patch, p.err
}

func (p *pendingPatch) waitForBaseSize() (int64, error) {
	select {
	case <-p.base.known:
	case <-p.done:
	}
	select {
	case <-p.done:
		if p.err != nil {
			return 0, p.err
		}
	default:
	}
	return p.base.bytes, nil
}

// patch makes a patch, unless that has been done for another node.
func (d *Deltas) patch(ctx context.Context, old base, layer ocispec.Descriptor, from content.Provider) (madePatch, error) {
	unlock, err := d.turn.lock(ctx, "")
	if err != nil {
		return madePatch{}, err
	}
	defer unlock()
	p, made := d.made(old, layer)
	if !made {
		p, err = d.compute(ctx, old, layer, from)
		if err != nil && !errors.Is(err, differ.ErrTooLarge) {
			return p, err
		}
		d.mu.Lock()
		d.patches[[2]digest.Digest{old.blob.Digest, layer.Digest}] = p
		d.mu.Unlock()
	}
	return p, p.check()
}

func (d *Deltas) made(old base, layer ocispec.Descriptor) (p madePatch, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, ok = d.patches[[2]digest.Digest{old.blob.Digest, layer.Digest}]
	return p, ok
}

func (d *Deltas) compute(ctx context.Context, old base, layer ocispec.Descriptor, from content.Provider) (madePatch, error) {
	scratch, err := d.tempFile()
	if err != nil {
		return madePatch{}, err
	}
	defer func() { _ = scratch.Close() }()
	before, err := d.expand(ctx, scratch, old)
	if err != nil {
		return madePatch{}, err
	}
	after, err := nodeimage.Open(ctx, from, layer)
	if err != nil {
		return madePatch{}, err
	}
	defer func() { _ = after.Close() }()
	file, err := d.tempFile()
	if err != nil {
		return madePatch{}, err
	}
	hash := digest.SHA256.Digester()
	err = differ.Layers(ctx, io.MultiWriter(file, hash.Hash()), maxPatch(layer), before, io.NewSectionReader(after, 0, layer.Size))
	size, errSize := file.Seek(0, io.SeekCurrent)
	if err = errors.Join(err, errSize); err != nil {
		_ = file.Close()
		return madePatch{}, err
	}
	return madePatch{ocispec.Descriptor{Digest: hash.Digest(), Size: size}, file}, nil
}

func (d *Deltas) expand(ctx context.Context, scratch *os.File, old base) (*io.SectionReader, error) {
	blob, err := nodeimage.Open(ctx, old.from, old.blob)
	if err != nil {
		return nil, err
	}
	defer func() { _ = blob.Close() }()
	archive, err := differ.Expand(ctx, scratch, io.NewSectionReader(blob, 0, old.blob.Size))
	if err != nil {
		return nil, fmt.Errorf("decompressing the earlier layer on this machine: %w", err)
	}
	size := d.sizeOf(old)
	size.once.Do(func() {
		size.bytes = archive.Size()
		close(size.known)
	})
	return archive, nil
}

// tempFile has no name, so that a killed process leaves nothing.
func (d *Deltas) tempFile() (*os.File, error) {
	file, err := os.CreateTemp(d.opts.TempDir, ".delta")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
