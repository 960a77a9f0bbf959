// This program compiles a program that shipit runs on nodes or in pods, into one layer for each processor.
//
//	precompile NAME [FOLDER]
//
// It runs in the folder of the package that embeds the layers, whose subfolder `program` has the source. NAME is the
// file's name in the layer, and the layers are written to FOLDER. The same sources and Go version give the same bytes.
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/klauspost/compress/zstd"
)

func main() {
	arguments := append(os.Args[1:], ".")
	if len(arguments) < 2 {
		log.Fatal("usage: precompile NAME [FOLDER]")
	}
	if err := generate(arguments[0], arguments[1]); err != nil {
		log.Fatal(err)
	}
}

func generate(name, dir string) error {
	for _, architecture := range []string{"amd64", "arm64"} {
		program, err := compile(architecture)
		if err != nil {
			return fmt.Errorf("compiling for %s: %w", architecture, err)
		}
		layer, err := pack(name, program)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, architecture+".tar.zst"), layer, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func compile(architecture string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "precompile")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	program := filepath.Join(dir, "program")
	cmd := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w -buildid=", "-o", program, "./program")
	// GOFLAGS is not empty, or the one in Go's configuration file would apply.
	cmd.Env = append(os.Environ(), "GOFLAGS=-buildvcs=false", "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+architecture,
		"GOAMD64=v1", "GOARM64=v8.0", "GOEXPERIMENT=", "GOFIPS140=off", "GOWORK=off")
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return nil, err
	}
	return os.ReadFile(program)
}

func pack(name string, program []byte) ([]byte, error) {
	var layer bytes.Buffer
	compressed, err := zstd.NewWriter(&layer, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	archive := tar.NewWriter(compressed)
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(program))}); err != nil {
		return nil, err
	}
	_, err = archive.Write(program)
	err = errors.Join(err, archive.Close(), compressed.Close())
	return layer.Bytes(), err
}
