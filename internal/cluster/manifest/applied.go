package manifest

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Applied reports, without a dry run, that applying a request would change nothing: the live object has
// each of its values, and shipit owns no field that it leaves out. In case of doubt it returns false.
func Applied(request, live *Object) bool {
	if live == nil {
		return false
	}
	for _, entry := range live.GetManagedFields() {
		var owned map[string]any
		if entry.Manager == FieldManager && entry.Operation == metav1.ManagedFieldsOperationApply && entry.FieldsV1 != nil &&
			json.NewDecoder(entry.FieldsV1.GetRawReader()).Decode(&owned) == nil && owned != nil {
			if owned["f:metadata"] == nil { // the name has no owner, and metadata is never replaced as a whole
				owned["f:metadata"] = map[string]any{".": nil}
			}
			return hasValue(live.Object, request.Object, owned)
		}
	}
	return false
}

// hasValue compares one field. owned is its part of managedFields, which is empty if the field is replaced as a whole.
func hasValue(live, wanted any, owned map[string]any) bool {
	if len(owned) == 0 {
		return reflect.DeepEqual(live, wanted)
	}
	switch wanted := wanted.(type) {
	case map[string]any:
		fields, _ := live.(map[string]any)
		for name := range owned {
			if name, isField := strings.CutPrefix(name, "f:"); isField && wanted[name] == nil && fields[name] != nil {
				return false
			}
		}
		for name, value := range wanted {
			if part, _ := owned["f:"+name].(map[string]any); value != nil && !hasValue(fields[name], value, part) {
				return false
			}
		}
		return true
	case []any:
		items, _ := live.([]any)
		return slices.EqualFunc(items, wanted, func(item, value any) bool { return hasValue(item, value, ownedItem(item, owned)) })
	}
	return reflect.DeepEqual(live, wanted)
}

// ownedItem finds the part of managedFields for an item of a list that is merged by key.
func ownedItem(item any, owned map[string]any) map[string]any {
	fields, _ := item.(map[string]any)
	for name, part := range owned {
		var key map[string]json.RawMessage
		text, keyed := strings.CutPrefix(name, "k:")
		found := keyed && json.Unmarshal([]byte(text), &key) == nil
		for field, value := range key {
			actual, _ := json.Marshal(fields[field]) // the value was decoded from JSON, so it can be encoded
			found = found && string(actual) == string(value)
		}
		if part, _ := part.(map[string]any); found {
			return part
		}
	}
	return nil
}
