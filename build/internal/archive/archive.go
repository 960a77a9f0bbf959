// Package archive reads the images that other programs have saved: an OCI layout or an archive of `docker save`, as a
// folder or as a tar file that may be compressed. containerd's importer would store every blob before one can be
// chosen, and checks none against the image's configuration.
package archive

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const (
	// maxJSON is the largest manifest or configuration that a node is given.
	maxJSON = 4 << 20
	// maxNesting bounds the indexes within indexes, which could name each other.
	maxNesting = 4
)

// Archive is an open archive.
type Archive struct {
	// Images has each image once. An archive may also name platforms and attestations that it lacks; they are left out.
	Images []Image

	open files
	file *os.File // nil for a folder
}

// Image is one platform's image in an archive.
type Image struct {
	Platform ocispec.Platform

	config  []byte
	diffIDs []digest.Digest
	layers  []string // the names of their files
}

// Open lists the images of an archive. The caller closes it.
func Open(name string) (_ *Archive, err error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	a := &Archive{open: folderFiles(name)}
	switch {
	case info.IsDir():
	case info.Size() == 0 || !info.Mode().IsRegular():
		return nil, errors.New("it is empty")
	default:
		if a.file, err = openUncompressed(name); err != nil {
			return nil, err
		}
		a.open, err = tarFiles(a.file)
	}
	if err == nil {
		err = a.list()
	}
	if err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// Close closes the archive's file.
func (a *Archive) Close() {
	if a.file != nil {
		_ = a.file.Close() // it was only read
	}
}

func (a *Archive) list() error {
	var index ocispec.Index
	_, err := a.readJSON(ocispec.ImageIndexFile, &index)
	if err == nil {
		return a.addIndex(index, maxNesting)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var saved []struct {
		Config string
		Layers []string
	}
	if _, err := a.readJSON("manifest.json", &saved); errors.Is(err, fs.ErrNotExist) {
		return errors.New("it has neither index.json nor manifest.json, so it is cut short, or is no saved image")
	} else if err != nil {
		return err
	}
	for _, image := range saved {
		if err := a.add(image.Config, image.Layers); err != nil {
			return err
		}
	}
	return nil
}

func (a *Archive) addIndex(index ocispec.Index, nesting int) error {
	if nesting == 0 {
		return errors.New("its indexes are nested too deeply")
	}
	for _, entry := range index.Manifests {
		var err error
		switch {
		case images.IsIndexType(entry.MediaType):
			var inner ocispec.Index
			if _, err = a.readJSON(blobName(entry), &inner); err == nil {
				err = a.addIndex(inner, nesting-1)
			}
		case images.IsManifestType(entry.MediaType):
			err = a.addManifest(entry)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (a *Archive) addManifest(entry ocispec.Descriptor) error {
	var manifest ocispec.Manifest
	if _, err := a.readJSON(blobName(entry), &manifest); err != nil || !images.IsConfigType(manifest.Config.MediaType) {
		return err
	}
	var layers []string
	for _, layer := range manifest.Layers {
		layers = append(layers, blobName(layer))
	}
	return a.add(blobName(manifest.Config), layers)
}

func blobName(blob ocispec.Descriptor) string {
	algorithm, sum, _ := strings.Cut(blob.Digest.String(), ":") // the methods of a malformed digest panic
	return path.Join(ocispec.ImageBlobsDir, algorithm, sum)
}

func (a *Archive) add(configName string, layers []string) error {
	var config ocispec.Image
	text, err := a.readJSON(configName, &config)
	if err != nil {
		return err
	}
	isAttestation := config.OS == "unknown" || config.OS == ""
	repeated := slices.ContainsFunc(a.Images, func(other Image) bool { return bytes.Equal(other.config, text) })
	if !isAttestation && !repeated {
		a.Images = append(a.Images, Image{config.Platform, text, config.RootFS.DiffIDs, layers})
	}
	return nil
}

// readJSON also verifies a file whose name is a digest.
func (a *Archive) readJSON(name string, into any) ([]byte, error) {
	file, err := a.open(path.Clean(name))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxJSON))
	named := digest.Digest("sha256:" + strings.TrimPrefix(strings.TrimSuffix(path.Base(name), ".json"), "sha256:"))
	if err == nil && named.Validate() == nil && digest.FromBytes(text) != named {
		err = errors.New("its content does not match that digest")
	}
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return text, nil
}

// Copy stores one of the images, and returns its manifest. It verifies each layer against the configuration, and
// reads only those that the destination does not know.
func (a *Archive) Copy(ctx context.Context, image Image, to Destination) (manifest ocispec.Descriptor, err error) {
	if len(image.layers) != len(image.diffIDs) {
		return manifest, fmt.Errorf("it lists %d layers, and the image's configuration has %d",
			len(image.layers), len(image.diffIDs))
	}
	layers := make([]ocispec.Descriptor, len(image.layers))
	for i, name := range image.layers {
		if err := ctx.Err(); err != nil {
			return manifest, err
		}
		if layers[i], err = a.copyLayer(ctx, name, image.diffIDs[i], to); err != nil {
			return manifest, fmt.Errorf("layer %d of %d, %s: %w", i+1, len(layers), name, explainEOF(err))
		}
	}
	config, err := to.PutConfig(ctx, digest.FromBytes(image.config), bytes.NewReader(image.config))
	if err != nil {
		return manifest, err
	}
	return to.PutManifest(ctx, config, layers)
}

func (a *Archive) copyLayer(
	ctx context.Context, name string, id digest.Digest, to Destination,
) (blob ocispec.Descriptor, err error) {
	if err := id.Validate(); err != nil {
		return blob, err
	}
	file, err := a.open(path.Clean(name))
	if errors.Is(err, fs.ErrNotExist) {
		return blob, errors.New("the archive lacks it")
	} else if err != nil {
		return blob, err
	}
	defer func() { _ = file.Close() }()
	if blob, known := to.Known(id); known {
		return blob, nil
	}
	layer, err := compression.DecompressStream(file)
	if err != nil {
		return blob, err
	}
	defer func() { _ = layer.Close() }()
	return to.PutLayer(ctx, id, layer)
}
