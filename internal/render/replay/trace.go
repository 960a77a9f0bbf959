package replay

import (
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// This file finds out where each call's value lands. It gives the calls stand-ins and looks for those in the output.
// For a value that the chart transforms, it changes the value and sees which fields change.

// findVerbatim records where the calls' first values show as they are, or in base64.
func (r *replayer) findVerbatim(calls []*call) {
	for _, place := range r.places {
		text := r.text[place]
		var blocks [][]int
		if strings.Contains(text, "-----BEGIN") {
			blocks = pemBlock.FindAllStringIndex(text, -1)
		}
		for _, c := range calls {
			for part, value := range []string{string(c.first.Text), string(c.first.Key)} {
				if len(value) < shortestUnique || c.kind == clock || c.name == "randInt" || c.name == "shuffle" {
					continue
				}
				add := func(start, end int, f form) { c.spans = append(c.spans, span{place, start, end, f, part == 1}) }
				for _, at := range occurrences(text, encode(value)) {
					add(at, at+len(encode(value)), inBase64)
				}
				if c.kind != certificate && c.kind != privateKey {
					for _, at := range occurrences(text, value) {
						add(at, at+len(value), verbatim)
					}
					continue
				}
				for _, at := range blocks {
					if unindented(text[at[0]:at[1]]) == value {
						add(at[0], at[1], inPEM)
					}
				}
			}
		}
	}
}

func occurrences(text, value string) (offsets []int) {
	for from := 0; value != ""; {
		at := strings.Index(text[from:], value)
		if at < 0 {
			break
		}
		offsets, from = append(offsets, from+at), from+at+len(value)
	}
	return offsets
}

// findTransformed records where the calls' values show in some other form. It halves the group until a single call
// is left to explain a change, so that the many calls whose values are thrown away cost one render together.
// It returns the digests whose input has changed.
func (r *replayer) findTransformed(group []*call) (digests []*call) {
	if len(group) == 0 {
		return nil
	}
	values := map[callID]Value{}
	var undo []string // turns the forms that are known already back into the first render's
	for _, c := range group {
		value := c.another(c.first)
		values[c.id] = value
		for _, s := range c.spans {
			is, was := string(value.Text), string(c.first.Text)
			if s.isKey {
				is, was = string(value.Key), string(c.first.Key)
			}
			undo = append(undo, encode(is), encode(was), strings.TrimSpace(is), strings.TrimSpace(was))
		}
	}
	varied, err := r.vary(values, nil)
	changed := map[Place]string{}
	if err == nil {
		digests = r.changedDigests(varied)
		texts, restore := r.texts(varied.Output), strings.NewReplacer(undo...)
		for place, was := range r.text {
			if is := texts[place]; is != was && restore.Replace(is) != was {
				changed[place] = restore.Replace(is)
			}
		}
	}
	switch {
	case err == nil && len(changed) == 0:
	case len(group) > 1:
		half := len(group) / 2
		digests = slices.Concat(digests, r.findTransformed(group[:half]), r.findTransformed(group[half:]))
	default:
		c := group[0]
		cause := change{string(c.first.Text), string(values[c.id].Text)}
		if c.name == "randInt" { // its digits may be part of another number
			cause = change{}
		}
		for _, place := range r.places {
			shown := slices.ContainsFunc(c.spans, func(s span) bool { return s.Place == place })
			if is, differs := changed[place]; differs && !shown {
				c.spans = append(c.spans, differences(place, r.text[place], is, cause)...)
			}
		}
	}
	return digests
}

func (r *replayer) changedDigests(varied pass) (digests []*call) {
	for _, c := range r.calls {
		if in := varied.invocations[c.id]; c.kind == digest && in != nil && in.args[0] != c.args[0] {
			digests = append(digests, c)
		}
	}
	return digests
}

// change is a call's value in two renders.
type change struct{ from, to string }

// differences are the spans in which two versions of a field differ, line by line. cause is the change that makes
// the difference, or zero if its values are not to be looked for.
func differences(place Place, was, is string, cause change) (spans []span) {
	before, after := strings.Split(was, "\n"), strings.Split(is, "\n")
	if len(before) != len(after) {
		before, after = []string{was}, []string{is}
	}
	offset := 0
	for i, line := range before {
		if line != after[i] && line != "" {
			s := difference(line, after[i], cause)
			s.Place, s.start, s.end = place, s.start+offset, s.end+offset
			spans = append(spans, s)
		}
		offset += len(line) + 1
	}
	return spans
}

// difference takes in whole words, since two random values may start or end alike by chance.
func difference(was, is string, cause change) span {
	start, tail := 0, 0
	for start < min(len(was), len(is)) && was[start] == is[start] {
		start++
	}
	for tail < min(len(was), len(is))-start && was[len(was)-1-tail] == is[len(is)-1-tail] {
		tail++
	}
	end := len(was) - tail
	lower := change{strings.ToLower(cause.from), strings.ToLower(cause.to)}
	upper := change{strings.ToUpper(cause.from), strings.ToUpper(cause.to)}
	for _, shown := range []change{cause, lower, upper} {
		f := transformed
		if shown == cause {
			f = verbatim
		}
		for at := max(0, end-len(shown.from)); at <= start && shown.from != ""; at++ {
			// A short value can be in one version by chance, so the other version must have the other value there.
			if rest, found := strings.CutPrefix(was[at:], shown.from); found && is[at:] == shown.to+rest {
				return span{start: at, end: at + len(shown.from), form: f}
			}
		}
	}
	inWord := func(b byte) bool { return isAlphanumeric(b) || b == '+' || b >= 0x80 }
	for start > 0 && inWord(was[start-1]) {
		start--
	}
	for end < len(was) && (inWord(was[end]) || was[end] == '=') {
		end++
	}
	return span{start: start, end: end, form: transformed}
}

// numberTries is how often a number that seems to show nowhere is varied again. Two numbers often give the same
// output, as they do with mod.
const numberTries = 24

// trace finds every call's spans.
func (r *replayer) trace() {
	r.readFirst()
	random := r.callsThat(func(c *call) bool { return c.kind != digest })
	r.findVerbatim(random)
	r.findCarried()
	for _, c := range r.findTransformed(r.callsThat(func(c *call) bool { return c.kind != digest && len(c.spans) == 0 })) {
		c.ofHidden = true
	}
	for range numberTries {
		r.findTransformed(r.callsThat(func(c *call) bool {
			return (c.name == "randInt" || c.name == "randNumeric") && len(c.spans) == 0
		}))
	}
	parts := map[span]int{}
	for _, c := range r.callsThat(func(c *call) bool { return len(c.spans) > 0 }) {
		c.part = parts[c.spans[0]]
		parts[c.spans[0]]++
	}
	digests := r.callsThat(func(c *call) bool { return c.kind == digest && c.isGenerated() })
	r.distinguish(digests)
	r.findVerbatim(digests)
	for pending := digests; len(pending) > 0; { // a digest may go into another
		outer := r.findTransformed(slices.DeleteFunc(pending, func(c *call) bool { return len(c.spans) > 0 }))
		pending = nil
		for _, c := range outer {
			if !c.isGenerated() {
				c.ofHidden, pending = true, append(pending, c)
			}
		}
		r.distinguish(pending)
		r.findVerbatim(pending)
	}
	r.findConsumers()
}

// distinguish renders again if two digests are of the same text, with a stand-in for the second. Their live values
// may differ, since each was of its own thrown-away password at the install.
func (r *replayer) distinguish(digests []*call) {
	seen, values := map[Value]bool{}, map[callID]Value{}
	for _, c := range digests {
		if seen[c.first] {
			values[c.id] = c.another(c.first)
		}
		seen[c.first] = true
	}
	if len(values) == 0 {
		return
	}
	varied, err := r.vary(values, nil)
	if err != nil || !slices.Equal(varied.order, r.first.order) {
		return
	}
	r.first, r.text = varied, r.texts(varied.Output)
	for _, c := range r.calls {
		c.invocation, c.first = varied.invocations[c.id], varied.values[c.id]
	}
}

// layoutOf returns a field of the first render with all its spans.
func (r *replayer) layoutOf(place Place) layout {
	l := layout{text: r.text[place]}
	for _, c := range r.calls {
		for _, s := range c.spans {
			if s.Place == place {
				l.spans = append(l.spans, s)
			}
		}
	}
	slices.SortFunc(l.spans, func(a, b span) int { return a.start - b.start })
	l.spans = slices.Compact(l.spans) // the parts of one word
	return l
}

func comparePlaces(a, b Place) int {
	if order := manifest.Compare(a.Object, b.Object); order != 0 {
		return order
	}
	return strings.Compare(a.Field, b.Field)
}
