package replay

import (
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// result notes where each value has landed in the last render.
func (r *replayer) result(a attempt, texts map[Place]string) Result {
	result := Result{Output: a.Output}
	copies := map[manifest.Key]Fields{}
	keep := func(place Place) {
		if copies[place.Object] == nil {
			copies[place.Object] = Fields{}
		}
		copies[place.Object][place.Field] = texts[place]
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
	draws := slices.Concat(result.Memory.Draws, r.carried)
	result.Memory.Draws = slices.Concat(r.predecessors(draws, texts), draws)
	// A password that the values give today may be left to the chart to generate tomorrow.
	for _, place := range r.places {
		if place.Object.Is(manifest.Secret) && strings.HasPrefix(place.Field, "data.") && texts[place] != "" {
			keep(place)
		}
	}
	for key, fields := range copies {
		result.Memory.Copies = append(result.Memory.Copies, Copy{key, fields})
	}
	result.Memory.Orders = r.adopted
	result.Memory = Memory{}.With(result.Memory)
	return result
}

// predecessors makes draws of the stored values that were rotated before any draw was stored for their field, as
// under an earlier shipit. A rollback then knows them for generated ones.
func (r *replayer) predecessors(draws []Draw, texts map[Place]string) (earlier []Draw) {
	for _, draw := range draws {
		for _, l := range draw.Landed {
			was := r.Memory.copyOf(l.Object)[l.Field]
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
