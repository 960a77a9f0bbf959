package filesync

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// This file syncs what a build has made of a save, for an image with the supervisor.

// builtSizeLimit bounds the built files of one image, which are kept in memory for the containers that start later.
const builtSizeLimit = 256 << 20

var errBuiltTooLarge = errors.New("over 256 MB of built files have changed since the last deploy")

// Rebuilt is an image that has been built for a sync.
type Rebuilt struct {
	Image  release.Image
	Inputs *build.Inputs
	// Paths and Began are for the report: the saved files, and when the build began.
	Paths []string
	Began time.Time
}

// SyncBuilt writes the files in which a new build differs from what the containers have, and restarts their programs.
// An error says why it needs a deploy instead. Calls for different images may be concurrent.
func (s *Syncer) SyncBuilt(ctx context.Context, rebuilt Rebuilt) error {
	i := s.images[rebuilt.Image.Name]
	// While the image awaits a build, nothing else changes what this reads.
	differences, err := i.differences(ctx, rebuilt.Image)
	if err == nil {
		err = s.allowed(ctx)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkPods(i); err != nil {
		return err
	}
	s.version++
	i.version = s.version
	for architecture, files := range differences {
		for _, f := range files {
			f.version = s.version
		}
		if i.built[architecture] == nil {
			i.built[architecture] = map[string]*file{}
		}
		maps.Copy(i.built[architecture], files)
	}
	i.rebase(storedImage{i.stored.cacheDir, rebuilt.Image}, rebuilt.Inputs)
	return s.restartAll(ctx, func(other *image) bool { return other == i }, rebuilt.Paths, rebuilt.Began)
}

// differences has the writes for each processor.
func (i *image) differences(ctx context.Context, rebuilt release.Image) (map[string]map[string]*file, error) {
	if !maps.Equal(rebuilt.Bases, i.stored.image.Bases) {
		return nil, fmt.Errorf("%s has another base image", rebuilt.Name)
	}
	before := map[string]platformImage{}
	err := i.stored.each(ctx, func(image platformImage, _ content.Provider) error {
		before[image.config.Architecture] = image
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("this machine no longer has the image that runs: %w", err)
	}
	edited := map[string]*file{}
	for _, f := range i.files {
		for _, p := range f.places {
			edited[p.path] = f
		}
	}
	differences, needed := map[string]map[string]*file{}, map[digest.Digest]bool{}
	err = storedImage{i.stored.cacheDir, rebuilt}.each(ctx, func(after platformImage, from content.Provider) error {
		architecture := after.config.Architecture
		if differences[architecture] != nil {
			return fmt.Errorf("%s is built for several variants of %s", rebuilt.Name, architecture)
		}
		if err := i.checkSameSettings(before[architecture], after); err != nil {
			return err
		}
		for _, layer := range after.Layers {
			needed[layer.DiffID] = true
		}
		files, err := layerReader{from, i.indexes}.difference(ctx, before[architecture].Layers, after.Layers, edited, builtSizeLimit)
		differences[architecture] = files
		return errors.Join(err, i.checkBuilt(files, i.built[architecture]))
	})
	maps.DeleteFunc(i.indexes, func(id digest.Digest, _ *layerIndex) bool { return !needed[id] })
	return differences, err
}

// checkSameSettings refuses what only a new container can get.
func (i *image) checkSameSettings(before, after platformImage) error {
	before.config.Config.Labels, after.config.Config.Labels = nil, nil // no program sees them, and they often have a time
	if !reflect.DeepEqual(before.config.Config, after.config.Config) {
		return fmt.Errorf("the configuration of %s has changed, such as its command, user or variables", i.Built.Name)
	}
	// A command does not say what it has built on. The layers are the base's, the command's, and the supervisor's.
	if i.ByCommand && min(len(before.Layers), len(after.Layers)) > 2 && before.Layers[0].DiffID != after.Layers[0].DiffID {
		return fmt.Errorf("%s has another base image", i.Built.Name)
	}
	return nil
}

// checkBuilt checks new writes against the volumes, and against the earlier ones, which a new container gets with them.
func (i *image) checkBuilt(files, earlier map[string]*file) error {
	size := 0
	for name, f := range files {
		if mount := mountOf(name, i.mounts); mount != "" && f.Mode.IsDir() {
			delete(files, name) // the volume hides it
		} else if mount != "" {
			return fmt.Errorf("the build has changed %s, and %s is a volume", name, mount)
		}
		if was := earlier[name]; was != nil && was.Mode.IsDir() != f.Mode.IsDir() {
			return fmt.Errorf("%s: %w", name, errKindChanged)
		}
		size += len(f.data)
	}
	for name, f := range earlier {
		if files[name] == nil {
			size += len(f.data)
		}
	}
	if size > builtSizeLimit {
		return errBuiltTooLarge
	}
	return nil
}

// rebase makes an image the one that later saves are compared with.
func (i *image) rebase(stored storedImage, inputs *build.Inputs) {
	i.stored, i.Inputs, i.awaitsBuild = stored, inputs, false
	i.files, i.owners = map[string]*file{}, &owners{stored.readFile, map[string]string{}}
	i.list = func(ctx context.Context) ([]stack, error) { return stored.stacks(ctx, i.indexes) }
}
