package replay

import (
	"cmp"
	"slices"
)

// result notes where each value has landed in the last render.
func (r *replayer) result(a attempt, texts map[Place]string) Result {
	result := Result{Output: a.Output}
	keep := func(place Place) {
		result.Memory.Copies = append(result.Memory.Copies, Copy{place.Object, Fields{place.Field: texts[place]}})
	}
	for _, c := range r.calls {
		draw, drawn := a.draws[c]
		if !drawn || len(c.spans) == 0 {
			continue
		}
		draw.Inputs = r.inputsOf(c, a)
		if c.namesObject() {
			draw.Revision = r.Revision
			if a.sources[c] == remembered {
				draw.Revision = c.draws[0].Revision
			}
		}
		forms := []string{string(draw.Text), encode(string(draw.Text)), encode(string(draw.Key))}
		forms = slices.DeleteFunc(forms, func(text string) bool { return text == "" || len(text) > longestSearched })
		for _, s := range c.spans {
			if found, ok := r.layoutOf(s.Place).read(s, texts[s.Place], forms); ok {
				draw.Landed = append(draw.Landed, Landing{s.Place, found.text})
			}
			keep(s.Place)
		}
		if a.sources[c] == generated && c.isPrecious(c.spans[0].Place) && !c.namesObject() {
			result.New = append(result.New, c.spans[0].Place)
		}
		result.Memory.Draws = append(result.Memory.Draws, draw)
	}
	draws, derived := slices.Concat(result.Memory.Draws, r.carried), r.derivedFromRotated(a, texts)
	result.Usage = r.usage(draws)
	result.Memory.Draws = slices.Concat(r.predecessors(draws, texts), derived, draws)
	hasDraws := map[Place]bool{}
	for _, draw := range slices.Concat(r.Memory.Draws, derived) {
		for _, l := range draw.Landed {
			hasDraws[l.Place] = true
		}
	}
	// A password that the values give today may be left to the chart to generate tomorrow. And where the values now
	// give what used to be generated, a rollback must not take that for a person's change.
	for _, place := range r.places {
		if (place.isSecretData() || hasDraws[place]) && texts[place] != "" {
			keep(place)
		}
	}
	result.Memory.Orders = r.adopted
	result.Memory = Memory{}.With(result.Memory)
	return result
}

func (r *replayer) usage(draws []Draw) (usage Usage) {
	for _, place := range r.places {
		if place.isLasting() && slices.ContainsFunc(draws, func(d Draw) bool { return d.landedAt(place) }) {
			usage.Places = append(usage.Places, place)
			if length := r.layoutOf(place).listLength(); length > 1 {
				usage.Collections = union(usage.Collections, collections("", r.first.Values, length))
			}
		}
	}
	return usage
}

// derivedFromRotated makes draws of what the chart derives from a value that a person has changed, such as its
// digest, both as it was and as it is. A rollback keeps the changed value, and must keep those with it.
func (r *replayer) derivedFromRotated(a attempt, texts map[Place]string) (draws []Draw) {
	earlier := map[callID]Value{}
	for _, c := range r.calls {
		if a.sources[c] == guessed && len(c.replaced) > 0 && c.replaced[0].Text != "" {
			earlier[c.id] = c.replaced[0].Value
		}
	}
	if len(earlier) == 0 {
		return nil
	}
	before, err := r.run(func(id callID, in *invocation) (Value, error) {
		if c := r.byID[id]; c == nil || !c.isGenerated() {
			return in.generate()
		}
		return cmp.Or(earlier[id], a.values[id]), nil
	}, nil)
	if err != nil {
		return nil // no release can have had those values with this chart
	}
	textsBefore := r.texts(before.Output)
	for _, place := range r.places {
		was, is := textsBefore[place], texts[place]
		if was == is || len(r.layoutOf(place).spans) > 0 {
			continue
		}
		for _, versions := range [][2]string{{was, is}, {is, was}} {
			for _, s := range differences(place, versions[0], versions[1], change{}) {
				draws = append(draws, Draw{Landed: []Landing{{place, versions[0][s.start:s.end]}}})
			}
		}
	}
	return draws
}

// predecessors makes draws of the stored values that were rotated before any draw was stored for their field, as
// under an earlier shipit. A rollback then knows them for generated ones.
func (r *replayer) predecessors(draws []Draw, texts map[Place]string) (earlier []Draw) {
	for _, draw := range draws {
		for _, l := range draw.Landed {
			was := r.Memory.Text(l.Place)
			if was != "" && was != l.Text && texts[l.Place] == l.Text && len(r.Memory.drawsAt(l.Place)) == 0 {
				earlier = append(earlier, Draw{Landed: []Landing{{l.Place, was}}})
			}
		}
	}
	return earlier
}

// longestSearched keeps a large value out of regular expressions. Its length finds it as well.
const longestSearched = 16 << 10

// inputsOf lists the hidden values that have gone into a call, directly or not.
func (r *replayer) inputsOf(c *call, a attempt) (inputs []Draw) {
	var feeds func(input *call) bool
	feeds = func(input *call) bool {
		return slices.Contains(input.consumers, c) || slices.ContainsFunc(input.consumers, feeds)
	}
	for _, input := range r.callsThat(feeds) {
		if draw, drawn := a.draws[input]; drawn {
			inputs = append(inputs, draw)
		}
	}
	return inputs
}
