package engine

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build/internal/archive"
)

// Save copies an image from the engine. The engine sends every layer, uncompressed; only new ones
// are compressed, and always alike, so an unchanged layer keeps its digest.
func (e *Engine) Save(ctx context.Context, name string, to archive.Destination) (ocispec.Descriptor, error) {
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
		if blob, known := to.Known(id); known {
			s.blobs[id] = blob
		} else {
			s.missing[id] = true
		}
	}
	if len(s.missing) > 0 {
		saved, err := e.Export(ctx, name)
		if err != nil {
			return ocispec.Descriptor{}, err
		}
		defer func() { _ = saved.Close() }()
		if err := s.read(ctx, tar.NewReader(saved)); err != nil {
			return ocispec.Descriptor{}, err
		}
	}
	var layers []ocispec.Descriptor
	for _, id := range image.RootFS.Layers {
		layers = append(layers, s.blobs[id])
	}
	return to.PutManifest(ctx, s.blobs[image.ID], layers)
}

// saver knows the parts of an image by the digests of their uncompressed content.
type saver struct {
	archive.Destination
	config  digest.Digest
	blobs   map[digest.Digest]ocispec.Descriptor
	missing map[digest.Digest]bool
}

func (s *saver) read(ctx context.Context, saved *tar.Reader) error {
	for len(s.missing) > 0 {
		header, err := saved.Next()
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
			err = s.store(ctx, id, saved)
		} else if path.Base(header.Name) == "layer.tar" {
			err = s.identify(ctx, saved)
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

func (s *saver) store(ctx context.Context, id digest.Digest, from io.Reader) (err error) {
	if id == s.config {
		s.blobs[id], err = s.PutConfig(ctx, id, from)
	} else {
		s.blobs[id], err = s.PutLayer(ctx, id, from)
	}
	delete(s.missing, id)
	return err
}

// Export returns an image as the archive that `docker save` writes.
func (e *Engine) Export(ctx context.Context, name string) (io.ReadCloser, error) {
	return e.call(ctx, http.MethodGet, "/images/"+name+"/get", nil)
}
