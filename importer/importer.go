// Package importer puts OCI images into the containerd of a Kubernetes node, with no registry.
//
// It needs only a way to dial containerd's socket, and works with containerd 1.6 and later. An
// import has two steps. Stage sends and unpacks what the node lacks, under a lease that expires.
// Tag names the image, and returns once the kubelet can start it. Each image carries the marks of
// the owners that need it, and Retain removes those that nobody does. Images that something else
// put on the node are never changed. With Deltas, only what has changed inside a layer is sent.
package importer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path"
	"strings"
	"sync"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

var (
	// ErrUnavailable is wrapped when neither the source nor the node has a blob that is needed, or
	// the image has nothing for the node's platform.
	ErrUnavailable = nodeimage.ErrUnavailable
	// ErrIncomplete is wrapped when Stage has made an image ready to start, but neither the source nor
	// the node has the blob of a layer that the node had already unpacked.
	ErrIncomplete = nodeimage.ErrIncomplete
	// ErrCorrupt is wrapped when a blob from the source fails its digest.
	ErrCorrupt = nodeimage.ErrCorrupt
	// ErrTagTaken is wrapped when the node has the name for another image.
	ErrTagTaken = nodeimage.ErrTagTaken
	// ErrDiskFull is wrapped when the node has no room for the image.
	ErrDiskFull = nodeimage.ErrDiskFull
)

// Options configure a connection to one node.
type Options struct {
	// Owner names who needs the images, in 1 to 32 lower-case letters and digits. It is required.
	Owner string
	// Platform is the node's. Without it an index is refused, any manifest is taken, and no
	// delta is sent.
	Platform ocispec.Platform
	// Disk measures the node's file system that holds dir, which containerd cannot do. Without it,
	// or if it fails, a full disk shows only when a write fails.
	Disk func(ctx context.Context, dir string) (Disk, error)
	// CollectLater lets a Retain that keeps some image return before containerd has freed the space
	// of the others, which can take seconds.
	CollectLater bool
	// PodImages lists the images that the node's pods name. containerd knows only a container's content, so
	// without it, or if it fails, Retain leaves a name whose content runs under another.
	PodImages func(ctx context.Context) ([]string, error)

	// leaseTime is how long an unfinished import stays on the node to be resumed. It must exceed
	// twice the time that one image takes. The default is two hours.
	leaseTime time.Duration
}

// Disk describes a file system, in bytes.
type Disk struct {
	Free, Total int64
	// Reserve is how much must stay free: the kubelet's eviction threshold.
	Reserve int64
}

// Runtime describes a node's containerd.
type Runtime struct {
	Version     string // as the kubelet reports it, such as "2.1.4"
	Snapshotter string // the one that CRI uses
	ImageDir    string // where that snapshotter keeps its data
}

// Node is a connection to one node's containerd. Its methods may be called concurrently. They dial
// again if containerd restarts, and fail within 20 seconds if the node falls silent.
type Node struct {
	opts    Options
	link    *link
	runtime Runtime
	disk    nodeimage.Guard
	hold    hold
	busy    keyedLock     // by blob or snapshot, so that each is made once
	senders chan struct{} // bounds the blobs in flight

	assembler func() program
	removals  removals
}

// Connect dials containerd and asks its CRI service how images are stored. The context given to
// dial bounds the dialling only; the connection must outlive it.
func Connect(ctx context.Context, dial func(context.Context) (net.Conn, error), opts Options) (*Node, error) {
	if err := nodeimage.CheckOwner(opts.Owner); err != nil {
		return nil, err
	}
	opts.leaseTime = cmp.Or(opts.leaseTime, 2*time.Hour)
	n := &Node{opts: opts, link: newLink(dial), senders: make(chan struct{}, 3)}
	n.assembler = sync.OnceValue(func() program { return programFor(opts.Platform.Architecture) })
	// A first dial that fails is not repeated: it is more likely the wrong socket than a restart.
	_, err := n.link.client(ctx)
	if err == nil {
		err = n.link.do(ctx, func(c *client) error { return n.describe(ctx, c) })
	}
	if err != nil {
		n.link.close()
		return nil, err
	}
	if opts.Disk != nil {
		n.disk.Measure = func(ctx context.Context) (nodeimage.Space, error) {
			disk, err := opts.Disk(ctx, n.runtime.ImageDir)
			return nodeimage.Space(disk), err
		}
		n.disk.Collect = func(ctx context.Context) error {
			return n.link.do(ctx, func(c *client) error { return collect(ctx, c) })
		}
	}
	return n, nil
}

func (n *Node) describe(ctx context.Context, c *client) error {
	var version *cri.VersionResponse
	var usage *cri.ImageFsInfoResponse
	var g errgroup.Group
	g.Go(func() (err error) { version, err = c.criRuntime.Version(ctx, &cri.VersionRequest{}); return err })
	g.Go(func() (err error) { usage, err = c.criImages.ImageFsInfo(ctx, &cri.ImageFsInfoRequest{}); return err })
	if err := g.Wait(); status.Code(err) == codes.Unimplemented {
		return errors.New("this containerd does not serve Kubernetes: it has no CRI service")
	} else if err != nil {
		return err
	}
	if version.RuntimeName != "containerd" {
		return fmt.Errorf("the runtime is %q, not containerd", version.RuntimeName)
	}
	n.runtime.Version = strings.TrimPrefix(version.RuntimeVersion, "v")
	if len(usage.ImageFilesystems) > 0 {
		n.runtime.ImageDir = usage.ImageFilesystems[0].GetFsId().GetMountpoint()
	}
	name, found := strings.CutPrefix(path.Base(n.runtime.ImageDir), "io.containerd.snapshotter.v1.")
	if !found {
		name = externalSnapshotter(ctx, c, n.runtime.ImageDir)
	}
	n.runtime.Snapshotter = name
	return nil
}

// externalSnapshotter finds the name of a snapshotter that keeps its data in a place of its own.
func externalSnapshotter(ctx context.Context, c *client, dir string) string {
	if name := c.snapshotterAt(ctx, dir); name != "" {
		return name
	}
	var config struct{ Containerd struct{ Snapshotter string } }
	if state, err := c.criRuntime.Status(ctx, &cri.StatusRequest{Verbose: true}); err == nil {
		_ = json.Unmarshal([]byte(state.Info["config"]), &config) // only 1.x has it
	}
	return cmp.Or(config.Containerd.Snapshotter, "overlayfs")
}

// Runtime describes the containerd.
func (n *Node) Runtime() Runtime { return n.runtime }

// Close ends the connection. What was sent but never tagged stays until its lease expires, so that
// the next import need not send it again.
func (n *Node) Close() error {
	n.removals.wait()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if c := n.link.current(); c != nil && n.hold.finished() {
		_ = n.release(ctx, c) // it expires anyway
	}
	n.link.close()
	return nil
}
