package fleet

import (
	"context"
	"errors"
	"fmt"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/node/placement"
)

// The errors that a Node's methods wrap. Package importer describes them.
var (
	ErrUnavailable = importer.ErrUnavailable
	ErrIncomplete  = importer.ErrIncomplete
	ErrCorrupt     = importer.ErrCorrupt
	ErrTagTaken    = importer.ErrTagTaken
	ErrDiskFull    = importer.ErrDiskFull
)

// store is a node's containerd: an *importer.Node, or a *ctr.Node where the socket is out of reach.
type store interface {
	Runtime() importer.Runtime
	Pods(ctx context.Context) ([]string, error)
	Lookup(ctx context.Context, ref string) (importer.Found, error)
	Missing(ctx context.Context, image ocispec.Descriptor, from content.Provider) (int64, error)
	Preload(ctx context.Context, blob ocispec.Descriptor, from content.Provider) (int64, error)
	Stage(ctx context.Context, image ocispec.Descriptor, from content.Provider, progress func(sent, total int64)) error
	Tag(ctx context.Context, ref string, image ocispec.Descriptor, from content.Provider) error
	Claim(ctx context.Context, ref string) error
	Content() content.Provider
	Retain(ctx context.Context, keep []string) ([]string, error)
	Close() error
}

// Node is a node that has been reached. Its methods are those of importer.Node, and their errors
// begin with the node's name.
type Node struct {
	connector *connector
	access    accessMethod
	store     store
	reading   chan struct{} // see Sockets
}

// Name is the node's name in Kubernetes.
func (n *Node) Name() string { return n.connector.node.Name }

func (n *Node) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", n.Name(), err)
}

// Lookup returns what the node has under a name.
func (n *Node) Lookup(ctx context.Context, ref string) (importer.Found, error) {
	found, err := n.store.Lookup(ctx, ref)
	return found, n.named(err)
}

// Missing returns how many bytes Stage would send.
func (n *Node) Missing(ctx context.Context, image ocispec.Descriptor, from content.Provider) (bytes int64, err error) {
	bytes, err = n.store.Missing(ctx, image, from)
	return bytes, n.named(err)
}

// Preload sends one layer ahead of Stage.
func (n *Node) Preload(ctx context.Context, blob ocispec.Descriptor, from content.Provider) (sent int64, err error) {
	leave, err := enter(ctx, n.connector.fleet.sending)
	if err != nil {
		return 0, err
	}
	defer leave()
	sent, err = n.store.Preload(ctx, blob, from)
	return sent, n.named(err)
}

// Stage sends and unpacks what the node lacks of an image.
func (n *Node) Stage(ctx context.Context, image ocispec.Descriptor, from content.Provider, progress func(sent, total int64)) error {
	leave, err := enter(ctx, n.connector.fleet.sending)
	if err != nil {
		return err
	}
	defer leave()
	return n.named(n.store.Stage(ctx, image, from, progress))
}

// Tag names, pins and marks an image.
func (n *Node) Tag(ctx context.Context, ref string, image ocispec.Descriptor, from content.Provider) error {
	return n.named(n.store.Tag(ctx, ref, image, from))
}

// Claim pins and marks an image that the node has.
func (n *Node) Claim(ctx context.Context, ref string) error { return n.named(n.store.Claim(ctx, ref)) }

// Content is the node as a source of blobs.
func (n *Node) Content() content.Provider { return n.store.Content() }

// Retain releases every image but those in keep, and returns the names of those that were deleted.
func (n *Node) Retain(ctx context.Context, keep []string) (removed []string, err error) {
	removed, err = n.store.Retain(ctx, keep)
	return removed, n.named(err)
}

// Exited reports whether a container has ended. A node that is reached through ctr cannot say.
func (n *Node) Exited(ctx context.Context, containerID string) (bool, error) {
	direct, ok := n.store.(*importer.Node)
	if !ok {
		return false, errors.ErrUnsupported
	}
	exited, err := direct.Exited(ctx, containerID)
	return exited, n.named(err)
}

// Container finds a running container, to change its files. A node that is reached through ctr cannot.
func (n *Node) Container(ctx context.Context, id string) (*importer.Container, error) {
	direct, ok := n.store.(*importer.Node)
	if !ok {
		return nil, n.named(errors.New("only ctr may be used"))
	}
	container, err := direct.Container(ctx, id)
	return container, n.named(err)
}

// Report describes a node for `shipit doctor`.
type Report struct {
	Connection  string `json:"connection"`
	Socket      string `json:"socket"`
	Runtime     string `json:"runtime"`
	Snapshotter string `json:"snapshotter"`
	Platform    string `json:"platform"`
	// Pinning says whether the kubelet spares pinned images.
	Pinning bool `json:"pinning"`
	// The disk's figures are 0 if it could not be measured. Below ReserveBytes the kubelet evicts pods.
	FreeBytes    int64 `json:"freeBytes"`
	TotalBytes   int64 `json:"totalBytes"`
	ReserveBytes int64 `json:"reserveBytes"`
}

// Check describes the node.
func (n *Node) Check(ctx context.Context) Report {
	runtime := n.store.Runtime()
	disk, _ := n.connector.disk(ctx, runtime.ImageDir)
	return Report{
		Connection:  n.access.describe(n.connector.host),
		Socket:      n.access.Socket,
		Runtime:     "containerd " + runtime.Version,
		Snapshotter: runtime.Snapshotter,
		Platform:    platforms.Format(placement.Platform(n.connector.node)),
		Pinning:     honoursPins(runtime.Version),
		FreeBytes:   disk.Free, TotalBytes: disk.Total, ReserveBytes: disk.Reserve,
	}
}

func honoursPins(containerd string) bool {
	v, err := version.ParseGeneric(containerd)
	if err != nil {
		return false
	}
	return v.AtLeast(version.MustParseGeneric("1.7.10")) || (v.Minor() == 6 && v.Patch() >= 25)
}

// NameByID is that of importer.Node. After an import through ctr, CRI has added that name itself.
func (n *Node) NameByID(ctx context.Context, ref string) error {
	if direct, ok := n.store.(*importer.Node); ok {
		return n.named(direct.NameByID(ctx, ref))
	}
	return nil
}
