package blobstore

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Writer writes one blob, which is invisible to readers until Commit.
type Writer struct {
	store    *Store
	file     *os.File
	digester digest.Digester
	size     int64
	release  func()
}

// NewWriter begins a blob whose digest is not known yet.
func (s *Store) NewWriter() (*Writer, error) {
	f, err := s.session.temp()
	if err != nil {
		return nil, s.explain(err)
	}
	return &Writer{store: s, file: f, digester: digest.SHA256.Digester(), release: func() {}}, nil
}

// writerFor begins a known blob, or returns no writer if the store has it. Images that share a
// layer take turns, so that it is written once; waited reports that another was writing it.
func (s *Store) writerFor(ctx context.Context, desc ocispec.Descriptor) (w *Writer, waited bool, err error) {
	path, err := s.use(desc.Digest)
	if err != nil {
		return nil, false, err
	}
	mine := make(chan struct{})
	for {
		s.mu.Lock()
		other := s.writing[desc.Digest]
		if other == nil {
			s.writing[desc.Digest] = mine
		}
		s.mu.Unlock()
		if other == nil {
			break
		}
		select {
		case <-other:
			waited = true
		case <-ctx.Done():
			return nil, false, ctx.Err()
		}
	}
	release := sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.writing, desc.Digest)
		close(mine)
	})
	// Checking small blobs costs next to nothing, and fixes a corrupt manifest at the next build.
	if s.Has(desc) && (desc.Size > 64<<10 || s.intact(desc.Digest)) {
		release()
		return nil, waited, nil
	}
	if info, err := os.Lstat(path); err == nil && (info.Size() != desc.Size || !s.intact(desc.Digest)) {
		_ = os.RemoveAll(path)
	}
	if w, err = s.NewWriter(); err != nil {
		release()
		return nil, false, err
	}
	w.release = release
	return w, false, nil
}

func (w *Writer) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	w.digester.Hash().Write(p[:n])
	w.size += int64(n)
	return n, w.store.explain(err)
}

// Digest returns the digest of the bytes written so far.
func (w *Writer) Digest() digest.Digest { return w.digester.Digest() }

// Size returns the number of bytes written so far.
func (w *Writer) Size() int64 { return w.size }

// Reader reads what has been written so far.
func (w *Writer) Reader() io.Reader { return io.NewSectionReader(w.file, 0, w.size) }

// Status implements content.Writer.
func (w *Writer) Status() (content.Status, error) { return content.Status{Offset: w.size}, nil }

// Truncate starts the blob again; only size 0 is possible.
func (w *Writer) Truncate(size int64) error {
	if size != 0 {
		return errdefs.ErrNotImplemented
	}
	w.size, w.digester = 0, digest.SHA256.Digester()
	if _, err := w.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return w.file.Truncate(0)
}

// Commit checks the size and the digest, where given, puts the blob in place and closes the writer.
func (w *Writer) Commit(_ context.Context, size int64, expected digest.Digest, _ ...content.Opt) error {
	defer func() { _ = w.Close() }()
	got := w.Digest()
	if size > 0 && size != w.size || expected != "" && expected != got {
		return fmt.Errorf("expected the blob %s of %d bytes, and received %s of %d bytes: %w", expected, size, got, w.size, errdefs.ErrFailedPrecondition)
	}
	err := w.file.Close()
	if err == nil {
		err = w.store.session.hold(got)
	}
	if err == nil {
		err = w.store.blobs().Make()
	}
	if err == nil {
		err = os.Rename(w.file.Name(), w.store.blobs().Path(got.Encoded()))
	}
	return w.store.explain(err)
}

// Close discards a blob that was not committed.
func (w *Writer) Close() error {
	_ = w.file.Close()
	_ = os.Remove(w.file.Name())
	w.release()
	return nil
}

// PutJSON stores a value's JSON encoding.
func (s *Store) PutJSON(ctx context.Context, mediaType string, value any) (ocispec.Descriptor, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	w, err := s.NewWriter()
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	defer func() { _ = w.Close() }()
	if _, err := w.Write(data); err != nil {
		return ocispec.Descriptor{}, err
	}
	return ocispec.Descriptor{MediaType: mediaType, Digest: w.Digest(), Size: w.Size()}, w.Commit(ctx, 0, "")
}
