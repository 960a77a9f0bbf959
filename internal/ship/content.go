package ship

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
)

// sourceError means that another environment's nodes or registry may have a blob, and could not be asked.
type sourceError struct{ error }

func (e *sourceError) Unwrap() error { return e.error }

// NodeContent reads each blob from the first of some nodes that has it. It lists and reaches the
// nodes only when it needs them.
func NodeContent(connections *fleet.Fleet, list func() ([]*corev1.Node, error)) content.Provider {
	var reached memo[string, *fleet.Node] // remembers failures, so that a dead node is waited for only once
	return providerFunc(func(ctx context.Context, blob ocispec.Descriptor) (content.ReaderAt, error) {
		nodes, failures := list()
		for _, node := range nodes {
			var reader content.ReaderAt
			from, err := reached.get(ctx, node.Name, func() (*fleet.Node, error) { return connections.Reach(ctx, node) })
			if err == nil {
				reader, err = from.Content().ReaderAt(ctx, blob)
			}
			if err == nil {
				return reader, nil
			}
			if from == nil || !errdefs.IsNotFound(err) {
				failures = errors.Join(failures, err)
			}
		}
		if failures != nil {
			return nil, &sourceError{failures}
		}
		return nil, fmt.Errorf("blob %s: %w", blob.Digest, errdefs.ErrNotFound)
	})
}

// RegistryContent reads the blobs of an image that was pushed.
func RegistryContent(image release.Image) content.Provider {
	var opened memo[struct{}, content.Provider]
	return providerFunc(func(ctx context.Context, blob ocispec.Descriptor) (content.ReaderAt, error) {
		from, err := opened.get(ctx, struct{}{}, func() (content.Provider, error) {
			client := build.NewRegistry(image.PlainHTTP)
			// A blob is requested only at its first read, which is too late to say that it is missing.
			if _, found, err := client.Resolve(ctx, image.Ref); err != nil {
				return nil, &sourceError{err}
			} else if !found {
				return nil, fmt.Errorf("%s: %w", image.Ref, errdefs.ErrNotFound)
			}
			return client.Content(ctx, image.Ref)
		})
		if err != nil {
			return nil, err
		}
		return from.ReaderAt(ctx, blob)
	})
}

// withNewIndex makes an index of the platforms that the targets need. A registry needs one, and
// each node has only the manifest of its own platform.
func withNewIndex(offer Offer, targets Targets) (Offer, error) {
	image, rest := offer.Image, offer.Content
	if !images.IsIndexType(image.Target.MediaType) {
		return offer, nil
	}
	if wanted := platformNames(targets.Platforms); len(wanted) > 0 && len(wanted) < len(image.Variants) {
		image.Variants, image.Inputs = maps.Clone(image.Variants), "" // the hash covers the platforms
		maps.DeleteFunc(image.Variants, func(name string, _ release.Variant) bool { return !slices.Contains(wanted, name) })
	}
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: image.Target.MediaType}
	for _, name := range slices.Sorted(maps.Keys(image.Variants)) {
		platform, err := platforms.Parse(name)
		if err != nil {
			return offer, fmt.Errorf("%s: %w", image.Ref, err)
		}
		entry := image.Variants[name].Manifest
		entry.Platform = &platform
		index.Manifests = append(index.Manifests, entry)
	}
	text, err := json.Marshal(index)
	image.Target = ocispec.Descriptor{MediaType: index.MediaType, Digest: digest.FromBytes(text), Size: int64(len(text))}
	return Offer{offer.From, image, providerFunc(func(ctx context.Context, blob ocispec.Descriptor) (content.ReaderAt, error) {
		if blob.Digest == image.Target.Digest {
			return memoryBlob{bytes.NewReader(text)}, nil
		}
		return rest.ReaderAt(ctx, blob)
	})}, err
}

type memoryBlob struct{ *bytes.Reader }

func (memoryBlob) Close() error { return nil }
