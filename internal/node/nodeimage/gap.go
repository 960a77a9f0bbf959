package nodeimage

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Gap is what a node lacks of an image. Blobs and snapshots are counted apart: a node that got a layer in another
// compression has its snapshot and not its blob, and no other node can be given the image without that blob.
type Gap struct {
	// Base is the highest of the image's snapshots that the node has, or "".
	Base digest.Digest
	// Layers are those above Base, which have to be unpacked.
	Layers []Layer
	// Blobs are those that the node's content store lacks.
	Blobs []ocispec.Descriptor
	// Unavailable are the blobs that Obtainable has taken out of Blobs.
	Unavailable []ocispec.Descriptor
}

// Blobs lists the manifest, the configuration and the layers from the lowest up, each once.
func (i Image) Blobs() []ocispec.Descriptor {
	blobs := []ocispec.Descriptor{i.Manifest, i.Config}
	for _, layer := range i.Layers {
		if !contains(blobs, layer.Blob) {
			blobs = append(blobs, layer.Blob)
		}
	}
	return blobs
}

// Gap compares the image with a node. A blob is known by its digest, and a snapshot by its chain ID.
func (i Image) Gap(hasBlob, hasSnapshot func(digest.Digest) bool) Gap {
	gap := Gap{Layers: i.Layers}
	for at, layer := range i.Layers {
		if hasSnapshot(layer.ChainID) {
			gap.Base, gap.Layers = layer.ChainID, i.Layers[at+1:]
		}
	}
	gap.Blobs = slices.DeleteFunc(i.Blobs(), func(blob ocispec.Descriptor) bool { return hasBlob(blob.Digest) })
	return gap
}

// Bytes is the size of the missing blobs.
func (g Gap) Bytes() (total int64) {
	for _, blob := range g.Blobs {
		total += blob.Size
	}
	return total
}

// Lacks reports whether a blob has to be sent.
func (g Gap) Lacks(blob ocispec.Descriptor) bool { return contains(g.Blobs, blob) }

// Unpacks reports whether a blob is one of the layers that have to be unpacked.
func (g Gap) Unpacks(blob ocispec.Descriptor) bool {
	return slices.ContainsFunc(g.Layers, func(layer Layer) bool { return layer.Blob.Digest == blob.Digest })
}

// Obtainable checks that the source has the missing blobs. Containers start without the blob of a layer that is
// already unpacked, so such a blob moves to Unavailable. Any other blob that the source lacks is an error.
func (g Gap) Obtainable(ctx context.Context, from content.Provider) (Gap, error) {
	wanted := g.Blobs
	g.Blobs = nil
	for _, blob := range wanted {
		reader, err := Open(ctx, from, blob)
		switch {
		case err == nil:
			_ = reader.Close() // nothing was read
			g.Blobs = append(g.Blobs, blob)
		case errors.Is(err, ErrUnavailable) && !g.Unpacks(blob):
			g.Unavailable = append(g.Unavailable, blob)
		default:
			return g, err
		}
	}
	return g, nil
}

// Incomplete wraps ErrIncomplete if some blob is unavailable, and is nil otherwise.
func (g Gap) Incomplete() error {
	if len(g.Unavailable) == 0 {
		return nil
	}
	return fmt.Errorf("%w: the blob of layer %s is not available", ErrIncomplete, g.Unavailable[0].Digest)
}

func contains(blobs []ocispec.Descriptor, blob ocispec.Descriptor) bool {
	return slices.ContainsFunc(blobs, func(other ocispec.Descriptor) bool { return other.Digest == blob.Digest })
}
