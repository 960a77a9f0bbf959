package ship

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

var errCorruptStore = errors.New("it is corrupt")

// describe reads an image's platforms, IDs and exposed ports.
func describe(ctx context.Context, from content.Provider, name string, target ocispec.Descriptor) (release.Image, error) {
	image := release.Image{Name: name, Target: bare(target), Variants: map[string]release.Variant{}}
	manifests := []ocispec.Descriptor{target}
	if images.IsIndexType(target.MediaType) {
		var index ocispec.Index
		if err := readJSON(ctx, from, target, &index); err != nil {
			return image, err
		}
		manifests = index.Manifests
	}
	for _, descriptor := range manifests {
		var parts ocispec.Manifest
		var settings ocispec.Image
		if err := readJSON(ctx, from, descriptor, &parts); err != nil {
			return image, err
		}
		if err := readJSON(ctx, from, parts.Config, &settings); err != nil {
			return image, err
		}
		// A node may be given an image for an older variant of its CPU.
		platform := cmp.Or(descriptor.Platform, &settings.Platform)
		image.Variants[platformName(*platform)] = release.Variant{Manifest: bare(descriptor), ID: parts.Config.Digest}
		image.Ports = append(image.Ports, tcpPorts(settings.Config)...)
	}
	image.Ports = slices.Compact(slices.Sorted(slices.Values(image.Ports)))
	return image, nil
}

// ExposedBy returns the TCP ports that a node's copy of an image exposes.
func (n *Nodes) ExposedBy(ctx context.Context, node, ref string) ([]int, error) {
	reached, err := n.reachNeeded(ctx, node)
	if err != nil {
		return nil, err
	}
	found, err := reached.Lookup(ctx, ref)
	if err != nil || !found.Usable {
		return nil, err
	}
	var settings ocispec.Image
	err = readJSON(ctx, reached.Content(), ocispec.Descriptor{Digest: found.ID}, &settings)
	return tcpPorts(settings.Config), err
}

// tcpPorts reads the ports of EXPOSE, which are written as "80/tcp", "53/udp" or "80".
func tcpPorts(config ocispec.ImageConfig) (ports []int) {
	for exposed := range config.ExposedPorts {
		if port, err := strconv.Atoi(strings.TrimSuffix(exposed, "/tcp")); err == nil {
			ports = append(ports, port)
		}
	}
	return ports
}

// bare drops a descriptor's annotations, which hold the time of the export.
func bare(d ocispec.Descriptor) ocispec.Descriptor {
	return ocispec.Descriptor{MediaType: d.MediaType, Digest: d.Digest, Size: d.Size}
}

func readJSON(ctx context.Context, from content.Provider, d ocispec.Descriptor, into any) error {
	text, err := content.ReadBlob(ctx, from, d)
	if err == nil && digest.FromBytes(text) != d.Digest {
		err = errCorruptStore
	}
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", d.Digest, err)
	}
	return nil
}
