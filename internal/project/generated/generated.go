// Package generated keeps the values that a chart makes up at each render, such as passwords,
// certificates and timestamps. Two renders of the same input show which values those are.
package generated

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Pair is one object from two renders. A Secret must have no stringData.
type Pair struct {
	First, Second *manifest.Object
	// Live is the object in the cluster, and Remembered as it was last deployed. Either may be nil.
	Live, Remembered *manifest.Object
}

// Differs reports whether the object has generated values.
func (p Pair) Differs() bool { return !reflect.DeepEqual(p.First.Object, p.Second.Object) }

// field is a value that differs between the renders.
type field struct {
	name          string
	first, second any
	earlier       any // nil if the value is new
	encoded       bool
	checksum      bool
	set           func(any)
}

// Keep returns a copy of each First, in which the generated values are those that were deployed
// before. lost names the fields whose earlier value has changed too much to find them in it.
func Keep(pairs []Pair) (objects []*manifest.Object, lost []string) {
	var fields []field
	var names []string
	for _, p := range pairs {
		if a, b := p.First.GetName(), p.Second.GetName(); a != b {
			names = append(names, a)
		}
		object := p.First.DeepCopy()
		objects = append(objects, object)
		w := walker{key: manifest.KeyOf(object)}
		w.walk(nil, object.Object, p.Second.Object, []any{content(p.Live), content(p.Remembered)}, nil)
		fields = append(fields, w.fields...)
	}
	// A generated name is new with each render, and what refers to it must follow.
	fields = slices.DeleteFunc(fields, func(f field) bool {
		text, _ := f.first.(string)
		return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(text, name) })
	})
	shared := knownValues(fields)
	for _, f := range fields {
		if !f.checksum && !f.keep(shared) {
			lost = append(lost, f.name)
		}
	}
	// A checksum of generated data differs at each render, so the data itself says whether it has changed.
	// shipit itself rolls the pods that read changed data, so only other data counts here.
	changed := false
	for i, p := range pairs {
		changed = changed || dataChanged(objects[i], p.Live) && !isRead(objects[i], objects)
	}
	for _, f := range fields {
		if f.checksum && f.earlier != nil && !changed {
			f.set(f.earlier)
		}
	}
	return objects, lost
}

func content(o *manifest.Object) any {
	if o == nil {
		return nil
	}
	return o.Object
}

func isRead(data *manifest.Object, objects []*manifest.Object) bool {
	return slices.ContainsFunc(objects, func(o *manifest.Object) bool {
		template := manifest.Template(o)
		return template != nil && slices.ContainsFunc(manifest.Needs("", &template.Spec), func(key manifest.Key) bool {
			return key.Kind == data.GetKind() && key.Name == data.GetName()
		})
	})
}

func dataChanged(wanted, live *manifest.Object) bool {
	if live == nil || !manifest.KeyOf(wanted).Is(manifest.Secret, manifest.ConfigMap) {
		return false
	}
	has := manifest.Data(live)
	for key, value := range manifest.Data(wanted) {
		if has[key] != value {
			return true
		}
	}
	return false
}

// walker finds the fields of one object.
type walker struct {
	key    manifest.Key
	fields []field
}

func (w *walker) walk(path []string, first, second any, earlier []any, set func(any)) {
	if second == nil || reflect.DeepEqual(first, second) {
		return
	}
	below := func(pick func(any) any) (children []any) {
		for _, e := range earlier {
			children = append(children, pick(e))
		}
		return children
	}
	switch first := first.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(first)) {
			pick := func(parent any) any { fields, _ := parent.(map[string]any); return fields[key] }
			w.walk(append(slices.Clip(path), key), first[key], pick(second), below(pick), func(v any) { first[key] = v })
		}
	case []any:
		others, _ := second.([]any)
		for i := range min(len(first), len(others)) {
			pick := func(list any) any { return counterpart(first, others, i, list) }
			w.walk(append(slices.Clip(path), fmt.Sprint(i)), first[i], others[i], below(pick), func(v any) { first[i] = v })
		}
	default:
		w.add(path, field{first: first, second: second, set: set}, earlier)
	}
}

