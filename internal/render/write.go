package render

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
	"github.com/shipit-k8s/shipit/overlay"
)

// This file has --write, which stores image tags in the sources, and the means to tell its edits from the user's.

// CheckWrite returns why Write could not store these images. Renamed ones get another repository too.
func (m *Manifests) CheckWrite(images []string, renamed bool) error {
	if len(m.WithoutTags()) == 0 {
		return errors.New("--write has no kustomization to edit, and no values file that gives a built image as repository and tag")
	}
	for _, source := range m.sources {
		for _, image := range images {
			if !slices.Contains(m.built, image) {
				continue
			}
			if source.Edited(image) {
				return fmt.Errorf("--write cannot store the tag of %s for %s: kustomize matches no image that has a variable\n"+
					"  name the image without one in the manifests, or leave out --write", image, source.name)
			}
			if source.values == nil || !source.deployed.Uses(image) {
				continue
			}
			if err := source.values.checkTag(image, renamed); err != nil {
				return fmt.Errorf("--write cannot store the tag of %s for %s: %w", image, source.name, err)
			}
		}
	}
	return nil
}

// Write stores refs in the sources' own files. It goes on after a source that it cannot write to.
func (m *Manifests) Write(refs map[string]string) error {
	refs = maps.Clone(refs)
	maps.DeleteFunc(refs, func(name, _ string) bool { return !slices.Contains(m.built, name) })
	var errs []error
	for _, source := range m.sources {
		used := maps.Clone(refs)
		maps.DeleteFunc(used, func(name, _ string) bool { return !source.deployed.Uses(name) })
		switch {
		case len(used) == 0:
		case source.values == nil:
			errs = append(errs, source.Write(refs))
		default:
			if err := source.values.writeTags(used); err != nil {
				errs = append(errs, fmt.Errorf("writing the image tags of %s: %w", source.name, err))
			}
		}
	}
	return errors.Join(errs...)
}

// WithoutTags has each file that Write edits, in a form that Write does not change.
func (m *Manifests) WithoutTags() map[string][]byte {
	files := map[string][]byte{}
	for _, source := range m.sources {
		if source.values != nil {
			maps.Copy(files, source.values.withoutTags())
		} else if path, content := source.Kustomization(); path != "" {
			files[path] = overlay.NeutralForm(content, m.built)
		}
	}
	return files
}

// OnlyTagsDiffer reports whether one of those files differs from another text only by what Write does.
func (m *Manifests) OnlyTagsDiffer(path string, other []byte) bool {
	return slices.ContainsFunc(m.sources, func(s source) bool {
		if s.values != nil {
			return s.values.onlyTagsDiffer(path, other)
		}
		own, _ := s.Kustomization()
		return path == own && s.OnlyImagesDiffer(other)
	})
}

// WithoutTags is Manifests.WithoutTags for an environment that has not been rendered.
func WithoutTags(c *config.Config) map[string][]byte {
	files := map[string][]byte{}
	for _, source := range c.Overlays {
		for _, name := range konfig.RecognizedKustomizationFileNames() {
			path := realpath.Resolve(filepath.Join(folderOf(source), name))
			if content, err := textfile.ReadYAML(path); err == nil {
				files[path] = overlay.NeutralForm(content, imageNames(c))
			}
		}
	}
	for _, release := range c.Charts {
		values, _ := readValues(release, imageNames(c)) // that environment's own deploy reports it
		maps.Copy(files, values.withoutTags())
	}
	return files
}

// ValuesWrittenBy returns the OnlyTagsDiffer of a chart whose tags Write stores in the file, or nil. It renders nothing.
func ValuesWrittenBy(c *config.Config, path string) func(path string, other []byte) bool {
	for _, release := range c.Charts {
		if values, _ := readValues(release, imageNames(c)); values.tags[path] != nil { // that environment's own deploy reports a failure
			return values.onlyTagsDiffer
		}
	}
	return nil
}

// SourceDirs are the folders of the overlays and the local charts, for when they do not render.
func SourceDirs(c *config.Config) (dirs []string) {
	for _, path := range c.Overlays {
		dirs = append(dirs, folderOf(path))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Charts)) {
		if path := c.Charts[name].Path; path != "" {
			dirs = append(dirs, folderOf(path))
		}
	}
	return dirs
}

func folderOf(path string) string {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return path
	}
	return filepath.Dir(path)
}

// imageNames lists the built images. The tag of a pulled one is the user's to write, and an edit of it is a change.
func imageNames(c *config.Config) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.Images)), func(name string) bool { return c.Images[name].Pull })
}
