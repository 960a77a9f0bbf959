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

// definition is an object, and the plain manifest that has it.
type definition struct {
	path   string
	object *resource.Resource
}

// conflict describes an object that is defined in two ways. With kubectl, the second would undo the first.
func conflict(first, second definition) error {
	places := filepath.Base(first.path) + " and " + filepath.Base(second.path) + " define"
	if first.path == second.path {
		places = filepath.Base(first.path) + " defines"
	}
	how := "in different ways\n  make the two the same, or remove one"
	if sameContent(withoutNamespace(first.object), withoutNamespace(second.object)) {
		how = "both with `namespace: default` and with no namespace, which kustomize takes for one object\n" +
			"  give both a namespace, or remove one"
	}
	name := strings.ToLower(first.object.GetKind()) + "/" + first.object.GetName()
	return fmt.Errorf("rendering %s: %s %s %s", filepath.Dir(first.path), places, name, how)
}

func isRepeat(err error) bool {
	return err != nil && strings.Contains(err.Error(), "already registered id")
}

// dropRepeats hides from kustomize each object that is the same as an earlier one, as a Namespace at the top of every file is.
func (r *render) dropRepeats() error {
	factory, defined := provider.NewDefaultDepProvider().GetResourceFactory(), map[resid.ResId]definition{}
	for _, path := range r.root.manifests {
		content, _ := r.ReadFile(path) // kustomize reports a file that cannot be read or parsed
		all, _ := factory.SliceFromBytes(content)
		var kept []string
		for _, object := range all {
			id := object.CurId()
			id.Namespace = id.EffectiveNamespace()
			if earlier, repeated := defined[id]; repeated {
				if !sameContent(earlier.object, object) {
					return conflict(earlier, definition{path, object})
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
	_ = object.SetNamespace("") // if this fails, the two objects still differ
	return object
}