func (w *walker) add(path []string, f field, earlier []any) {
	last := path[len(path)-1]
	if len(path) == 2 && path[0] == "metadata" {
		return // the earlier object was found by its name
	}
	if i := slices.IndexFunc(earlier, func(e any) bool { return e != nil && e != "" }); i >= 0 {
		f.earlier = earlier[i]
	}
	f.name = w.key.String() + " " + strings.Join(path, ".")
	f.encoded = path[0] == "binaryData" || path[0] == "data" && w.key.Is(manifest.Secret)
	text, _ := f.first.(string)
	f.checksum = slices.Contains(path, "annotations") && (strings.Contains(last, "checksum") || isHash(text))
	w.fields = append(w.fields, f)
}

func isHash(text string) bool { return len(text) == 64 && strings.Trim(text, "0123456789abcdef") == "" }

// counterpart finds first[i] in an earlier version of the list, in which items may have moved.
func counterpart(first, second []any, i int, earlier any) any {
	list, _ := earlier.([]any)
	if name := nameOf(first[i]); name != "" && name == nameOf(second[i]) {
		if at := slices.IndexFunc(list, func(item any) bool { return nameOf(item) == name }); at >= 0 {
			return list[at]
		}
		return nil
	}
	if a, isText := first[i].(string); isText { // such as --token=…, or the argument after --token
		b, _ := second[i].(string)
		prefix := parse(a, b).literals[0]
		for at, item := range list {
			text, _ := item.(string)
			follows := i > 0 && at > 0 && reflect.DeepEqual(list[at-1], first[i-1])
			if prefix != "" && strings.HasPrefix(text, prefix) || prefix == "" && follows {
				return item
			}
		}
	}
	if len(list) == len(first) {
		return list[i]
	}
	return nil
}

func nameOf(item any) string {
	fields, _ := item.(map[string]any)
	name, _ := fields["name"].(string)
	return name
}

// texts decodes the field's three values. ok is false for a number or a boolean.
func (f field) texts() (first, second, earlier string, ok bool) {
	var texts [3]string
	for i, value := range []any{f.first, f.second, f.earlier} {
		texts[i], ok = value.(string)
		if !ok && value != nil {
			return "", "", "", false
		}
		if decoded, err := base64.StdEncoding.DecodeString(texts[i]); f.encoded && err == nil {
			texts[i] = string(decoded)
		}
	}
	return texts[0], texts[1], texts[2], true
}

// known has the earlier values of those that were generated, so that a field which is new, or was
// rewritten, gets the password that another field has kept.
type known struct {
	// first and second replace the values that are all of some field, also in base64.
	first, second *strings.Replacer
	parts         map[string]string
}

// shortestShared is the length from which two equal generated values are no coincidence.
const shortestShared = 8

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func knownValues(fields []field) known {
	var firsts, seconds []string
	parts := map[string]string{}
	for _, f := range fields {
		first, second, earlier, ok := f.texts()
		if !ok || earlier == "" || f.checksum {
			continue
		}
		t, found := parse(first, second).find(earlier)
		for i, value := range found {
			if value != "" && len(t.values[i]) >= shortestShared {
				parts[t.values[i]] = value
			}
		}
		if len(found) == 1 && found[0] != "" && strings.TrimSpace(t.literals[0]+t.literals[1]) == "" && min(len(first), len(second)) >= shortestShared {
			kept := t.fill(found)
			firsts, seconds = append(firsts, first, kept, encode(first), encode(kept)), append(seconds, second, kept, encode(second), encode(kept))
		}
	}
	return known{strings.NewReplacer(firsts...), strings.NewReplacer(seconds...), parts}
}

// keep reports false if the field had a value, and a generated part of it is new all the same.
func (f field) keep(k known) bool {
	first, second, earlier, ok := f.texts()
	if !ok {
		if f.earlier != nil {
			f.set(f.earlier)
		}
		return true
	}
	t := parse(first, second)
	if _, same := t.match(earlier); !same || earlier == "" {
		t = parse(k.first.Replace(first), k.second.Replace(second))
	}
	t, values := t.find(earlier)
	whole := true
	for i, value := range values {
		value = cmp.Or(value, k.parts[t.values[i]])
		values[i], whole = cmp.Or(value, t.values[i]), whole && value != ""
	}
	text := t.fill(values)
	if f.encoded {
		text = encode(text)
	}
	f.set(text)
	return whole || earlier == ""
}
