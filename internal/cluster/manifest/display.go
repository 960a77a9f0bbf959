package manifest

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// Declared returns a copy of an object without the fields that the API server maintains, for comparing and showing.
func Declared(o *Object) *Object {
	if o == nil {
		return nil
	}
	o = o.DeepCopy()
	delete(o.Object, "status")
	for _, field := range []string{"managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"} {
		unstructured.RemoveNestedField(o.Object, "metadata", field)
	}
	return o
}

// YAML returns an object as YAML, or "" for a nil object.
func YAML(o *Object) string {
	if o == nil {
		return ""
	}
	text, _ := yaml.Marshal(o.Object) // the value was decoded from JSON, so it can be encoded
	return string(text)
}

// MaskedPair gives two states of one object as they may be shown: a Secret's values are
// replaced by marks that say only whether they differ. Either state may be nil.
func MaskedPair(before, after *Object) (*Object, *Object) {
	return masked(before, after, "*** (before)"), masked(after, before, "*** (after)")
}

// Masked is a copy of an object with no Secret's value in it.
func Masked(o *Object) *Object { return masked(o, o, "") }

// MayBeSecret is true for a Secret, also with a mistake in its apiVersion or kind.
func MayBeSecret(o *Object) bool {
	return o != nil && strings.TrimSuffix(strings.ToLower(o.GetKind()), "s") == "secret"
}

// SecretValues lists what Masked hides of an object, with base64 also decoded.
func SecretValues(o *Object) (values []string) {
	if !MayBeSecret(o) {
		return nil
	}
	values = slices.Collect(maps.Values(Data(o)))
	hideSecret(Declared(o), func(path []string, value any) string {
		// The list has the values of data already. Annotations are left out, since a long one, such as a
		// description, would be masked in every log.
		_, isText := value.(string)
		proper := len(path) == 2 && path[0] == "data" && isText && KeyOf(o).Is(Secret)
		if !proper && (len(path) != 3 || path[1] != "annotations") {
			values = append(values, fmt.Sprint(value))
		}
		return ""
	})
	return values
}

func masked(o, other *Object, differs string) *Object {
	if o = Declared(o); o == nil {
		return nil
	}
	// kubectl copies the whole object into this annotation, values included.
	unstructured.RemoveNestedField(o.Object, "metadata", "annotations", LastAppliedAnnotation)
	annotations, _, _ := unstructured.NestedFieldNoCopy(o.Object, "metadata", "annotations")
	if values, _ := annotations.(map[string]any); len(values) == 0 {
		unstructured.RemoveNestedField(o.Object, "metadata", "annotations")
	}
	if !MayBeSecret(o) {
		return o
	}
	own, others := Data(o), Data(other)
	hideSecret(o, func(path []string, value any) string {
		changed := false
		if len(path) == 2 && (path[0] == "data" || path[0] == "stringData") {
			theirs, both := others[path[1]]
			changed = both && theirs != own[path[1]]
		} else if other != nil {
			theirs, both, _ := unstructured.NestedFieldNoCopy(other.Object, path...)
			changed = both && reflect.TypeOf(theirs) == reflect.TypeOf(value) && theirs != value
		}
		if changed {
			return differs
		}
		return "***"
	})
	return o
}

var (
	publicFields   = []string{"apiVersion", "kind", "type", "immutable"}
	publicMetadata = []string{"name", "generateName", "namespace", "finalizers", "ownerReferences", "deletionTimestamp", "deletionGracePeriodSeconds"}
	// A key with other characters is a mistake such as {password=x}, and may hold the value.
	ordinaryKey = regexp.MustCompile(`^[-._/a-zA-Z0-9]+$`)
)

// longestAnnotation is the length above which an annotation is taken for a tool's copy of the object.
const longestAnnotation = 128

// hideSecret replaces, in place, all of a Secret that is not known to be harmless. A misspelt or
// misplaced field holds the same values as the right one would.
func hideSecret(secret *Object, replace func(path []string, value any) string) {
	data := Data(secret)
	var hide func(path []string, value any) any
	hide = func(path []string, value any) any {
		if value == nil || isPublic(path, value, data) {
			return value
		}
		switch value := value.(type) {
		case map[string]any:
			shown := map[string]any{}
			for key, child := range value {
				if inner := append(slices.Clip(path), key); ordinaryKey.MatchString(key) {
					shown[key] = hide(inner, child)
				} else {
					replace(inner, key)
					shown["***"] = hide(inner, child)
				}
			}
			return shown
		case []any:
			for i, item := range value {
				value[i] = hide(path, item)
			}
			return value
		}
		return replace(path, value)
	}
	secret.Object = hide(nil, secret.Object).(map[string]any)
}

func isPublic(path []string, value any, data map[string]string) bool {
	text, isText := value.(string)
	switch {
	case len(path) == 1:
		_, isBool := value.(bool)
		return (isText || isBool) && slices.Contains(publicFields, path[0])
	case len(path) == 0 || path[0] != "metadata":
		return false
	case len(path) == 2:
		return slices.Contains(publicMetadata, path[1])
	case len(path) > 3 || !isText:
		return false
	case path[1] == "annotations":
		for _, secret := range data {
			if len(secret) >= 4 && strings.Contains(text, secret) {
				return false
			}
		}
		return len(text) <= longestAnnotation && !strings.ContainsAny(text, "{\n")
	}
	return path[1] == "labels"
}
