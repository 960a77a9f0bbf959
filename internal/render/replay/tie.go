package replay

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// This file reads what is live where each call lands, and works out which earlier value belongs to the call.

// tie is what earlier deploys have left for one call.
type tie struct {
	// reading is the live text that the call has to reproduce, or nil. keyReading is that of a certificate's key.
	reading, keyReading *reading
	// peers are other forms of the value, which have as good a claim to stay as the reading has.
	peers []*reading
	// draws became that text. If there are none, replaced are those that were in its place before somebody changed it.
	draws, replaced []*Draw
	// guesses are the values that may give the text, the most likely first.
	guesses []Value
	// doubt says why the call can be given neither a live value nor a new one.
	doubt *Doubt
	// renew overrides all of that with a new value.
	renew bool
}

// reading is what an earlier version of a field has in the place of a span.
type reading struct {
	span
	match
	call        *call
	whole, live bool
	draws       []*Draw
}

// value undoes what is known of the form.
func (g *reading) value() string {
	switch {
	case g.form == inBase64:
		decoded, _ := decode(g.text) // a wrong result does not reproduce the text
		return decoded
	case g.form == inPEM && g.whole:
		return g.text + "\n"
	case g.form == inPEM:
		return unindented(g.text)
	}
	return g.text
}

// rank is lower for the readings that are more likely to be what the app uses.
func (g *reading) rank() (rank int) {
	for _, worse := range []bool{!g.live, g.form == transformed, !g.whole, g.Object.Kind != "Secret"} {
		rank *= 2
		if worse {
			rank++
		}
	}
	return rank
}

// earlier returns a field as it is live, or else as it was stored.
func (r *replayer) earlier(place Place) (text string, live bool) {
	if text := r.live[place.Object][place.Field]; text != "" {
		return text, true
	}
	if place.Field == nameField {
		return "", false
	}
	return r.Memory.Text(place), false
}

