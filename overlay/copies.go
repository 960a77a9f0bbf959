package overlay

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"
)

// copying says what kustomize derives from image fields, and so what a new tag costs.
type copying int

const (
	// noCopies: setting the fields after the render gives the same as setting them during it.
	noCopies copying = iota
	// wholeCopies: one more render, with placeholders, serves for any tags.
	wholeCopies
	// derivedValues: parts or hashes of references are used, so each set of tags takes a render.
	derivedValues
)

// These match text, so they find replacements and vars wherever they are written. A false match costs only time.
var (
	imageSource  = regexp.MustCompile(`(?i)fieldpath["']?\s*:\s*([>|*]|[^\n]*image)`)
	splitsValues = regexp.MustCompile(`(?i)delimiter["']?\s*:`)
	hashSuffix   = regexp.MustCompile(`-[a-z0-9]{10}$`)
)

func (o *Overlay) findCopying() copying {
	for field := range imageFields(o.objects) {
		if isHashed(field.object) && o.built.has(field.name()) {
			return derivedValues
		}
	}
	switch {
	case o.root.file == "" || !o.files.anyMatches(imageSource):
		return noCopies
	case o.files.anyMatches(splitsValues):
		return derivedValues
	}
	return wholeCopies
}

func isHashed(object *unstructured.Unstructured) bool {
	kind := object.GetKind()
	return (kind == "ConfigMap" || kind == "Secret") && hashSuffix.MatchString(object.GetName())
}

const placeholderTag = "shipit-placeholder-5f0c9a"

// withCopies returns fresh objects from a render in which the images were set before they were copied.
func (o *Overlay) withCopies(ctx context.Context, targets map[string]imageRef) ([]*unstructured.Unstructured, error) {
	if o.copying == wholeCopies {
		placeholders := map[string]imageRef{}
		var pairs []string
		for i, name := range slices.Sorted(maps.Keys(targets)) {
			placeholders[name] = imageRef{name: o.spellings[name][0], tag: fmt.Sprintf("%s-%d-end", placeholderTag, i)}
			pairs = append(pairs, placeholders[name].String(), targets[name].String())
		}
		objects, err := o.renderOnce(ctx, placeholders)
		if err != nil {
			return nil, err
		}
		if substitute(objects, strings.NewReplacer(pairs...)) {
			return objects, nil
		}
	}
	return o.renderOnce(ctx, targets)
}

const maxRenders = 8

func (o *Overlay) renderOnce(ctx context.Context, targets map[string]imageRef) ([]*unstructured.Unstructured, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	key := fmt.Sprint(targets) // fmt sorts the keys
	if objects, ok := o.renders[key]; ok {
		return clone(objects), nil
	}
	r := o.newRender()
	r.images, r.imagePaths = o.injection(targets)
	objects, err := r.run(ctx)
	if err != nil {
		return nil, err
	}
	if len(o.renders) == maxRenders {
		clear(o.renders)
	}
	o.renders[key] = objects
	return clone(objects), nil
}

// injection returns the entries for images:, and the fields beyond containers that they must reach.
func (o *Overlay) injection(targets map[string]imageRef) (images []types.Image, paths []types.FieldSpec) {
	for _, name := range slices.Sorted(maps.Keys(targets)) {
		target := targets[name]
		for _, spelling := range o.spellings[name] {
			images = append(images, types.Image{Name: spelling, NewName: target.name, NewTag: target.tag, Digest: target.digest})
		}
	}
	for field := range imageFields(o.objects) {
		if _, built := targets[normalise(field.name())]; !built || field.inContainer() {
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

// substitute replaces placeholders, and reports whether that equals a render with the real references.
func substitute(objects []*unstructured.Unstructured, replacer *strings.Replacer) bool {
	for _, object := range objects {
		hashed, exact := isHashed(object), !strings.Contains(object.GetName(), placeholderTag)
		mapStrings(object.Object, func(s string) string {
			if strings.Contains(s, placeholderTag) {
				s = replacer.Replace(s)
				exact = exact && !hashed && !strings.Contains(s, placeholderTag)
			}
			return s
		})
		if !exact {
			return false
		}
	}
	return true
}

func mapStrings(node any, change func(string) string) any {
	switch node := node.(type) {
	case string:
		return change(node)
	case []any:
		for i, item := range node {
			node[i] = mapStrings(item, change)
		}
	case map[string]any:
		for key, child := range node {
			node[key] = mapStrings(child, change)
		}
	}
	return node
}
