package overlay

import (
	"errors"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// imageRef is what an image is set to.
type imageRef struct{ name, tag, digest string }

func parseRef(s string) (imageRef, error) {
	if _, err := reference.ParseNormalizedNamed(s); err != nil {
		return imageRef{}, err
	}
	ref := splitRef(s)
	if ref.tag == "" {
		return imageRef{}, errors.New("the reference has no tag")
	}
	return ref, nil
}

// splitRef accepts any tag, since manifests hold placeholders such as ${TAG}.
func splitRef(s string) imageRef {
	var ref imageRef
	s, ref.digest, _ = strings.Cut(s, "@")
	folder := s[:strings.LastIndexByte(s, '/')+1]
	ref.name, ref.tag, _ = strings.Cut(s[len(folder):], ":")
	ref.name = folder + ref.name
	return ref
}

func (r imageRef) String() string {
	if r.digest == "" {
		return r.name + ":" + r.tag
	}
	return r.name + ":" + r.tag + "@" + r.digest
}

// normalise spells a name as the kubelet does: api is docker.io/library/api.
func normalise(name string) string {
	if named, err := reference.ParseNormalizedNamed(name); err == nil {
		return named.Name()
	}
	return name
}

// version spells a reference as the kubelet does: api is docker.io/library/api:latest.
func version(ref string) string {
	if named, err := reference.ParseNormalizedNamed(ref); err == nil {
		return reference.TagNameOnly(named).String()
	}
	return ref
}

// nameSet holds image names, whatever their spelling.
type nameSet map[string]bool

func newNameSet(names []string) nameSet {
	set := nameSet{}
	for _, name := range names {
		set[normalise(name)] = true
	}
	return set
}

func (s nameSet) has(name string) bool { return s[normalise(name)] }

// imageField is a field that names an image.
type imageField struct {
	object *unstructured.Unstructured
	path   []string // keys down to the field, with no list indexes
	parent map[string]any
}

func (f imageField) value() string  { return f.parent[f.path[len(f.path)-1]].(string) }
func (f imageField) set(ref string) { f.parent[f.path[len(f.path)-1]] = ref }
func (f imageField) name() string   { return splitRef(f.value()).name }

func (f imageField) targetIn(targets map[string]imageRef) (imageRef, bool) {
	if target, ok := targets[version(f.value())]; ok {
		return target, true
	}
	target, ok := targets[normalise(f.name())]
	return target, ok
}

// inContainer reports whether kustomize finds the field with no extra configuration.
func (f imageField) inContainer() bool {
	return len(f.path) > 1 && slices.Contains([]string{"containers", "initContainers"}, f.path[len(f.path)-2])
}

// labelMaps have keys that the user invents, and values that cannot hold a tag.
var labelMaps = []string{"labels", "annotations", "matchLabels", "selector", "nodeSelector"}

func imageFields(objects []*unstructured.Unstructured) (fields []imageField) {
	var walk func(object *unstructured.Unstructured, node any, path []string)
	walk = func(object *unstructured.Unstructured, node any, path []string) {
		switch node := node.(type) {
		case []any:
			for _, item := range node {
				walk(object, item, path)
			}
		case map[string]any:
			for key, child := range node {
				text, _ := child.(string)
				imageVolume := key == "reference" && len(path) > 0 && path[len(path)-1] == "image"
				if text != "" && (key == "image" || imageVolume) {
					fields = append(fields, imageField{object: object, path: slices.Concat(path, []string{key}), parent: node})
				} else if !slices.Contains(labelMaps, key) {
					walk(object, child, append(path, key))
				}
			}
		}
	}
	for _, object := range objects {
		if kind := object.GetKind(); kind != "CustomResourceDefinition" && kind != "Secret" {
			walk(object, object.Object, make([]string, 0, 16))
		}
	}
	return fields
}

func spellingsIn(objects []*unstructured.Unstructured) map[string][]string {
	spellings := map[string][]string{}
	for _, field := range imageFields(objects) {
		name := field.name()
		named, err := reference.ParseNormalizedNamed(name)
		key := name
		if err == nil {
			key = named.Name()
		} else if !field.inContainer() {
			continue // such as the URL of a picture
		}
		if at, found := slices.BinarySearch(spellings[key], name); !found {
			spellings[key] = slices.Insert(spellings[key], at, name)
		}
	}
	return spellings
}
