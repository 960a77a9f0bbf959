// Package nodeimage holds what every way of importing has in common: which parts of an image a node
// needs, whether its disk has room for them, and who owns an image record there.
package nodeimage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Namespace is the only containerd namespace that the kubelet sees.
const Namespace = "k8s.io"

// The errors that callers act on. Package importer documents them.
var (
	ErrUnavailable = errors.New("not available")
	ErrIncomplete  = errors.New("the image is incomplete")
	ErrCorrupt     = errors.New("does not match its digest")
	ErrTagTaken    = errors.New("the name is taken by other content")
	ErrDiskFull    = errors.New("not enough disk space")
)

// Image is one platform's image.
type Image struct {
	Manifest, Config ocispec.Descriptor
	Layers           []Layer
}

// Layer is a layer, with the name of the snapshot that it completes.
type Layer struct {
	Blob            ocispec.Descriptor
	DiffID, ChainID digest.Digest
}

// Resolve picks the platform's image from a manifest or an index. With no platform, any manifest will do.
func Resolve(ctx context.Context, from content.Provider, desc ocispec.Descriptor, platform ocispec.Platform) (Image, error) {
	for images.IsIndexType(desc.MediaType) {
		var index ocispec.Index
		err := readJSON(ctx, from, desc, &index)
		if err != nil {
			return Image{}, err
		}
		if desc, err = choose(index.Manifests, platform); err != nil {
			return Image{}, err
		}
	}
	if !images.IsManifestType(desc.MediaType) {
		return Image{}, fmt.Errorf("%s is not an image: its type is %q", desc.Digest, desc.MediaType)
	}
	var manifest ocispec.Manifest
	if err := readJSON(ctx, from, desc, &manifest); err != nil {
		return Image{}, err
	}
	var config ocispec.Image
	if err := readJSON(ctx, from, manifest.Config, &config); err != nil {
		return Image{}, err
	}
	if platform.Architecture != "" && !platforms.Only(platform).Match(config.Platform) {
		return Image{}, noPlatform(platform, []string{platforms.Format(config.Platform)})
	}
	diffIDs := config.RootFS.DiffIDs
	if len(diffIDs) != len(manifest.Layers) {
		return Image{}, fmt.Errorf("image %s has %d layers, and its configuration lists %d", desc.Digest, len(manifest.Layers), len(diffIDs))
	}
	image := Image{Manifest: ocispec.Descriptor{MediaType: desc.MediaType, Digest: desc.Digest, Size: desc.Size}, Config: manifest.Config}
	for i, chainID := range identity.ChainIDs(slices.Clone(diffIDs)) {
		if err := errors.Join(manifest.Layers[i].Digest.Validate(), diffIDs[i].Validate()); err != nil {
			return Image{}, fmt.Errorf("layer %d of image %s: %w", i+1, desc.Digest, err)
		}
		image.Layers = append(image.Layers, Layer{Blob: manifest.Layers[i], DiffID: diffIDs[i], ChainID: chainID})
	}
	return image, nil
}

func choose(manifests []ocispec.Descriptor, platform ocispec.Platform) (ocispec.Descriptor, error) {
	matcher := platforms.Only(platform)
	var best *ocispec.Descriptor
	var offered []string
	for _, m := range manifests {
		if m.Platform == nil {
			continue
		}
		offered = append(offered, platforms.Format(*m.Platform))
		if matcher.Match(*m.Platform) && (best == nil || matcher.Less(*m.Platform, *best.Platform)) {
			best = &m
		}
	}
	switch {
	case best != nil:
		return *best, nil
	case len(manifests) == 1 && manifests[0].Platform == nil:
		return manifests[0], nil
	}
	return ocispec.Descriptor{}, noPlatform(platform, offered)
}

func noPlatform(want ocispec.Platform, offered []string) error {
	return fmt.Errorf("an image for %s is %w: this one is for %v", platforms.Format(want), ErrUnavailable, offered)
}

// Top is the name of the snapshot that containers start from, or "" for an image with no layers.
func (i Image) Top() digest.Digest {
	if len(i.Layers) == 0 {
		return ""
	}
	return i.Layers[len(i.Layers)-1].ChainID
}

// Open opens a blob, and tells one that is absent or cut short from other failures.
func Open(ctx context.Context, from content.Provider, desc ocispec.Descriptor) (content.ReaderAt, error) {
	if err := desc.Digest.Validate(); err != nil {
		return nil, fmt.Errorf("blob %q: %w", desc.Digest, err)
	}
	r, err := from.ReaderAt(ctx, desc)
	switch {
	case errdefs.IsNotFound(err), errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("blob %s is %w", desc.Digest, ErrUnavailable)
	case err != nil:
		return nil, fmt.Errorf("reading blob %s: %w", desc.Digest, err)
	case r.Size() != desc.Size:
		_ = r.Close()
		return nil, Corrupt(desc)
	}
	return r, nil
}

// Corrupt is the error for a blob that fails its digest.
func Corrupt(desc ocispec.Descriptor) error {
	return fmt.Errorf("blob %s %w", desc.Digest, ErrCorrupt)
}

func readJSON(ctx context.Context, from content.Provider, desc ocispec.Descriptor, v any) error {
	const limit = 8 << 20
	if desc.Size < 0 || desc.Size > limit {
		return fmt.Errorf("%s is too large for a manifest or configuration: %d bytes", desc.Digest, desc.Size)
	}
	r, err := Open(ctx, from, desc)
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	data := make([]byte, desc.Size)
	if _, err := r.ReadAt(data, 0); err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("reading blob %s: %w", desc.Digest, err)
	}
	if desc.Digest.Algorithm().FromBytes(data) != desc.Digest {
		return Corrupt(desc)
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("reading blob %s: %w", desc.Digest, err)
	}
	return nil
}

// Either reads from First, and from Second what First lacks.
type Either struct{ First, Second content.Provider }

// ReaderAt implements content.Provider.
func (e Either) ReaderAt(ctx context.Context, desc ocispec.Descriptor) (content.ReaderAt, error) {
	r, err := e.First.ReaderAt(ctx, desc)
	if errdefs.IsNotFound(err) || errors.Is(err, fs.ErrNotExist) {
		return e.Second.ReaderAt(ctx, desc)
	}
	return r, err
}

// Name spells an image reference as the kubelet asks for it: docker.io/library/app:tag.
func Name(ref string) (string, error) {
	named, err := reference.ParseDockerRef(ref)
	if err != nil {
		return "", fmt.Errorf("image name %q: %w", ref, err)
	}
	return named.String(), nil
}
