// Package supervisor holds the program that restarts a container's own for `sync: restart`, compiled for each
// processor. The compiled form is in the repository because `go install` can run no second build.
package supervisor

import (
	"archive/tar"
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/supervisor/protocol"
)

//go:generate go run ../precompile .shipit-supervisor

//go:embed *.tar.zst
var programs embed.FS

// RunsOn reports whether there is a supervisor for a platform.
func RunsOn(platform ocispec.Platform) bool {
	return platform.Architecture == "amd64" || platform.Architecture == "arm64"
}

// Layer returns an uncompressed layer with the supervisor, and with the command of the image that it is for. The
// image's configuration stays as it is, so only a pod that names the supervisor runs it.
func Layer(image ocispec.Image) ([]byte, error) {
	program, err := compiled(image.Architecture)
	if err != nil {
		return nil, fmt.Errorf("`sync: restart` has no program for %s: %w", image.Architecture, err)
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	add := func(path string, mode int64, data []byte) error {
		if err := archive.WriteHeader(&tar.Header{Name: path[1:], Mode: mode, Size: int64(len(data))}); err != nil {
			return err
		}
		_, err := archive.Write(data)
		return err
	}
	words := func(words []string) []byte {
		return []byte(strings.Join(append(words[:len(words):len(words)], ""), "\x00"))
	}
	err = errors.Join(
		add(protocol.Path, 0o755, program),
		add(protocol.EntrypointPath, 0o644, words(image.Config.Entrypoint)),
		add(protocol.CmdPath, 0o644, words(image.Config.Cmd)),
		archive.Close())
	return layer.Bytes(), err
}

func compiled(architecture string) ([]byte, error) {
	file, err := programs.Open(architecture + ".tar.zst")
	if err != nil {
		return nil, err
	}
	unpacked, err := zstd.NewReader(file)
	if err != nil {
		return nil, err
	}
	defer unpacked.Close()
	archive := tar.NewReader(unpacked)
	if _, err := archive.Next(); err != nil {
		return nil, err
	}
	return io.ReadAll(archive)
}
