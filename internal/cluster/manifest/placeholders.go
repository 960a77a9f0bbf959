package manifest

import (
	"encoding/base64"
	"reflect"
	"slices"
	"strings"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// WithoutPlaceholders returns a copy of a manifest without the empty values that a controller has
// filled in on the live object, which may be nil. Applying them would erase the controller's values.
func WithoutPlaceholders(wanted, live *Object) *Object {
	request := wanted.DeepCopy()
	if request.GetKind() == "ClusterRole" && KeyOf(request).Group == rbac && request.Object["aggregationRule"] != nil {
		delete(request.Object, "rules") // the controller overwrites whatever is there
	}
	if live == nil {
		return request
	}
	managers := managersOf(live)
	owned := fieldsOf(managers)
	// `rollingUpdate: null` beside `type: Recreate` is meant to remove the field, but an apply would keep it.
	excludedBy(request, live, owned, fieldpath.NewSet()).Iterate(func(path fieldpath.Path) { remove(request.Object, path) })
	values := owned.Leaves().Difference(fieldsOf(managers, self))
	for _, m := range managers {
		if isShipit(m) {
			continue
		}
		m.fields.Intersection(values).Iterate(func(path fieldpath.Path) {
			stated, isStated := valueAt(request.Object, path)
			filled, _ := valueAt(live.Object, path)
			name := namesOf(path)[len(path)-1]
			// Scripts fill in these two fields with kubectl, so an empty value in a manifest is a placeholder.
			mayFill := m.role == controller || slices.Contains([]string{"caBundle", "volumeName"}, name)
			if isStated && mayFill && !reflect.DeepEqual(stated, filled) && fillsIn(name, stated, filled) {
				remove(request.Object, path)
			}
		})
	}
	return request
}

// fillsIn reports whether the live value of a field differs from the stated one only where that is a placeholder.
// It looks inside values because an atomic list or struct has one owner for all of it.
func fillsIn(field string, stated, live any) bool {
	switch stated := stated.(type) {
	case nil:
		return true
	case string:
		decoded, _ := base64.StdEncoding.DecodeString(stated) // text that is not base64 is not a certificate
		return stated == "" || stated == "Cg==" || stated == live || field == "caBundle" && !strings.Contains(string(decoded), "-----BEGIN")
	case map[string]any:
		fields, _ := live.(map[string]any)
		for name, value := range stated {
			if !fillsIn(name, value, fields[name]) {
				return false
			}
		}
		for name := range fields {
			if _, isStated := stated[name]; !isStated && len(stated) > 0 {
				return false // the manifest may have dropped the field
			}
		}
		return true
	case []any:
		items, _ := live.([]any)
		return len(stated) == 0 || slices.EqualFunc(stated, items, func(a, b any) bool { return fillsIn(field, a, b) })
	}
	return reflect.DeepEqual(stated, live)
}
