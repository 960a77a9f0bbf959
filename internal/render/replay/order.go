package replay

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"text/template"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// This file supplies `keys` and `values`, whose order Helm leaves to chance. They are sorted here, but for a release
// that is taken over: that keeps the order which is live, so that nothing rolls, until the keys change.

// listing is one call of those functions. words are what it returns, as text, for each key.
type listing struct {
	id    string
	keys  []string
	words map[string]string
}

// addListings takes each call's order from orders, and passes the call to seen.
func addListings(funcs template.FuncMap, release string, orders map[string][]string, seen func(listing)) {
	counts := map[string]int{}
	ordered := func(dict map[string]any, word func(key string) string) []string {
		keys := slices.Sorted(maps.Keys(dict))
		set := hash(append([]string{release}, keys...))
		counts[set]++
		l := listing{fmt.Sprint(set, "-", counts[set]), keys, map[string]string{}}
		for _, key := range keys {
			l.words[key] = word(key)
		}
		if len(keys) > 1 {
			seen(l)
		}
		if order := orders[l.id]; order != nil {
			return order
		}
		return keys
	}
	funcs["keys"] = func(dicts ...map[string]any) []string {
		keys := []string{}
		for _, dict := range dicts {
			keys = append(keys, ordered(dict, func(key string) string { return key })...)
		}
		return keys
	}
	funcs["values"] = func(dict map[string]any) []any {
		values := []any{}
		for _, key := range ordered(dict, func(key string) string { return fmt.Sprint(dict[key]) }) {
			values = append(values, dict[key])
		}
		return values
	}
}

// adoptOrders finds the live order of each of the listings that shows in the output. It halves the group as
// findTransformed does. Any order is one that Helm could have given, so a wrong guess costs only a roll.
func (r *replayer) adoptOrders(group []listing) error {
	if len(group) == 0 {
		return nil
	}
	orders := r.orders
	r.orders = maps.Clone(orders)
	for _, l := range group {
		r.orders[l.id] = slices.Clone(l.keys)
		slices.Reverse(r.orders[l.id])
	}
	reversed, err := r.vary(nil, nil)
	r.orders = orders
	if err != nil || len(reversed.Objects) != len(r.first.Objects) {
		return nil
	}
	for _, c := range r.changedDigests(reversed) {
		r.ofListings[c.id] = true
	}
	for i, object := range r.first.Objects {
		at, located := r.locations[object.ID]
		if !located || reflect.DeepEqual(object.Object, reversed.Objects[i].Object) {
			continue
		}
		live, err := r.Live([]manifest.Ref{at.Ref})
		switch {
		case err != nil:
			return err
		case live[at.Key] == nil:
			continue
		case len(group) > 1:
			if err := r.adoptOrders(group[:len(group)/2]); err != nil {
				return err
			}
			return r.adoptOrders(group[len(group)/2:])
		}
		r.adopted[group[0].id] = group[0].orderIn(counterpart(readable(object.Object), readable(reversed.Objects[i].Object), readable(live[at.Key])))
		return nil
	}
	return nil
}

// readable returns an object's content, with a Secret's data decoded.
func readable(object *manifest.Object) any {
	if !manifest.KeyOf(object).Is(manifest.Secret) {
		return object.Object
	}
	content := map[string]any{}
	for field, text := range FieldsOf(object) {
		content[field] = text
	}
	return content
}

// counterpart returns the part of live that corresponds to the first list or text in which a and b differ.
func counterpart(a, b, live any) any {
	switch a := a.(type) {
	case map[string]any:
		other, _ := b.(map[string]any)
		fields, _ := live.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(a)) {
			if !reflect.DeepEqual(a[key], other[key]) {
				return counterpart(a[key], other[key], fields[key])
			}
		}
	case []any:
		other, _ := b.([]any)
		items, _ := live.([]any)
		var differing []int
		for i := range min(len(a), len(other), len(items)) {
			if !reflect.DeepEqual(a[i], other[i]) {
				differing = append(differing, i)
			}
		}
		if len(differing) == 1 {
			return counterpart(a[differing[0]], other[differing[0]], items[differing[0]])
		}
	}
	return live
}

// orderIn sorts the keys by where their words first occur.
func (l listing) orderIn(content any) []string {
	text, isText := content.(string)
	if !isText {
		encoded, _ := json.Marshal(content) // it came from JSON
		text = string(encoded)
	}
	positions := map[string]int{}
	for key, word := range l.words {
		positions[key] = len(text)
		pattern, err := regexp.Compile(`(?i)(?:^|[^\pL\pN])` + regexp.QuoteMeta(word) + `(?:$|[^\pL\pN])`)
		if err != nil {
			continue
		}
		if at := pattern.FindStringIndex(text); at != nil {
			positions[key] = at[0]
		}
	}
	return slices.SortedStableFunc(slices.Values(l.keys), func(a, b string) int { return positions[a] - positions[b] })
}
