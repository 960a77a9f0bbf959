package nodeimage

import (
	"context"
	"fmt"
	"io"
	"maps"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/ui/bytesize"
)

const (
	// A manifest does not give a layer's unpacked size. Finding it means decompressing the layer,
	// which is worth the time only when the room is less than worstRatio times the blob.
	worstRatio = 20
	usualRatio = 3
	// slack is for containerd's database and for rounding up to blocks.
	slack = 8 << 20
	// roomyAge is how long a measurement that shows plenty of room is believed.
	roomyAge = 5 * time.Second
)

// Space describes the disk that holds a node's images, in bytes.
type Space struct {
	Free, Total int64
	Reserve     int64 // with less than this free, the kubelet evicts pods
}

// Guard refuses imports that a disk has no room for, counting those under way.
type Guard struct {
	// Measure may be nil. A disk that cannot be measured is taken to have room.
	Measure func(context.Context) (Space, error)
	// Collect, if set, frees what has been removed. It is called before a refusal.
	Collect func(context.Context) error

	mu       sync.Mutex
	space    Space
	err      error
	measured time.Time
	claims   map[string]*claim
}

type claim struct {
	bytes int64
	users int
	// freed is set on a temporary claim, and closed when it ends.
	freed chan struct{}
}

// Warm measures the disk ahead of Admit.
func (g *Guard) Warm(ctx context.Context) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.refresh(ctx, roomyAge)
}

func (g *Guard) refresh(ctx context.Context, maxAge time.Duration) bool {
	if g.Measure == nil {
		return false
	}
	if time.Since(g.measured) >= maxAge {
		g.space, g.err = g.Measure(ctx)
		if ctx.Err() == nil {
			g.measured = time.Now()
		}
	}
	return g.err == nil
}

// Admit claims room for blobs to be stored and layers to be unpacked, until done is called.
// Before it refuses, it waits for temporary claims to end.
func (g *Guard) Admit(ctx context.Context, from content.Provider, blobs []ocispec.Descriptor, layers []Layer) (done func(), err error) {
	if len(blobs)+len(layers) == 0 {
		return func() {}, nil
	}
	files := map[string]int64{}
	for _, blob := range blobs {
		files["blob "+blob.Digest.String()] = blob.Size
	}
	return g.admit(ctx, request{files: files, from: from, layers: layers})
}

// AdmitScratch is Admit for a temporary file, which is gone when done is called. Until then the
// caller must not ask for more room, as it might wait for itself.
func (g *Guard) AdmitScratch(ctx context.Context, name string, bytes int64) (done func(), err error) {
	return g.admit(ctx, request{files: map[string]int64{"scratch " + name: bytes}, temporary: true})
}

type request struct {
	files     map[string]int64
	from      content.Provider
	layers    []Layer
	temporary bool
}

func (g *Guard) admit(ctx context.Context, r request) (done func(), err error) {
	for collected := g.Collect == nil; ; {
		done, freed, err := g.try(ctx, r)
		if err != nil && !collected && g.Collect(ctx) == nil {
			collected = true
			continue
		}
		if freed == nil {
			return done, err
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// try claims the room or refuses, or else returns the end of a temporary claim to wait for.
func (g *Guard) try(ctx context.Context, r request) (done func(), freed <-chan struct{}, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.refresh(ctx, roomyAge) {
		return func() {}, nil, nil
	}
	wanted := maps.Clone(r.files)
	var compressed int64
	for _, layer := range r.layers {
		compressed += layer.Blob.Size
	}
	tight := g.need(wanted)+compressed*worstRatio > g.space.Free-g.space.Reserve
	if tight && !g.refresh(ctx, 0) {
		return func() {}, nil, nil
	}
	room := g.space.Free - g.space.Reserve
	for _, layer := range r.layers {
		size := layer.Blob.Size * usualRatio
		if tight {
			if exact, err := decompress(ctx, io.Discard, r.from, layer.Blob); err == nil {
				size = exact
			}
		}
		wanted[snapshotKey(layer.ChainID)] = size
	}
	if need := g.need(wanted); need > room {
		for _, c := range g.claims {
			if c.freed != nil {
				return nil, c.freed, nil
			}
		}
		return nil, nil, g.refusal(need)
	}
	if g.claims == nil {
		g.claims = map[string]*claim{}
	}
	for key, size := range wanted {
		if g.claims[key] == nil {
			g.claims[key] = &claim{bytes: size}
			if r.temporary {
				g.claims[key].freed = make(chan struct{})
			}
		}
		g.claims[key].users++
	}
	return func() { g.release(wanted) }, nil, nil
}

func snapshotKey(chainID digest.Digest) string { return "snapshot " + chainID.String() }

// need adds what is wanted to what is claimed, counting what they share once.
func (g *Guard) need(wanted map[string]int64) int64 {
	total := int64(slack)
	for _, size := range wanted {
		total += size
	}
	for key, c := range g.claims {
		if _, shared := wanted[key]; !shared {
			total += c.bytes
		}
	}
	return total
}

func (g *Guard) release(wanted map[string]int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for key := range wanted {
		c := g.claims[key]
		c.users--
		if c.users == 0 {
			if c.freed != nil {
				close(c.freed)
			} else {
				g.space.Free -= c.bytes // until the next measurement shows it
			}
			delete(g.claims, key)
		}
	}
}

func (g *Guard) refusal(need int64) error {
	size := func(n int64) string { return bytesize.Format(max(n, 0)) }
	evictions := ""
	if g.space.Reserve > 0 {
		evictions = fmt.Sprintf(", and below %s the kubelet evicts pods", size(g.space.Reserve))
	}
	return fmt.Errorf("%w: the import needs %s, %s of %s is free%s\n  free some space on the node, or lower `keep`",
		ErrDiskFull, size(need), size(g.space.Free), size(g.space.Total), evictions)
}
