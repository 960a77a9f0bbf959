package importer

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"strconv"
	"sync"

	contentapi "github.com/containerd/containerd/api/services/content/v1"
	diffapi "github.com/containerd/containerd/api/services/diff/v1"
	snapshotsapi "github.com/containerd/containerd/api/services/snapshots/v1"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

// Missing returns how many bytes Stage would send with no deltas. It changes nothing on the node.
func (n *Node) Missing(ctx context.Context, image ocispec.Descriptor, from content.Provider) (bytes int64, err error) {
	img, err := n.resolve(ctx, image, from)
	if err != nil {
		return 0, err
	}
	err = n.link.do(ctx, func(c *client) error {
		missing, err := n.survey(ctx, c, img)
		bytes = missing.Bytes()
		return err
	})
	return bytes, err
}

// Stage makes an image ready on the node without naming it. The image is a manifest, or an index
// of which only the node's platform is taken. Stage sends every blob that the node lacks, also
// that of a layer which it has unpacked, and unpacks each layer as soon as it is there. It resumes what an earlier
// import by the same owner left unfinished.
//
// Progress may be nil. Its total shrinks when a concurrent call sends a blob that the two share.
func (n *Node) Stage(ctx context.Context, image ocispec.Descriptor, from content.Provider, progress func(sent, total int64)) error {
	go n.disk.Warm(ctx)
	img, err := n.resolve(ctx, image, from)
	if err != nil {
		return err
	}
	n.hold.using.RLock()
	defer n.hold.using.RUnlock()
	m := &meter{report: progress}
	return n.link.do(ctx, func(c *client) error {
		return n.stage(ctx, c, img, sourceLabels(image), from, m)
	})
}

func (n *Node) resolve(ctx context.Context, image ocispec.Descriptor, from content.Provider) (nodeimage.Image, error) {
	return nodeimage.Resolve(ctx, nodeimage.Either{First: from, Second: n.Content()}, image, n.opts.Platform)
}

// survey asks about every blob and snapshot at once, to spend one round trip.
func (n *Node) survey(ctx context.Context, c *client, img nodeimage.Image) (nodeimage.Gap, error) {
	var blobs, snapshots sync.Map // has each digest that the node has
	var g errgroup.Group
	ask := func(present *sync.Map, id digest.Digest, has func(context.Context, *client, digest.Digest) (bool, error)) {
		g.Go(func() error {
			found, err := has(ctx, c, id)
			if found {
				present.Store(id, true)
			}
			return err
		})
	}
	for _, blob := range img.Blobs() {
		ask(&blobs, blob.Digest, hasBlob)
	}
	for _, layer := range img.Layers {
		ask(&snapshots, layer.ChainID, n.hasSnapshot)
	}
	if err := g.Wait(); err != nil {
		return nodeimage.Gap{}, err
	}
	in := func(present *sync.Map) func(digest.Digest) bool {
		return func(id digest.Digest) bool {
			_, found := present.Load(id)
			return found
		}
	}
	return img.Gap(in(&blobs), in(&snapshots)), nil
}

func hasBlob(ctx context.Context, c *client, d digest.Digest) (bool, error) {
	_, err := c.content.Info(ctx, &contentapi.InfoRequest{Digest: d.String()})
	return found(err)
}

func (n *Node) hasSnapshot(ctx context.Context, c *client, chainID digest.Digest) (bool, error) {
	_, err := c.snapshots.Stat(ctx, &snapshotsapi.StatSnapshotRequest{Snapshotter: n.runtime.Snapshotter, Key: chainID.String()})
	return found(err)
}

func found(err error) (bool, error) {
	if status.Code(err) == codes.NotFound {
		return false, nil
	}
	return err == nil, err
}

// holdSnapshot puts a snapshot under the lease, and reports whether it is there to be held.
func (n *Node) holdSnapshot(ctx context.Context, c *client, l *lease, chainID digest.Digest) (bool, error) {
	if err := l.add(ctx, c, "snapshots/"+n.runtime.Snapshotter, chainID); err != nil {
		return false, err
	}
	return n.hasSnapshot(ctx, c, chainID)
}

// reserve claims room on the disk until done is called, and returns the lease to store under.
func (n *Node) reserve(ctx context.Context, c *client, from content.Provider, missing nodeimage.Gap) (l *lease, done func(), err error) {
	if done, err = n.disk.Admit(ctx, from, missing.Blobs, missing.Layers); err != nil {
		return nil, nil, err
	}
	if l, err = n.lease(ctx, c); err != nil {
		done()
		return nil, nil, err
	}
	return l, done, nil
}

