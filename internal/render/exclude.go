package render

import (
	"context"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/overlay"
)

// Names reports whether an entry of `exclude` names an object. Its kind may be written as for kubectl: in the plural,
// abbreviated, or with its group.
func Names(entry config.Exclusion, key manifest.Key) bool {
	kind, group, grouped := strings.Cut(entry.Kind, ".")
	plural, singular := meta.UnsafeGuessKindToResource(key.GroupKind().WithVersion(""))
	sameKind := kind == plural.Resource || manifest.LongName(kind+"/") == manifest.LongName(singular.Resource+"/")
	sameName, _ := path.Match(entry.Name, key.Name) // the pattern was checked with deploy.yaml
	return sameKind && sameName && (!grouped || strings.HasPrefix(key.Group+".", group+"."))
}

func (m *Manifests) excludes(object *manifest.Object) bool {
	return slices.ContainsFunc(m.exclude, func(entry config.Exclusion) bool { return Names(entry, manifest.KeyOf(object)) })
}

// noteExcluded is excludes for Load, and remembers the entries that name the object.
func (m *Manifests) noteExcluded(object *manifest.Object) bool {
	for _, entry := range m.exclude {
		if Names(entry, manifest.KeyOf(object)) {
			m.matched = append(m.matched, entry)
		}
	}
	return m.excludes(object)
}

func (m *Manifests) withoutExcluded(ctx context.Context, all *overlay.Overlay) (*overlay.Overlay, error) {
	if len(m.exclude) == 0 {
		return all, nil
	}
	objects, err := all.Objects(ctx, nil)
	return overlay.FromObjects(slices.DeleteFunc(objects, m.noteExcluded)), err
}

// Excludes reports whether an entry of `exclude` has left out some object.
func (m *Manifests) Excludes(entry config.Exclusion) bool { return slices.Contains(m.matched, entry) }
