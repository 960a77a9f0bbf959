package replay

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// This file finds out where each call's value lands. It gives the calls stand-ins and looks for those in the output.
// For a value that the chart transforms, it changes the value and sees which fields change.

// callID tells the calls of one render apart. It holds only while the chart and its values stay the same.
type callID struct {
	name  string
	count int
}

// call is a call of the first render, with all that is found out about it.
type call struct {
	*invocation
	id    callID
	first Value
	spans []span
	// part tells apart the calls that make one word together, as when a chart draws each character.
	part int

	// ofHidden and ofCarried say that a digest is of a value that shows nowhere, or of one that is carried
	// over, by lookup or as the order of keys.
	ofHidden, ofCarried bool
	// consumers are the calls that take this one's value, if it shows nowhere itself.
	consumers []*call

	tie
}

// isGenerated is false for a digest that follows from the chart's other values.
func (c *call) isGenerated() bool { return c.kind != digest || c.ofHidden || c.ofCarried }

func (c *call) namesObject() bool {
	return slices.ContainsFunc(c.spans, func(s span) bool { return s.Field == nameField })
}

// shortestUnique is the length from which a random text is not found by chance.
const shortestUnique = 8

// pass is one render.
type pass struct {
	Output
	invocations map[callID]*invocation
	values      map[callID]Value
	order       []callID
	listings    []listing
}

// run renders once. lookedUp may alter a Secret before the chart sees it.
func (r *replayer) run(supply func(callID, *invocation) (Value, error), lookedUp func(*manifest.Object)) (pass, error) {
	p := pass{invocations: map[callID]*invocation{}, values: map[callID]Value{}}
	counts := map[string]int{}
	funcs := functions(func(in *invocation) (Value, error) {
		counts[in.name]++
		id := callID{in.name, counts[in.name]}
		value, err := supply(id, in)
		p.invocations[id], p.values[id], p.order = in, value, append(p.order, id)
		return value, err
	}, r.layouts)
	addListings(funcs, r.Release, r.orders, func(l listing) { p.listings = append(p.listings, l) })
	var err error
	p.Output, err = r.Render(funcs, lookedUp)
	return p, err
}

// probe is the first render, in which every call gets a stand-in.
func (r *replayer) probe() (err error) {
	r.first, err = r.run(func(_ callID, in *invocation) (Value, error) { return in.standIn() }, func(secret *manifest.Object) {
		r.lookedUp = append(r.lookedUp, manifest.KeyOf(secret))
	})
	r.calls = nil
	for _, id := range r.first.order {
		c := &call{invocation: r.first.invocations[id], id: id, first: r.first.values[id], ofCarried: r.ofListings[id]}
		r.calls, r.byID[id] = append(r.calls, c), c
	}
	r.findRememberedDigests()
	return err
}

// vary renders with the given values, and with the first render's for all other calls.
func (r *replayer) vary(values map[callID]Value, lookedUp func(*manifest.Object)) (pass, error) {
	return r.run(func(id callID, in *invocation) (Value, error) {
		if value, varied := values[id]; varied {
			return value, nil
		}
		if c := r.byID[id]; c != nil {
			return c.first, nil
		}
		return in.standIn()
	}, lookedUp)
}

