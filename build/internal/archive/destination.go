package archive

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build/internal/blobstore"
	"github.com/shipit-k8s/shipit/internal/files/cachedir"
)

// Destination stores the parts of an image, which it knows by the digests of their uncompressed content. It always
// compresses alike, so an unchanged layer keeps its digest whichever program has packed it.
type Destination struct {
	Blobs  *blobstore.Store
	Notes  cachedir.Dir // remembers the blob that each layer or configuration became
	Landed func(layer ocispec.Descriptor)
}

func noteName(id digest.Digest) string { return "docker-" + id.Encoded() }

// Known returns the blob that a layer or a configuration has become, if the store still has it.
func (d Destination) Known(id digest.Digest) (blob ocispec.Descriptor, known bool) {
	data, err := os.ReadFile(d.Notes.Path(noteName(id)))
	known = err == nil && json.Unmarshal(data, &blob) == nil && d.Blobs.Has(blob)
	return blob, known
}

// PutConfig verifies and stores an image's configuration.
func (d Destination) PutConfig(ctx context.Context, id digest.Digest, from io.Reader) (ocispec.Descriptor, error) {
	return d.put(ctx, id, ocispec.MediaTypeImageConfig, from)
}

// PutLayer verifies, compresses and stores an uncompressed layer.
func (d Destination) PutLayer(ctx context.Context, id digest.Digest, from io.Reader) (ocispec.Descriptor, error) {
	blob, err := d.put(ctx, id, ocispec.MediaTypeImageLayerZstd, from)
	if err == nil {
		d.Landed(blob)
	}
	return blob, err
}

// PutManifest stores the manifest of an image whose parts are in the store.
func (d Destination) PutManifest(
	ctx context.Context, config ocispec.Descriptor, layers []ocispec.Descriptor,
) (ocispec.Descriptor, error) {
	return d.Blobs.PutJSON(ctx, ocispec.MediaTypeImageManifest, ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest,
		Config: config, Layers: append([]ocispec.Descriptor{}, layers...),
	})
}

func (d Destination) put(
	ctx context.Context, id digest.Digest, mediaType string, from io.Reader,
) (blob ocispec.Descriptor, err error) {
	w, err := d.Blobs.NewWriter()
	if err != nil {
		return blob, err
	}
	defer func() { _ = w.Close() }()
	verifier := id.Verifier()
	from = io.TeeReader(from, verifier)
	if mediaType == ocispec.MediaTypeImageConfig {
		_, err = io.Copy(w, from)
	} else {
		err = compress(w, from)
	}
	if err != nil {
		return blob, err
	}
	if !verifier.Verified() {
		return blob, errors.New("the content that is given for " + id.String() + " does not match that digest")
	}
	blob = ocispec.Descriptor{MediaType: mediaType, Digest: w.Digest(), Size: w.Size()}
	if err := w.Commit(ctx, 0, ""); err != nil {
		return blob, err
	}
	if note, err := json.Marshal(blob); err == nil {
		_ = d.Notes.Write(noteName(id), note) // without the note, the layer is compressed again next time
	}
	return blob, nil
}

func compress(to io.Writer, from io.Reader) error {
	encoder, err := zstd.NewWriter(to, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	_, err = io.Copy(encoder, from)
	if closed := encoder.Close(); err == nil {
		err = closed
	}
	return err
}
