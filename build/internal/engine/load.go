package engine

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Load gives the engine an image under a name, for another to be built on.
func (e *Engine) Load(ctx context.Context, name string, image ocispec.Manifest, from content.Provider) error {
	// The engine opens only the layers that it lacks, which is seldom any, since it built the image.
	if e.load(ctx, name, image, from, false) == nil {
		return nil
	}
	return e.load(ctx, name, image, from, true)
}

func (e *Engine) load(ctx context.Context, name string, image ocispec.Manifest, from content.Provider, withLayers bool) error {
	r, w := io.Pipe()
	defer func() { _ = r.Close() }()
	go func() { _ = w.CloseWithError(writeArchive(ctx, tar.NewWriter(w), name, image, from, withLayers)) }()
	body, err := e.call(ctx, http.MethodPost, "/images/load?quiet=1", r)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	for messages := json.NewDecoder(body); messages.More(); {
		var message struct{ ErrorDetail *struct{ Message string } }
		if err := messages.Decode(&message); err != nil {
			return err
		} else if message.ErrorDetail != nil {
			return errors.New(message.ErrorDetail.Message)
		}
	}
	return nil
}

func writeArchive(ctx context.Context, archive *tar.Writer, name string, image ocispec.Manifest, from content.Provider, withLayers bool) error {
	entry := struct {
		Config           string
		RepoTags, Layers []string
	}{Config: image.Config.Digest.Encoded(), RepoTags: []string{name}}
	blobs := []ocispec.Descriptor{image.Config}
	for _, layer := range image.Layers {
		entry.Layers = append(entry.Layers, layer.Digest.Encoded())
		if withLayers {
			blobs = append(blobs, layer)
		}
	}
	for _, blob := range blobs {
		if err := writeBlob(ctx, archive, blob, from); err != nil {
			return err
		}
	}
	manifest, err := json.Marshal([]any{entry})
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: "manifest.json", Mode: 0o644, Size: int64(len(manifest))}); err != nil {
		return err
	}
	if _, err := archive.Write(manifest); err != nil {
		return err
	}
	return archive.Close()
}

// writeBlob writes a blob uncompressed, as Docker 20.10 knows no zstd. The header needs the size, so it is read twice.
func writeBlob(ctx context.Context, archive *tar.Writer, blob ocispec.Descriptor, from content.Provider) error {
	source, err := from.ReaderAt(ctx, blob)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	unpack := func(to io.Writer) (int64, error) {
		plain, err := compression.DecompressStream(content.NewReader(source))
		if err != nil {
			return 0, err
		}
		defer func() { _ = plain.Close() }()
		return io.Copy(to, plain)
	}
	size, err := unpack(io.Discard)
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: blob.Digest.Encoded(), Mode: 0o644, Size: size}); err != nil {
		return err
	}
	_, err = unpack(archive)
	return err
}
