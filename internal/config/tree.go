package config

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Limits of deploy.yaml. The last three count the file as it is once its aliases are expanded.
const (
	maxFileSize = 256 << 10
	maxDepth    = 32
	maxValues   = 100_000
	maxText     = 4 << 20
)

type kind int

const (
	null kind = iota
	scalar
	list
	mapping
)

func (k kind) String() string {
	return [...]string{"nothing", "a single value", "a list", "a mapping"}[k]
}

// value is YAML with its aliases and merge keys expanded.
type value struct {
	kind    kind
	line    int
	text    string
	quoted  bool
	items   []*value
	entries []entry
	whole   bool // a mapping that an environment replaces instead of merging with
}

type entry struct {
	key      string
	line     int
	anchored bool
	value    *value
}

// get returns the value of a key, or nil. v may be nil.
func (v *value) get(key string) *value {
	if v != nil {
		for _, e := range v.entries {
			if e.key == key {
				return e.value
			}
		}
	}
	return nil
}

func (v *value) keys() []string {
	if v == nil {
		return nil
	}
	var keys []string
	for _, e := range v.entries {
		keys = append(keys, e.key)
	}
	slices.Sort(keys)
	return keys
}

// merged merges over into base and changes neither. A null removes what base has.
func merged(base, over *value) *value {
	if base.kind != mapping || over.kind != mapping || over.whole {
		return over
	}
	overrides := make(map[string]*value, len(over.entries))
	for _, e := range over.entries {
		overrides[e.key] = e.value
	}
	out := &value{kind: mapping, line: base.line}
	for _, e := range base.entries {
		if v, ok := overrides[e.key]; ok {
			delete(overrides, e.key)
			if v.kind == null {
				continue
			}
			e.value = merged(e.value, v)
		}
		out.entries = append(out.entries, e)
	}
	for _, e := range over.entries {
		if _, added := overrides[e.key]; added {
			out.entries = append(out.entries, e)
		}
	}
	return out
}

// flattener turns YAML nodes into values, within the limits.
type flattener struct {
	lines        []string
	values, text int
}

// hasTag also sees the lone ! of `run: ! grep`, which the parser drops without a trace.
func (f *flattener) hasTag(n *yaml.Node) bool {
	if n.Style&yaml.TaggedStyle != 0 {
		return !strings.HasPrefix(n.Tag, "!!") || n.Tag == "!!binary"
	}
	// Column counts characters, not bytes, so a line with non-ASCII text before the value is not checked.
	return n.Kind == yaml.ScalarNode && n.Line <= len(f.lines) && n.Column <= len(f.lines[n.Line-1]) &&
		strings.HasPrefix(f.lines[n.Line-1][n.Column-1:], "! ") && strings.HasSuffix(f.lines[n.Line-1][:n.Column-1], " ")
}

func (f *flattener) flatten(n *yaml.Node, depth int) (*value, *Error) {
	f.values++
	f.text += len(n.Value)
	switch {
	case depth > maxDepth:
		return nil, faultf(n.Line, "nested deeper than the limit of %d levels, or an alias refers to itself", maxDepth)
	case f.values > maxValues:
		return nil, faultf(n.Line, "with its aliases expanded, the file passes the limit of %d values", maxValues)
	case f.text > maxText:
		return nil, faultf(n.Line, "with its aliases expanded, the file passes the limit of %d MiB", maxText>>20)
	case f.hasTag(n):
		return nil, faultf(n.Line, "YAML tags are not supported\n  put quotes around a value that starts with !")
	}
	switch n.Kind {
	case yaml.AliasNode:
		return f.flatten(n.Alias, depth)
	case yaml.MappingNode:
		return f.mapping(n, depth)
	case yaml.SequenceNode:
		v := &value{kind: list, line: n.Line}
		for _, child := range n.Content {
			item, err := f.flatten(child, depth+1)
			if err != nil {
				return nil, err
			}
			v.items = append(v.items, item)
		}
		return v, nil
	}
	if n.Tag == "!!null" {
		return &value{line: n.Line, text: n.Value}, nil
	}
	return &value{kind: scalar, line: n.Line, text: n.Value, quoted: n.Style != 0 && n.Tag == "!!str"}, nil
}

func (f *flattener) mapping(n *yaml.Node, depth int) (*value, *Error) {
	v := &value{kind: mapping, line: n.Line}
	seen := map[string]int{}
	var inherited []*value
	for pair := range slices.Chunk(n.Content, 2) {
		key, err := f.flatten(pair[0], depth+1)
		if err != nil {
			return nil, err
		}
		child, err := f.flatten(pair[1], depth+1)
		if err != nil {
			return nil, err
		}
		line := pair[0].Line
		switch {
		case pair[0].Tag == "!!merge" && child.kind == list:
			inherited = append(inherited, child.items...)
		case pair[0].Tag == "!!merge":
			inherited = append(inherited, child)
		case key.kind == list || key.kind == mapping:
			return nil, faultf(line, "a key must be plain text\n  put quotes around a value that starts with { or [")
		case seen[key.text] != 0:
			return nil, faultf(line, "duplicate key %q: line %d has it already\n  remove one, or join the two", key.text, seen[key.text])
		default:
			seen[key.text] = line
			v.entries = append(v.entries, entry{key: key.text, line: line, anchored: pair[1].Anchor != "", value: child})
		}
	}
	for _, parent := range inherited {
		if parent.kind != mapping {
			return nil, faultf(parent.line, "<< merges mappings, and this is %s", parent.kind)
		}
		for _, e := range parent.entries {
			if seen[e.key] == 0 {
				seen[e.key] = e.line
				v.entries = append(v.entries, e)
			}
		}
	}
	return v, nil
}
