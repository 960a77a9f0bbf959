package importer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	contentapi "github.com/containerd/containerd/api/services/content/v1"
	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

const (
	// chunkSize leaves room for the message's other fields in one of gRPC's pooled 1 MiB buffers.
	chunkSize = 1<<20 - 16<<10
	// smallBlob is the size up to which asking where to resume costs more than sending it all.
	smallBlob = 32 << 10
	// lockWait is how long a half-written blob is waited for before it is sent anew. A cut link is
	// noticed here 5 s sooner than by the relay on the node, which holds the blob until it ends.
	lockWait = 7 * time.Second
)

// upload is one blob on its way to the node.
type upload struct {
	blob    ocispec.Descriptor
	from    content.Provider
	labels  map[string]string
	missing bool // as far as is known
	meter   *meter
	probe   *probe // if set, the upload ends with errSlowLink once a delta would be quicker
	sent    *int64 // if set, adds up the bytes of all that is sent for one layer
}

func (u upload) advance(sent int, left int64) {
	if u.sent != nil {
		*u.sent += int64(sent)
	}
	u.meter.advance(u.blob.Digest, int64(sent), left)
}

// put makes sure that the node has a blob, with its labels and under the lease.
func (n *Node) put(ctx context.Context, c *client, l *lease, u upload) error {
	unlock, err := n.busy.lock(ctx, "blob "+u.blob.Digest.String())
	if err != nil {
		return err
	}
	defer unlock()
	if _, done := l.blobs.Load(u.blob.Digest); !done {
		if u.missing && u.blob.Size > smallBlob {
			select {
			case n.senders <- struct{}{}:
				defer func() { <-n.senders }()
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		if err := n.deliver(l.bind(ctx), c, l, u); err != nil {
			return err
		}
		l.blobs.Store(u.blob.Digest, true)
	}
	u.meter.advance(u.blob.Digest, 0, 0)
	return nil
}

// putPart is like put, for a patch or for the program that applies it. It takes no slot in n.senders, because the
// layer that it belongs to already holds one.
func (n *Node) putPart(ctx context.Context, c *client, l *lease, u upload) error {
	unlock, err := n.busy.lock(ctx, "blob "+u.blob.Digest.String())
	if err != nil {
		return err
	}
	defer unlock()
	defer u.meter.advance(u.blob.Digest, 0, 0)
	if _, done := l.blobs.Load(u.blob.Digest); done {
		return nil
	}
	if err := n.write(l.bind(ctx), c, l, u); err != nil {
		return err
	}
	l.blobs.Store(u.blob.Digest, true)
	return nil
}

// ingestRef names a blob's unfinished write. The same name in every run is what lets an upload resume.
// The owner is in it because two writers with one name stall containerd 1.6 for many seconds.
func (n *Node) ingestRef(blob ocispec.Descriptor) string {
	return "shipit-v1-" + n.opts.Owner + "-" + blob.Digest.Encoded()
}

func (n *Node) write(ctx context.Context, c *client, l *lease, u upload) error {
	ref := n.ingestRef(u.blob)
	for start := time.Now(); ; {
		resumed, err := u.send(ctx, c, ref)
		switch code, text := status.Code(err), status.Convert(err).Message(); {
		case code == codes.AlreadyExists:
			return adopt(ctx, c, l, u)
		case code == codes.Unavailable && strings.Contains(text, "locked"):
			// The node has not yet noticed that an earlier connection is dead.
			if time.Since(start) > lockWait {
				ref += "-" + rand.Text()
			} else if err := nodeimage.Pause(ctx, 100*time.Millisecond); err != nil {
				return err
			}
		case code == codes.FailedPrecondition && strings.Contains(text, "unexpected commit"):
			if _, err := c.content.Abort(ctx, &contentapi.AbortRequest{Ref: ref}); err != nil || !resumed {
				return nodeimage.Corrupt(u.blob)
			}
			// The corruption may be in the part that an earlier run wrote, so send the blob again from its start.
		case strings.Contains(text, "no space left on device"):
			_, _ = c.content.Abort(ctx, &contentapi.AbortRequest{Ref: ref})
			return err
		default:
			return err
		}
	}
}

// send writes the blob from where an earlier upload stopped. If the node has it, containerd leases
// it and answers AlreadyExists in one step.
func (u upload) send(ctx context.Context, c *client, ref string) (resumed bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.content.Write(ctx)
	if err != nil {
		return false, err
	}
	var offset int64
	if !u.missing || u.blob.Size > smallBlob {
		// If Send fails, the next Recv returns the reason.
		_ = stream.Send(&contentapi.WriteContentRequest{Action: contentapi.WriteAction_STAT, Ref: ref, Total: u.blob.Size, Expected: u.blob.Digest.String()})
		state, err := stream.Recv()
		if err != nil {
			return false, err
		}
		if state.Offset <= u.blob.Size {
			offset = state.Offset
		}
	}
	resumed = offset > 0
	source, err := nodeimage.Open(ctx, u.from, u.blob)
	if err != nil {
		return resumed, err
	}
	defer func() { _ = source.Close() }()

	if u.probe != nil {
		if offset, err = u.sendTimed(c, stream, source, ref, offset); err != nil {
			return resumed, err
		}
	}

	// The answers are read on the side, so that the link never idles for a round trip.
	outcome := make(chan error, 1)
	go func() {
		for {
			if _, err := stream.Recv(); err != nil {
				outcome <- err
				return
			}
		}
	}()
	buffer := make([]byte, min(chunkSize, u.blob.Size-offset))
	for last := false; !last; {
		data := buffer[:min(chunkSize, u.blob.Size-offset)]
		if err := u.read(source, data, offset); err != nil {
			return resumed, err
		}
		request := &contentapi.WriteContentRequest{Action: contentapi.WriteAction_WRITE, Ref: ref, Offset: offset, Data: data}
		offset += int64(len(data))
		last = offset == u.blob.Size
		if last {
			request.Action, request.Total = contentapi.WriteAction_COMMIT, u.blob.Size
			request.Expected, request.Labels = u.blob.Digest.String(), u.labels
		}
		if stream.Send(request) != nil {
			break
		}
		u.advance(len(data), u.blob.Size-offset)
	}
	err = <-outcome
	if errors.Is(err, io.EOF) {
		return resumed, nil
	}
	return resumed, err
}

func (u upload) read(source io.ReaderAt, data []byte, offset int64) error {
	switch read, err := source.ReadAt(data, offset); {
	case read == len(data):
		return nil
	case errors.Is(err, io.EOF):
		return nodeimage.Corrupt(u.blob)
	default:
		return fmt.Errorf("reading blob %s: %w", u.blob.Digest, err)
	}
}

// sendTimed sends the probe's pieces, and returns the offset after them.
func (u upload) sendTimed(c *client, stream contentapi.Content_WriteClient, source io.ReaderAt, ref string, offset int64) (int64, error) {
	p := u.probe
	p.left = u.blob.Size - offset
	for slow := p.always; !slow; {
		data := make([]byte, p.piece())
		if len(data) == 0 {
			return offset, nil
		}
		if err := u.read(source, data, offset); err != nil {
			return offset, err
		}
		began, before := time.Now(), c.written.Load()
		// If Send fails, the next Recv returns the reason.
		_ = stream.Send(&contentapi.WriteContentRequest{Action: contentapi.WriteAction_WRITE, Ref: ref, Offset: offset, Data: data})
		if _, err := stream.Recv(); err != nil {
			return offset, err
		}
		slow = p.record(int64(len(data)), c.written.Load()-before, time.Since(began))
		offset += int64(len(data))
		u.advance(len(data), p.left)
	}
	// The write must be closed before it can be resumed or dropped.
	return offset, cmp.Or(closeWrite(stream), errSlowLink)
}

// adopt completes a blob that the node already had. containerd leases it only if it was there when
// the write began, not if another writer finished in the meantime.
func adopt(ctx context.Context, c *client, l *lease, u upload) error {
	if u.missing {
		if err := l.add(ctx, c, "content", u.blob.Digest); err != nil {
			return err
		}
	}
	if len(u.labels) == 0 {
		return nil
	}
	mask := &fieldmaskpb.FieldMask{}
	for key := range u.labels {
		mask.Paths = append(mask.Paths, "labels."+key)
	}
	_, err := c.content.Update(ctx, &contentapi.UpdateRequest{Info: &contentapi.Info{Digest: u.blob.Digest.String(), Labels: u.labels}, UpdateMask: mask})
	return err
}
