package replay

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Place is one field of one object in the cluster.
type Place struct {
	Object manifest.Key `json:"object"`
	Field  string       `json:"field"`
}

func (p Place) String() string { return p.Object.String() + " " + p.Field }

func (p Place) isAnnotation() bool { return strings.Contains(p.Field, "metadata.annotations.") }

func (p Place) isSecretData() bool {
	return p.Object.Is(manifest.Secret) && strings.HasPrefix(p.Field, "data.")
}

// Value is what a function returned. Only a certificate has a Key.
type Value struct {
	Text Bytes `json:"text,omitempty"`
	Key  Bytes `json:"key,omitempty"`
}

// Bytes is a string that is stored as base64, since JSON would alter one that is not UTF-8.
type Bytes string

// MarshalText encodes b as base64.
func (b Bytes) MarshalText() ([]byte, error) { return []byte(encode(string(b))), nil }

// UnmarshalText decodes base64. A checksum around the stored data guards against other input.
func (b *Bytes) UnmarshalText(text []byte) error {
	decoded, _ := decode(string(text))
	*b = Bytes(decoded)
	return nil
}

// Draw is the value that one call was given, and where that ended up.
type Draw struct {
	// Func is "" for a value whose call is not known, as when the chart itself carries it over with lookup.
	Func string `json:"func,omitempty"`
	// Args is a hash of the arguments without the generated values in them, and Exact is one with those values.
	Args  string `json:"args,omitempty"`
	Exact string `json:"exact,omitempty"`
	// Part counts the earlier calls that went into the same word.
	Part int `json:"part,omitempty"`
	Value
	Landed []Landing `json:"landed,omitempty"`
	// Inputs are the draws that show nowhere but went into this one, such as the CA that signed a certificate.
	Inputs []Draw `json:"inputs,omitempty"`
	// Revision is set for a part of an object's name, which lasts for one revision of the release.
	Revision int `json:"revision,omitempty"`
}

// Landing is the text that a draw became in one field.
type Landing struct {
	Place
	Text string `json:"text"`
}

func (d *Draw) isSameCall(other *Draw) bool {
	return d.Func == other.Func && d.Exact == other.Exact && d.Part == other.Part
}

func (d *Draw) landedAt(place Place) bool {
	return slices.ContainsFunc(d.Landed, func(l Landing) bool { return l.Place == place })
}

// Copy is the fields of an object as it was last deployed, or as `down` found it.
type Copy struct {
	Object manifest.Key `json:"object"`
	Fields Fields       `json:"fields"`
}

// Usage is what tells the next deploy of a release that its values have moved.
type Usage struct {
	// Places are those in which it has generated values.
	Places []Place `json:"places,omitempty"`
	// Collections are the lists and maps in its values that may give the order of generated values with no names.
	Collections map[string][]string `json:"collections,omitempty"`
}

// Memory is what an app has to keep of its charts' generated values. Its methods return a new Memory.
type Memory struct {
	// Releases has those whose every generated value is among the draws.
	Releases map[string]Usage `json:"usage,omitempty"`
	// Draws has the oldest first. One that was replaced stays for a while, since a rollback or a failed deploy can
	// leave it live, and it must then not pass for a value that a person wrote.
	Draws []Draw `json:"draws,omitempty"`
	// Copies stand in for objects that are not live. They outlast their chart, whose volume may be used again.
	Copies []Copy `json:"copies,omitempty"`
	// Orders are those in which `keys` and `values` gave a release's keys before it was taken over.
	Orders map[string][]string `json:"orders,omitempty"`
}

// drawsPerPlace bounds how many replaced draws are kept.
const drawsPerPlace = 16

// IsZero reports whether there is nothing to keep.
func (m Memory) IsZero() bool { return len(m.Draws)+len(m.Copies)+len(m.Orders) == 0 }

// With returns m with what is newer on top of it.
func (m Memory) With(newer Memory) Memory {
	draws := slices.Clone(m.Draws)
	for _, draw := range newer.Draws {
		same := func(d Draw) bool { return reflect.DeepEqual(d, draw) }
		draws = append(slices.DeleteFunc(draws, same), draw)
	}
	copies := map[manifest.Key]Fields{}
	for _, c := range slices.Concat(m.Copies, newer.Copies) {
		copies[c.Object] = union(copies[c.Object], c.Fields)
	}
	merged := Memory{
		Releases: union(m.Releases, newer.Releases), Draws: withoutOldest(draws), Orders: union(m.Orders, newer.Orders),
	}
	for _, key := range slices.SortedFunc(maps.Keys(copies), manifest.Compare) {
		merged.Copies = append(merged.Copies, Copy{key, copies[key]})
	}
	return merged
}

