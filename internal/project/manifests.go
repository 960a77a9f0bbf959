package project

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
	"github.com/shipit-k8s/shipit/overlay"
)

// Manifests is the objects of all overlays and charts. Hashing, git state and watching know them only by these methods.
type Manifests interface {
	// Objects returns fresh copies, in which the images named in refs have those references, and
	// generated values are the ones that are live.
	Objects(ctx context.Context, refs map[string]string) ([]*manifest.Object, error)
	// Images names every image in the objects, and Uses reports whether one is among them in any spelling.
	Images() []string
	Uses(image string) bool
	// Namespace is the first that an overlay names, or "".
	Namespace() string
	// Warnings are for a deploy to print, once it has called Objects.
	Warnings() []string
	// Releases says which chart each object comes from.
	Releases() manifest.HelmReleases

	// Files are all the local files that were read, and SecretFiles those that hold a Secret's values.
	Files() []string
	SecretFiles() []string
	// ScannedDirs are the folders in which a new file becomes a manifest.
	ScannedDirs() []string

	// CheckWrite returns why Write could not store these images. Renamed ones get another repository too.
	CheckWrite(images []string, renamed bool) error
	// Write stores refs in the sources' own files.
	Write(refs map[string]string) error
	// WithoutTags has each file that Write edits, in a form that Write does not change.
	WithoutTags() map[string][]byte
	// OnlyTagsDiffer reports whether one of those files differs from another text only by what Write does.
	OnlyTagsDiffer(path string, other []byte) bool

	// SaveGenerated stores the generated values of the last Objects in the cluster, before anything uses them.
	SaveGenerated(ctx context.Context) error
	// SaveRenders stores the charts' output there, once it is deployed.
	SaveRenders(ctx context.Context) error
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

func imageNames(c *config.Config) []string { return slices.Sorted(maps.Keys(c.Images)) }

// readWithoutTags is Manifests.WithoutTags for manifests that have not been rendered.
func readWithoutTags(c *config.Config) map[string][]byte {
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
		maps.Copy(files, values.WithoutTags())
	}
	return files
}

// mayBeSecretFile reports whether a file could be among the SecretFiles of manifests that do not
// render, or whose path is unknown. top is the repository's root.
func mayBeSecretFile(c *config.Config, top, path string) bool {
	return slices.Contains(c.Overlays, path) || overlay.MayBeSecretFile(top, path)
}

// source is one overlay or chart.
type source interface {
	Images() []string
	Uses(image string) bool
	Namespace() string
	Files() []string
	SecretFiles() []string
	ScannedDirs() []string
	Write(refs map[string]string) error
	WithoutTags() map[string][]byte
	OnlyTagsDiffer(path string, other []byte) bool

	String() string
	// renders gives the objects, and those of a second render if that differs.
	renders(ctx context.Context, refs map[string]string) (first, second []*manifest.Object, err error)
}

// rendered is the objects of a source.
type rendered struct {
	*overlay.Overlay
	second *overlay.Overlay // nil if nothing is generated
	name   string
}

func (r rendered) String() string { return r.name }

func (r rendered) renders(ctx context.Context, refs map[string]string) (first, second []*manifest.Object, err error) {
	first, err = r.Objects(ctx, refs)
	if err == nil && r.second != nil {
		second, err = r.second.Objects(ctx, refs)
	}
	return first, second, err
}

// overlaySource is a kustomization, or plain manifests.
type overlaySource struct {
	rendered
	dir string
	// chartDirs and secretValues are of the charts under helmCharts.
	chartDirs, secretValues []string
}

func (o overlaySource) SecretFiles() []string {
	return append(o.Overlay.SecretFiles(), o.secretValues...)
}

func (o overlaySource) ScannedDirs() []string {
	if o.Kustomization() != "" {
		return o.chartDirs
	}
	return []string{o.dir}
}

func (o overlaySource) WithoutTags() map[string][]byte {
	if o.Kustomization() == "" {
		return nil
	}
	return map[string][]byte{o.Kustomization(): o.Neutral()}
}

func (o overlaySource) OnlyTagsDiffer(path string, other []byte) bool {
	return path == o.Kustomization() && o.OnlyImagesDiffer(other)
}
