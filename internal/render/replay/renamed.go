package replay

import (
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// This file finds the values that may have been renamed. A chart that drops one value and adds another from the same
// sort of call gives the same output as one that renames it, so neither the old value nor a new one is safe.

// doubtRenames raises a doubt about each new value that may be one which the release has dropped.
func (r *replayer) doubtRenames(a attempt, texts map[Place]string) {
	for _, c := range r.calls {
		draw, drawn := a.draws[c]
		at := slices.IndexFunc(c.spans, func(s span) bool { return s.isLasting() && c.isPrecious(s.Place) })
		if !drawn || at < 0 || a.sources[c] != generated || c.reading != nil || c.doubt != nil || c.renew {
			continue
		}
		for _, place := range r.formerPlaces() {
			if r.hasDropped(place, draw, texts) {
				c.doubt = &Doubt{c.spans[at].Place, "the chart drops " + place.String() +
					" and may only have renamed it; if so, copy the live value to the new name"}
			}
		}
	}
}

// isLasting is false where a value only tells objects or runs apart.
func (p Place) isLasting() bool {
	return !strings.HasPrefix(p.Field, "metadata.") && !strings.Contains(p.Field, ".metadata.") &&
		!p.Object.Is(manifest.Job, manifest.Pod)
}

// formerPlaces are those in which the release had generated values. If that is not known, as at a takeover, they are
// all the keys of the Secrets that have some now.
func (r *replayer) formerPlaces() (places []Place) {
	if r.Known {
		return r.Last.Places
	}
	for key, fields := range r.live {
		for field := range fields {
			if place := (Place{key, field}); place.isSecretData() {
				places = append(places, place)
			}
		}
	}
	return slices.SortedFunc(slices.Values(places), comparePlaces)
}

// hasDropped reports whether a place had a value that the output no longer has, and that this call could have made.
func (r *replayer) hasDropped(place Place, now Draw, texts map[Place]string) bool {
	text, _ := r.earlier(place)
	values := []string{text}
	if texts[place] != "" { // the field stays, so only a part of it can have gone
		values = slices.DeleteFunc(r.Memory.textsAt(place), func(value string) bool {
			return value == text || !strings.Contains(text, value)
		})
	}
	return slices.ContainsFunc(values, func(value string) bool {
		draws := r.Memory.drawsOf(place, value)
		if len(draws) == 0 { // a person has changed it, or it is a whole file
			draws = r.Memory.drawsAt(place)
		}
		draws = slices.DeleteFunc(draws, func(d *Draw) bool { return d.Func == "" })
		// The arguments of a call that takes hidden values cannot be compared.
		alike := len(draws) == 0 || slices.ContainsFunc(draws, func(d *Draw) bool {
			return d.Func == now.Func && (d.Args == now.Args || len(d.Inputs) > 0)
		})
		tied := slices.ContainsFunc(r.calls, func(c *call) bool {
			return slices.ContainsFunc(slices.Concat(c.draws, c.replaced), func(d *Draw) bool { return slices.Contains(draws, d) })
		})
		shown := slices.ContainsFunc(slices.Collect(maps.Values(texts)), func(other string) bool {
			return other == value || len(value) >= shortestUnique && strings.Contains(other, value)
		})
		return value != "" && alike && !tied && !shown
	})
}