// readField reads every span of one field.
func (r *replayer) readField(place Place) (readings []*reading) {
	text, live := r.earlier(place)
	if text == "" {
		return nil
	}
	l, known := r.layoutOf(place), r.Memory.textsAt(place)
	held := slices.DeleteFunc(slices.Clone(known), func(value string) bool { return !strings.Contains(text, value) })
	untouched := r.isUntouched(place)
	for _, c := range r.calls {
		for _, s := range c.spans {
			if s.Place != place {
				continue
			}
			found, ok := l.read(s, text, held)
			// With one generated value before and one now, it is that one, whatever has become of the text around it.
			if len(l.spans) == 1 && len(held) == 1 && (!ok || untouched) {
				found, ok = match{text: held[0]}, true
			}
			if ok {
				readings = append(readings, &reading{s, found, c, l.isWhole(s), live, r.Memory.drawsOf(place, found.text)})
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(readings), func(g *reading) bool {
		return g.weak && slices.ContainsFunc(readings, func(other *reading) bool {
			return other.call != g.call && other.at == g.at
		})
	})
}

// tieAll decides what each call is tied to.
func (r *replayer) tieAll() {
	byPlace, byCall := map[Place][]*reading{}, map[*call][]*reading{}
	for _, c := range r.calls {
		for _, s := range c.spans {
			if _, done := byPlace[s.Place]; !done {
				byPlace[s.Place] = r.readField(s.Place)
				for _, g := range byPlace[s.Place] {
					byCall[g.call] = append(byCall[g.call], g)
				}
			}
		}
	}
	taken := map[*Draw]bool{}
	for _, c := range r.calls {
		if c.namesObject() && r.tieName(c, taken) {
			continue
		}
		ofValue := slices.DeleteFunc(slices.Clone(byCall[c]), func(g *reading) bool { return g.isKey })
		ofKey := slices.DeleteFunc(byCall[c], func(g *reading) bool { return !g.isKey })
		c.reading, c.keyReading = r.choose(c, ofValue), r.choose(c, ofKey)
		if g := c.reading; g != nil && r.hasMoved(g.Place) {
			c.reading, c.keyReading = nil, nil
			c.doubt = &Doubt{g.Place, "its item has no name and has moved in the list, so the live value may be another item's"}
			continue
		}
		if g := cmp.Or(c.reading, c.keyReading); g != nil {
			c.draws, c.guesses = g.draws, r.guesses(c)
			if len(c.draws) == 0 {
				c.replaced = r.unclaimed(g.Place, byPlace[g.Place])
			}
			continue
		}
		for _, s := range c.spans {
			if r.mayHoldValue(c, s.Place, byPlace[s.Place]) {
				c.doubt = &Doubt{s.Place, "the text around it has changed, so the live value cannot be found"}
			}
		}
	}
}

// tieName gives a part of an object's name the value that it had in this revision. It returns false if the name
// has to be read from the revision's earlier output.
func (r *replayer) tieName(c *call, taken map[*Draw]bool) bool {
	place := c.spans[slices.IndexFunc(c.spans, func(s span) bool { return s.Field == nameField })].Place
	// A test is never run, so a new name for it would only make the release look changed.
	isTest := strings.HasPrefix(r.text[Place{place.Object, "metadata.annotations.helm.sh/hook"}], "test")
	for _, draw := range slices.Backward(r.Memory.drawsAt(place)) {
		if (draw.Revision == r.Revision || isTest) && draw.Func == c.name && !taken[draw] {
			c.draws, taken[draw] = []*Draw{draw}, true
			return true
		}
	}
	return r.live[place.Object] == nil
}

// choose picks the reading that decides a call's value. A value that somebody has changed wins over the places
// that still have the old one.
func (r *replayer) choose(c *call, readings []*reading) *reading {
	slices.SortStableFunc(readings, func(a, b *reading) int { return a.rank() - b.rank() })
	var known, changed, unknown []*reading
	for _, g := range readings {
		switch {
		case g.live != readings[0].live:
		case len(g.draws) > 0:
			known = append(known, g)
		case len(r.Memory.drawsAt(g.Place)) > 0 && (g.whole || !r.isUntouched(g.Place)):
			changed = append(changed, g)
		default:
			unknown = append(unknown, g)
		}
	}
	if len(changed) == 0 && len(known) > 0 {
		return r.newest(c, known)
	}
	if len(changed) > 0 {
		unknown = changed
	}
	if len(unknown) == 0 {
		return nil
	}
	best := unknown[0]
	for _, g := range unknown[1:] {
		switch {
		case g.rank() != best.rank():
		case g.form == transformed:
			c.peers = append(c.peers, g)
		case g.value() != best.value():
			c.doubt = g.differsFrom(best)
		}
	}
	return best
}

func (g *reading) differsFrom(other *reading) *Doubt {
	return &Doubt{g.Place, "the chart gives it the same value as " + other.String() + ", but the live ones differ"}
}

func (r *replayer) isUntouched(place Place) bool {
	text, _ := r.earlier(place)
	return r.Memory.Text(place) == text
}

// newest picks among readings of remembered values. They differ after a deploy that was applied only in part, and
// when the chart now uses one call where it had two.
func (r *replayer) newest(c *call, known []*reading) *reading {
	age := func(g *reading) int {
		for i := range r.Memory.Draws {
			if &r.Memory.Draws[i] == g.draws[0] {
				return i
			}
		}
		return 0
	}
	best := slices.MaxFunc(known, func(a, b *reading) int { return age(a) - age(b) })
	for _, g := range known {
		if g.value() != best.value() && !slices.ContainsFunc(best.draws, func(d *Draw) bool { return d.landedAt(g.Place) }) {
			c.doubt = g.differsFrom(best)
		}
	}
	return best
}

// unclaimed lists the draws that were last deployed in a field and that no call has read there.
func (r *replayer) unclaimed(place Place, readings []*reading) []*Draw {
	text, _ := r.earlier(place)
	deployed := r.Memory.Text(place)
	return slices.DeleteFunc(r.Memory.drawsAt(place), func(d *Draw) bool {
		claimed := slices.ContainsFunc(readings, func(g *reading) bool { return slices.Contains(g.draws, d) })
		return claimed || !slices.ContainsFunc(d.Landed, func(l Landing) bool {
			return l.Place == place && (strings.Contains(deployed, l.Text) || strings.Contains(text, l.Text))
		})
	})
}

var word = regexp.MustCompile(`\w+`)

// mayHoldValue reports whether a field in which nothing could be read for a call may have its value all the same.
func (r *replayer) mayHoldValue(c *call, place Place, readings []*reading) bool {
	text, _ := r.earlier(place)
	if text == "" || !c.isPrecious(place) {
		return false
	}
	if !r.Known { // any word of the live text may have been generated, unless the new text has it too
		kept := word.FindAllString(r.text[place], -1)
		for _, g := range readings {
			kept = append(kept, word.FindAllString(g.text, -1)...)
		}
		return slices.ContainsFunc(word.FindAllString(text, -1), func(w string) bool { return !slices.Contains(kept, w) })
	}
	return slices.ContainsFunc(r.unclaimed(place, readings), func(d *Draw) bool {
		return d.Func == c.name && d.Args == r.argsOf(c.invocation, r.first.values)
	})
}

// isPrecious is false for the values that nothing depends on: a time, a checksum, or a hash of a known password.
func (c *call) isPrecious(place Place) bool {
	return c.kind != clock && c.kind != salted && (c.kind != digest || !place.isAnnotation())
}
