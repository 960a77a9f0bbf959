package importer

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"path"
	"time"

	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	diffapi "github.com/containerd/containerd/api/services/diff/v1"
	leasesapi "github.com/containerd/containerd/api/services/leases/v1"
	"github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

// compressFrom is the size from which a layer for a container is compressed, as one with a compiled program is.
const compressFrom = 256 << 10

// Container is a running container whose files can be changed.
type Container struct {
	// Mounts are the paths that are not in its root file system, such as volumes. Apply does not reach below them.
	Mounts []string

	node *Node
	root string // on the node
}

// Container finds a running container by its ID. Its runtime must be runc, because containerd cannot
// reach the files of a container that runs in a virtual machine.
func (n *Node) Container(ctx context.Context, id string) (*Container, error) {
	var spec struct {
		Mounts []struct{ Destination string }
		Linux  struct{ UIDMappings []struct{} }
	}
	var config struct{ StateDir string }
	var runtime string
	err := n.link.do(ctx, func(c *client) error {
		got, err := containersapi.NewContainersClient(c.grpc).Get(ctx, &containersapi.GetContainerRequest{ID: id})
		if err != nil {
			return err
		}
		state, err := c.criRuntime.Status(ctx, &cri.StatusRequest{Verbose: true})
		if err != nil {
			return err
		}
		runtime = got.GetContainer().GetRuntime().GetName()
		return errors.Join(
			json.Unmarshal(got.GetContainer().GetSpec().GetValue(), &spec),
			json.Unmarshal([]byte(state.Info["config"]), &config))
	})
	switch {
	case err != nil:
		return nil, err
	case runtime != "io.containerd.runc.v2":
		return nil, errors.New("the container's runtime is " + runtime + ", not runc")
	case len(spec.Linux.UIDMappings) > 0:
		return nil, errors.New("the container has a user namespace")
	case !path.IsAbs(config.StateDir):
		return nil, errors.New("containerd does not say where it keeps its state")
	}
	root := path.Join(path.Dir(config.StateDir), "io.containerd.runtime.v2.task", nodeimage.Namespace, id, "rootfs")
	container := &Container{node: n, root: root}
	for _, mount := range spec.Mounts {
		container.Mounts = append(container.Mounts, mount.Destination)
	}
	return container, nil
}

// Apply unpacks an uncompressed layer, whiteouts included, over the container's root file system. That
// needs no program in the container, and works if the root is read-only. Links are followed only within the root.
func (r *Container) Apply(ctx context.Context, layer []byte) error {
	return r.withLease(ctx, func(c *client, l *lease) error { return r.apply(ctx, c, l, layer) })
}

// withLease gives do a lease of its own, since a layer is needed for a moment and the connection may last for days.
func (r *Container) withLease(ctx context.Context, do func(*client, *lease) error) error {
	return r.node.link.do(ctx, func(c *client) error {
		l := &lease{id: "shipit-v1-" + rand.Text()}
		labels := map[string]string{
			labelLeaseOwner: r.node.opts.Owner,
			labelExpire:     time.Now().Add(r.node.opts.leaseTime).UTC().Format(time.RFC3339),
		}
		if _, err := c.leases.Create(ctx, &leasesapi.CreateRequest{ID: l.id, Labels: labels}); err != nil {
			return err
		}
		defer func() { _ = deleteLease(ctx, c, l.id) }() // if that fails, the lease expires
		return do(c, l)
	})
}

func (r *Container) apply(ctx context.Context, c *client, l *lease, layer []byte) error {
	mediaType := ocispec.MediaTypeImageLayer
	if len(layer) > compressFrom {
		encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
		if err != nil {
			return err
		}
		layer, mediaType = encoder.EncodeAll(layer, nil), ocispec.MediaTypeImageLayerZstd
	}
	blob := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(layer), Size: int64(len(layer))}
	whole := upload{blob: blob, from: inMemory{bytes.NewReader(layer)}, missing: true, meter: &meter{}}
	if err := r.node.put(ctx, c, l, whole); err != nil {
		return err
	}
	root := &types.Mount{Type: "bind", Source: r.root, Options: []string{"bind", "rw"}}
	_, err := c.diff.Apply(ctx, &diffapi.ApplyRequest{Diff: toProto(blob), Mounts: []*types.Mount{root}})
	return err
}

// inMemory provides one blob.
type inMemory struct{ *bytes.Reader }

func (m inMemory) ReaderAt(context.Context, ocispec.Descriptor) (content.ReaderAt, error) {
	return m, nil
}
func (inMemory) Close() error { return nil }
