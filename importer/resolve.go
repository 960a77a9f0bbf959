package importer

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"
)

// parallelResolves bounds the requests that Resolve has in flight.
const parallelResolves = 8

// tooLong is a name that no file system accepts.
var tooLong = strings.Repeat("x", 300)

// Resolve follows the links in absolute paths of the container's root file system, as they are now. It changes nothing.
// Below a mount point a result is unreliable, since a mount's content is out of reach.
//
// containerd has no request that reads a container's files, and the container need not have a program that could.
// So Resolve applies a layer with one hard link that cannot be made, and reads the resolved path from the error.
func (r *Container) Resolve(ctx context.Context, paths []string) ([]string, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	resolved := make([]string, len(paths))
	err := r.withLease(ctx, func(c *client, l *lease) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(parallelResolves)
		for i, name := range paths {
			group.Go(func() error {
				layer, err := probeLayer(name)
				if err != nil {
					return err
				}
				resolved[i], err = readProbe(r.apply(ctx, c, l, layer))
				return err
			})
		}
		return group.Wait()
	})
	if err != nil {
		return nil, fmt.Errorf("following links in the container: %w", err)
	}
	return resolved, nil
}

// probeLayer links /tooLong to name/tooLong.
func probeLayer(name string) ([]byte, error) {
	var layer bytes.Buffer
	writer := tar.NewWriter(&layer)
	// The name is not cleaned, since a ".." in it has to be taken after the links before it.
	link := &tar.Header{Typeflag: tar.TypeLink, Name: tooLong, Linkname: name + "/" + tooLong, Format: tar.FormatPAX}
	err := errors.Join(writer.WriteHeader(link), writer.Close())
	return layer.Bytes(), err
}

// readProbe parses "link ROOT/PATH/tooLong ROOT/tooLong: REASON". It returns any other error as it is.
func readProbe(failure error) (string, error) {
	if failure == nil {
		return "", errors.New("containerd has made a link that should be impossible")
	}
	parts := strings.Split(failure.Error(), "/"+tooLong)
	if len(parts) != 3 {
		return "", failure
	}
	_, name, found := strings.Cut(parts[0], "link"+parts[1]) // parts[1] is a space and the root
	if !found {
		return "", failure
	}
	return path.Join("/", name), nil
}
