package manifest

import (
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Takeover is the change of field ownership that an apply needs first. A server-side apply removes only
// fields that no other manager owns, and that the applier owned before.
type Takeover struct {
	live, request *Object
	before        []manager
	// others are the managers other than shipit, with the fields that they keep.
	others []manager
	// own has the fields that shipit owns already, and taken has the fields that it gains.
	own, taken *fieldpath.Set
}

// NewTakeover works out what shipit must own for the request to have its whole effect. live may be nil.
func NewTakeover(live, request *Object) Takeover {
	t := Takeover{live: live, request: request, before: managersOf(live), taken: fieldpath.NewSet()}
	t.own = fieldsOf(t.before, self)
	if live == nil || KeyOf(live).Shared() {
		return t
	}
	for _, m := range t.before {
		if m.role == self {
			continue
		}
		if fields := inherited(live, m, t.own); !fields.Empty() {
			// A default is left with no owner, as it would be after shipit's own apply.
			t.taken, m.fields = t.taken.Union(fields), m.fields.Difference(fields).Difference(defaultedPullPolicies(live, m))
		}
		t.others = append(t.others, m)
	}
	excluded := excludedBy(request, live, fieldsOf(t.before), t.own.Union(t.taken))
	excluded.Iterate(func(path fieldpath.Path) {
		// The apply itself removes a field that only shipit owns.
		if !reaches(t.own, path) || reaches(fieldsOf(t.others), path) {
			t.taken.Insert(path.Copy())
		}
	})
	for i, m := range t.others {
		t.others[i].fields = m.fields.RecursiveDifference(excluded)
	}
	return t
}

// Needed is false if the apply has its whole effect without a takeover.
func (t Takeover) Needed() bool { return !t.taken.Empty() }

// From names the managers that lose a field which the request lacks.
func (t Takeover) From() (names []string) {
	for _, m := range t.before {
		lost := filter(m.fields.Intersection(t.taken), func(path fieldpath.Path) bool { return !t.requests(path) })
		if m.role != self && !lost.Empty() && !slices.Contains(names, m.Manager) {
			names = append(names, m.Manager)
		}
	}
	return names
}

// ManagedFields is the live object's managedFields after the takeover.
func (t Takeover) ManagedFields() ([]metav1.ManagedFieldsEntry, error) {
	shipit := manager{fields: t.own.Union(t.taken), ManagedFieldsEntry: metav1.ManagedFieldsEntry{
		Manager: FieldManager, Operation: metav1.ManagedFieldsOperationApply, APIVersion: t.live.GetAPIVersion(), FieldsType: "FieldsV1",
	}}
	if i := slices.IndexFunc(t.before, func(m manager) bool { return m.role == self }); i >= 0 {
		shipit.ManagedFieldsEntry = t.before[i].ManagedFieldsEntry
	}
	var entries []metav1.ManagedFieldsEntry
	for _, m := range append([]manager{shipit}, t.others...) {
		if m.fields.Empty() {
			continue
		}
		text, err := m.fields.ToJSON()
		if err != nil {
			return nil, err
		}
		m.FieldsV1 = &metav1.FieldsV1{}
		m.FieldsV1.SetRawBytes(text)
		entries = append(entries, m.ManagedFieldsEntry)
	}
	return entries, nil
}

// Pruned returns a copy of an object that the request has been merged into, without the fields that an
// apply removes after the takeover. As on the server, a struct or list item goes with its last owned field.
func (t Takeover) Pruned(merged *Object) *Object {
	pruned, kept := merged.DeepCopy(), fieldsOf(t.others)
	t.own.Union(t.taken).Iterate(func(path fieldpath.Path) {
		for i, step := range path {
			part := path[:i+1]
			if isKept := kept.Has(part) || step.FieldName != nil && reaches(kept, part); !isKept && !t.requests(part) {
				remove(pruned.Object, part)
				return
			}
		}
	})
	return pruned
}

func (t Takeover) requests(path fieldpath.Path) bool {
	_, found := valueAt(t.request.Object, path)
	return found
}

// ChangesNothing reports, without a dry run, that shipit has applied the object before, and that neither the
// takeover nor the request would change it. In case of doubt it returns false.
func (t Takeover) ChangesNothing() bool {
	return !t.own.Empty() && !t.Needed() && reflect.DeepEqual(Declared(t.Pruned(t.Merged())), Declared(t.live))
}

// Merged is the live object with the request merged into it, for when the server refuses the dry run.
// managedFields stand in for the schema: they tell which lists have keys, and which values are atomic.
func (t Takeover) Merged() *Object {
	merged, _ := merge(t.live.DeepCopy().Object, t.request.DeepCopy().Object, fieldsOf(t.before)).(map[string]any)
	return &Object{Object: merged}
}

func merge(live, request any, owned *fieldpath.Set) any {
	switch request := request.(type) {
	case nil:
		if !owned.Empty() {
			return live
		}
	case map[string]any:
		fields, isMap := live.(map[string]any)
		if !isMap {
			return request
		}
		for name, stated := range request {
			step := fieldpath.FieldNameElement(name)
			if below := owned.WithPrefix(step); owned.Members.Has(step) && below.Empty() {
				fields[name] = stated
			} else if stated != nil || fields[name] != nil { // the server stores no null
				fields[name] = merge(fields[name], stated, below)
			}
		}
		return fields
	case []any:
		items, _ := live.([]any)
		for at, item := range items {
			step, keyed := stepTo(item, owned)
			if !keyed {
				break
			}
			if i := indexOf(request, step); i >= 0 {
				request[i] = merge(item, request[i], owned.WithPrefix(step))
			} else {
				request = slices.Insert(request, min(at, len(request)), item)
			}
		}
		return request
	}
	return request
}

// Editors names the kubectl commands and dashboards whose changes to a live object an apply undoes.
// after is the object as the apply leaves it.
func Editors(live, after *Object) (names []string) {
	if after == nil {
		return nil
	}
	for _, m := range managersOf(live) {
		if m.role != editor || slices.Contains(names, m.Manager) {
			continue
		}
		undone := filter(m.fields.Leaves(), func(path fieldpath.Path) bool {
			was, _ := valueAt(live.Object, path)
			is, _ := valueAt(after.Object, path)
			return !reflect.DeepEqual(was, is)
		})
		if !undone.Empty() {
			names = append(names, m.Manager)
		}
	}
	return names
}
