package replay

import (
	"slices"
	"strings"
)

// doubtPositions raises a doubt about the values that were told apart by their position alone, if their list has
// changed: it may have gained, lost or moved an entry anywhere. It reports whether it has raised one.
func (r *replayer) doubtPositions(a attempt, texts map[Place]string) bool {
	lists := map[Place][]*call{}
	for _, c := range r.calls {
		if g := c.reading; g != nil && c.isPrecious(g.Place) && r.layoutOf(g.Place).isUnlabelled(g.span) {
			lists[g.Place] = append(lists[g.Place], c)
		}
	}
	raised := false
	for place, calls := range lists {
		// A call whose arguments have changed gets a new value, which accounts for the change.
		renewed := slices.ContainsFunc(calls, func(c *call) bool { return a.sources[c] == generated })
		if renewed || !r.listHasChanged(place, calls, texts[place]) {
			continue
		}
		for _, c := range calls {
			c.reading, raised = nil, true
			c.doubt = &Doubt{place, "it is one of a list of values with no names, and that list has changed"}
		}
	}
	return raised
}

// listHasChanged compares all of a field that holds nothing but the list. In any other field, it finds an entry that
// encodes its value together with another name than before.
func (r *replayer) listHasChanged(place Place, calls []*call, text string) bool {
	if l := r.layoutOf(place); !l.hasWord(0, len(l.text)) {
		earlier, _ := r.earlier(place)
		return !slices.Equal(strings.Fields(earlier), strings.Fields(text))
	}
	return slices.ContainsFunc(calls, func(c *call) bool { return !strings.Contains(text, c.reading.text) })
}

// isUnlabelled reports whether a span is one of several in its field, and its line has no other word.
func (l layout) isUnlabelled(s span) bool {
	return s.form != inPEM && len(l.spans) > 1 && !l.hasWord(l.lineOf(s))
}
