package importer

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"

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
		missingParts, err := n.survey(ctx, c, img)
		bytes = missingParts.bytes()
		return err
	})
	return bytes, err
}

// Stage makes an image ready on the node without naming it. The image is a manifest, or an index
// of which only the node's platform is taken. Stage sends no blob that the node has, nor a layer
// that it has unpacked, and unpacks each layer as soon as it is there. It resumes what an earlier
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
		if err := n.storeForMirror(ctx, c, image, img, from, m); err != nil {
			return err
		}
		return n.stage(ctx, c, img, from, m)
	})
}

func (n *Node) resolve(ctx context.Context, image ocispec.Descriptor, from content.Provider) (nodeimage.Image, error) {
	return nodeimage.Resolve(ctx, nodeimage.Either{First: from, Second: n.Content()}, image, n.opts.Platform)
}

// missingParts is what a node does not have of an image.
type missingParts struct {
	base   digest.Digest     // the highest snapshot that it has, if any
	layers []nodeimage.Layer // those above it
	blobs  []ocispec.Descriptor
}

func (l missingParts) bytes() (total int64) {
	for _, blob := range l.blobs {
		total += blob.Size
	}
	return total
}

func (l missingParts) includes(blob ocispec.Descriptor) bool {
	return slices.ContainsFunc(l.blobs, func(b ocispec.Descriptor) bool { return b.Digest == blob.Digest })
}

// survey asks about everything at once, to spend one round trip.
func (n *Node) survey(ctx context.Context, c *client, img nodeimage.Image) (missingParts, error) {
	blobs := []ocispec.Descriptor{img.Manifest, img.Config}
	unpacked := make([]bool, len(img.Layers))
	var g errgroup.Group
	for i, layer := range img.Layers {
		blobs = append(blobs, layer.Blob)
		g.Go(func() (err error) { unpacked[i], err = n.hasSnapshot(ctx, c, layer.ChainID); return err })
	}
	stored := make([]bool, len(blobs))
	for i, blob := range blobs {
		g.Go(func() (err error) { stored[i], err = hasBlob(ctx, c, blob.Digest); return err })
	}
	if err := g.Wait(); err != nil {
		return missingParts{}, err
	}
	l := missingParts{layers: img.Layers}
	for i, layer := range img.Layers {
		if unpacked[i] {
			l.base, l.layers = layer.ChainID, img.Layers[i+1:]
		}
	}
	for i, blob := range blobs {
		needed := i < 2 || i >= len(blobs)-len(l.layers)
		if needed && !stored[i] && !l.includes(blob) {
			l.blobs = append(l.blobs, blob)
		}
	}
	return l, nil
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
func (n *Node) reserve(ctx context.Context, c *client, from content.Provider, missing missingParts) (l *lease, done func(), err error) {
	if done, err = n.disk.Admit(ctx, from, missing.blobs, missing.layers); err != nil {
		return nil, nil, err
	}
	if l, err = n.lease(ctx, c); err != nil {
		done()
		return nil, nil, err
	}
	return l, done, nil
}

func (n *Node) stage(ctx context.Context, c *client, img nodeimage.Image, from content.Provider, m *meter) error {
	missing, err := n.survey(ctx, c, img)
	if err != nil {
		return err
	}
	for _, blob := range missing.blobs {
		r, err := nodeimage.Open(ctx, from, blob)
		if err != nil {
			return err
		}
		_ = r.Close()
	}
	l, done, err := n.reserve(ctx, c, from, missing)
	if err != nil {
		return err
	}
	defer done()
	if missing.base != "" {
		if held, err := n.holdSnapshot(ctx, c, l, missing.base); err != nil {
			return err
		} else if !held {
			return n.stage(ctx, c, img, from, m) // collected since the survey
		}
	}
	n.hold.track(true, img.Manifest.Digest)
	m.expect(missing.blobs)

	g, ctx := errgroup.WithContext(ctx)
	put := func(blob ocispec.Descriptor, labels map[string]string) error {
		return n.put(ctx, c, l, upload{blob: blob, from: from, labels: labels, missing: missing.includes(blob), meter: m})
	}
	labels := manifestLabels(img)
	if n.needsAssembler(img, from) {
		program := n.assembler()
		labels[labelKeepAssembler] = program.blob.Digest.String()
		g.Go(func() error {
			_ = n.putPart(ctx, c, l, upload{blob: program.blob, from: program.from, meter: m}) // the image does not need it
			return nil
		})
	}
	g.Go(func() error { return put(img.Manifest, labels) })
	g.Go(func() error { return put(img.Config, n.configLabels(img)) })
	arrived := make([]chan struct{}, len(missing.layers))
	for i := range arrived {
		arrived[i] = make(chan struct{})
	}
	g.Go(func() error {
		// Lowest first and two at a time, so that unpacking overlaps with sending.
		window := make(chan struct{}, 2)
		for i, layer := range missing.layers {
			window <- struct{}{}
			g.Go(func() error {
				defer func() { <-window }()
				err := put(layer.Blob, nil)
				if err == nil {
					close(arrived[i])
				}
				return err
			})
		}
		return nil
	})
	g.Go(func() error {
		parent := missing.base
		for i, layer := range missing.layers {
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
	if err := g.Wait(); err != nil {
		return err
	}
	l.staged.Store(img.Manifest.Digest, true)
	return nil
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
