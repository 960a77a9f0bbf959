package build

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/shipit-k8s/shipit/build/internal/archive"
	"github.com/shipit-k8s/shipit/build/internal/engine"
	"github.com/shipit-k8s/shipit/internal/files/cachedir"
)

// turnInterval is how often a command that waits for another asks whether its turn has come.
const turnInterval = 50 * time.Millisecond

// Command describes a build by another program, such as ko, Jib or Nix.
type Command struct {
	Name      string             // of the image, with no tag
	Dir       string             // where the program runs
	Platforms []ocispec.Platform // none: Linux on this machine's CPU
	// Run runs the program. That is to leave an archive at output, or else an image of that name in Docker. platforms
	// is a list with commas.
	Run func(ctx context.Context, image, platforms, output string) error
	// Landed is called for each layer that is new to the store.
	Landed func(layer ocispec.Descriptor)
}

// RunCommand has a program build an image, verifies it, and copies it into the store. It returns the manifest, or an
// index if it is for several platforms. Programs that run in one folder take turns, also between processes, since
// they may share a build tool's files there.
func (s *Store) RunCommand(ctx context.Context, c Command) (image ocispec.Descriptor, err error) {
	host, _ := os.Hostname() // it only keeps apart the machines that share a Docker Engine
	key := digest.FromString(host + " " + c.Dir).Encoded()[:12]
	turn, err := awaitTurn(ctx, s.outputs, key+".lock")
	if err != nil {
		return image, err
	}
	defer func() { _ = turn.Close() }()
	dir := s.outputs.Sub(key)
	if err := errors.Join(os.RemoveAll(dir.Path()), dir.Make()); err != nil {
		return image, err
	}
	defer func() { _ = os.RemoveAll(dir.Path()) }() // the next run tries again

	// The name is the same each time, since Buildpacks keep their cache under it. An earlier run may have left it.
	name, output := c.Name+":shipit-"+key, dir.Path("image.tar")
	docker, noDocker := engine.Find(ctx)
	if noDocker == nil {
		docker.Untag(ctx, name)
		defer docker.Untag(ctx, name)
	}
	if err := c.Run(ctx, name, formatPlatforms(orOwn(c.Platforms), ","), output); err != nil {
		return image, err
	}
	what := "the archive that the command has left"
	if _, err := os.Stat(output); errors.Is(err, fs.ErrNotExist) {
		what, output = "the image that the command has left in Docker", dir.Path("saved.tar")
		if noDocker == nil {
			noDocker = export(ctx, docker, name, output)
		}
		if noDocker != nil {
			return image, fmt.Errorf("the command has left no archive, and no image could be taken from Docker: %w\n"+
				`  have it write an OCI or Docker archive to "$SHIPIT_OUTPUT", or build "$SHIPIT_IMAGE" in Docker`, noDocker)
		}
	}
	image, err = s.importArchive(ctx, output, c)
	if _, lacksPlatform := errors.AsType[*PlatformError](err); lacksPlatform {
		return image, fmt.Errorf("%s: %w\n  have the command build for $SHIPIT_PLATFORMS, which is %s",
			what, err, formatPlatforms(orOwn(c.Platforms), ","))
	} else if err != nil {
		return image, fmt.Errorf("%s: %w", what, err)
	}
	return image, nil
}

// awaitTurn locks a file, until that is closed.
func awaitTurn(ctx context.Context, dir cachedir.Dir, name string) (*os.File, error) {
	file, err := dir.Open(name)
	if err != nil {
		return nil, err
	}
	for errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		select {
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), file.Close())
		case <-time.After(turnInterval):
		}
	}
	return file, nil
}

func export(ctx context.Context, docker *engine.Engine, name, path string) error {
	saved, err := docker.Export(ctx, name)
	if err != nil {
		return err
	}
	defer func() { _ = saved.Close() }()
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, saved)
	return errors.Join(err, file.Close())
}

func (s *Store) importArchive(ctx context.Context, path string, c Command) (ocispec.Descriptor, error) {
	saved, err := archive.Open(path)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	defer saved.Close()
	var offered []ocispec.Platform
	for _, image := range saved.Images {
		offered = append(offered, image.Platform)
	}
	return s.gather(ctx, c.Platforms, offered, func(best []int) (ocispec.Descriptor, error) {
		if len(best) > 1 {
			return ocispec.Descriptor{}, fmt.Errorf("it has %d different images for %s\n  have the command build only one",
				len(best), formatPlatforms(offered[best[0]:best[0]+1], ""))
		}
		return saved.Copy(ctx, saved.Images[best[0]], s.destination(c.Landed))
	})
}

func (s *Store) destination(landed func(ocispec.Descriptor)) archive.Destination {
	return archive.Destination{Blobs: s.blobs, Notes: s.notes, Landed: landed}
}
