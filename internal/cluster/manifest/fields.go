package manifest

import (
	"slices"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// The functions in this file look up the paths of managedFields in objects and in field sets.

// child returns the value that one step of a path selects in node.
func child(node any, step fieldpath.PathElement) (any, bool) {
	switch node := node.(type) {
	case map[string]any:
		if step.FieldName != nil {
			found, ok := node[*step.FieldName]
			return found, ok
		}
	case []any:
		if i := indexOf(node, step); i >= 0 {
			return node[i], true
		}
	}
	return nil, false
}

func valueAt(node any, path fieldpath.Path) (_ any, found bool) {
	for _, step := range path {
		node, found = child(node, step)
		if !found {
			return nil, false
		}
	}
	return node, true
}

// remove deletes the value at the path, in place, and returns the node.
func remove(node any, path fieldpath.Path) any {
	step, last := path[0], len(path) == 1
	below, found := child(node, step)
	if !found {
		return node
	}
	switch node := node.(type) {
	case map[string]any:
		if last {
			delete(node, *step.FieldName)
		} else {
			node[*step.FieldName] = remove(below, path[1:])
		}
	case []any:
		i := indexOf(node, step)
		if last {
			return slices.Delete(node, i, i+1)
		}
		if !isKeyField(step, path[1]) { // a list item's key is removed only with the whole item
			node[i] = remove(below, path[1:])
		}
	}
	return node
}

func indexOf(list []any, step fieldpath.PathElement) int {
	return slices.IndexFunc(list, func(item any) bool {
		if step.Value != nil {
			return value.Equals(*step.Value, value.NewValueInterface(item))
		}
		fields, isMap := item.(map[string]any)
		return isMap && step.Key != nil && !slices.ContainsFunc(*step.Key, func(key value.Field) bool {
			stated := fields[key.Name]
			if stated == nil && key.Name == "protocol" {
				stated = "TCP"
			}
			// A manifest may leave out a key that has a default.
			return stated != nil && !value.Equals(key.Value, value.NewValueInterface(stated))
		})
	})
}

func isKeyField(item, field fieldpath.PathElement) bool {
	return item.Key != nil && field.FieldName != nil &&
		slices.ContainsFunc(*item.Key, func(key value.Field) bool { return key.Name == *field.FieldName })
}

// stepTo returns the path element of an item in a live list. The list's field set tells which fields are its keys.
// It fails for a list that is replaced as a whole.
func stepTo(item any, list *fieldpath.Set) (step fieldpath.PathElement, ok bool) {
	var sample fieldpath.PathElement
	list.Members.Iterate(func(e fieldpath.PathElement) { sample = e })
	list.Children.Iterate(func(e fieldpath.PathElement) { sample = e })
	if sample.Value != nil {
		return fieldpath.ValueElement(value.NewValueInterface(item)), true
	}
	fields, isMap := item.(map[string]any)
	if sample.Key == nil || !isMap {
		return step, false
	}
	var keys value.FieldList
	for _, key := range *sample.Key {
		keys = append(keys, value.Field{Name: key.Name, Value: value.NewValueInterface(fields[key.Name])})
	}
	return fieldpath.PathElement{Key: &keys}, true
}

// reaches reports whether the set has the path, or one below it.
func reaches(set *fieldpath.Set, path fieldpath.Path) bool {
	if set.Has(path) {
		return true
	}
	for _, step := range path {
		set = set.WithPrefix(step)
	}
	return !set.Empty()
}

func filter(set *fieldpath.Set, keep func(fieldpath.Path) bool) *fieldpath.Set {
	kept := fieldpath.NewSet()
	set.Iterate(func(path fieldpath.Path) {
		if keep(path) {
			kept.Insert(path.Copy())
		}
	})
	return kept
}

// namesOf gives a path's field names, with "[]" for a list item.
func namesOf(path fieldpath.Path) []string {
	names := make([]string, len(path))
	for i, step := range path {
		names[i] = "[]"
		if step.FieldName != nil {
			names[i] = *step.FieldName
		}
	}
	return names
}

func endsWith(names []string, end ...string) bool {
	return len(names) >= len(end) && slices.Equal(names[len(names)-len(end):], end)
}

func extend(path fieldpath.Path, step fieldpath.PathElement) fieldpath.Path {
	return append(slices.Clip(path), step)
}
