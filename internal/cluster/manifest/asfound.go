package manifest

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// AsFound returns the manifest that undoes shipit's first apply of an object. It has the fields that the takeover has
// removed or the apply has written, with the values that they had before. after may be nil.
//
// The whole object would not do: shipit would come to own what controllers write, and remove it at the next deploy.
func AsFound(before, after *Object) *Object {
	managers := managersOf(before)
	own := fieldsOf(managers, self)
	wanted := own.Union(fieldsOf(managersOf(after), self))
	for _, m := range managers {
		wanted = wanted.Union(inherited(before, m, own))
	}
	content, _ := extract(Declared(before).Object, wanted, fieldsOf(managers).Union(wanted)).(map[string]any)
	found := &Object{Object: content}
	found.SetGroupVersionKind(before.GroupVersionKind())
	found.SetNamespace(before.GetNamespace())
	found.SetName(before.GetName())
	// It is a copy of the whole object, and `kubectl apply` works without it.
	unstructured.RemoveNestedField(found.Object, "metadata", "annotations", LastAppliedAnnotation)
	return found
}

// extract returns the wanted parts of a map or list. The fields of all managers stand in for the schema: a value is
// atomic if nobody owns a part of it.
func extract(node any, wanted, all *fieldpath.Set) any {
	if all.Empty() {
		return node
	}
	has := func(step fieldpath.PathElement) bool { return reaches(wanted, fieldpath.Path{step}) }
	switch node := node.(type) {
	case map[string]any:
		fields := map[string]any{}
		for name, value := range node {
			if step := fieldpath.FieldNameElement(name); has(step) {
				fields[name] = extract(value, wanted.WithPrefix(step), all.WithPrefix(step))
			}
		}
		return fields
	case []any:
		items := []any{}
		for _, item := range node {
			if step, keyed := stepTo(item, all); keyed && has(step) {
				items = append(items, extract(item, wanted.WithPrefix(step), all.WithPrefix(step)))
			}
		}
		return items
	}
	return node
}

// KeyWriters has, by key of a Secret, the manager other than shipit that gave it its value, if that manager has
// written since a time. managedFields have whole seconds, so a write within that second does not count.
func KeyWriters(secret *Object, since time.Time) map[string]string {
	writers, managers := map[string]string{}, managersOf(secret)
	for key := range Data(secret) {
		path := fieldpath.MakePathOrDie("data", key)
		i := slices.IndexFunc(managers, func(m manager) bool {
			return !isShipit(m) && m.Time != nil && m.Time.After(since) && m.fields.Has(path)
		})
		if i >= 0 {
			writers[key] = managers[i].Manager
		}
	}
	return writers
}
