package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	contentapi "github.com/containerd/containerd/api/services/content/v1"
	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shipit-k8s/shipit/importer/internal/assembler"
	"github.com/shipit-k8s/shipit/importer/internal/differ"
	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

// minDelta is the size of a blob below which no delta is tried.
const minDelta = 256 << 10

var (
	errNoBase = errors.New("the node has no similar layer")
	errNoRoom = errors.New("the node's disk has no room to rebuild the layer")
)

// deltaSourceFor returns the source if a blob may travel to this node as a delta, else nil.
func (n *Node) deltaSourceFor(blob ocispec.Descriptor, from content.Provider) *deltaSource {
	source, ok := from.(*deltaSource)
	if !ok || blob.Size < minDelta || blob.MediaType != ocispec.MediaTypeImageLayerZstd || n.assembler().blob.Size == 0 {
		return nil
	}
	return source
}

// needsAssembler reports whether the next version of an image could be sent as a delta. If so, the program that
// applies patches is sent with this version, so that the first edit does not have to carry it.
func (n *Node) needsAssembler(img nodeimage.Image, from content.Provider) bool {
	return slices.ContainsFunc(img.Layers, func(layer nodeimage.Layer) bool { return n.deltaSourceFor(layer.Blob, from) != nil })
}

// deliver sends a blob: as a delta if that is possible and the link is slow, and otherwise whole.
func (n *Node) deliver(ctx context.Context, c *client, l *lease, u upload) error {
	source := n.deltaSourceFor(u.blob, u.from)
	if source == nil || !u.missing {
		return n.write(ctx, c, l, u)
	}
	// Start by sending the whole layer. If the link turns out to be slow, that upload is paused, and it resumes if the
	// delta fails.
	u.sent = new(int64)
	timed := u
	timed.probe = &probe{always: source.deltas.opts.Always, size: u.blob.Size, roundTrip: time.Duration(c.quickest.Load())}
	if err := n.write(ctx, c, l, timed); !errors.Is(err, errSlowLink) {
		return err
	}
	err := n.sendDelta(ctx, c, l, u, source, timed.probe)
	switch {
	case err == nil:
		_, _ = c.content.Abort(ctx, &contentapi.AbortRequest{Ref: n.ingestRef(u.blob)}) // else it goes with the lease
		source.report(Delta{Layer: u.blob, Sent: *u.sent})
		return nil
	case ctx.Err() != nil || c.broken() != nil:
		return err
	case !errors.Is(err, errNoBase):
		source.report(Delta{Layer: u.blob, Err: plain(err)})
	}
	return n.write(ctx, c, l, u)
}

func (n *Node) sendDelta(ctx context.Context, c *client, l *lease, u upload, source *deltaSource, link *probe) error {
	old, err := n.usableBase(ctx, c, u, source, link)
	if err != nil {
		return err
	}
	err = n.sendDeltaFrom(ctx, c, l, u, source, link, old)
	if errors.Is(err, differ.ErrTooLarge) && !old.related {
		return errNoBase
	}
	return err
}

func (n *Node) sendDeltaFrom(ctx context.Context, c *client, l *lease, u upload, source *deltaSource, link *probe, old base) error {
	if err := l.add(ctx, c, "content", old.blob.Digest); err != nil {
		return err
	}
	pending := source.deltas.begin(ctx, old, u.blob, u.from)
	defer pending.stop()
	baseSize, err := pending.waitForBaseSize()
	if err != nil {
		return err
	}
	if err := n.sendAssembler(ctx, c, l, u); err != nil {
		return err
	}
	return n.rebuild(ctx, c, l, u, old.blob, baseSize, func() (ocispec.Descriptor, error) { return n.sendPatch(ctx, c, l, u, pending, link) })
}

// usableBase finds a base, if the node can rebuild the layer from one.
func (n *Node) usableBase(ctx context.Context, c *client, u upload, source *deltaSource, link *probe) (base, error) {
	head, err := readHead(ctx, u.from, u.blob)
	if err != nil {
		return base{}, err
	}
	reproducible := make(chan bool, 1)
	go func() { reproducible <- source.deltas.reproducible.get(u.blob, head, differ.Reproducible) }()
	old, err := n.findBase(ctx, c, source, u.blob, head, link)
	if !<-reproducible && err == nil {
		err = errors.New("the layer's compression cannot be reproduced")
	}
	return old, err
}

func (n *Node) sendAssembler(ctx context.Context, c *client, l *lease, layer upload) error {
	program := n.assembler()
	has, err := hasBlob(ctx, c, program.blob.Digest)
	if err != nil {
		return err
	}
	if !has {
		done, err := n.disk.Admit(ctx, nil, []ocispec.Descriptor{program.blob}, nil)
		if err != nil {
			return cmp.Or(context.Cause(ctx), errNoRoom)
		}
		defer done()
	}
	return n.putPart(ctx, c, l, upload{blob: program.blob, from: program.from, missing: !has, meter: layer.meter, sent: layer.sent})
}

// rebuild has the node make a layer from a base. The container starts, and decompresses the base,
// while the patch is made and sent.
func (n *Node) rebuild(ctx context.Context, c *client, l *lease, u upload, old ocispec.Descriptor, baseSize int64, sendPatch func() (ocispec.Descriptor, error)) error {
	unlock, err := n.busy.lock(ctx, "assembler") // one at a time, for the node's memory
	if err != nil {
		return err
	}
	defer unlock()
	freed, err := n.disk.AdmitScratch(ctx, u.blob.Digest.String(), baseSize+maxPatch(u.blob))
	if err != nil {
		return cmp.Or(context.Cause(ctx), errNoRoom)
	}
	defer freed()
	err = n.newAssembly(c, u, old).run(ctx, sendPatch)
	if errors.Is(err, assembler.ErrGaveUp) {
		err = n.newAssembly(c, u, old).run(ctx, sendPatch) // the patch took long, and is on the node now
	}
	if status.Code(err) == codes.AlreadyExists {
		if has, _ := hasBlob(ctx, c, u.blob.Digest); has { // from another import
			return adopt(ctx, c, l, u)
		}
	}
	return err
}

func (n *Node) sendPatch(ctx context.Context, c *client, l *lease, u upload, pending *pendingPatch, link *probe) (ocispec.Descriptor, error) {
	p, err := pending.wait()
	switch {
	case err != nil:
		return p.blob, err
	case p.blob.Size >= link.left:
		return p.blob, fmt.Errorf("an earlier run has sent all but %d bytes", link.left)
	case !link.worthSending(p.blob.Size):
		return p.blob, fmt.Errorf("sending and applying a patch of %d bytes would take longer", p.blob.Size)
	}
	u.meter.advance(u.blob.Digest, 0, 0)
	return p.blob, n.putPart(ctx, c, l, upload{blob: p.blob, from: p, missing: true, meter: u.meter, sent: u.sent})
}
