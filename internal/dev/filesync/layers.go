package filesync

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

// storedImage reads an image in the local store.
type storedImage struct {
	cacheDir string
	image    release.Image
}

// platformImage is an image for one platform.
type platformImage struct {
	nodeimage.Image
	config ocispec.Image
}

// each calls do for the image of each platform.
func (s storedImage) each(ctx context.Context, do func(platformImage, content.Provider) error) error {
	if len(s.image.Variants) == 0 {
		return errors.New("the image has no platform")
	}
	store, err := build.OpenStore(s.cacheDir)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()
	for _, variant := range s.image.Variants {
		var image platformImage
		if image.Image, err = nodeimage.Resolve(ctx, store, variant.Manifest, ocispec.Platform{}); err != nil {
			return err
		}
		config, err := content.ReadBlob(ctx, store, image.Config)
		if err = errors.Join(err, json.Unmarshal(config, &image.config)); err != nil {
			return err
		}
		if err := do(image, store); err != nil {
			return err
		}
	}
	return nil
}

// readFile reads a file from the first platform's image that has it.
func (s storedImage) readFile(ctx context.Context, name string) (data []byte, err error) {
	err = s.each(ctx, func(image platformImage, from content.Provider) (err error) {
		if data == nil {
			data, err = image.ReadFile(ctx, from, name)
		}
		return err
	})
	return data, err
}

// stacks indexes the layers of each platform's image, unless they are among the known ones.
func (s storedImage) stacks(ctx context.Context, known map[digest.Digest]*layerIndex) (all []stack, err error) {
	err = s.each(ctx, func(image platformImage, from content.Provider) (err error) {
		layers := make(stack, len(image.Layers))
		for n := 0; n < len(layers) && err == nil; n++ {
			layers[n], err = layerReader{from, known}.index(ctx, image.Layers[n])
		}
		all = append(all, layers)
		return err
	})
	return all, err
}

// readLayer calls visit with the absolute path, the header and the content of each entry.
func readLayer(
	ctx context.Context, from content.Provider, layer ocispec.Descriptor, visit func(string, *tar.Header, io.Reader) error,
) error {
	blob, err := from.ReaderAt(ctx, layer)
	if err != nil {
		return err
	}
	defer func() { _ = blob.Close() }()
	unpacked, err := compression.DecompressStream(content.NewReader(blob))
	if err != nil {
		return err
	}
	defer func() { _ = unpacked.Close() }()
	for archive := tar.NewReader(unpacked); ctx.Err() == nil; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(path.Join("/", header.Name), header, archive); err != nil {
			return err
		}
	}
	return ctx.Err()
}
