package importer

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	leasesapi "github.com/containerd/containerd/api/services/leases/v1"
	"github.com/opencontainers/go-digest"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

const (
	labelExpire     = "containerd.io/gc.expire"
	labelLeaseOwner = nodeimage.LabelPrefix + "lease"
)

// hold is what keeps imported content from containerd's garbage collector until it has a name.
type hold struct {
	// using is read-locked by every call that adds to the lease, and write-locked to release the lease.
	using sync.RWMutex

	mu       sync.Mutex
	lease    *lease
	all      []string
	untagged map[digest.Digest]bool
}

// lease is one containerd lease, and what is known to be under it.
type lease struct {
	id      string
	created time.Time
	blobs   sync.Map // by digest
	staged  sync.Map // by manifest digest
}

// bind puts what is written with the context under the lease.
func (l *lease) bind(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "containerd-lease", l.id)
}

func (l *lease) add(ctx context.Context, c *client, kind string, id digest.Digest) error {
	_, err := c.leases.AddResource(ctx, &leasesapi.AddResourceRequest{ID: l.id, Resource: &leasesapi.Resource{Type: kind, ID: id.String()}})
	return err
}

// lease returns a lease with at least half its time left. containerd cannot extend a lease, so an older one is
// replaced.
func (n *Node) lease(ctx context.Context, c *client) (*lease, error) {
	h := &n.hold
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lease != nil && time.Since(h.lease.created) < n.opts.leaseTime/2 {
		return h.lease, nil
	}
	var skew time.Duration
	for {
		// Round(0) drops the monotonic clock reading, which stands still while a laptop sleeps.
		l := &lease{id: "shipit-v1-" + rand.Text(), created: time.Now().Round(0)}
		made, err := c.leases.Create(ctx, &leasesapi.CreateRequest{ID: l.id, Labels: map[string]string{
			labelLeaseOwner: n.opts.Owner,
			labelExpire:     l.created.Add(skew + n.opts.leaseTime).UTC().Format(time.RFC3339),
		}})
		if err != nil {
			return nil, err
		}
		// The node's clock decides when a lease expires, and a board with no battery can be far off.
		off := made.Lease.CreatedAt.AsTime().Sub(l.created)
		if skew != 0 || off.Abs() < max(n.opts.leaseTime/4, time.Minute) {
			h.lease, h.all = l, append(h.all, l.id)
			return l, nil
		}
		skew = off
		_ = deleteLease(ctx, c, l.id) // it is empty
	}
}

// track notes that content has been sent for an image, or that the image now has a name.
func (h *hold) track(untagged bool, digests ...digest.Digest) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.untagged == nil {
		h.untagged = map[digest.Digest]bool{}
	}
	for _, d := range digests {
		if untagged {
			h.untagged[d] = true
		} else {
			delete(h.untagged, d)
		}
	}
}

func (h *hold) finished() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.untagged) == 0
}

// release deletes this connection's leases, unless an import is under way.
func (n *Node) release(ctx context.Context, c *client) error {
	return n.releaseWith(ctx, c, func() ([]string, error) { return n.hold.all, nil })
}

// releaseOwner also deletes the leases that the owner's interrupted imports left.
func (n *Node) releaseOwner(ctx context.Context, c *client) error {
	return n.releaseWith(ctx, c, func() (ids []string, err error) {
		list, err := c.leases.List(ctx, &leasesapi.ListRequest{Filters: []string{fmt.Sprintf("labels.%q==%s", labelLeaseOwner, n.opts.Owner)}})
		for _, l := range list.GetLeases() {
			ids = append(ids, l.ID)
		}
		return ids, err
	})
}

func (n *Node) releaseWith(ctx context.Context, c *client, which func() ([]string, error)) error {
	h := &n.hold
	if !h.using.TryLock() {
		return nil
	}
	defer h.using.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	ids, err := which()
	if err != nil {
		return err
	}
	h.lease, h.all, h.untagged = nil, nil, nil
	for _, id := range ids {
		if err := deleteLease(ctx, c, id); err != nil {
			return err
		}
	}
	return nil
}

func deleteLease(ctx context.Context, c *client, id string) error {
	_, err := c.leases.Delete(ctx, &leasesapi.DeleteRequest{ID: id})
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

// collect returns when containerd has freed what nothing refers to. Only a deletion can ask for that.
func collect(ctx context.Context, c *client) error {
	expires := map[string]string{labelExpire: time.Now().Add(time.Minute).UTC().Format(time.RFC3339)}
	made, err := c.leases.Create(ctx, &leasesapi.CreateRequest{ID: "shipit-v1-" + rand.Text(), Labels: expires})
	if err == nil {
		_, err = c.leases.Delete(ctx, &leasesapi.DeleteRequest{ID: made.Lease.ID, Sync: true})
	}
	return err
}

// keyedLock is one mutex for each key. A caller stops waiting when its context ends.
type keyedLock struct {
	mu   sync.Mutex
	held map[string]chan struct{}
}

func (k *keyedLock) lock(ctx context.Context, key string) (unlock func(), err error) {
	for {
		k.mu.Lock()
		released, taken := k.held[key]
		if !taken {
			if k.held == nil {
				k.held = map[string]chan struct{}{}
			}
			released = make(chan struct{})
			k.held[key] = released
		}
		k.mu.Unlock()
		if !taken {
			return func() {
				k.mu.Lock()
				defer k.mu.Unlock()
				delete(k.held, key)
				close(released)
			}, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