// union returns a new map, in which newer's entries win.
func union[M ~map[string]V, V any](older, newer M) M {
	merged := M{}
	maps.Copy(merged, older)
	maps.Copy(merged, newer)
	return merged
}

// withoutOldest is strict only where each deploy may add a draw. One file of passwords may hold hundreds at a time.
func withoutOldest(draws []Draw) (kept []Draw) {
	const generous = 64 * drawsPerPlace
	count := map[Place]int{}
	for _, draw := range slices.Backward(draws) {
		needed := false
		for _, landing := range draw.Landed {
			count[landing.Place]++
			limit := generous
			if landing.isAnnotation() || draw.Revision > 0 {
				limit = drawsPerPlace
			}
			needed = needed || count[landing.Place] <= limit
		}
		if needed {
			kept = append(kept, draw)
		}
	}
	slices.Reverse(kept)
	return kept
}

// Refreshed gives the copies their live values, which a person or a rollback may have changed.
func (m Memory) Refreshed(live manifest.Set) Memory {
	var newer Memory
	for _, c := range m.Copies {
		fields := FieldsOf(live[c.Object])
		maps.DeleteFunc(fields, func(field, text string) bool { return text == "" || c.Fields[field] == "" })
		newer.Copies = append(newer.Copies, Copy{c.Object, fields})
	}
	return m.With(newer)
}

// CopiesOf is a memory of whole objects, for when it is not known which of their fields were generated.
func CopiesOf(objects []*manifest.Object) Memory {
	var m Memory
	for _, object := range objects {
		m.Copies = append(m.Copies, Copy{manifest.KeyOf(object), FieldsOf(object)})
	}
	return Memory{}.With(m)
}

// Holds reports whether the copies have a landing's text, which they do not once it has been replaced.
func (m Memory) Holds(l Landing) bool { return strings.Contains(m.Text(l.Place), l.Text) }

// Text returns a field as it was last deployed, or "".
func (m Memory) Text(place Place) string { return m.copyOf(place.Object)[place.Field] }

// Secrets makes Secrets that have only the doubted keys, with the values that those last had.
func (m Memory) Secrets(doubts []Doubt) manifest.Set {
	data := map[manifest.Key]map[string]string{}
	for _, doubt := range doubts {
		if text := m.Text(doubt.Place); doubt.isSecretData() && text != "" {
			data[doubt.Object] = union(data[doubt.Object], map[string]string{strings.TrimPrefix(doubt.Field, "data."): text})
		}
	}
	secrets := manifest.Set{}
	for key, values := range data {
		secrets[key] = manifest.NewSecret(key.Namespace, key.Name, values)
	}
	return secrets
}

func (m Memory) copyOf(key manifest.Key) Fields {
	for _, c := range m.Copies {
		if c.Object == key {
			return c.Fields
		}
	}
	// Version 1 of the store gave the app's namespace to objects of kinds that have none.
	for _, c := range m.Copies {
		c.Object.Namespace = ""
		if c.Object == key {
			return c.Fields
		}
	}
	return nil
}

// drawsAt lists the draws that have landed in a place, newest first.
func (m Memory) drawsAt(place Place) (draws []*Draw) {
	for i := range slices.Backward(m.Draws) {
		if m.Draws[i].landedAt(place) {
			draws = append(draws, &m.Draws[i])
		}
	}
	return draws
}

// drawsOf lists the draws that became this text in a place, newest first.
func (m Memory) drawsOf(place Place, text string) []*Draw {
	return slices.DeleteFunc(m.drawsAt(place), func(d *Draw) bool {
		return !slices.Contains(d.Landed, Landing{place, text})
	})
}

// textsAt lists what the draws became in a place.
func (m Memory) textsAt(place Place) (texts []string) {
	for _, draw := range m.drawsAt(place) {
		for _, landing := range draw.Landed {
			if landing.Place == place && !slices.Contains(texts, landing.Text) {
				texts = append(texts, landing.Text)
			}
		}
	}
	return texts
}

// Certificates lists the live certificates that charts have generated.
func (m Memory) Certificates(live manifest.Set) (expiries []Expiry) {
	for _, c := range m.Copies {
		fields := FieldsOf(live[c.Object])
		maps.DeleteFunc(fields, func(field, _ string) bool {
			return len(m.Draws) > 0 && len(m.drawsAt(Place{c.Object, field})) == 0
		})
		expiries = append(expiries, Expiries(Copy{c.Object, fields})...)
	}
	// Version 1 of the store has no draws, so only a certificate's looks tell that the values have not given it.
	return slices.DeleteFunc(expiries, func(e Expiry) bool { return len(m.Draws) == 0 && !e.madeByChart })
}
