package skaffold

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Key is a key or a list item of a file. It records whether the conversion has used it, so that a key which no code
// knows is reported like any other that was not carried over.
type Key struct {
	file, path string
	line       int
	// name is the key's own name, or for the value of a patch the name of the key that it sets.
	name     string
	children []*Key
	used     bool
	marks    []string
}

// Mark records why the key, with all that is below it, is not carried over or not in full. k may be nil.
func (k *Key) Mark(format string, args ...any) {
	if reason := fmt.Sprintf(format, args...); k != nil && !slices.Contains(k.marks, reason) {
		k.marks = append(k.marks, reason)
	}
}

// Gap is a key that is not carried over, or not in full.
type Gap struct {
	File string
	Line int
	// Path is as in build.artifacts[0].docker.squash, and "" for a whole config.
	Path, Reason string
}

// gaps returns the marked keys, and the highest of those that were not used.
func (k *Key) gaps() (gaps []Gap) {
	for _, reason := range k.marks {
		gaps = append(gaps, Gap{k.file, k.line, k.path, reason})
	}
	if !k.used && len(gaps) == 0 {
		return []Gap{{k.file, k.line, k.path, reasonFor(k.name)}}
	}
	if k.used {
		for _, child := range k.children {
			gaps = append(gaps, child.gaps()...)
		}
	}
	return gaps
}

// node is a YAML value with its aliases expanded. Profiles copy and rearrange nodes, and each copy keeps its Key.
// A key counts as used once its value has been taken as the kind that it is. All methods accept a nil node.
type node struct {
	origin *Key
	kind   yaml.Kind
	value  string
	tag    string
	// names are the keys of a mapping, in the order of its children.
	names    []string
	children []*node
}

// newNode needs YAML whose aliases have been checked against the limits.
func newNode(source *yaml.Node, key *Key) *node {
	source = cmp.Or(source.Alias, source)
	n := &node{origin: key, kind: source.Kind, value: source.Value, tag: source.ShortTag()}
	add := func(value *yaml.Node, line int, name, path string) {
		child := &Key{file: key.file, line: line, name: name, path: strings.TrimPrefix(path, ".")}
		key.children, n.children = append(key.children, child), append(n.children, newNode(value, child))
	}
	if n.kind == yaml.SequenceNode {
		for i, item := range source.Content {
			add(item, item.Line, key.name, fmt.Sprintf("%s[%d]", key.path, i))
		}
	}
	for pair := range slices.Chunk(pairsOf(source), 2) {
		name := pair[0].Value
		n.names = append(n.names, name)
		add(pair[1], pair[0].Line, name, key.path+"."+name)
	}
	return n
}

// pairsOf returns a mapping's keys and values in turn, with those that it takes from others through <<.
func pairsOf(mapping *yaml.Node) (pairs []*yaml.Node) {
	mapping = cmp.Or(mapping.Alias, mapping)
	if mapping.Kind != yaml.MappingNode {
		return nil
	}
	var inherited []*yaml.Node
	taken := map[string]bool{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].ShortTag() != "!!merge" {
			pairs, taken[pair[0].Value] = append(pairs, pair...), true
		} else if pair[1].Kind == yaml.SequenceNode {
			for _, other := range pair[1].Content {
				inherited = append(inherited, pairsOf(other)...)
			}
		} else {
			inherited = append(inherited, pairsOf(pair[1])...)
		}
	}
	for pair := range slices.Chunk(inherited, 2) {
		if !taken[pair[0].Value] {
			pairs, taken[pair[0].Value] = append(pairs, pair...), true
		}
	}
	return pairs
}

func (n *node) key() *Key {
	if n == nil {
		return nil
	}
	return n.origin
}

func (n *node) mark(format string, args ...any) { n.key().Mark(format, args...) }

// drop marks a key that has been read and is left out, so that the keys below it are not reported as well.
func (n *node) drop(format string, args ...any) {
	n.mark(format, args...)
	n.useAll()
}

func (n *node) useAll() {
	if n != nil {
		n.origin.used = true
		for _, child := range n.children {
			child.useAll()
		}
	}
}

func (n *node) isNull() bool { return n == nil || n.tag == "!!null" }

// take reports whether the node is of a kind, and if so counts it as used. A null is used, and is of no kind.
func (n *node) take(kind yaml.Kind) bool {
	if n == nil || n.kind != kind && !n.isNull() {
		return false
	}
	n.origin.used = true
	return !n.isNull()
}

// get returns the value of the first of these keys that a mapping has. Later names are those of older versions.
func (n *node) get(names ...string) *node {
	if !n.take(yaml.MappingNode) {
		return nil
	}
	for _, name := range names {
		if at := slices.Index(n.names, name); at >= 0 && !n.children[at].isNull() {
			return n.children[at]
		} else if at >= 0 {
			n.children[at].origin.used = true
		}
	}
	return nil
}

func (n *node) text() string {
	if n.take(yaml.ScalarNode) {
		return n.value
	}
	return ""
}

func (n *node) isTrue() bool {
	return slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(n.text()))
}

func (n *node) items() []*node {
	if n.take(yaml.SequenceNode) {
		return n.children
	}
	return nil
}

func (n *node) texts() (texts []string) {
	for _, item := range n.items() {
		texts = append(texts, item.text())
	}
	return texts
}

// entries iterates over a mapping whose keys the user chooses.
func (n *node) entries(yield func(name string, value *node) bool) {
	if !n.take(yaml.MappingNode) {
		return
	}
	for i, name := range n.names {
		if !yield(name, n.children[i]) {
			return
		}
	}
}

// leaves calls visit with each scalar and each empty collection below a node, and with its path as Helm writes it.
func (n *node) leaves(path string, escape func(string) string, visit func(path string, leaf *node)) {
	if path != "" && len(n.children) == 0 {
		visit(path, n)
		return
	}
	for name, child := range n.entries {
		child.leaves(strings.TrimPrefix(path+"."+escape(name), "."), escape, visit)
	}
	if path != "" {
		for i, item := range n.items() {
			item.leaves(path+"["+strconv.Itoa(i)+"]", escape, visit)
		}
	}
}

// dir is the folder of the node's file.
func (n *node) dir() string { return filepath.Dir(n.origin.file) }
