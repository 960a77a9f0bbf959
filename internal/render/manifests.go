// Package render turns an app's overlays and Helm charts into objects. It may read the cluster, and stores nothing.
package render

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/render/chart"
	"github.com/shipit-k8s/shipit/internal/render/replay"
	"github.com/shipit-k8s/shipit/overlay"
)

// Manifests is the objects of all overlays and charts of one environment. It does not change once it is loaded.
type Manifests struct {
	// Warnings are for a deploy to print.
	Warnings []string
	// Charts is what a deploy has to store and to say of the charts.
	Charts Charts
	// Repeat has the charts as they were last deployed, for a deploy that changes nothing else. Any other deploy is an
	// upgrade of every chart. It is nil if that makes no difference to the objects.
	Repeat *Manifests

	sources []source
	// shared are the CRDs and namespaces that charts need, that no source defines, and that are this app's to apply.
	shared   []*manifest.Object
	built    []string // the images that deploy.yaml builds
	releases manifest.HelmReleases
	rendered []chart.Rendered

	vars     *variables
	varsFile string
	// typed has the fields that `vars` has filled in, and that are not strings.
	typed   map[manifest.Key][]literal
	exclude []config.Exclusion
	// matched has the entries of exclude that name some object.
	matched []config.Exclusion
}

// Charts is the outcome of rendering an app's charts for a cluster.
type Charts struct {
	// Changed is what a deploy has to store, and Unchanged what it stores if it changes nothing.
	Changed, Unchanged Record
	// Upgrades says, by a release's name, whether the deploy upgrades it or installs it.
	Upgrades map[string]bool
	// Notes are the NOTES.txt of the releases that the deploy installs, by their names.
	Notes map[string]string
	// Blocked says why a chart cannot be upgraded. Only a deploy that changes nothing can then succeed.
	Blocked error
}

// Record is what the next render needs to know of this one.
type Record struct {
	// Memory has the generated values, to be stored before any object uses them.
	Memory replay.Memory
	// States are to be stored once the whole app is deployed.
	States map[string]chart.State
}

func (r *Record) add(id string, version chart.Version) {
	r.Memory, r.States[id] = r.Memory.With(version.Memory), version.State
}

// source is one overlay, or one entry of `charts`.
type source struct {
	*overlay.Overlay
	// deployed has the objects that `exclude` leaves, with the images that the manifests give them.
	deployed *overlay.Overlay
	name     string
	// files and dirs are what was read besides the overlay's own files, and the folders in which new files count.
	files, dirs []string
	// values is nil for an overlay.
	values *valuesFiles
}

// Objects returns fresh copies, in which the images named in refs have those references.
func (m *Manifests) Objects(ctx context.Context, refs map[string]string) (all []*manifest.Object, err error) {
	for _, object := range m.shared {
		all = append(all, object.DeepCopy())
	}
	for _, source := range m.sources {
		objects, err := source.Objects(ctx, refs)
		if err != nil {
			return nil, err
		}
		all = append(all, slices.DeleteFunc(objects, func(object *manifest.Object) bool {
			isSame := func(earlier *manifest.Object) bool { return reflect.DeepEqual(earlier, object) }
			return isNamespace(object) && slices.ContainsFunc(all, isSame) || m.excludes(object)
		})...)
	}
	for _, object := range all {
		for _, field := range m.typed[manifest.KeyOf(object)] {
			field.setIn(object.Object, field.path)
		}
	}
	return all, nil
}

func isNamespace(object *manifest.Object) bool { return manifest.KeyOf(object).Is(manifest.Namespace) }

func (m *Manifests) collect(of func(source) []string) (all []string) {
	for _, source := range m.sources {
		all = append(all, of(source)...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Images names every image in the objects.
func (m *Manifests) Images() []string {
	return m.collect(func(s source) []string { return s.deployed.Images() })
}

// Uses reports whether an image is among them, in any spelling.
func (m *Manifests) Uses(image string) bool {
	return slices.ContainsFunc(m.sources, func(s source) bool { return s.deployed.Uses(image) })
}

// Names is like Uses, and counts the excluded objects too.
func (m *Manifests) Names(image string) bool {
	return slices.ContainsFunc(m.sources, func(s source) bool { return s.Uses(image) })
}

// MayName is like Names, and counts an image whose name has a variable with no value here.
func (m *Manifests) MayName(image string) bool {
	return m.Names(image) || slices.ContainsFunc(m.Images(), variable.MatchString)
}

// References lists each text with which the objects name an image, tag and digest included.
func (m *Manifests) References(image string) []string {
	return m.collect(func(s source) []string { return s.deployed.References(image) })
}

// Files are all the local files that were read.
func (m *Manifests) Files() []string {
	files := m.collect(func(s source) []string { return append(s.Files(), s.files...) })
	if m.varsFile != "" && !slices.Contains(files, m.varsFile) {
		files = append(files, m.varsFile)
	}
	return files
}

// ScannedDirs are the folders in which a new file becomes a manifest.
func (m *Manifests) ScannedDirs() []string {
	return m.collect(func(s source) []string { return s.dirs })
}

// Namespace is the first that an overlay names, or "". A chart's does not count, or adding a chart could move the
// app's records.
func (m *Manifests) Namespace() (namespace string) {
	for _, source := range m.sources {
		if source.values == nil {
			namespace = cmp.Or(namespace, source.Namespace())
		}
	}
	return namespace
}

// Releases says which chart each object comes from.
func (m *Manifests) Releases() manifest.HelmReleases { return maps.Clone(m.releases) }

// Outdated reports whether a Secret that a chart has read from the cluster has changed since.
func (m *Manifests) Outdated(ctx context.Context) (bool, error) {
	for _, rendered := range m.rendered {
		if outdated, err := rendered.Outdated(ctx); outdated || err != nil {
			return outdated, err
		}
	}
	return false, nil
}
