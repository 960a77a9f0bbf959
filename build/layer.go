package build

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// AddLayer stores a copy of an image with one more layer, which layerFor makes, uncompressed, for each platform.
func (s *Store) AddLayer(
	ctx context.Context, image ocispec.Descriptor, layerFor func(ocispec.Image) ([]byte, error),
) (ocispec.Descriptor, error) {
	defer s.blobs.Busy()()
	if !images.IsIndexType(image.MediaType) {
		return s.addLayerToManifest(ctx, image, layerFor)
	}
	var index ocispec.Index
	if err := s.decode(ctx, image, &index); err != nil {
		return image, err
	}
	for i, manifest := range index.Manifests {
		added, err := s.addLayerToManifest(ctx, manifest, layerFor)
		if err != nil {
			return image, err
		}
		added.Platform = manifest.Platform
		index.Manifests[i] = added
	}
	index.MediaType = ocispec.MediaTypeImageIndex
	return s.blobs.PutJSON(ctx, index.MediaType, index)
}

func (s *Store) addLayerToManifest(
	ctx context.Context, image ocispec.Descriptor, layerFor func(ocispec.Image) ([]byte, error),
) (ocispec.Descriptor, error) {
	var manifest ocispec.Manifest
	if err := s.decode(ctx, image, &manifest); err != nil {
		return image, err
	}
	var config ocispec.Image
	var fields map[string]json.RawMessage // with those that only Docker knows, such as the health check
	if err := errors.Join(s.decode(ctx, manifest.Config, &config), s.decode(ctx, manifest.Config, &fields)); err != nil {
		return image, err
	}
	layer, err := layerFor(config)
	if err != nil {
		return image, err
	}
	to, id := s.destination(func(ocispec.Descriptor) {}), digest.FromBytes(layer)
	blob, known := to.Known(id)
	if !known {
		if blob, err = to.PutLayer(ctx, id, bytes.NewReader(layer)); err != nil {
			return image, err
		}
	}
	config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, id)
	fields["rootfs"], _ = json.Marshal(config.RootFS) // it has only strings
	if len(config.History) > 0 {
		fields["history"], _ = json.Marshal(append(config.History, ocispec.History{CreatedBy: "shipit"})) // it came from JSON
	}
	stored, err := s.blobs.PutJSON(ctx, ocispec.MediaTypeImageConfig, fields)
	if err != nil {
		return image, err
	}
	return to.PutManifest(ctx, stored, append(manifest.Layers, blob))
}

func (s *Store) decode(ctx context.Context, blob ocispec.Descriptor, into any) error {
	text, err := content.ReadBlob(ctx, s, blob)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}
