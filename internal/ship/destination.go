package ship

import (
	"context"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// Destination is where the kubelets get images from: the nodes' own containerd, a mirror among them, or a registry.
// Its methods are called concurrently.
type Destination interface {
	// Upload sends what is missing of an image's content, and gives it no name.
	Upload(ctx context.Context, r Request, image release.Image) error
	// Named returns the image as it is known there under a tag. It sends nothing.
	Named(image release.Image, tag string) release.Image
	// Taken reports whether the image's tag names other content there.
	Taken(ctx context.Context, r Request, image release.Image) (bool, error)
	// Tag gives uploaded content its name.
	Tag(ctx context.Context, r Request, image release.Image) error
}

// Streamer is a Destination that connects in the background, and takes layers while their image is still being built.
type Streamer interface {
	// Connected waits for the connections.
	Connected(ctx context.Context) error
	// Prepare and UploadLayer only save time, so they return no error: Upload meets the same fault and reports it.
	Prepare(ctx context.Context, r Request)
	UploadLayer(ctx context.Context, r Request, layer ocispec.Descriptor)
}

func connected(ctx context.Context, to Destination) error {
	if streamer, ok := to.(Streamer); ok {
		return streamer.Connected(ctx)
	}
	return nil
}

// LocalStore is the destination of `shipit build`: the images stay where the builder has put them.
type LocalStore struct {
	// Registry, if set, is where a deploy would push them.
	Registry string
}

// Named implements Destination.
func (l LocalStore) Named(image release.Image, tag string) release.Image {
	image.Tag, image.Ref = tag, Repository(l.Registry, image.Name)+":"+tag
	return image
}

// Upload implements Destination.
func (LocalStore) Upload(context.Context, Request, release.Image) error { return nil }

// Taken implements Destination.
func (LocalStore) Taken(context.Context, Request, release.Image) (bool, error) { return false, nil }

// Tag implements Destination.
func (LocalStore) Tag(context.Context, Request, release.Image) error { return nil }
