package fleet

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/shipit-k8s/shipit/importer"
)

// ErrOnlyCtr is the error of a node that is reached through ctr, which is not used for a mirror.
var ErrOnlyCtr = errors.New("shipit reaches this node only through ctr, and `mirror` needs containerd's socket")

// MayShare reports whether a node's runtime is one that some version of Spegel supports, or is unknown.
func MayShare(node *corev1.Node) bool {
	runtime := node.Status.NodeInfo.ContainerRuntimeVersion
	number, isContainerd := strings.CutPrefix(runtime, "containerd://")
	v, err := version.ParseGeneric(number)
	return runtime == "" || (isContainerd && (err != nil || v.AtLeast(version.MustParseGeneric("1.7"))))
}

// MirrorNode is a Node that takes part in a mirror. Its methods are those of importer.Node.
type MirrorNode struct {
	*Node
	direct *importer.Node
}

// ForMirror wraps ErrOnlyCtr if the node's socket is out of reach.
func (n *Node) ForMirror() (MirrorNode, error) {
	direct, ok := n.store.(*importer.Node)
	if !ok {
		return MirrorNode{}, n.named(ErrOnlyCtr)
	}
	return MirrorNode{n, direct}, nil
}

// TagForMirror names, pins and marks an image.
func (n MirrorNode) TagForMirror(ctx context.Context, ref string, target, image ocispec.Descriptor, from content.Provider) error {
	return n.named(n.direct.TagForMirror(ctx, ref, target, image, from))
}

// Pull has the node pull an image, and pins and marks it.
func (n MirrorNode) Pull(ctx context.Context, ref string, image ocispec.Descriptor, from content.Provider, patience time.Duration) error {
	return n.named(n.direct.Pull(ctx, ref, image, from, patience))
}

// Adopt pins and marks an image that the node has, even if it was pulled.
func (n MirrorNode) Adopt(ctx context.Context, ref string) error {
	return n.named(n.direct.Adopt(ctx, ref))
}

// AdoptPulled does so for those of the refs that the node has pulled.
func (n MirrorNode) AdoptPulled(ctx context.Context, refs []string) error {
	return n.named(n.direct.AdoptPulled(ctx, refs))
}