// texts returns every field of a render. An object goes by its position in its template, since its name may vary.
func (r *replayer) texts(out Output) map[Place]string {
	texts := map[Place]string{}
	for _, object := range out.Objects {
		at, known := r.locations[object.ID]
		if !known {
			continue
		}
		for field, text := range FieldsOf(object.Object) {
			if !at.Overridden[field] || field == nameField {
				texts[Place{at.Key, field}] = text
			}
		}
	}
	return texts
}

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
		value := string(c.first.Text)
		if c.name == "randInt" { // its digits may be part of another number
			value = ""
		}
		for _, place := range r.places {
			shown := slices.ContainsFunc(c.spans, func(s span) bool { return s.Place == place })
			if is, differs := changed[place]; differs && !shown {
				c.spans = append(c.spans, differences(place, r.text[place], is, value)...)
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

// differences are the spans in which two versions of a field differ, line by line. value is the generated value
// that makes the difference, or "" if it is not to be looked for.
func differences(place Place, was, is, value string) (spans []span) {
	before, after := strings.Split(was, "\n"), strings.Split(is, "\n")
	if len(before) != len(after) {
		before, after = []string{was}, []string{is}
	}
	offset := 0
	for i, line := range before {
		if line != after[i] && line != "" {
			s := difference(line, after[i], value)
			s.Place, s.start, s.end = place, s.start+offset, s.end+offset
			spans = append(spans, s)
		}
		offset += len(line) + 1
	}
	return spans
}

// difference takes in whole words, since two random values may start or end alike by chance.
func difference(was, is, value string) span {
	start, tail := 0, 0
	for start < min(len(was), len(is)) && was[start] == is[start] {
		start++
	}
	for tail < min(len(was), len(is))-start && was[len(was)-1-tail] == is[len(is)-1-tail] {
		tail++
	}
	end := len(was) - tail
	for _, shown := range []string{value, strings.ToLower(value), strings.ToUpper(value)} {
		f := transformed
		if shown == value {
			f = verbatim
		}
		for at := max(0, end-len(shown)); at <= start && shown != ""; at++ {
			if strings.HasPrefix(was[at:], shown) {
				return span{start: at, end: at + len(shown), form: f}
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

// findCarried finds the values that the chart reads from its own live Secrets and writes back.
func (r *replayer) findCarried() {
	standIns := map[Place]string{}
	for _, place := range r.places {
		if text := r.text[place]; slices.Contains(r.lookedUp, place.Object) && strings.HasPrefix(place.Field, "data.") && text != "" {
			standIns[place] = standInFor(text)
		}
	}
	if len(standIns) == 0 {
		return
	}
	varied, err := r.vary(nil, func(secret *manifest.Object) {
		key := manifest.KeyOf(secret)
		secret.Object = rewrite(secret, func(field, text string) string {
			if place := (Place{key, field}); standIns[place] != "" && r.text[place] == text {
				return standIns[place]
			}
			return text
		}).Object
	})
	if err != nil {
		return // the chart checks what it finds, so its own rules keep those values
	}
	texts := r.texts(varied.Output)
	for _, place := range r.places {
		if standIns[place] == "" || texts[place] != standIns[place] {
			continue
		}
		var draw Draw
		for _, other := range r.places {
			if strings.Contains(texts[other], standIns[place]) {
				draw.Landed = append(draw.Landed, Landing{other, strings.TrimSuffix(r.text[place], "\n")})
			}
		}
		r.carried = append(r.carried, draw)
	}
	for _, c := range r.changedDigests(varied) {
		c.ofCarried = c.ofCarried || len(r.carried) > 0
	}
}

// standInFor returns another text that a chart will take for the same sort of thing.
func standInFor(text string) string {
	if parseCertificate(text) != nil {
		value, _ := sprigCertificate("genCAWithKey", "stand-in", 1, quickKey()) // the arguments are valid
		return string(value.Text)
	}
	if pemBlock.MatchString(text) {
		return quickKey()
	}
	return alphanumeric(max(len(text)/4*4, 16)) // which is also valid base64
}

// numberTries is how often a number that seems to show nowhere is varied again. Two numbers often give the same
// output, as they do with mod.
const numberTries = 24

// trace finds every call's spans.
func (r *replayer) trace() {
	r.text = r.texts(r.first.Output)
	r.places = slices.SortedFunc(maps.Keys(r.text), comparePlaces)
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

// findRememberedDigests marks the digests that were adopted for this very input, whatever made them count then.
func (r *replayer) findRememberedDigests() {
	for _, c := range r.callsThat(func(c *call) bool { return !c.isGenerated() }) {
		exact := hash(c.args)
		c.ofCarried = slices.ContainsFunc(r.Memory.Draws, func(d Draw) bool { return d.Func == c.name && d.Exact == exact })
	}
}

func (r *replayer) callsThat(pick func(*call) bool) []*call {
	return slices.DeleteFunc(slices.Clone(r.calls), func(c *call) bool { return !pick(c) })
}

// findConsumers ties each value that shows nowhere to the calls that take it and whose own values count.
func (r *replayer) findConsumers() {
	hidden := r.callsThat(func(c *call) bool { return len(c.spans) == 0 && c.isGenerated() })
	takers := r.callsThat(func(c *call) bool {
		return c.isGenerated() && (c.kind != plain || c.name == "shuffle") && c.kind != clock
	})
	args := map[*call]string{}
	for _, taker := range takers {
		args[taker] = fmt.Sprint(taker.args...)
	}
	var transformed []*call
	for _, c := range hidden {
		value, encoded := strings.TrimSpace(string(c.first.Text)), encode(string(c.first.Text))
		for _, taker := range takers {
			if len(value) >= shortestUnique && (strings.Contains(args[taker], value) || strings.Contains(args[taker], encoded)) {
				c.consumers = append(c.consumers, taker)
			}
		}
		if len(c.consumers) == 0 {
			transformed = append(transformed, c)
		}
	}
	if len(takers) > 0 {
		r.findTakers(transformed, takers)
	}
	for _, c := range slices.Backward(hidden) {
		c.consumers = slices.DeleteFunc(c.consumers, func(taker *call) bool { return len(taker.spans)+len(taker.consumers) == 0 })
	}
}

// findTakers varies the group's values and sees whose arguments change, halving the group as findTransformed does.
func (r *replayer) findTakers(group, takers []*call) {
	if len(group) == 0 {
		return
	}
	values := map[callID]Value{}
	for _, c := range group {
		values[c.id] = c.another(c.first)
	}
	varied, _ := r.vary(values, nil) // the calls up to a failure still count
	changed := slices.DeleteFunc(slices.Clone(takers), func(taker *call) bool {
		in := varied.invocations[taker.id]
		return in == nil || hash(in.args) == hash(taker.args)
	})
	if len(group) == 1 {
		group[0].consumers = changed
	} else if len(changed) > 0 {
		r.findTakers(group[:len(group)/2], changed)
		r.findTakers(group[len(group)/2:], changed)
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
