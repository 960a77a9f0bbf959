package config

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const formatVersion = 1

// parse returns the one document of a file.
func parse(text string) (*value, *Error) {
	var root *yaml.Node
	// The library reads YAML 1.2, but rejects a %YAML directive for any version other than 1.1.
	decoder := yaml.NewDecoder(strings.NewReader(yamlDirective.ReplaceAllString(text, "%YAML 1.1")))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, syntaxError(text, err)
		}
		if len(document.Content) == 0 || document.Content[0].Tag == "!!null" {
			continue
		}
		if root != nil {
			return nil, faultf(document.Line, "a second YAML document starts here\n  deploy.yaml is one document: put variants under environments")
		}
		root = document.Content[0]
		if err := checkVersion(root); err != nil {
			return nil, err
		}
	}
	if root == nil {
		return nil, faultf(0, "the file is empty\n  it needs name and overlay; remove it, and `shipit init` writes one")
	}
	return (&flattener{lines: strings.Split(text, "\n")}).flatten(root, 0)
}

// checkVersion comes before every other check, since a newer format may break them all.
func checkVersion(root *yaml.Node) *Error {
	if root.Kind != yaml.MappingNode {
		return nil
	}
	for pair := range slices.Chunk(root.Content, 2) {
		if pair[0].Value != "version" || pair[1].Tag == "!!null" {
			continue
		}
		version, err := strconv.ParseFloat(pair[1].Value, 64)
		if err == nil && version > formatVersion {
			return faultf(pair[1].Line, "the file has version %s and this shipit reads version %d\n  upgrade shipit", pair[1].Value, formatVersion)
		}
		if version != formatVersion {
			return faultf(pair[1].Line, "version is the format of this file, and must be %d", formatVersion)
		}
	}
	return nil
}

var (
	yamlDirective = regexp.MustCompile(`(?m)^%YAML 1\.2`)
	yamlMessage   = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	tabIndent     = regexp.MustCompile(`^[ -]*\t`)
	strangeSpace  = regexp.MustCompile(`^ *(- *)?([\w./-]+:)?\x{a0}`)
	bareExpansion = regexp.MustCompile(`[{\[,][^"']*\$\{`)
)

// syntaxError names the usual causes, which the parser's own messages do not.
func syntaxError(text string, err error) *Error {
	match := yamlMessage.FindStringSubmatch(err.Error())
	if match == nil {
		return faultf(0, "invalid YAML: %v", err)
	}
	line, _ := strconv.Atoi(match[1])
	msg := match[2]
	lines := strings.Split(text, "\n")
	// The parser gives the line where the enclosing value starts, so the cause is there or below.
	find := func(from int, matches func(string) bool) int {
		from = min(max(from-1, 0), len(lines))
		if i := slices.IndexFunc(lines[from:], matches); i >= 0 {
			return from + i + 1
		}
		return 0
	}
	if anchor := unknownAnchor.FindStringSubmatch(msg); anchor != nil {
		at := find(0, func(s string) bool { return strings.Contains(s, "*"+anchor[1]) })
		return faultf(at, "this alias has no anchor above it\n  define the anchor with & first, or put quotes around a value that starts with *")
	}
	if at := find(0, strangeSpace.MatchString); at != 0 {
		return faultf(at, "this line has a non-breaking space, as text copied from a web page does\n  replace it with a plain one")
	}
	if at := find(0, func(s string) bool { return strings.HasPrefix(s, "```") }); at != 0 {
		return faultf(at, "this line is a Markdown fence, not YAML\n  remove it")
	}
	if strings.Contains(msg, "max depth") {
		return faultf(max(line, 1), "nested deeper than the limit of %d levels", maxDepth)
	}
	if at := find(line, tabIndent.MatchString); at != 0 && (at <= line+1 || strings.Contains(msg, "tab")) {
		return faultf(at, "this line is indented with a tab\n  YAML allows only spaces")
	}
	if at := find(line, bareExpansion.MatchString); at != 0 && strings.Contains(msg, "expected ','") {
		return faultf(at, "invalid YAML: ${...} needs quotes around it inside { } and [ ]")
	}
	if strings.Contains(msg, "control characters") {
		line = find(0, func(s string) bool {
			return strings.ContainsFunc(s, func(r rune) bool { return r < ' ' && r != '\t' || r >= 0x7f && r < 0xa0 })
		})
	}
	if strings.Contains(msg, "mapping values are not allowed") {
		msg += "\n  check the indentation, and put quotes around a value that holds a colon and a space"
	}
	return faultf(max(line, 1), "invalid YAML: %s", msg)
}
