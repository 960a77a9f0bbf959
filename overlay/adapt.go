package overlay

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/openapi"
)

// adapt returns a kustomization as kustomize is to see it.
func (r *render) adapt(path, dir string, content []byte) ([]byte, error) {
	k := parseKustomization(content)
	if k == nil {
		return content, nil
	}
	if len(*k.CheckDeprecatedFields()) > 0 || bytes.Contains(content, []byte("git::")) {
		r.mute()
	}
	if len(k.OpenAPI) > 0 {
		r.cleanups = append(r.cleanups, openapi.ResetOpenAPI) // or the schema would apply to the next overlay too
	}
	// These annotations name a base's URL, which kustomize knows only if it clones the base itself.
	r.files.namesOrigins = r.files.namesOrigins || slices.Contains(k.BuildMetadata, types.OriginAnnotations) ||
		slices.Contains(k.BuildMetadata, types.TransformerAnnotations)
	before, _ := json.Marshal(k)                                  // it has just been decoded from JSON
	k.Resources, k.Bases = append(k.Resources, k.Bases...), nil   //nolint:staticcheck // deprecated, but kustomizations still have it
	k.Images, k.ImageTags = append(k.Images, k.ImageTags...), nil //nolint:staticcheck // deprecated, but kustomizations still have it
	if r.verbatim == nil {                                        // the base of one overlay may be another that Write has edited
		k.Images = slices.DeleteFunc(k.Images, r.built.pushedByWrite)
	}
	if err := r.renderCharts(k, dir, r.inheritedNamespace(k, dir), content); err != nil {
		return nil, r.refuse(err)
	}
	// A base or component copies its images before the root's images: is applied.
	if path == r.root.file || len(k.Replacements) > 0 || len(k.Transformers) > 0 {
		r.setImages(k, dir)
	}
	if err := r.adaptEncrypted(k, dir); err != nil {
		return nil, err
	}
	r.reuseClones(k, path, dir)
	after, err := json.Marshal(k)
	if bytes.Equal(before, after) {
		return content, nil
	}
	return after, err
}

func (r *render) setImages(k *types.Kustomization, dir string) {
	k.Images = append(k.Images, r.images...)
	if len(r.imagePaths) > 0 {
		const name = ".shipit-image-fields.json"
		r.serve(filepath.Join(dir, name), map[string][]types.FieldSpec{"images": r.imagePaths})
		k.Configurations = append(k.Configurations, name)
	}
}

// reuseClones makes later renders read a remote base from the cache. Kustomize does not say where it
// clones to, so the first render lists an empty file on either side of the base, and notes which
// kustomization is read between the two.
func (r *render) reuseClones(k *types.Kustomization, path, dir string) {
	var resources []string
	for i, resource := range k.Resources {
		item := remote{kustomization: path, index: i, url: resource}
		clone, cloned := r.files.remotes[item]
		cached, isCached := r.cachedBase(resource)
		switch {
		case isCached && !cloned:
			relative, _ := filepath.Rel(dir, cached) // both are absolute
			resources = append(resources, relative)
		case r.findingClones && strings.ContainsAny(resource, ":/") && r.files.locate(filepath.Join(dir, resource)).err != nil:
			resources = append(resources, r.marker(dir, fmt.Sprint(i), &item), resource, r.marker(dir, "end", nil))
		case cloned && !r.files.namesOrigins:
			relative, _ := filepath.Rel(dir, clone) // both are absolute
			resources = append(resources, relative)
		default:
			resources = append(resources, resource)
		}
	}
	k.Resources = resources
}

func (r *render) marker(dir, id string, next *remote) string {
	name := ".shipit-marker-" + id + ".yaml"
	r.virtual[filepath.Join(dir, name)] = func() []byte {
		r.pending = next
		return nil
	}
	return name
}
