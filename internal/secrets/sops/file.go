// Package sops parses files that SOPS has encrypted, and decrypts them in memory with the user's sops program.
package sops

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// Format is how sops has stored a file, by sops's own name for it.
type Format string

// The formats.
const (
	Dotenv Format = "dotenv"
	YAML   Format = "yaml"
	JSON   Format = "json"
	INI    Format = "ini"
	Binary Format = "binary"
)

var (
	ciphertext = regexp.MustCompile(`ENC\[AES256_GCM,data:[^,\s]*,iv:[^,\s]+,tag:[^,\s]+,type:(\w+)\]`)
	// trailingBlanks are the blanks that sops refuses in a dotenv file, and that are part of no value.
	trailingBlanks = regexp.MustCompile(`(?m)(^|,type:\w+\]|^sops_.*?)[ \t]+$`)
	separator      = regexp.MustCompile(`(?m)^---[ \t]*(#.*)?$\n?`)
)

// HasCiphertext reports whether a text holds a value that SOPS has encrypted.
func HasCiphertext(text string) bool {
	return strings.Contains(text, "ENC[") && ciphertext.MatchString(text)
}

// File is an encrypted file. Two files are equal if they have the same path and text.
type File struct {
	Path   string
	Format Format

	text string
}

// Recognize returns nil unless the content parses in one of sops's formats and has a `sops` section.
// A file's name says little, since sops stores one whose extension it does not know, such as .env.prod, as JSON.
func Recognize(path string, content []byte) *File {
	text, err := textfile.Decode(content)
	if err != nil || !HasCiphertext(text) {
		return nil
	}
	text = strings.ReplaceAll(text, "\r\n", "\n") // git may have converted the line ends, which sops does not expect
	formats := []Format{YAML, Dotenv, INI}
	if json.Valid([]byte(text)) {
		formats = []Format{JSON}
	}
	for _, format := range formats {
		f := &File{Path: path, Format: format, text: text}
		if !slices.ContainsFunc(f.parts(), func(p part) bool { return p.mac != "" }) {
			continue
		}
		switch {
		case format == Dotenv:
			f.text = trailingBlanks.ReplaceAllString(text, "$1")
		case format == JSON && filepath.Ext(path) != ".json" && wrapsBinary(documents(text)[0]):
			f.Format = Binary
		}
		return f
	}
	return nil
}

// wrapsBinary reports whether a JSON document has only the two keys with which sops stores a binary file.
func wrapsBinary(document *yaml.Node) bool {
	return len(document.Content) == 4 && field(document, "data").ShortTag() == "!!str"
}

// Sum identifies the file's keys and encrypted values. It stays the same when a recipient is added.
// It reveals nothing, since sops encrypts each value with a random IV.
func (f *File) Sum() string {
	hash := sha256.New()
	values, _ := parse(f.Format, f.text)
	for _, v := range values {
		_, _ = fmt.Fprintf(hash, "%q %q\n", v.path, v.text)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}

// part is a piece of a file that sops has encrypted in one run. If it has no mac, sops has not touched it.
type part struct{ text, mac string }

// parts splits YAML that was joined from several files, each with a key and a checksum of its own.
func (f *File) parts() (parts []part) {
	pieces := []string{f.text}
	if f.Format == YAML {
		pieces = separator.Split(f.text, -1)
	}
	for _, text := range pieces {
		_, metadata := parse(f.Format, text)
		next := part{text: text}
		if HasCiphertext(metadata["mac"]) {
			next.mac = metadata["mac"]
		}
		if last := len(parts) - 1; last >= 0 && parts[last].mac == next.mac {
			parts[last].text += "---\n" + text
		} else if strings.TrimSpace(text) != "" {
			parts = append(parts, next)
		}
	}
	return parts
}

// value is one single value of a file, with the keys that lead to it.
type value struct {
	path []string
	text string
}

// parse returns a file's own values, and the single values of its `sops` section.
func parse(format Format, text string) (values []value, metadata map[string]string) {
	if format == Dotenv || format == INI {
		return parseLines(format, text)
	}
	metadata = map[string]string{}
	for _, document := range documents(text) {
		eachScalar(document, nil, func(path []string, scalar *yaml.Node) {
			values = append(values, value{path, scalar.Value})
		})
		if section := field(document, "sops"); section.Kind == yaml.MappingNode {
			for pair := range slices.Chunk(section.Content, 2) {
				metadata[pair[0].Value] = cmp.Or(metadata[pair[0].Value], pair[1].Value)
			}
		}
	}
	return values, metadata
}

// parseLines reads NAME=value lines. A dotenv file has its `sops` section as names that start with sops_.
func parseLines(format Format, text string) (values []value, metadata map[string]string) {
	metadata = map[string]string{}
	section := ""
	for line := range strings.Lines(text) {
		name, content, isAssignment := strings.Cut(line, "=")
		key, content := strings.TrimSpace(name), strings.TrimSpace(content)
		switch {
		case format == INI && strings.HasPrefix(line, "["):
			section = strings.TrimSpace(line)
		case !isAssignment || strings.HasPrefix(key, "#") || strings.HasPrefix(key, ";"):
		case section == "[sops]":
			metadata[key] = content
		case format == Dotenv && strings.HasPrefix(name, "sops_"):
			metadata[strings.TrimPrefix(key, "sops_")] = content
		default:
			values = append(values, value{[]string{section, key}, content})
		}
	}
	return values, metadata
}

// name is the last of the keys that lead to a value.
func (v value) name() string { return v.path[len(v.path)-1] }

// documents returns the top-level mappings of YAML or JSON, as far as it parses.
func documents(text string) (mappings []*yaml.Node) {
	if json.Valid([]byte(text)) { // YAML's parser takes no tabs, and not all of JSON's escapes
		var value any
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		node := &yaml.Node{}
		if decoder.Decode(&value) != nil || node.Encode(value) != nil || node.Kind != yaml.MappingNode {
			return nil
		}
		return []*yaml.Node{node}
	}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if decoder.Decode(&document) != nil {
			return mappings
		}
		if len(document.Content) == 1 && document.Content[0].Kind == yaml.MappingNode {
			mappings = append(mappings, document.Content[0])
		}
	}
}

// field returns the value of a mapping's key, or an empty node if there is none.
func field(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return &yaml.Node{}
}

func isManifest(document *yaml.Node) bool {
	has := func(key string) bool { return field(document, key).Kind != 0 }
	return has("apiVersion") && has("kind") && has("metadata")
}

// eachScalar visits the values below a node, with the keys that lead to them. It skips the `sops` section.
func eachScalar(node *yaml.Node, path []string, visit func(path []string, scalar *yaml.Node)) {
	switch node.Kind {
	case yaml.ScalarNode:
		visit(path, node)
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			if key := pair[0].Value; len(path) > 0 || key != "sops" {
				eachScalar(pair[1], append(slices.Clip(path), key), visit)
			}
		}
	default:
		for _, item := range node.Content {
			eachScalar(item, path, visit)
		}
	}
}
