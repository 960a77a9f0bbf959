package importer

import (
	"context"

	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	"github.com/containerd/containerd/api/types"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

// records is containerd's image service as a nodeimage.Store.
type records struct {
	node *Node
	c    *client
}

func (r records) Get(ctx context.Context, name string) (nodeimage.Record, error) {
	got, err := r.c.images.Get(ctx, &imagesapi.GetImageRequest{Name: name})
	return toRecord(got.GetImage()), native(err)
}

func (r records) List(ctx context.Context) ([]nodeimage.Record, error) {
	list, err := r.c.images.List(ctx, &imagesapi.ListImagesRequest{})
	var all []nodeimage.Record
	for _, image := range list.GetImages() {
		all = append(all, toRecord(image))
	}
	return all, err
}

func (r records) Create(ctx context.Context, record nodeimage.Record) error {
	image := &imagesapi.Image{Name: record.Name, Labels: record.Labels, Target: toProto(record.Target)}
	_, err := r.c.images.Create(ctx, &imagesapi.CreateImageRequest{Image: image})
	return native(err)
}

func (r records) Label(ctx context.Context, name string, labels map[string]string) (nodeimage.Record, error) {
	mask := &fieldmaskpb.FieldMask{}
	for key := range labels {
		mask.Paths = append(mask.Paths, "labels."+key)
	}
	image := &imagesapi.Image{Name: name, Labels: labels, Target: &types.Descriptor{}}
	updated, err := r.c.images.Update(ctx, &imagesapi.UpdateImageRequest{Image: image, UpdateMask: mask})
	return toRecord(updated.GetImage()), native(err)
}

func (r records) Delete(ctx context.Context, name string, collect bool) error {
	_, err := r.c.images.Delete(ctx, &imagesapi.DeleteImageRequest{Name: name, Sync: collect})
	return native(err)
}

func (r records) Hold(ctx context.Context, record nodeimage.Record) error {
	l, err := r.node.lease(ctx, r.c)
	if err != nil {
		return err
	}
	if err := l.add(ctx, r.c, "content", record.Target.Digest); err != nil {
		return err
	}
	has, err := hasBlob(ctx, r.c, record.Target.Digest)
	if err == nil && !has {
		return ErrUnavailable
	}
	return err
}

func (r records) ConfigOf(ctx context.Context, record nodeimage.Record) (digest.Digest, error) {
	img, err := nodeimage.Resolve(ctx, r.node.Content(), record.Target, r.node.opts.Platform)
	return img.Config.Digest, err
}

func (r records) InUse(ctx context.Context) (map[string]nodeimage.Use, error) {
	notReady := &cri.PodSandboxFilter{State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_NOTREADY}}
	pods, err := r.c.criRuntime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: notReady})
	if err != nil {
		return nil, err
	}
	ended := map[string]bool{}
	for _, pod := range pods.GetItems() {
		ended[pod.Id] = true
	}
	list, err := r.c.criRuntime.ListContainers(ctx, &cri.ListContainersRequest{})
	used := map[string]nodeimage.Use{}
	for _, container := range list.GetContainers() {
		use := nodeimage.Live
		if ended[container.PodSandboxId] && container.State == cri.ContainerState_CONTAINER_EXITED {
			use = nodeimage.Stopped
		}
		for _, id := range []string{container.ImageRef, container.ImageId, container.GetImage().GetImage()} {
			used[id] = max(used[id], use)
		}
	}
	delete(used, "")
	return used, err
}

// native turns gRPC's NotFound and AlreadyExists into errdefs errors, and leaves other errors for link.do to handle.
func native(err error) error {
	switch status.Code(err) {
	case codes.NotFound:
		return errdefs.ErrNotFound
	case codes.AlreadyExists:
		return errdefs.ErrAlreadyExists
	}
	return err
}

func toRecord(image *imagesapi.Image) nodeimage.Record {
	target := image.GetTarget()
	return nodeimage.Record{Name: image.GetName(), Labels: image.GetLabels(), Target: ocispec.Descriptor{
		MediaType: target.GetMediaType(), Digest: digest.Digest(target.GetDigest()), Size: target.GetSize(),
	}}
}

func toProto(d ocispec.Descriptor) *types.Descriptor {
	return &types.Descriptor{MediaType: d.MediaType, Digest: d.Digest.String(), Size: d.Size}
}
