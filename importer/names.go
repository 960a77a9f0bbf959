package importer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

// Found is what a node has under an image's name. It is zero if the node has no such name.
type Found struct {
	// ID is the digest of the image's configuration.
	ID digest.Digest
	// Target is the manifest or index that the name points to. Images with one ID can have different
	// manifests, if their layers were compressed differently.
	Target ocispec.Descriptor
	// Usable says that the kubelet can start the image.
	Usable bool
}

// Lookup returns what the node has under a name.
func (n *Node) Lookup(ctx context.Context, ref string) (image Found, err error) {
	name, err := nodeimage.Name(ref)
	if err != nil {
		return Found{}, err
	}
	err = n.link.do(ctx, func(c *client) (err error) {
		image, err = n.lookup(ctx, c, name)
		return err
	})
	return image, err
}

func (n *Node) lookup(ctx context.Context, c *client, name string) (Found, error) {
	var seen *cri.ImageStatusResponse
	var g errgroup.Group
	g.Go(func() (err error) {
		seen, err = c.criImages.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}, Verbose: true})
		return err
	})
	store := records{n, c}
	record, err := store.Get(ctx, name)
	if err := g.Wait(); err != nil {
		return Found{}, err
	}
	if errdefs.IsNotFound(err) {
		return Found{}, nil
	}
	if err != nil {
		return Found{}, err
	}
	id, err := nodeimage.Config(ctx, store, record)
	if err != nil {
		// The name is taken, by something that cannot run here.
		return Found{ID: record.Target.Digest, Target: record.Target}, c.broken()
	}
	image := Found{ID: id, Target: record.Target}
	if seen.GetImage().GetId() != id.String() {
		return image, nil
	}
	var details struct{ ChainID digest.Digest }
	if json.Unmarshal([]byte(seen.Info["info"]), &details) != nil || details.ChainID == "" {
		image.Usable = true
		return image, nil
	}
	image.Usable, err = n.hasSnapshot(ctx, c, details.ChainID)
	return image, err
}

// Tag names an image, pins it against the kubelet's garbage collection, marks it as the owner's,
// and returns once CRI reports it. It stages the image first if need be, and names even an
// incomplete one. A name that exists with the same configuration is shared, and one with another
// is never moved.
func (n *Node) Tag(ctx context.Context, ref string, image ocispec.Descriptor, from content.Provider) error {
	return n.tag(ctx, ref, image, from, nil)
}

// tag gives the name to the index, if there is one, and else to the image's manifest.
func (n *Node) tag(ctx context.Context, ref string, image ocispec.Descriptor, from content.Provider, index *upload) error {
	name, err := nodeimage.Name(ref)
	if err != nil {
		return err
	}
	img, err := n.resolve(ctx, image, from)
	if err != nil {
		return err
	}
	n.hold.using.RLock()
	defer n.hold.using.RUnlock()
	err = n.link.do(ctx, func(c *client) error {
		l, err := n.lease(ctx, c)
		if err != nil {
			return err
		}
		if _, staged := l.staged.Load(img.Manifest.Digest); !staged {
			if err := n.stage(ctx, c, img, nil, from, &meter{}); err != nil && !errors.Is(err, ErrIncomplete) {
				return err
			}
		}
		target := img.Manifest
		if index != nil {
			if err := n.put(ctx, c, l, *index); err != nil {
				return err
			}
			target = index.blob
		}
		if err := n.owner(c).Tag(ctx, name, target, img.Config.Digest); err != nil {
			return err
		}
		return n.confirm(ctx, c, name, img.Config.Digest)
	})
	if err != nil {
		return fmt.Errorf("naming %s: %w", ref, err)
	}
	n.hold.track(false, img.Manifest.Digest)
	for _, layer := range img.Layers {
		n.hold.track(false, layer.Blob.Digest)
	}
	return nil
}

// confirm waits for CRI, which learns of a record from an event.
func (n *Node) confirm(ctx context.Context, c *client, name string, id digest.Digest) error {
	start, reminded := time.Now(), false
	for delay := time.Millisecond; ; delay = min(2*delay, 200*time.Millisecond) {
		seen, err := c.criImages.ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
		if err != nil || seen.GetImage().GetId() == id.String() {
			return err
		}
		if time.Since(start) > silenceTimeout {
			return errors.New("containerd has the image, but its CRI service does not report it\n  containerd's log on the node says why")
		}
		if !reminded && time.Since(start) > time.Second {
			// CRI skips a record that was incomplete when it last looked. Any update makes it look again.
			reminded = true
			store := records{n, c}
			if record, err := store.Get(ctx, name); err == nil && record.Ours() {
				_, _ = store.Label(ctx, name, map[string]string{nodeimage.LabelManaged: "managed"})
			}
		}
		if err := nodeimage.Pause(ctx, delay); err != nil {
			return err
		}
	}
}

// Claim pins an image that the node has and marks it as the owner's, writing nothing if it is so
// already or if this package did not import it. It wraps ErrUnavailable if there is no such name.
func (n *Node) Claim(ctx context.Context, ref string) error {
	name, err := nodeimage.Name(ref)
	if err != nil {
		return err
	}
	n.hold.using.RLock()
	defer n.hold.using.RUnlock()
	if err := n.link.do(ctx, func(c *client) error { return n.owner(c).Claim(ctx, name) }); err != nil {
		return fmt.Errorf("keeping %s: %w", ref, err)
	}
	return nil
}

// NameByID gives a tagged image its ID as a second name, as a pull does. containerd mounts an image volume only by
// that name. Retain deletes it with the image's last other name.
func (n *Node) NameByID(ctx context.Context, ref string) error {
	name, err := nodeimage.Name(ref)
	if err != nil {
		return err
	}
	return n.link.do(ctx, func(c *client) error {
		store := records{n, c}
		record, err := store.Get(ctx, name)
		if err != nil {
			return err
		}
		id, err := nodeimage.Config(ctx, store, record)
		if err != nil {
			return err
		}
		labels := map[string]string{nodeimage.LabelManaged: "managed"}
		err = store.Create(ctx, nodeimage.Record{Name: id.String(), Target: record.Target, Labels: labels})
		if errdefs.IsAlreadyExists(err) {
			return nil
		}
		return err
	})
}

// Retain drops the owner's mark from all its images but those in keep. It deletes the images that
// are left with no owner and returns their names; one that a container still uses loses its pin and
// waits for a later call, unless keep is empty and the container's pod has ended or has another name for it. It also
// drops whatever the owner staged and never tagged, so it must not run while another process imports for
// the same owner. The space is free when it returns, unless Options.CollectLater is set.
func (n *Node) Retain(ctx context.Context, keep []string) (removed []string, err error) {
	n.removals.wait()
	err = n.link.do(ctx, func(c *client) error {
		if err := n.releaseOwner(ctx, c); err != nil {
			return err
		}
		var g errgroup.Group
		g.Go(func() error { return n.removeAssemblers(ctx, c) })
		names, err := n.owner(c).Retain(ctx, keep)
		removed = append(removed, names...)
		return cmp.Or(err, g.Wait())
	})
	return removed, err
}

func (n *Node) owner(c *client) nodeimage.Owner {
	return nodeimage.Owner{ID: n.opts.Owner, Store: records{n, c}, CollectLater: n.opts.CollectLater, PodImages: n.opts.PodImages}
}
