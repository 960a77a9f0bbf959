package replay

import (
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// This file renders the chart, and keeps track of the calls that it makes.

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

func (c *call) landsIn(key manifest.Key) bool {
	return slices.ContainsFunc(c.spans, func(s span) bool { return s.Object == key })
}
