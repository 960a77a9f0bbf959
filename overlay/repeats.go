package overlay

import (
	"fmt"
	"path/filepath"
	"reflect"
	"strings"

	"sigs.k8s.io/kustomize/api/provider"
	"sigs.k8s.io/kustomize/api/resource"
	"sigs.k8s.io/kustomize/kyaml/resid"
)

// repeatError is an object that plain manifests define in two ways. With kubectl the last would undo the first.
type repeatError struct {
	id            resid.ResId
	first, second string
	// byNamespace says that they differ only in that one names the namespace default.
	byNamespace bool
}

func (e *repeatError) Error() string {
	places := filepath.Base(e.first) + " and " + filepath.Base(e.second) + " define"
	if e.first == e.second {
		places = filepath.Base(e.first) + " defines"
	}
	if e.byNamespace {
		return fmt.Sprintf("rendering %s: %s %s/%s both with `namespace: default` and with no namespace, which kustomize takes for one object\n"+
			"  give both a namespace, or remove one", filepath.Dir(e.first), places, strings.ToLower(e.id.Kind), e.id.Name)
	}
	return fmt.Sprintf("rendering %s: %s %s/%s in different ways\n  make the two the same, or remove one",
		filepath.Dir(e.first), places, strings.ToLower(e.id.Kind), e.id.Name)
}

func isRepeat(err error) bool {
	return err != nil && strings.Contains(err.Error(), "already registered id")
}

// dropRepeats hides from kustomize each object that is the same as an earlier one, as a Namespace at the top of every file is.
func (r *render) dropRepeats() error {
	type definition struct {
		path   string
		object *resource.Resource
	}
	factory, defined := provider.NewDefaultDepProvider().GetResourceFactory(), map[resid.ResId]definition{}
	for _, path := range r.root.manifests {
		all := r.parse(factory, path)
		var kept []string
		for _, object := range all {
			id := object.CurId()
			id.Namespace = id.EffectiveNamespace()
			if earlier, repeated := defined[id]; repeated {
				if !sameContent(earlier.object, object) {
					return &repeatError{id, earlier.path, path, sameContent(withoutNamespace(earlier.object), withoutNamespace(object))}
				}
				continue
			}
			text, err := object.RNode.String()
			if err != nil {
				return fmt.Errorf("rendering %s: %w", path, err)
			}
			defined[id], kept = definition{path, object}, append(kept, text)
		}
		if len(kept) < len(all) {
			r.virtual[path] = func() []byte { return []byte(strings.Join(kept, "---\n")) }
		}
	}
	return nil
}

// sameContent is false for an object that cannot be decoded, as one with a key twice.
func sameContent(a, b *resource.Resource) bool {
	var x, y any
	return a.YNode().Decode(&x) == nil && b.YNode().Decode(&y) == nil && reflect.DeepEqual(x, y)
}

func withoutNamespace(object *resource.Resource) *resource.Resource {
	object = object.DeepCopy()
	_ = object.SetNamespace("") // the two then still differ
	return object
}

// parse returns nothing for a faulty file, which kustomize then explains.
func (r *render) parse(factory *resource.Factory, path string) []*resource.Resource {
	content, err := r.ReadFile(path)
	if err != nil {
		return nil
	}
	objects, _ := factory.SliceFromBytes(content)
	return objects
}
