package overlay

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"
)

var (
	// imageSource matches text, so it finds replacements and vars wherever they are written. A false match costs
	// only time.
	imageSource = regexp.MustCompile(`(?i)fieldpath["']?\s*:\s*([>|*]|[^\n]*image)`)
	hashSuffix  = regexp.MustCompile(`-[a-z0-9]{10}$`)
)

// mayCopyImages reports whether kustomize may copy or hash an image field. The images then have to be set during a
// render, and not after it.
func (o *Overlay) mayCopyImages() bool {
	for _, field := range imageFields(o.objects) {
		if isHashed(field.object) && o.built.has(field.name()) {
			return true
		}
	}
	return o.root.file != "" && o.files.anyMatches(imageSource)
}

func isHashed(object *unstructured.Unstructured) bool {
	kind := object.GetKind()
	return (kind == "ConfigMap" || kind == "Secret") && hashSuffix.MatchString(object.GetName())
}

// renderWith renders again, with the images set before kustomize copies them. It remembers the last result, which
// the caller must not change.
func (o *Overlay) renderWith(ctx context.Context, targets map[string]imageRef) ([]*unstructured.Unstructured, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if maps.Equal(targets, o.lastTargets) {
		return o.lastRender, nil
	}
	r := o.newRender()
	r.images, r.imagePaths = o.injection(targets)
	objects, err := r.run(ctx)
	if err == nil {
		o.lastTargets, o.lastRender = targets, objects
	}
	return objects, err
}

// injection returns the entries for images:, and the fields beyond containers that they must reach.
func (o *Overlay) injection(targets map[string]imageRef) (images []types.Image, paths []types.FieldSpec) {
	for _, name := range slices.Sorted(maps.Keys(targets)) {
		target := targets[name]
		spellings := slices.Clone(o.spellings[name])
		whole := slices.DeleteFunc(o.References(splitRef(name).name), func(ref string) bool { return version(ref) != name })
		for _, written := range slices.Concat(whole, o.edited[name]) {
			spellings = append(spellings, regexp.QuoteMeta(written)+"$") // kustomize takes a name as a pattern, and lets any tag follow
		}
		for _, spelling := range spellings {
			images = append(images, types.Image{Name: spelling, NewName: target.name, NewTag: target.tag, Digest: target.digest})
		}
	}
	for _, field := range imageFields(o.objects) {
		if _, built := field.targetIn(targets); !built || field.inContainer() {
			continue
		}
		keys := make([]string, len(field.path))
		for i, key := range field.path {
			keys[i] = strings.ReplaceAll(key, "/", `\/`)
		}
		spec := types.FieldSpec{Gvk: resid.Gvk{Kind: field.object.GetKind()}, Path: strings.Join(keys, "/")}
		if !slices.Contains(paths, spec) {
			paths = append(paths, spec)
		}
	}
	return images, paths
}
