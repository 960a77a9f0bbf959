// Package blobstore is a content store that several processes can share, and that any of them may
// be killed in the middle of. containerd's local store has no lock between processes.
//
//	blobs/sha256/<hex>  content, moved here whole
//	roots/<hex>         the images that one owner keeps
//	sessions/<id>       the blobs that a running process uses; locked for as long as it lives
//	sessions/<id>.<n>   a blob that it is writing
//	lock                shared while a session or its list grows, exclusive while collecting
//
// Nothing is synced to disk: all of it can be built again, and whoever reads a blob checks its digest.
package blobstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/files/cachedir"
)

// smallBlob is the largest size of a manifest or a configuration.
const smallBlob = 4 << 20

// Store is one process's view of the store.
type Store struct {
	dir     cachedir.Dir
	session session

	mu      sync.Mutex
	writing map[digest.Digest]chan struct{} // closed when the write ends
}

// Open returns the store in dir. It touches nothing until it is used.
func Open(dir cachedir.Dir) *Store {
	return &Store{dir: dir, session: session{dir: dir}, writing: map[digest.Digest]chan struct{}{}}
}

// Close lets other processes collect the blobs that this process has used.
func (s *Store) Close() error { return s.session.end() }

func (s *Store) blobs() cachedir.Dir { return s.dir.Sub("blobs", "sha256") }

// use returns a blob's path, and protects the blob from other processes' collection.
func (s *Store) use(d digest.Digest) (string, error) {
	if d.Validate() != nil || d.Algorithm() != digest.SHA256 {
		return "", fmt.Errorf("%q is not a SHA-256 digest: %w", d, errdefs.ErrInvalidArgument)
	}
	// A full disk must not stop reads. The next write reports the error.
	_ = s.session.hold(d)
	return s.blobs().Path(d.Encoded()), nil
}

// ReaderAt opens a blob. A blob of the wrong size counts as missing.
func (s *Store) ReaderAt(_ context.Context, desc ocispec.Descriptor) (content.ReaderAt, error) {
	path, err := s.use(desc.Digest)
	if err != nil {
		return nil, err
	}
	missing := fmt.Errorf("blob %s in the local store: %w", desc.Digest, errdefs.ErrNotFound)
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing
	} else if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || desc.Size > 0 && info.Size() != desc.Size {
		_ = f.Close()
		return nil, missing
	}
	return blobFile{f, info.Size()}, nil
}

type blobFile struct {
	*os.File
	size int64
}

func (b blobFile) Size() int64 { return b.size }

// Has reports whether a blob is there with the right size.
func (s *Store) Has(desc ocispec.Descriptor) bool {
	path, err := s.use(desc.Digest)
	if err != nil {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() == desc.Size
}

// intact reports whether a blob's content has its digest.
func (s *Store) intact(d digest.Digest) bool {
	f, err := os.Open(s.blobs().Path(d.Encoded()))
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	got, err := digest.SHA256.FromReader(f)
	return err == nil && got == d
}

// peekJSON decodes a manifest or an index, after checking its digest. It does not protect the blob,
// since the collector reads with it too.
func (s *Store) peekJSON(desc ocispec.Descriptor, into any) error {
	if err := desc.Digest.Validate(); err != nil {
		return err
	}
	f, err := os.Open(s.blobs().Path(desc.Digest.Encoded()))
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, smallBlob))
	if err != nil {
		return err
	}
	if digest.FromBytes(data) != desc.Digest {
		return fmt.Errorf("blob %s in the local store is corrupt", desc.Digest)
	}
	return json.Unmarshal(data, into)
}

// walk visits an image's blobs, each before its children. It reports whether all of them could be listed.
func (s *Store) walk(desc ocispec.Descriptor, visit func(ocispec.Descriptor)) bool {
	visit(desc)
	if !images.IsManifestType(desc.MediaType) && !images.IsIndexType(desc.MediaType) {
		return true
	}
	var parent struct {
		Config            *ocispec.Descriptor
		Layers, Manifests []ocispec.Descriptor
	}
	if s.peekJSON(desc, &parent) != nil {
		return false
	}
	children := append(parent.Manifests, parent.Layers...)
	if parent.Config != nil {
		children = append(children, *parent.Config)
	}
	whole := true
	for _, child := range children {
		whole = s.walk(child, visit) && whole
	}
	return whole
}

// Holds reports whether every blob of an image is there with the right size.
func (s *Store) Holds(image ocispec.Descriptor) bool {
	all := true
	listed := s.walk(image, func(d ocispec.Descriptor) { all = s.Has(d) && all })
	return all && listed
}

// Heal drops the blobs of an image that do not match their digests, and reports whether there were any.
func (s *Store) Heal(ctx context.Context, image ocispec.Descriptor) (dropped bool, err error) {
	s.walk(image, func(d ocispec.Descriptor) {
		path, invalid := s.use(d.Digest)
		if invalid != nil || ctx.Err() != nil {
			return
		}
		if _, absent := os.Lstat(path); absent == nil && !s.intact(d.Digest) {
			dropped = true
			err = errors.Join(err, os.RemoveAll(path))
		}
	})
	return dropped, errors.Join(err, ctx.Err())
}

// explain says what a failed write means for the user.
func (s *Store) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("the disk that holds the local store %s is full: %w\n  free some space, or point SHIPIT_CACHE_DIR at another disk; the store is safe to delete", s.dir.Path(), err)
	default:
		return fmt.Errorf("writing to the local store: %w\n  delete %s, or point SHIPIT_CACHE_DIR at a folder that you can write", err, s.dir.Path())
	}
}