// stage gives every blob the labels in shared, which are empty unless a mirror is to serve the image.
func (n *Node) stage(
	ctx context.Context, c *client, img nodeimage.Image, shared map[string]string, from content.Provider, m *meter,
) error {
	missing, err := n.survey(ctx, c, img)
	if err != nil {
		return err
	}
	if missing, err = missing.Obtainable(ctx, from); err != nil {
		return err
	}
	l, done, err := n.reserve(ctx, c, from, missing)
	if err != nil {
		return err
	}
	defer done()
	if missing.Base != "" {
		held, err := n.holdSnapshot(ctx, c, l, missing.Base)
		if err != nil {
			return err
		}
		if !held { // containerd has collected it since the survey
			return n.stage(ctx, c, img, shared, from, m)
		}
	}
	n.hold.track(true, img.Manifest.Digest)
	m.expect(missing.Blobs)

	g, ctx := errgroup.WithContext(ctx)
	// A blob gets its labels as it is committed, since some versions of Spegel announce only a blob that has its
	// source label at that moment.
	put := func(blob ocispec.Descriptor, own map[string]string) error {
		labels := map[string]string{}
		maps.Copy(labels, shared)
		maps.Copy(labels, own)
		return n.put(ctx, c, l, upload{blob: blob, from: from, labels: labels, missing: missing.Lacks(blob), meter: m})
	}
	labels := manifestLabels(img)
	if n.needsAssembler(img, from) {
		program := n.assembler()
		labels[labelKeepAssembler] = program.blob.Digest.String()
		g.Go(func() error {
			// The image runs without the program, so a failure to send it is no error.
			_ = n.putPart(ctx, c, l, upload{blob: program.blob, from: program.from, meter: m})
			return nil
		})
	}
	g.Go(func() error { return put(img.Manifest, labels) })
	g.Go(func() error { return put(img.Config, n.configLabels(img)) })
	for _, layer := range img.Layers[:len(img.Layers)-len(missing.Layers)] {
		relabel := len(shared) > 0 && len(missing.Unavailable) == 0
		if missing.Lacks(layer.Blob) || relabel {
			g.Go(func() error { return put(layer.Blob, nil) })
		}
	}
	n.sendAndUnpack(ctx, g, c, l, missing, func(blob ocispec.Descriptor) error { return put(blob, nil) })
	if err := g.Wait(); err != nil {
		return err
	}
	l.staged.Store(img.Manifest.Digest, true)
	return missing.Incomplete()
}

// sendAndUnpack starts the work in g. It sends the lowest layers first, two at a time, so that unpacking overlaps
// with sending.
func (n *Node) sendAndUnpack(
	ctx context.Context, g *errgroup.Group, c *client, l *lease, missing nodeimage.Gap, send func(ocispec.Descriptor) error,
) {
	arrived := make([]chan struct{}, len(missing.Layers))
	for i := range arrived {
		arrived[i] = make(chan struct{})
	}
	g.Go(func() error {
		window := make(chan struct{}, 2)
		for i, layer := range missing.Layers {
			window <- struct{}{}
			g.Go(func() error {
				defer func() { <-window }()
				err := send(layer.Blob)
				if err == nil {
					close(arrived[i])
				}
				return err
			})
		}
		return nil
	})
	g.Go(func() error {
		parent := missing.Base
		for i, layer := range missing.Layers {
			select {
			case <-arrived[i]:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
			if err := n.unpack(ctx, c, l, layer, parent); err != nil {
				return err
			}
			parent = layer.ChainID
		}
		return nil
	})
}

// manifestLabels tell the garbage collector what a manifest refers to.
func manifestLabels(img nodeimage.Image) map[string]string {
	labels := map[string]string{"containerd.io/gc.ref.content.config": img.Config.Digest.String()}
	for i, layer := range img.Layers {
		labels["containerd.io/gc.ref.content.l."+strconv.Itoa(i)] = layer.Blob.Digest.String()
	}
	return labels
}

func (n *Node) configLabels(img nodeimage.Image) map[string]string {
	if img.Top() == "" {
		return nil
	}
	return map[string]string{"containerd.io/gc.ref.snapshot." + n.runtime.Snapshotter: img.Top().String()}
}

func (n *Node) unpack(ctx context.Context, c *client, l *lease, layer nodeimage.Layer, parent digest.Digest) error {
	unlock, err := n.busy.lock(ctx, "snapshot "+layer.ChainID.String())
	if err != nil {
		return err
	}
	defer unlock()
	if has, err := n.hasSnapshot(ctx, c, layer.ChainID); err != nil {
		return err
	} else if has {
		if held, err := n.holdSnapshot(ctx, c, l, layer.ChainID); held || err != nil {
			return err
		}
	}
	ctx = l.bind(ctx)
	snapshotter, key := n.runtime.Snapshotter, "extract-shipit-"+rand.Text()
	prepared, err := c.snapshots.Prepare(ctx, &snapshotsapi.PrepareSnapshotRequest{Snapshotter: snapshotter, Key: key, Parent: parent.String()})
	if err != nil {
		return err
	}
	applied, err := c.diff.Apply(ctx, &diffapi.ApplyRequest{Diff: toProto(layer.Blob), Mounts: prepared.Mounts})
	if got := applied.GetApplied().GetDigest(); err == nil && got != layer.DiffID.String() {
		err = fmt.Errorf("layer %s unpacks to %s, and its image says %s", layer.Blob.Digest, got, layer.DiffID)
	}
	if err == nil {
		if _, err = c.snapshots.Commit(ctx, &snapshotsapi.CommitSnapshotRequest{Snapshotter: snapshotter, Name: layer.ChainID.String(), Key: key}); err == nil {
			return nil
		}
	}
	// If this fails too, the half-made snapshot goes with the lease.
	_, _ = c.snapshots.Remove(ctx, &snapshotsapi.RemoveSnapshotRequest{Snapshotter: snapshotter, Key: key})
	if status.Code(err) == codes.AlreadyExists {
		return l.add(ctx, c, "snapshots/"+snapshotter, layer.ChainID)
	}
	return err
}
