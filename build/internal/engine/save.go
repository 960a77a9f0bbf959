package engine

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build/internal/blobstore"
	"github.com/shipit-k8s/shipit/internal/files/cachedir"
)

// Destination is where Save puts an image.
type Destination struct {
	Blobs  *blobstore.Store
	Notes  cachedir.Dir // remembers the blob that each layer or configuration became
	Landed func(layer ocispec.Descriptor)
}

// Save copies an image from the engine. The engine sends every layer, uncompressed; only new ones
// are compressed, and always alike, so an unchanged layer keeps its digest.
func (e *Engine) Save(ctx context.Context, name string, to Destination) (ocispec.Descriptor, error) {
	var image struct {
		ID     digest.Digest
		RootFS struct{ Layers []digest.Digest }
	}
	if err := e.getJSON(ctx, "/images/"+name+"/json", &image); err != nil {
		return ocispec.Descriptor{}, err
	}
	s := &saver{Destination: to, config: image.ID, blobs: map[digest.Digest]ocispec.Descriptor{}, missing: map[digest.Digest]bool{}}
	for _, id := range append(slices.Clone(image.RootFS.Layers), image.ID) {
		if err := id.Validate(); err != nil {
			return ocispec.Descriptor{}, err
		}
		var blob ocispec.Descriptor
		if data, err := os.ReadFile(to.Notes.Path(noteName(id))); err == nil && json.Unmarshal(data, &blob) == nil && to.Blobs.Has(blob) {
			s.blobs[id] = blob
		} else {
			s.missing[id] = true
		}
	}
	if len(s.missing) > 0 {
		archive, err := e.call(ctx, http.MethodGet, "/images/"+name+"/get", nil)
		if err != nil {
			return ocispec.Descriptor{}, err
		}
		defer func() { _ = archive.Close() }()
		if err := s.read(ctx, tar.NewReader(archive)); err != nil {
			return ocispec.Descriptor{}, err
		}
	}
	manifest := ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest,
		Config: s.blobs[image.ID], Layers: []ocispec.Descriptor{},
	}
	for _, id := range image.RootFS.Layers {
		manifest.Layers = append(manifest.Layers, s.blobs[id])
	}
	return to.Blobs.PutJSON(ctx, manifest.MediaType, manifest)
}

func noteName(id digest.Digest) string { return "docker-" + id.Encoded() }

// saver knows the parts of an image by the digests of their uncompressed content.
type saver struct {
	Destination
	config  digest.Digest
	blobs   map[digest.Digest]ocispec.Descriptor
	missing map[digest.Digest]bool
}

func (s *saver) read(ctx context.Context, archive *tar.Reader) error {
	for len(s.missing) > 0 {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("the archive that Docker sent lacks %d of the image's layers and configs", len(s.missing))
		} else if err != nil {
			return err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		// From Docker 25, every file in the archive is named by its digest. Earlier, only the configuration was.
		id := digest.NewDigestFromEncoded(digest.SHA256, strings.TrimSuffix(path.Base(header.Name), ".json"))
		if s.missing[id] {
			err = s.store(ctx, id, archive)
		} else if path.Base(header.Name) == "layer.tar" {
			err = s.identify(ctx, archive)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// identify copies a layer to a temporary file to learn its digest, which costs much less than compressing it.
func (s *saver) identify(ctx context.Context, layer io.Reader) error {
	aside, err := s.Blobs.NewWriter()
	if err != nil {
		return err
	}
	defer func() { _ = aside.Close() }()
	if _, err := io.Copy(aside, layer); err != nil || !s.missing[aside.Digest()] {
		return err
	}
	return s.store(ctx, aside.Digest(), aside.Reader())
}

func (s *saver) store(ctx context.Context, id digest.Digest, from io.Reader) error {
	w, err := s.Blobs.NewWriter()
	if err != nil {
		return err
	}
	defer func() { _ = w.Close() }()
	verifier := id.Verifier()
	from = io.TeeReader(from, verifier)
	blob := ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayerZstd}
	if id == s.config {
		blob.MediaType = ocispec.MediaTypeImageConfig
		_, err = io.Copy(w, from)
	} else {
		err = compress(w, from)
	}
	if err != nil {
		return err
	}
	if !verifier.Verified() {
		return fmt.Errorf("the content that Docker sent for %s does not match that digest", id)
	}
	blob.Digest, blob.Size = w.Digest(), w.Size()
	if err := w.Commit(ctx, 0, ""); err != nil {
		return err
	}
	s.blobs[id] = blob
	delete(s.missing, id)
	if id != s.config {
		s.Landed(blob)
	}
	if note, err := json.Marshal(blob); err == nil {
		_ = s.Notes.Write(noteName(id), note) // without the note, the layer is compressed again next time
	}
	return nil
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
