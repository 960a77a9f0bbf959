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
}

func (e *repeatError) Error() string {
	places := filepath.Base(e.first) + " and " + filepath.Base(e.second) + " define"
	if e.first == e.second {
		places = filepath.Base(e.first) + " defines"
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
		path    string
		content map[string]any
	}
	factory, defined := provider.NewDefaultDepProvider().GetResourceFactory(), map[resid.ResId]definition{}
	for _, path := range r.root.manifests {
		all := r.parse(factory, path)
		var kept []string
		for _, object := range all {
			content, err := object.Map()
			if err != nil {
				return err
			}
			id := object.CurId()
			id.Namespace = id.EffectiveNamespace()
			if earlier, repeated := defined[id]; repeated && !reflect.DeepEqual(earlier.content, content) {
				return &repeatError{id, earlier.path, path}
			} else if !repeated {
				defined[id], kept = definition{path, content}, append(kept, object.MustYaml())
			}
		}
		if len(kept) < len(all) {
			r.virtual[path] = func() []byte { return []byte(strings.Join(kept, "---\n")) }
		}
	}
	return nil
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
