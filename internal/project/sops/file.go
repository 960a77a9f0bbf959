// Package sops recognises files that SOPS has encrypted, and decrypts them in memory with the user's sops.
//
// Most callers need only [Read]. What one command has decrypted is kept in its context: see [NewContext].
package sops

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"regexp"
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
	dotenvMAC  = regexp.MustCompile(`(?m)^sops_mac=ENC\[`)
	iniMAC     = regexp.MustCompile(`(?ms)^\[sops\]$.*^mac\s*=\s*ENC\[`)
	yamlMAC    = regexp.MustCompile(`(?ms)^["']?sops["']?:.*?\bmac["']?:\s*["']?(ENC\[[^\]]*\])`)
	// strayBlanks are those that sops refuses, and that are part of no value.
	strayBlanks = regexp.MustCompile(`(?m)(^|,type:\w+\]|^sops_.*?)[ \t]+$`)
	separator   = regexp.MustCompile(`(?m)^---[ \t]*(#.*)?$\n?`)
)

// HasCiphertext reports whether a text holds a value that SOPS has encrypted.
func HasCiphertext(text string) bool {
	return strings.Contains(text, "ENC[") && ciphertext.MatchString(text)
}

// File is an encrypted file.
type File struct {
	Path   string
	Format Format

	text string // UTF-8 with line feeds, whatever git or an editor has made of it
}

// Recognize returns nil for content that SOPS has not encrypted. It goes by the content: a name
// says little, since sops stores a file whose extension it does not know, such as .env.prod, as JSON.
func Recognize(path string, content []byte) *File {
	text, err := textfile.Decode(content)
	if err != nil || !HasCiphertext(text) {
		return nil
	}
	text = strings.ReplaceAll(text, "\r\n", "\n") // git may have converted the line ends, which sops does not expect
	f := &File{Path: path, text: text}
	var fields map[string]json.RawMessage
	switch {
	case json.Unmarshal([]byte(text), &fields) == nil:
		var metadata struct{ MAC string }
		if json.Unmarshal(fields["sops"], &metadata) != nil || metadata.MAC == "" {
			return nil
		}
		f.Format = JSON
		if len(fields) == 2 && bytes.HasPrefix(fields["data"], []byte(`"`)) && filepath.Ext(path) != ".json" {
			f.Format = Binary
		}
	case yamlMAC.MatchString(text):
		f.Format = YAML
	case dotenvMAC.MatchString(text):
		f.Format, f.text = Dotenv, strayBlanks.ReplaceAllString(text, "$1")
	case iniMAC.MatchString(text):
		f.Format = INI
	default:
		return nil
	}
	return f
}

// part is a piece of a file that sops has encrypted in one run, or has not touched.
type part struct{ text, mac string }

// parts splits YAML that was joined from several files, each with a key and a checksum of its own.
func (f *File) parts() (parts []part) {
	if f.Format != YAML {
		return []part{{f.text, "whole"}}
	}
	for _, document := range separator.Split(f.text, -1) {
		next := part{text: document}
		if match := yamlMAC.FindStringSubmatch(document); match != nil {
			next.mac = match[1]
		}
		if last := len(parts) - 1; last >= 0 && parts[last].mac == next.mac {
			parts[last].text += "---\n" + document
		} else if strings.TrimSpace(document) != "" {
			parts = append(parts, next)
		}
	}
	return parts
}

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

// field returns an empty node for a key that a mapping does not have.
func field(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return &yaml.Node{}
}

func isManifest(document *yaml.Node) bool {
	return field(document, "apiVersion").Kind != 0 && field(document, "kind").Kind != 0 && field(document, "metadata").Kind != 0
}

// eachScalar visits the values below a node, with the keys that lead to them. It skips SOPS's own data.
func eachScalar(node *yaml.Node, path []string, visit func(path []string, scalar *yaml.Node)) {
	switch node.Kind {
	case yaml.ScalarNode:
		visit(path, node)
	case yaml.MappingNode:
		for i := 0; i+1 < len(node.Content); i += 2 {
			if key := node.Content[i].Value; len(path) > 0 || key != "sops" {
				eachScalar(node.Content[i+1], append(path[:len(path):len(path)], key), visit)
			}
		}
	default:
		for _, item := range node.Content {
			eachScalar(item, path, visit)
		}
	}
}

// assignment is a line of a dotenv or INI file.
type assignment struct{ name, value string }

// assignments leaves out SOPS's own.
func assignments(format Format, text string) (all []assignment) {
	if format == INI {
		text, _, _ = strings.Cut(text, "\n[sops]\n")
	}
	for line := range strings.Lines(text) {
		name, value, found := strings.Cut(strings.TrimSpace(line), "=")
		if found && !strings.HasPrefix(name, "#") && !strings.HasPrefix(name, ";") && !strings.HasPrefix(name, "sops_") {
			all = append(all, assignment{strings.TrimSpace(name), strings.TrimSpace(value)})
		}
	}
	return all
}
