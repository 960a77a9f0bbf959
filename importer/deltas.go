package importer

import (
	"errors"
	"sync"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// DeltaOptions configure Deltas. All are optional.
type DeltaOptions struct {
	// Cache has earlier layers on this machine. One that it lacks is read from the node, if that is quick.
	Cache content.Provider
	// TempDir takes patches and one decompressed layer, as files with no name. The default is the system's.
	TempDir string
	// Always sends a delta even where the whole layer would arrive sooner.
	Always bool
}

// Deltas lets a layer travel as its difference from one that the node has. A short-lived container
// on the node rebuilds the blob, and containerd checks its digest. If that fails, or the link is fast,
// the whole layer is sent. Share one among nodes, so that each patch is computed once.
type Deltas struct {
	opts DeltaOptions
	turn keyedLock // one patch at a time, for memory

	mu      sync.Mutex
	patches map[[2]digest.Digest]madePatch
	bases   map[digest.Digest]*baseSize

	names        byLayer[map[string]bool]
	reproducible byLayer[bool]
}

// byLayer caches a value that is computed from the start of each layer. It examines one layer at a time, since
// decompressing one takes megabytes of memory.
type byLayer[T any] struct {
	mu    sync.Mutex
	known map[digest.Digest]T
}

func (b *byLayer[T]) get(layer ocispec.Descriptor, head []byte, examine func([]byte) T) T {
	b.mu.Lock()
	defer b.mu.Unlock()
	value, ok := b.known[layer.Digest]
	if !ok {
		if b.known == nil {
			b.known = map[digest.Digest]T{}
		}
		value = examine(head)
		b.known[layer.Digest] = value
	}
	return value
}

// Delta is the outcome of trying to send a layer as a delta.
type Delta struct {
	Layer ocispec.Descriptor
	// Sent is how many bytes were sent in place of the layer.
	Sent int64
	// Err says why the whole layer was sent instead.
	Err error
}

// NewDeltas returns a Deltas, which must be closed.
func NewDeltas(opts DeltaOptions) *Deltas {
	return &Deltas{opts: opts, patches: map[[2]digest.Digest]madePatch{}, bases: map[digest.Digest]*baseSize{}}
}

// Source wraps from, so that Preload, Stage and Tag send deltas. The bases are the layers of the node's latest images
// in ref's repository, mirrored or not. report may be nil. It is not called for a layer that is small, has no base, or
// crosses a fast link.
func (d *Deltas) Source(from content.Provider, ref string, report func(Delta)) content.Provider {
	if report == nil {
		report = func(Delta) {}
	}
	return &deltaSource{from, d, ref, report}
}

type deltaSource struct {
	content.Provider
	deltas *Deltas
	ref    string
	report func(Delta)
}

// Close frees the patches. No import may be using them.
func (d *Deltas) Close() (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.patches {
		if p.file != nil {
			err = errors.Join(err, p.file.Close())
		}
	}
	clear(d.patches)
	return err
}
