package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/importer/internal/differ"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

const (
	// baseImages is how many of a repository's latest images are searched for a base.
	baseImages = 3
	// A base has at least 1/baseRatio of the layer's size, and at most that multiple.
	baseRatio = 8
)

// base is a layer on the node that a patch can start from.
type base struct {
	blob  ocispec.Descriptor
	from  content.Provider
	score float64
	// related is true if the base shares paths with the new layer, and false if it was chosen by its size alone.
	related bool
}

// findBase picks the node's layer that is most like a new one, by its first paths and its size. A
// layer's position would not do: it is unknown while the image is being built, and Dockerfiles change.
func (n *Node) findBase(ctx context.Context, c *client, source *deltaSource, layer ocispec.Descriptor, head []byte, link *probe) (base, error) {
	cache := source.deltas.opts.Cache
	if cache == nil {
		cache = noBlobs{}
	}
	candidates, err := n.earlierLayers(ctx, c, source.ref, cache)
	if err != nil {
		return base{}, err
	}
	candidates = slices.DeleteFunc(candidates, func(b base) bool { return sizeRatio(b.blob, layer) < 1.0/baseRatio })
	if len(candidates) == 0 {
		return base{}, errNoBase
	}
	names := source.deltas.names.get(layer, head, differ.Names)
	scored := func(b base, from content.Provider, head []byte) base {
		shared := overlap(source.deltas.names.get(b.blob, head, differ.Names), names)
		// The start of a layer may hold only files that were added or renamed, so a similar size scores a little even
		// with no path in common.
		const bySize = 0.01
		return base{b.blob, from, b.score * max(shared, bySize), shared > 0}
	}
	for i, b := range candidates {
		candidates[i].score *= sizeRatio(b.blob, layer)
	}
	slices.SortStableFunc(candidates, func(a, b base) int { return cmp.Compare(b.score, a.score) })
	var best base
	var remote []base
	for _, b := range candidates {
		if best.score >= b.score {
			break
		}
		if head, err := readHead(ctx, cache, b.blob); err != nil {
			remote = append(remote, b)
		} else if b = scored(b, cache, head); b.score > best.score {
			if has, err := hasBlob(ctx, c, b.blob.Digest); err != nil {
				return base{}, err
			} else if has {
				best = b
			}
		}
	}
	// If a layer in the local cache is a good match, the node's layers are not read at all.
	const good = 0.5
	for _, b := range remote {
		if best.score >= min(good, b.score) {
			break
		}
		began := time.Now()
		head, err := readHead(ctx, n.Content(), b.blob)
		if err != nil {
			continue
		}
		rate := float64(len(head)) / max(time.Since(began)-2*link.roundTrip, time.Microsecond).Seconds()
		b = scored(b, n.Content(), head)
		if b.score <= best.score {
			continue
		}
		allowed := link.saving() / 2
		if !b.related {
			allowed /= 5 // it is more likely to be of no use
		}
		if link.always || timeFor(b.blob.Size, rate) <= allowed {
			best = b
		} else if b.related && !best.related {
			return base{}, errors.New("the earlier layer is not on this machine, and fetching it would take too long")
		}
	}
	if best.score == 0 {
		return base{}, errNoBase
	}
	return best, nil
}

// earlierLayers lists the zstd layers of the repository's latest images. The newer have the higher score.
func (n *Node) earlierLayers(ctx context.Context, c *client, ref string, cache content.Provider) (layers []base, err error) {
	named, err := reference.ParseNormalizedNamed(ref)
	if err != nil {
		return nil, err
	}
	filter := fmt.Sprintf("name~=%q", "^("+regexp.QuoteMeta(named.Name())+"|"+mirrorname.Pattern(named.Name())+")[:@]")
	list, err := c.images.List(ctx, &imagesapi.ListImagesRequest{Filters: []string{filter}})
	if err != nil {
		return nil, err
	}
	images := slices.SortedFunc(slices.Values(list.Images), func(a, b *imagesapi.Image) int {
		return b.CreatedAt.AsTime().Compare(a.CreatedAt.AsTime())
	})
	// A pull leaves two records of one image.
	images = slices.CompactFunc(images, func(a, b *imagesapi.Image) bool { return a.GetTarget().GetDigest() == b.GetTarget().GetDigest() })
	for age, image := range images[:min(len(images), baseImages)] {
		img, err := n.resolve(ctx, toRecord(image).Target, cache)
		if err != nil {
			continue
		}
		for _, layer := range slices.Backward(img.Layers) {
			listed := slices.ContainsFunc(layers, func(b base) bool { return b.blob.Digest == layer.Blob.Digest })
			if layer.Blob.MediaType == ocispec.MediaTypeImageLayerZstd && !listed {
				layers = append(layers, base{blob: layer.Blob, score: 1 - float64(age)/10})
			}
		}
	}
	return layers, nil
}

// overlap is the share of their paths that two layers have in common.
func overlap(inA, inB map[string]bool) float64 {
	shared := 0
	for name := range inA {
		if inB[name] {
			shared++
		}
	}
	return float64(shared) / float64(max(len(inA), len(inB), 1))
}

func sizeRatio(a, b ocispec.Descriptor) float64 {
	return float64(min(a.Size, b.Size)) / float64(max(a.Size, b.Size))
}

func readHead(ctx context.Context, from content.Provider, blob ocispec.Descriptor) ([]byte, error) {
	r, err := nodeimage.Open(ctx, from, blob)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	head := make([]byte, min(blob.Size, differ.HeadSize))
	if read, err := r.ReadAt(head, 0); read < len(head) {
		return nil, err
	}
	return head, nil
}

type noBlobs struct{}

func (noBlobs) ReaderAt(context.Context, ocispec.Descriptor) (content.ReaderAt, error) {
	return nil, errdefs.ErrNotFound
}
