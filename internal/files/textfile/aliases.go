package textfile

import (
	"bytes"
	"fmt"
	"io/fs"

	"go.yaml.in/yaml/v3"
)

// maxAliased is how many values the aliases of one YAML file may repeat. Their text is limited to MaxSize.
const maxAliased = 250_000

// ReadYAML is ReadBytes for a manifest or a values file. It also refuses what CheckAliases does.
func ReadYAML(path string) ([]byte, error) {
	content, err := ReadBytes(path, MaxSize)
	if err != nil {
		return nil, err
	}
	if err := CheckAliases(content); err != nil {
		return nil, &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return content, nil
}

// CheckAliases returns an *Error for YAML whose aliases would expand beyond the limits, as a few lines that
// each repeat the previous one do. It also checks YAML inside a string, such as an inline patch.
// Content that is not valid YAML passes, since whoever parses it reports that.
func CheckAliases(content []byte) error {
	return (&expansion{open: map[*yaml.Node]bool{}}).check(content, true)
}

// expansion counts what aliases add to a file.
type expansion struct {
	values, text int
	open         map[*yaml.Node]bool // the anchors that are being expanded
}

func (e *expansion) check(content []byte, lookInStrings bool) error {
	if !bytes.ContainsRune(content, '&') || !bytes.ContainsRune(content, '*') {
		return nil
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var document yaml.Node
		if decoder.Decode(&document) != nil {
			return nil
		}
		if err := e.visit(&document, lookInStrings); err != nil {
			return err
		}
	}
}

// visit walks the nodes as they are written.
func (e *expansion) visit(node *yaml.Node, lookInStrings bool) error {
	tooLarge := node.Kind == yaml.AliasNode && !e.expand(node) ||
		node.Kind == yaml.ScalarNode && lookInStrings && e.check([]byte(node.Value), false) != nil
	if tooLarge {
		return &Error{Line: node.Line, Msg: fmt.Sprintf(
			"the YAML aliases refer to themselves, or repeat more than the limit of %d values or %s", maxAliased, size(MaxSize))}
	}
	for _, child := range node.Content {
		if err := e.visit(child, lookInStrings); err != nil {
			return err
		}
	}
	return nil
}

// expand counts a repeated node, and reports whether the file is still within the limits.
func (e *expansion) expand(node *yaml.Node) bool {
	if node.Kind == yaml.AliasNode {
		if e.open[node.Alias] {
			return false
		}
		e.open[node.Alias] = true
		defer delete(e.open, node.Alias)
		return e.expand(node.Alias)
	}
	e.values++
	e.text += len(node.Value)
	for _, child := range node.Content {
		if !e.expand(child) {
			return false
		}
	}
	return e.values <= maxAliased && e.text <= MaxSize
}
