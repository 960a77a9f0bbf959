package config

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"
)

// decoder fills spec types from checked values. It continues after an error, and keeps the first one.
type decoder struct {
	expander *expander
	// vars is the key of that name, or nil.
	vars    *value
	unknown []Unknown
	fault   *Error
}

// decode fills out from v, which is at key. With raw, text is not expanded.
func (d *decoder) decode(v *value, out reflect.Value, key []string, raw bool) {
	t := out.Type()
	switch {
	case isScalar(t):
		out.Set(reflect.ValueOf(d.scalar(v, key, raw)).Convert(t))
	case t.Kind() == reflect.Slice:
		for _, item := range v.items {
			element := reflect.New(t.Elem()).Elem()
			d.decode(item, element, key, raw)
			out.Set(reflect.Append(out, element))
		}
	case t.Kind() == reflect.Map && v.kind == mapping:
		out.Set(reflect.MakeMap(t))
		for _, e := range v.entries {
			element := reflect.New(t.Elem()).Elem()
			d.decode(e.value, element, append(slices.Clip(key), e.key), raw)
			out.SetMapIndex(reflect.ValueOf(e.key), element)
		}
	case t.Kind() == reflect.Struct:
		d.decodeStruct(v, out, key, raw)
	}
}

func (d *decoder) scalar(v *value, key []string, raw bool) text {
	content := text{Line: v.line, Set: v.kind == scalar, Quoted: v.quoted && !strings.Contains(v.text, "${")}
	if content.Set {
		content.Value = v.text
	}
	if raw {
		return content
	}
	expanded, err := d.expander.expand(content.Value, 0)
	if err == nil {
		content.Value = expanded
		return content
	}
	unknown := Unknown{Key: key, Err: faultf(v.line, "%v", err)}
	if unset, ok := errors.AsType[*unsetError](err); !ok {
		d.fault = cmp.Or(d.fault, unknown.Err)
	} else if d.vars.get(unset.name) != nil {
		unknown.Err.Msg += "; vars and varsFile reach the manifests and values files, and no key of deploy.yaml"
	}
	d.unknown = append(d.unknown, unknown)
	content.Value, content.Unknown = "", unknown.Err
	return content
}

func (d *decoder) decodeStruct(v *value, out reflect.Value, key []string, raw bool) {
	if line := out.FieldByName("Line"); line.IsValid() {
		line.SetInt(int64(v.line))
	}
	for _, f := range fieldsOf(out.Type()) {
		child := v.get(f.key)
		if child == nil {
			continue
		}
		target := out.FieldByIndex(f.Index)
		d.decode(child, target, append(slices.Clip(key), f.key), raw || f.has("raw"))
		if !f.has("enum") {
			continue
		}
		allowed := strings.Split(f.Tag.Get("enum"), ",")
		if got := target.Interface().(text).Value; got != "" && !slices.Contains(allowed, got) {
			d.fault = cmp.Or(d.fault, faultf(child.line, "%s cannot be %q%s\n  use one of %s", f.key, got, caseNote(got, allowed), strings.Join(allowed, ", ")))
		}
	}
}

func caseNote(got string, allowed []string) string {
	if slices.ContainsFunc(allowed, func(s string) bool { return strings.EqualFold(s, got) }) {
		return ": the letter case is wrong"
	}
	return ""
}
