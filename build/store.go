package build

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build/internal/blobstore"
	"github.com/shipit-k8s/shipit/build/internal/inputs"
	"github.com/shipit-k8s/shipit/internal/files/cachedir"
)

// Store holds built images. Goroutines and processes may share its folder, any of them may be
// killed, and the folder may be deleted: at worst something is built again.
type Store struct {
	blobs   *blobstore.Store
	scanner *inputs.Scanner
	stat    cachedir.Dir // stat caches
	notes   cachedir.Dir // results of earlier builds, such as ONBUILD reads
	outputs cachedir.Dir // where commands leave their archives
	dir     string

	exports   cachedir.Dir // what builds get in place of .git
	exporting sync.Mutex
}

var _ content.Provider = (*Store)(nil)

// OpenStore returns the store in a folder, which is created on first use.
func OpenStore(dir string) (*Store, error) {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("opening the local store in %s: %w", dir, err)
	}
	root := cachedir.At(abs).Sub("v1")
	stat := root.Sub("stat")
	return &Store{
		blobs: blobstore.Open(root), scanner: inputs.NewScanner(stat), stat: stat, notes: root.Sub("notes"),
		dir: root.Path(), exports: root.Sub("git"), outputs: root.Sub("outputs"),
	}, nil
}

// Dir is the folder that the store writes to. It may not exist yet.
func (s *Store) Dir() string { return s.dir }

// Close lets other processes collect the images that this one has built or read and nobody keeps.
func (s *Store) Close() error { return s.blobs.Close() }

// ReaderAt opens a blob. The error for a missing one satisfies errdefs.IsNotFound.
func (s *Store) ReaderAt(ctx context.Context, blob ocispec.Descriptor) (content.ReaderAt, error) {
	return s.blobs.ReaderAt(ctx, blob)
}

// Holds reports whether every blob of an image is there with the right size. If so, no other
// process collects it before this one calls Keep or Close.
func (s *Store) Holds(_ context.Context, image ocispec.Descriptor) bool { return s.blobs.Holds(image) }

// Heal hashes an image's blobs and drops the corrupt ones, so that the next build brings them back.
// It reports whether any was dropped.
func (s *Store) Heal(ctx context.Context, image ocispec.Descriptor) (bool, error) {
	return s.blobs.Heal(ctx, image)
}

// Keep replaces the images that an owner keeps, which the store need not have. It then removes
// what no owner keeps and no other process uses. An owner who has not called it for 90 days keeps nothing.
func (s *Store) Keep(ctx context.Context, owner string, images []ocispec.Descriptor) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	blobstore.Expire(s.stat)
	blobstore.Expire(s.notes)
	removeExports(s.exports, "", 30*24*time.Hour)
	return s.blobs.Keep(owner, images)
}
