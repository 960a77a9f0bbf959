package replay

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// This file is about lists whose items have no names, which only their positions tell apart.

// doubtPositions raises a doubt about the values of each such list that may have gained, lost or moved an entry.
// It reports whether it has raised one.
func (r *replayer) doubtPositions(a attempt, texts map[Place]string) (raised bool) {
	lists := map[Place][]*call{}
	for _, c := range r.calls {
		if g := c.reading; g != nil && c.isPrecious(g.Place) && r.layoutOf(g.Place).isUnlabelled(g.span) {
			lists[g.Place] = append(lists[g.Place], c)
		}
	}
	for place, calls := range lists {
		if !r.listHasChanged(place, calls, a, texts[place]) {
			continue
		}
		for _, c := range calls {
			c.reading, raised = nil, true
			c.doubt = &Doubt{place, "it is one of a list of values with no names, and that list has changed"}
		}
	}
	return raised
}

// listHasChanged is given the calls that have read their values from the list, and the field's new text.
func (r *replayer) listHasChanged(place Place, calls []*call, a attempt, text string) bool {
	earlier, _ := r.earlier(place)
	l := r.layoutOf(place)
	if !r.Known && len(l.spans) > 1 && !l.hasWord(0, len(l.text)) { // all that is there is the list
		return !slices.Equal(strings.Fields(earlier), strings.Fields(text))
	}
	grown := len(l.spans) > 1 && slices.ContainsFunc(r.calls, func(c *call) bool {
		inList := slices.ContainsFunc(c.spans, func(s span) bool { return s.Place == place && l.isUnlabelled(s) })
		return inList && c.reading == nil && c.isPrecious(place)
	})
	shrunk := r.Memory.recordedLayout(place, earlier).listLength() > l.listLength()
	// An entry may encode its value together with a name. A call whose arguments have changed gets a new value anyway.
	renamed := slices.ContainsFunc(calls, func(c *call) bool {
		return a.sources[c] != generated && !strings.Contains(text, c.reading.text)
	})
	return grown || shrunk || renamed || l.listLength() > 1 && r.itemHasMoved(l.listLength())
}

// itemHasMoved reports whether the chart's values have reordered a collection that may give a list of this length.
// The output cannot show that.
func (r *replayer) itemHasMoved(length int) bool {
	for path, items := range collections("", r.first.Values, length) {
		before := r.Last.Collections[path]
		for i, item := range items {
			if len(before) == len(items) && before[i] != item && slices.Contains(before, item) {
				return true
			}
		}
	}
	return false
}

// collections returns, by path, a hash of each item of the lists, and of each key of the maps, over which a chart can
// range to make length entries.
func collections(path string, value any, length int) map[string][]string {
	found := map[string][]string{}
	var items []string
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			items = append(items, hash(key))
			maps.Copy(found, collections(path+"."+key, value[key], length))
		}
	case []any:
		for i, item := range value {
			items = append(items, hash(item))
			maps.Copy(found, collections(fmt.Sprintf("%s[%d]", path, i), item, length))
		}
	}
	if len(items) > 1 && length%len(items) == 0 {
		found[path] = items
	}
	return found
}

// isUnlabelled reports whether a span's line has no other word.
func (l layout) isUnlabelled(s span) bool { return s.form != inPEM && !l.hasWord(l.lineOf(s)) }

// listLength counts the unlabelled values. Those that touch each other are one.
func (l layout) listLength() (length int) {
	for _, s := range l.spans {
		if l.isUnlabelled(s) && !l.isGenerated(s.start-1) {
			length++
		}
	}
	return length
}

// unnamedItem splits a field's path around the position of the innermost list item that has no name.
var unnamedItem = regexp.MustCompile(`^(.*)\[(\d+)\](.*)`)

// hasMoved reports whether a field is in such an item, and the live item in its position is now elsewhere in the
// list, or the reverse. Items are told apart by their fields that are not generated.
func (r *replayer) hasMoved(place Place) bool {
	path := unnamedItem.FindStringSubmatch(place.Field)
	if path == nil || r.live[place.Object] == nil {
		return false
	}
	list, own, given := path[1], path[2], Fields{}
	for _, other := range r.places {
		if other.Object == place.Object && len(r.layoutOf(other).spans) == 0 {
			given[other.Field] = r.text[other]
		}
	}
	items, live := itemsOf(given, list), itemsOf(r.live[place.Object], list)
	if holds(live[own], items[own]) {
		return false
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(live)), func(item Fields) bool { return holds(item, items[own]) }) ||
		slices.ContainsFunc(slices.Collect(maps.Values(items)), func(item Fields) bool { return holds(live[own], item) })
}

// itemsOf returns the fields of each item of a list, by its position.
func itemsOf(fields Fields, list string) map[string]Fields {
	items := map[string]Fields{}
	for field, text := range fields {
		if path := unnamedItem.FindStringSubmatch(field); path != nil && path[1] == list {
			items[path[2]] = union(items[path[2]], Fields{path[3]: text})
		}
	}
	return items
}

func holds(item, part Fields) bool {
	for field, text := range part {
		if item[field] != text {
			return false
		}
	}
	return true
}
