package replay

import (
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// KeepLive returns the objects of an earlier release, with the live values in the place of the generated ones that
// have been rotated or renewed since. It is for a rollback and for --only, which have no chart of that release to render.
// A value that changed because its call's arguments did goes back with the rest of the release.
func (m Memory) KeepLive(objects []*manifest.Object, live manifest.Set) []*manifest.Object {
	// The memory lacks the release's values if it was damaged since, and has been written anew.
	m = m.WithRotated(manifest.SetOf(objects))
	type landing struct {
		Landing
		hasLive bool
	}
	var landings []landing
	successors, byField := map[string]string{}, map[Landing]string{}
	for _, object := range objects {
		key := manifest.KeyOf(object)
		if m.copyOf(key) == nil {
			continue
		}
		liveFields := FieldsOf(live[key])
		if liveFields == nil {
			liveFields = m.copyOf(key)
		}
		for field, text := range FieldsOf(object) {
			place := Place{key, field}
			l := m.recordedLayout(place, text)
			for _, s := range l.spans {
				was := Landing{place, text[s.start:s.end]}
				found, ok := l.read(s, liveFields[field], m.textsAt(place))
				landings = append(landings, landing{was, ok})
				if ok && found.text != was.Text && m.succeeds(was, found.text) {
					successors[was.Text], byField[was] = found.text, found.text
				}
			}
		}
	}
	replacements := map[Place][]string{}
	for _, l := range landings {
		successor := byField[l.Landing]
		if !l.hasLive {
			successor = successors[l.Text]
		}
		if successor != "" {
			replacements[l.Place] = append(replacements[l.Place], l.Text, successor)
		}
	}
	objects = slices.Clone(objects)
	for i, object := range objects {
		key := manifest.KeyOf(object)
		for place, pairs := range replacements {
			if place.Object == key {
				objects[i] = rewrite(objects[i], func(field, text string) string {
					if field != place.Field {
						return text
					}
					return strings.NewReplacer(pairs...).Replace(text)
				})
			}
		}
	}
	return objects
}

// WithRotated adds the values that somebody has written in the place of generated ones. A rollback records those
// in its release, and a later one must know them.
func (m Memory) WithRotated(live manifest.Set) Memory {
	var rotated Memory
	for _, c := range m.Copies {
		liveFields := FieldsOf(live[c.Object])
		for _, field := range slices.Sorted(maps.Keys(c.Fields)) {
			place := Place{c.Object, field}
			l := m.recordedLayout(place, c.Fields[field])
			for _, s := range l.spans {
				found, ok := l.read(s, liveFields[field], m.textsAt(place))
				if ok && len(m.drawsAt(place)) > 0 && len(m.drawsOf(place, found.text)) == 0 {
					rotated.Draws = append(rotated.Draws, Draw{Landed: []Landing{{place, found.text}}})
				}
			}
		}
	}
	return m.With(rotated)
}

// recordedLayout finds the remembered values in a field.
func (m Memory) recordedLayout(place Place, text string) layout {
	l, known := layout{text: text}, m.textsAt(place)
	// Without draws, as an earlier shipit stored it, any value of a Secret that is as it was last deployed may be generated.
	if len(m.Draws) == 0 && place.isSecretData() {
		known = []string{m.Text(place)}
	}
	for _, value := range known {
		if len(value) < shortestUnique && value != strings.TrimSpace(text) {
			continue
		}
		for _, at := range occurrences(text, value) {
			s := span{Place: place, start: at, end: at + len(value)}
			if pemBlock.FindString(value) == value {
				s.form = inPEM
			}
			if !l.isGenerated(s.start) && !l.isGenerated(s.end-1) {
				l.spans = append(l.spans, s)
			}
		}
	}
	slices.SortFunc(l.spans, func(a, b span) int { return a.start - b.start })
	return l
}

// succeeds reports whether a live text has replaced a recorded one through no change of the chart or its values.
func (m Memory) succeeds(recorded Landing, live string) bool {
	newer := m.drawsOf(recorded.Place, live)
	if len(newer) == 0 { // a person wrote it, unless a deploy did because the values give it
		return !m.Holds(Landing{recorded.Place, live})
	}
	return slices.ContainsFunc(m.drawsOf(recorded.Place, recorded.Text), func(old *Draw) bool {
		return slices.ContainsFunc(newer, func(d *Draw) bool {
			return d.Func == "" || old.Func == "" || d.Func == old.Func && d.Args == old.Args
		})
	})
}
