package sops

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// This file has what can be known about an encrypted file without its key.

// Placeholders matches what StandIn puts in place of values.
var Placeholders = regexp.MustCompile(`shipit-encrypted-[0-9a-f]{8}`)

// Placeholder is what stands for each of this file's values.
func (f *File) Placeholder() string {
	sum := sha256.Sum256([]byte(f.Path))
	return fmt.Sprintf("shipit-encrypted-%x", sum[:4])
}

// StandIn is the file with a placeholder for each encrypted value. It leaves out a manifest whose
// kind or name is encrypted, and complete is then false.
func (f *File) StandIn() (content []byte, complete bool) { return f.standIn(nil) }

// ValuesStandIn is StandIn for a chart, whose templates need numbers and booleans to keep their type.
func (f *File) ValuesStandIn() []byte {
	if f.Format == Binary {
		return nil
	}
	content, _ := f.standIn(map[string]string{"int": "0", "float": "0", "bool": "false"})
	return content
}

// standIn takes from typed, by SOPS's name for a type, the text to use in place of the placeholder.
func (f *File) standIn(typed map[string]string) (content []byte, complete bool) {
	var out bytes.Buffer
	switch f.Format {
	case Binary:
		return []byte(f.Placeholder()), true
	case Dotenv, INI:
		lines, _ := parseLines(f.Format, f.text)
		for _, line := range lines {
			fmt.Fprintf(&out, "%s=%s\n", line.name(), ciphertext.ReplaceAllString(line.text, f.Placeholder()))
		}
		return out.Bytes(), true
	}
	complete = true
	for _, document := range documents(f.text) {
		name := field(field(document, "metadata"), "name").Value
		if isManifest(document) && HasCiphertext(field(document, "apiVersion").Value+field(document, "kind").Value+name) {
			complete = false
			continue
		}
		eachScalar(document, nil, func(_ []string, scalar *yaml.Node) {
			if match := ciphertext.FindStringSubmatch(scalar.Value); match != nil {
				value, known := typed[match[1]]
				if !known {
					value = f.Placeholder()
				}
				*scalar = yaml.Node{Kind: yaml.ScalarNode, Value: value}
			}
		})
		if i := slices.Index(document.Content, field(document, "sops")); i > 0 {
			document.Content = slices.Delete(document.Content, i-1, i+1)
		}
		encoded, _ := yaml.Marshal(document) // it has just been decoded
		if out.Len() > 0 {
			out.WriteString("---\n")
		}
		out.Write(ciphertext.ReplaceAll(encoded, nil)) // what is left is encrypted comments
	}
	return out.Bytes(), complete
}

// Names lists the variables or top-level keys. It returns nil for a binary file, where they are encrypted too.
func (f *File) Names() (names []string) {
	switch f.Format {
	case Binary:
		return nil
	case Dotenv, INI:
		lines, _ := parseLines(f.Format, f.text)
		for _, line := range lines {
			if words := strings.Fields(line.name()); len(words) > 0 {
				names = append(names, words[len(words)-1]) // the first word may be "export"
			}
		}
		return names
	}
	for _, document := range documents(f.text) {
		for i := 0; i < len(document.Content); i += 2 {
			if key := document.Content[i].Value; key != "sops" {
				names = append(names, key)
			}
		}
	}
	return names
}

// IsOperatorKind reports whether objects of a kind are decrypted in the cluster, as sops-secrets-operator's are.
func IsOperatorKind(kind string) bool { return strings.HasSuffix(kind, "SopsSecret") }

// ForOperator reports whether the file is to reach the cluster as it is.
func (f *File) ForOperator() bool {
	return slices.ContainsFunc(documents(f.text), func(document *yaml.Node) bool {
		return field(document, "sops").Kind != 0 && IsOperatorKind(field(document, "kind").Value)
	})
}

// selective are the settings with which SOPS encrypts only some values.
var selective = []string{
	"encrypted_suffix", "encrypted_regex", "unencrypted_regex", "encrypted_comment_regex", "unencrypted_comment_regex",
}

// IsEncrypted reports whether a file on disk is encrypted, and so gives nothing away. One to which
// somebody has added a value or a document in plain text is not.
func IsEncrypted(path string) bool {
	content, err := textfile.ReadBytes(path, textfile.MaxSize)
	f := Recognize(path, content)
	return err == nil && f != nil && !f.hasPlainValues()
}

func (f *File) hasPlainValues() (found bool) {
	values, metadata := parse(f.Format, f.text)
	some := slices.ContainsFunc(selective, func(setting string) bool { return metadata[setting] != "" })
	exposed := func(value string, keys ...string) bool {
		isPublic := func(key string) bool { return strings.HasSuffix(key, "_unencrypted") }
		return value != "" && !HasCiphertext(value) && !slices.ContainsFunc(keys, isPublic)
	}
	if f.Format == Dotenv || f.Format == INI {
		return !some && slices.ContainsFunc(values, func(v value) bool { return exposed(v.text, v.name()) })
	}
	all := documents(f.text)
	for _, document := range all {
		eachScalar(document, nil, func(path []string, scalar *yaml.Node) {
			wanted := !some || field(document, "sops").Kind == 0 || path[0] == "data" || path[0] == "stringData"
			found = found || wanted && scalar.ShortTag() != "!!null" && exposed(scalar.Value, path...)
		})
	}
	return found || len(all) == 0
}
