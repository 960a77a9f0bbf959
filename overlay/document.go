package overlay

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/types"
)

var errLayout = errors.New("images: cannot be edited without changing something else\n  save the file as UTF-8, and write that list with one-line values and no anchors")

// document is a kustomization's text with the positions of its nodes, for edits that move nothing else.
type document struct {
	mark, text string // the byte-order mark, and the rest
	eol        string
	root       *yaml.Node
	parsed     *types.Kustomization
}

func parseDocument(content []byte) (*document, error) {
	text, marked := strings.CutPrefix(string(content), "\ufeff")
	d := &document{eol: "\n"}
	if marked {
		d.mark = "\ufeff"
	}
	if strings.Contains(text, "\r\n") {
		d.eol = "\r\n"
	}
	return d, d.load(text)
}

func (d *document) load(text string) error {
	var node yaml.Node
	parsed := parseKustomization([]byte(text))
	if parsed == nil || !utf8.ValidString(text) || yaml.Unmarshal([]byte(text), &node) != nil ||
		len(node.Content) == 0 || node.Content[0].Kind != yaml.MappingNode || len(node.Content[0].Content) == 0 {
		return errLayout
	}
	d.text, d.root, d.parsed = text, node.Content[0], parsed
	return nil
}

func (d *document) bytes() []byte         { return []byte(d.mark + d.text) }
func (d *document) images() []types.Image { return d.parsed.Images }

// splice replaces a range of the text. Nodes from before it are stale.
func (d *document) splice(start, end int, text string) error {
	return d.load(d.text[:start] + strings.ReplaceAll(text, "\n", d.eol) + d.text[end:])
}

// lookup ignores letter case, as kustomize does.
func lookup(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if strings.EqualFold(pair[0].Value, name) {
			return pair[0], pair[1]
		}
	}
	return nil, nil
}

func isFlow(n *yaml.Node) bool { return n.Style&yaml.FlowStyle != 0 }

func last(n *yaml.Node) *yaml.Node { return n.Content[len(n.Content)-1] }

var (
	properties   = regexp.MustCompile(`^([&!][^\s,\[\]{}]*\s+)*`)
	doubleQuoted = regexp.MustCompile(`(?s)^"(\\.|[^"\\])*"`)
	singleQuoted = regexp.MustCompile(`^'(''|[^'])*'`)
	flowClose    = regexp.MustCompile(`^([\s,]|#[^\n]*\n)*[\]}]`)
)

// start returns the offset of a node's content, after any anchor or tag.
func (d *document) start(n *yaml.Node) int {
	offset := 0
	for range n.Line - 1 {
		offset += strings.IndexByte(d.text[offset:], '\n') + 1
	}
	for range n.Column - 1 {
		_, size := utf8.DecodeRuneInString(d.text[offset:])
		offset += size
	}
	return offset + len(properties.FindString(d.text[offset:]))
}

// end returns the offset after a node's last character.
func (d *document) end(n *yaml.Node) (int, error) {
	start := d.start(n)
	rest := d.text[start:]
	var token string
	switch {
	case n.Kind == yaml.AliasNode:
		token = "*" + n.Value
	case n.Kind != yaml.ScalarNode:
		return d.collectionEnd(n)
	case n.Style&yaml.DoubleQuotedStyle != 0:
		token = doubleQuoted.FindString(rest)
	case n.Style&yaml.SingleQuotedStyle != 0:
		token = singleQuoted.FindString(rest)
	default:
		token = n.Value
	}
	if !strings.HasPrefix(rest, token) {
		return 0, errLayout
	}
	return start + len(token), nil
}

func (d *document) collectionEnd(n *yaml.Node) (end int, err error) {
	end = d.start(n) + 1
	if len(n.Content) > 0 {
		end, err = d.end(last(n))
	}
	if err != nil || !isFlow(n) {
		return end, err
	}
	closing := flowClose.FindString(d.text[min(end, len(d.text)):])
	if closing == "" {
		return 0, errLayout
	}
	return end + len(closing), nil
}

func (d *document) lineStart(offset int) int { return strings.LastIndexByte(d.text[:offset], '\n') + 1 }

// lineEnd returns the offset of the line break at or after offset.
func (d *document) lineEnd(offset int) int {
	if at := strings.IndexAny(d.text[offset:], "\r\n"); at >= 0 {
		return offset + at
	}
	return len(d.text)
}

// indentOf returns the spaces that line up with a node.
func (d *document) indentOf(n *yaml.Node) string {
	start := d.start(n)
	return strings.Repeat(" ", start-d.lineStart(start))
}
