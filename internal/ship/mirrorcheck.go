package ship

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
)

// Sharing is what one node has been seen to do.
type Sharing struct {
	// PulledFrom and ServedTo each name another node, or are empty.
	PulledFrom, ServedTo string
	// PullErr is why its last pull failed.
	PullErr error
}

// partners is how many more nodes a failing node is tried with, before the fault is taken to be its own.
const partners = 3

type pair struct{ server, puller int }

// CheckMirror puts a tiny new image on one node and has another pull it, until each has done both or has
// failed with several others. The nodes have one platform. The images stay, as those of the fleet's owner.
func CheckMirror(ctx context.Context, nodes []fleet.MirrorNode, platform ocispec.Platform) []Sharing {
	seen := make([]Sharing, len(nodes))
	try := func(pairs []pair) {
		failures := make([]error, len(pairs))
		err := kube.Each(ctx, pairs, func(ctx context.Context, i int, p pair) error {
			failures[i] = passProbe(ctx, nodes[p.server], nodes[p.puller], platform)
			return nil
		})
		for i, p := range pairs {
			if seen[p.puller].PullErr = cmp.Or(failures[i], err); seen[p.puller].PullErr == nil {
				seen[p.puller].PulledFrom, seen[p.server].ServedTo = nodes[p.server].Name(), nodes[p.puller].Name()
			}
		}
	}
	first := ring(len(nodes))
	try(first)
	try(secondTries(seen, first))
	return seen
}

func ring(nodes int) (pairs []pair) {
	for i := range nodes {
		pairs = append(pairs, pair{i, (i + 1) % nodes})
	}
	return pairs
}

// secondTries finds new partners for each node that has not served or not pulled an image. It prefers partners that
// have been seen to work.
func secondTries(seen []Sharing, tried []pair) (pairs []pair) {
	add := func(with func(other int) pair, proven func(Sharing) bool) {
		var sure, unsure []pair
		for other, s := range seen {
			switch p := with(other); {
			case p.server == p.puller || slices.Contains(tried, p) || slices.Contains(pairs, p):
			case proven(s):
				sure = append(sure, p)
			default:
				unsure = append(unsure, p)
			}
		}
		best := append(sure, unsure...)
		pairs = append(pairs, best[:min(partners, len(best))]...)
	}
	for i, s := range seen {
		if s.ServedTo == "" {
			add(func(other int) pair { return pair{i, other} }, func(s Sharing) bool { return s.PulledFrom != "" })
		}
		if s.PulledFrom == "" {
			add(func(other int) pair { return pair{other, i} }, func(s Sharing) bool { return s.ServedTo != "" })
		}
	}
	return pairs
}

func passProbe(ctx context.Context, server, puller fleet.MirrorNode, platform ocispec.Platform) error {
	blobs := memoryBlobs{}
	image, err := blobs.probeImage(platform)
	if err != nil {
		return err
	}
	ref := mirrorname.Repository("shipit-doctor", image.Digest) + ":test"
	marked, err := importer.ForMirror(image, ref)
	if err != nil {
		return err
	}
	if err := server.Stage(ctx, marked, blobs, nil); err != nil {
		return err
	}
	if err := server.TagForMirror(ctx, ref, image, image, blobs); err != nil {
		return err
	}
	return puller.Pull(ctx, ref, image, blobs, pullPatience)
}

type memoryBlobs map[digest.Digest][]byte

// probeImage adds an image that no node can have yet.
func (m memoryBlobs) probeImage(platform ocispec.Platform) (ocispec.Descriptor, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	// Spegel does not serve a blob that begins like a JSON value, such as with a digit.
	tarErr := errors.Join(w.WriteHeader(&tar.Header{Name: "probe-" + rand.Text(), Mode: 0o644}), w.Close())
	layer := m.add(ocispec.MediaTypeImageLayer, archive.Bytes())
	config, configErr := json.Marshal(ocispec.Image{Platform: platform, RootFS: ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{layer.Digest}}})
	text, err := json.Marshal(ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest,
		Config: m.add(ocispec.MediaTypeImageConfig, config), Layers: []ocispec.Descriptor{layer},
	})
	return m.add(ocispec.MediaTypeImageManifest, text), errors.Join(tarErr, configErr, err)
}

func (m memoryBlobs) add(mediaType string, data []byte) ocispec.Descriptor {
	blob := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	m[blob.Digest] = data
	return blob
}

func (m memoryBlobs) ReaderAt(_ context.Context, blob ocispec.Descriptor) (content.ReaderAt, error) {
	if data, ok := m[blob.Digest]; ok {
		return memoryBlob{bytes.NewReader(data)}, nil
	}
	return nil, errdefs.ErrNotFound
}
