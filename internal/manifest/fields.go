package manifest

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// FieldManager is the name under which shipit applies.
const FieldManager = "shipit"

// Lender is the name under which shipit adds a key ahead of the apply that brings it.
const Lender = "shipit-early"

// Predecessors are the field managers whose fields shipit takes over: those of `kubectl apply`,
// client-side and server-side, and of `kubectl rollout undo`. kubectl-rollout is not among them:
// it owns restartedAt, and dropping that would roll the pods.
var Predecessors = []string{"kubectl-client-side-apply", "kubectl", "before-first-apply", Lender}

// IsPredecessor reports whether shipit takes over the fields of an entry.
func IsPredecessor(entry metav1.ManagedFieldsEntry) bool {
	return entry.Subresource == "" && slices.Contains(Predecessors, entry.Manager)
}

// NeedsTakeover reports whether a live object still has fields of a predecessor.
func NeedsTakeover(live *Object) bool {
	return live != nil && !KeyOf(live).Shared() && slices.ContainsFunc(live.GetManagedFields(), IsPredecessor)
}

// Manages reports whether a field of a live object goes away if shipit leaves it out of an apply.
func Manages(live *Object, path ...any) bool {
	ours := fieldsOf(live, func(entry metav1.ManagedFieldsEntry) bool {
		return IsPredecessor(entry) || entry.Manager == FieldManager
	})
	return ours.Has(fieldpath.MakePathOrDie(path...))
}

func fieldsOf(o *Object, match func(metav1.ManagedFieldsEntry) bool) *fieldpath.Set {
	all := fieldpath.NewSet()
	for _, entry := range o.GetManagedFields() {
		var fields fieldpath.Set
		if match(entry) && entry.FieldsV1 != nil && fields.FromJSON(entry.FieldsV1.GetRawReader()) == nil {
			all = all.Union(&fields)
		}
	}
	return all
}

// DropInherited removes the fields that only predecessors own, as an apply does after the takeover.
func DropInherited(o *Object) {
	var kept []fieldpath.Path
	fieldsOf(o, func(entry metav1.ManagedFieldsEntry) bool { return !IsPredecessor(entry) }).
		Iterate(func(path fieldpath.Path) { kept = append(kept, path.Copy()) })
	fieldsOf(o, IsPredecessor).Iterate(func(path fieldpath.Path) {
		holdsKept := slices.ContainsFunc(kept, func(k fieldpath.Path) bool {
			return len(k) >= len(path) && k[:len(path)].Equals(path)
		})
		if !holdsKept {
			without(o.Object, path)
		}
	})
}

func without(node any, path fieldpath.Path) any {
	step, last := path[0], len(path) == 1
	switch node := node.(type) {
	case map[string]any:
		if step.FieldName == nil {
			return node
		}
		if child, found := node[*step.FieldName]; last {
			delete(node, *step.FieldName)
		} else if found {
			node[*step.FieldName] = without(child, path[1:])
		}
	case []any:
		i := slices.IndexFunc(node, func(item any) bool { return selects(step, item) })
		if i >= 0 && last {
			return slices.Delete(node, i, i+1)
		}
		// An item's key goes only with the item.
		if i >= 0 && !isKeyField(step, path[1]) {
			node[i] = without(node[i], path[1:])
		}
	}
	return node
}

func selects(step fieldpath.PathElement, item any) bool {
	if step.Value != nil {
		return value.Equals(*step.Value, value.NewValueInterface(item))
	}
	fields, _ := item.(map[string]any)
	return step.Key != nil && !slices.ContainsFunc(*step.Key, func(key value.Field) bool {
		return !value.Equals(key.Value, value.NewValueInterface(fields[key.Name]))
	})
}

func isKeyField(item, field fieldpath.PathElement) bool {
	return item.Key != nil && field.FieldName != nil &&
		slices.ContainsFunc(*item.Key, func(key value.Field) bool { return key.Name == *field.FieldName })
}
