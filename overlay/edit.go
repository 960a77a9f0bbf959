package overlay

import (
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/types"
)

// setImage makes entry i of images: equal to want.
func (d *document) setImage(i int, want types.Image) error {
	fields := func(e types.Image) [][2]string {
		return [][2]string{{"newName", e.NewName}, {"newTag", e.NewTag}, {"digest", e.Digest}, {"tagSuffix", e.TagSuffix}}
	}
	have := fields(d.images()[i])
	for f, field := range fields(want) {
		if field == have[f] {
			continue
		}
		_, list := lookup(d.root, "images")
		if list == nil || i >= len(list.Content) || list.Content[i].Kind != yaml.MappingNode {
			return errLayout
		}
		if err := d.setField(list.Content[i], field[0], field[1]); err != nil {
			return err
		}
	}
	if i >= len(d.images()) || d.images()[i] != want {
		return errLayout
	}
	return nil
}

func (d *document) setField(entry *yaml.Node, name, text string) error {
	key, value := lookup(entry, name)
	literal := d.literal(text)
	if name == "newTag" {
		literal = strconv.Quote(text) // 1234567 and 12e4567 would be numbers
	}
	if key == nil {
		return d.addField(entry, name, literal)
	}
	end, err := d.end(value)
	switch {
	case err != nil:
		return err
	case text == "":
		return d.removeField(entry, key, end)
	case d.start(value) == end: // the key has no value yet
		literal = " " + literal
	}
	return d.splice(d.start(value), end, literal)
}

func (d *document) addField(entry *yaml.Node, name, literal string) error {
	end, err := d.end(last(entry))
	if err != nil {
		return err
	}
	field := d.literal(name) + ": " + literal
	if isFlow(entry) {
		return d.splice(end, end, ", "+field)
	}
	end = d.lineEnd(end)
	return d.splice(end, end, "\n"+d.indentOf(entry.Content[0])+field)
}

// removeField keeps a comment on the field's line.
func (d *document) removeField(entry, key *yaml.Node, end int) error {
	start := d.start(key)
	index := slices.Index(entry.Content, key)
	after := strings.TrimLeft(d.text[end:], " \t")
	switch {
	case isFlow(entry) && index > 0:
		var err error
		if start, err = d.end(entry.Content[index-1]); err != nil {
			return err
		}
	case strings.HasPrefix(after, "#"):
		end = len(d.text) - len(after)
	case index == 0:
		end = len(d.text) - len(strings.TrimLeft(after, ", \t\r\n"))
	default:
		start, end = len(strings.TrimSuffix(d.text[:d.lineStart(start)-1], "\r")), d.lineEnd(end)
	}
	return d.splice(start, end, "")
}

// addImage appends an entry to images:.
func (d *document) addImage(want types.Image) error {
	count := len(d.images())
	if err := d.addEntry(d.literal("name") + ": " + d.literal(want.Name)); err != nil {
		return err
	}
	if len(d.images()) != count+1 {
		return errLayout
	}
	return d.setImage(count, want)
}

func (d *document) addEntry(field string) error {
	key, list := lookup(d.root, "images")
	if key == nil {
		return d.addList(field)
	}
	tail := list
	if len(list.Content) > 0 {
		tail = last(list)
	}
	end, err := d.end(tail)
	switch {
	case err != nil:
		return err
	case isFlow(list) && tail == list:
		return d.splice(end-1, end-1, "{"+field+"}")
	case isFlow(list):
		return d.splice(end, end, ", {"+field+"}")
	case list.Kind == yaml.SequenceNode:
		return d.splice(d.lineEnd(end), d.lineEnd(end), "\n"+d.indentOf(list)+"- "+field)
	case list.Value != "": // null, spelled out
		return d.splice(d.start(list), end, "[{"+field+"}]")
	}
	return d.splice(d.lineEnd(end), d.lineEnd(end), "\n"+d.itemIndent()+"- "+field)
}

func (d *document) addList(field string) error {
	first := d.root.Content[0]
	if isFlow(d.root) {
		return d.splice(d.start(first), d.start(first), d.literal("images")+": [{"+field+"}], ")
	}
	block := d.indentOf(first) + "images:\n" + d.itemIndent() + "- " + field
	original, top := *d, d.lineStart(d.start(first))
	appended := block + "\n"
	if !strings.HasSuffix(d.text, "\n") {
		appended = "\n" + block
	}
	if d.splice(len(d.text), len(d.text), appended) == nil && len(d.images()) == 1 {
		rest := *d.parsed
		rest.Images = nil
		if reflect.DeepEqual(&rest, original.parsed) {
			return nil
		}
	}
	// The end is past a document marker, or inside a block of text.
	*d = original
	return d.splice(top, top, block+"\n")
}

// itemIndent follows the file's other lists.
func (d *document) itemIndent() string {
	for _, n := range d.root.Content {
		if n.Kind == yaml.SequenceNode && !isFlow(n) {
			return d.indentOf(n)
		}
	}
	return d.indentOf(d.root.Content[0]) + "  "
}

var (
	plainText = regexp.MustCompile(`^[a-zA-Z][\w./-]*$`)
	keywords  = []string{"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
)

// literal quotes text where YAML could read it otherwise, and always in a file that is JSON.
func (d *document) literal(text string) string {
	isJSON := d.root.Content[0].Style&yaml.DoubleQuotedStyle != 0
	if isJSON || !plainText.MatchString(text) || slices.Contains(keywords, text) {
		return strconv.Quote(text)
	}
	return text
}
