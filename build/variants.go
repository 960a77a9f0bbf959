package build

import (
	"cmp"
	"context"
	"fmt"
	"runtime"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// This file chooses among the platforms of an image that was made elsewhere.

// orOwn returns the platforms in their order, or Linux on this machine's CPU if there are none.
func orOwn(wanted []ocispec.Platform) []ocispec.Platform {
	if len(wanted) == 0 {
		wanted = []ocispec.Platform{{OS: "linux", Architecture: runtime.GOARCH}}
	}
	return distinct(wanted)
}

// PlatformError means that an image was not made for a platform that is needed.
type PlatformError struct {
	Wanted  ocispec.Platform
	Offered []ocispec.Platform
}

func (e *PlatformError) Error() string {
	return fmt.Sprintf("it has no image for %s, but for %s",
		platforms.Format(e.Wanted), cmp.Or(formatPlatforms(distinct(e.Offered), ", "), "no platform at all"))
}

// bestFor returns the indexes of the offered platforms that suit one best. An older variant of the CPU will do. A
// 32-bit image will not do for a 64-bit CPU, since many of those cannot run it.
func bestFor(wanted ocispec.Platform, offered []ocispec.Platform) (best []int, err error) {
	matcher := platforms.Only(wanted)
	for i, platform := range offered {
		switch {
		case platforms.Normalize(platform).Architecture != wanted.Architecture || !matcher.Match(platform):
		case len(best) == 0 || matcher.Less(platform, offered[best[0]]):
			best = []int{i}
		case !matcher.Less(offered[best[0]], platform):
			best = append(best, i)
		}
	}
	if len(best) == 0 {
		return nil, &PlatformError{wanted, offered}
	}
	return best, nil
}

// gather has store put the image of each wanted platform into the store. It returns the only manifest, or an index.
func (s *Store) gather(
	ctx context.Context, wanted, offered []ocispec.Platform, store func(best []int) (ocispec.Descriptor, error),
) (image ocispec.Descriptor, err error) {
	defer s.blobs.Busy()()
	wanted = orOwn(wanted)
	choices := make([][]int, len(wanted))
	for i, platform := range wanted {
		if choices[i], err = bestFor(platform, offered); err != nil {
			return image, err
		}
	}
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex}
	for i, platform := range wanted {
		manifest, err := store(choices[i])
		if err != nil {
			return image, err
		}
		if manifest.MediaType == images.MediaTypeDockerSchema2Manifest { // some registries take no mix of formats
			index.MediaType = images.MediaTypeDockerSchema2ManifestList
		}
		index.Manifests = append(index.Manifests, ocispec.Descriptor{
			MediaType: manifest.MediaType, Digest: manifest.Digest, Size: manifest.Size, Platform: &platform,
		})
	}
	if len(wanted) == 1 {
		return index.Manifests[0], nil
	}
	return s.blobs.PutJSON(ctx, index.MediaType, index)
}
