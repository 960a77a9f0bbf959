package config

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/agext/levenshtein"
)

var (
	textType        = reflect.TypeFor[text]()
	integerType     = reflect.TypeFor[integer]()
	durationType    = reflect.TypeFor[duration]()
	booleanType     = reflect.TypeFor[boolean]()
	pathsType       = reflect.TypeFor[paths]()
	variablesType   = reflect.TypeFor[variables]()
	varSpecsType    = reflect.TypeFor[varSpecs]()
	varType         = reflect.TypeFor[varSpec]()
	secretKeysType  = reflect.TypeFor[secretKeys]()
	secretKeyType   = reflect.TypeFor[secretKeySpec]()
	buildSecretType = reflect.TypeFor[buildSecretSpec]()
	taskType        = reflect.TypeFor[taskSpec]()
)

func isScalar(t reflect.Type) bool {
	return t == textType || t == integerType || t == durationType || t == booleanType
}

// mayBeListed reports whether a mapping may be written as a list of NAME or NAME=value.
func mayBeListed(t reflect.Type) bool {
	return t == variablesType || t == varSpecsType || t == secretKeysType
}

// field is a key of a spec type.
type field struct {
	reflect.StructField
	key string
}

func (f field) has(tag string) bool {
	_, ok := f.Tag.Lookup(tag)
	return ok
}

func fieldsOf(t reflect.Type) []field {
	var fields []field
	for _, f := range reflect.VisibleFields(t) {
		if key := f.Tag.Get("key"); key != "" {
			fields = append(fields, field{f, key})
		}
	}
	return fields
}

// check validates v against the spec type t. It rewrites short forms as long ones and drops x- keys,
// so that merging and decoding need to handle only one form. path names v in errors.
func check(v *value, t reflect.Type, path string) *Error {
	if v.kind == null {
		return nil
	}
	if err := expandShortForm(v, t, path); err != nil {
		return err
	}
	switch {
	case isScalar(t):
		return expect(v, scalar, path)
	case t.Kind() == reflect.Slice:
		return checkList(v, t.Elem(), path)
	}
	if err := expect(v, mapping, path); err != nil {
		return err
	}
	v.whole = v.whole || t == secretKeyType || t == buildSecretType || t == taskType || t == varType // their keys exclude each other
	var kept []entry
	for _, e := range v.entries {
		// Where the user chooses the names, x-ray may be a real one, so an x- key is skipped only if it has an anchor.
		if strings.HasPrefix(e.key, "x-") && (t.Kind() == reflect.Struct || e.anchored) {
			continue
		}
		child, err := childType(t, e, path)
		if err != nil {
			return err
		}
		if err := check(e.value, child, strings.TrimPrefix(path+"."+printable(e.key), ".")); err != nil {
			return err
		}
		if e.value.kind != scalar {
			e.value.line = e.line // a block starts on the line after its key
		}
		kept = append(kept, e)
	}
	v.entries = kept
	return nil
}

func checkList(v *value, item reflect.Type, path string) *Error {
	if err := expect(v, list, path); err != nil {
		return err
	}
	for i, child := range v.items {
		if child.kind == null && child.text == "" {
			return faultf(child.line, "%s has an empty item", path)
		}
		if child.kind == null { // as in [echo, null]
			child.kind = scalar
		}
		if err := check(child, item, fmt.Sprintf("%s[%d]", path, i)); err != nil {
			return err
		}
	}
	return nil
}

func expandShortForm(v *value, t reflect.Type, path string) *Error {
	if v.kind == scalar && t.Kind() == reflect.Struct {
		short := *v
		for _, f := range fieldsOf(t) {
			if t != taskType && t != varType && strings.HasPrefix(short.text, f.key+":") { // those two may begin with any text
				return faultf(v.line, "%s needs a plain space after its colon", f.key)
			}
			if f.has("short") {
				*v = *single(f.key, short.text, short.line)
			}
		}
	}
	if v.kind == scalar && t == pathsType {
		only := *v
		*v = value{kind: list, line: only.line, items: []*value{&only}}
	}
	if v.kind != list || !mayBeListed(t) {
		return nil
	}
	if err := checkList(v, textType, path); err != nil {
		return err
	}
	long := value{kind: mapping, line: v.line, whole: true}
	seen := map[string]bool{}
	for _, item := range v.items {
		name, content, assigned := strings.Cut(item.text, "=")
		e := entry{key: name, line: item.line, value: &value{line: item.line}}
		if assigned {
			e.value.kind, e.value.text = scalar, content
		}
		if seen[name] {
			return faultf(item.line, "duplicate key %q in %s", name, path)
		}
		seen[name] = true
		long.entries = append(long.entries, e)
	}
	*v = long
	return nil
}

func single(key, text string, line int) *value {
	return &value{kind: mapping, line: line, entries: []entry{{key: key, line: line, value: &value{kind: scalar, line: line, text: text}}}}
}

func expect(v *value, want kind, path string) *Error {
	if v.kind == want {
		return nil
	}
	if path == "" {
		path = "the file"
	}
	advice := map[kind]string{
		scalar:  "put quotes around text that holds a colon and a space, or starts with { or [",
		list:    "write [a, b], or start each item's line with a hyphen",
		mapping: "write key: value, with a space after the colon and no hyphen before the key",
	}
	return faultf(v.line, "%s must be %s, not %s\n  %s", path, want, v.kind, advice[want])
}

func childType(t reflect.Type, e entry, path string) (reflect.Type, *Error) {
	if t.Kind() == reflect.Map {
		return t.Elem(), nil
	}
	var known []string
	for _, f := range fieldsOf(t) {
		if f.key == e.key {
			return f.Type, nil
		}
		known = append(known, f.key)
	}
	unknown := fmt.Sprintf("unknown key %q", e.key)
	if path != "" {
		unknown += " in " + path
	}
	best, near := nearest(e.key, known)
	switch {
	case strings.EqualFold(best, e.key):
		return nil, faultf(e.line, "%s: the letter case is wrong\n  did you mean %q?", unknown, best)
	case strings.Contains(e.key, "\u00a0"):
		return nil, faultf(e.line, "%s: the line has a non-breaking space\n  replace it with a plain one", unknown)
	case near:
		return nil, faultf(e.line, "%s\n  did you mean %q?", unknown, best)
	}
	return nil, faultf(e.line, "%s\n  the nearest is %q; the keys here are %s", unknown, best, strings.Join(known, ", "))
}

// nearest returns the candidate most like word, and whether a typo could explain the difference.
func nearest(word string, candidates []string) (best string, near bool) {
	word = strings.ToLower(word)
	least := 0
	for _, candidate := range candidates {
		lower := strings.ToLower(candidate)
		distance := levenshtein.Distance(word, lower, nil)
		if len(word) > 3 && strings.Contains(lower, word) {
			distance = min(distance, 2)
		}
		if best == "" || distance < least {
			best, least = candidate, distance
		}
	}
	return best, best != "" && least <= max(2, len(best)/3)
}

// printable quotes a key that could disturb a terminal.
func printable(key string) string {
	if quoted := fmt.Sprintf("%q", key); quoted[1:len(quoted)-1] != key {
		return quoted
	}
	return key
}
