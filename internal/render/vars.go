package render

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/render/chart"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// variables replaces the names of `vars`. It works on parsed strings, so a value never becomes YAML.
type variables struct {
	declared map[string]config.Var
	values   map[string]string

	// The rest is what the renders have met. They take turns, so it needs no lock.

	// literals has the fields whose new text reads as a number or a boolean.
	literals map[manifest.Key][]literal
	// faults has what could not be replaced in each object. Those of the charts' values have the zero key.
	faults map[manifest.Key][]string
	// computedNamespaces has, for each namespace that a command decides, that variable's name.
	computedNamespaces map[string]string
}

func newVariables(declared map[string]config.Var, values map[string]string) *variables {
	return &variables{
		declared: declared, values: values,
		literals: map[manifest.Key][]literal{}, faults: map[manifest.Key][]string{}, computedNamespaces: map[string]string{},
	}
}

// variable matches ${NAME...}, $NAME, <NAME> and __NAME__, and the first two after a second dollar. Its third group
// is what follows the name, with the closing brace. __NAME__ must be a whole word, since .NET names its settings
// as in Shop__DB__Host.
var variable = regexp.MustCompile(`\$?\$(?:\{([#!]?)(\w+)((?:[^{}]|\{[^{}]*\})*\})?|(\w+))|<([\w-]+)>|\b__([A-Z]\w*)__\b`)

// split returns the name in a match of variable, and the text after it. A hyphen is part of a name that is declared with it.
func (v *variables) split(match []string) (name, rest string) {
	if end := strings.IndexAny(match[3], ":}"); end > 0 {
		if _, declared := v.declared[match[2]+match[3][:end]]; declared {
			return match[2] + match[3][:end], match[3][end:]
		}
	}
	return match[2] + match[4] + match[5] + match[6], match[3]
}

func (e *editor) expand(text string) string {
	if !strings.ContainsAny(text, "$<_") {
		return text
	}
	return variable.ReplaceAllStringFunc(text, func(written string) string {
		match := variable.FindStringSubmatch(written)
		name, rest := e.vars.split(match)
		value, declared := e.vars.values[name]
		head, operator := strings.TrimSuffix(written, rest), rest[:min(2, len(rest))]
		switch {
		case !declared, rest != "" && !strings.Contains("}:-=+?%#/^,@[", rest[:1]): // no shell has ${app.name}
			return head + e.expand(rest)
		case written[0] == '<' && (strings.Contains(text, "</"+name+">") || strings.Contains(text, "?P"+written)):
			return written // an element of HTML or XML, or a group of a regular expression
		case strings.HasPrefix(written, "$$"):
			return head[1:] + e.expand(rest)
		case match[1] != "", match[2] != "" && !slices.Contains([]string{"}", ":-", ":=", ":+", ":?"}, operator):
			e.faults = append(e.faults, fmt.Sprintf("%s%s, a form that vars does not replace: write ${%s} or ${%[3]s:-default}, "+
				"or keep it for a program in the cluster with a second dollar", head, elided(rest), name))
		case value == "" && operator == ":?":
			e.faults = append(e.faults, fmt.Sprintf("%s, and %s is empty: give it a value", written, name))
		case value == "" && (operator == ":-" || operator == ":="), value != "" && operator == ":+":
			return e.expand(rest[2 : len(rest)-1])
		default:
			return value
		}
		return written
	})
}

// elided keeps the operator, and drops a default, which may be a Secret's value.
func elided(rest string) string {
	if len(rest) <= 2 {
		return rest
	}
	return rest[:1] + "...}"
}

// edit replaces the names in an object's keys and values.
func (v *variables) edit(object *manifest.Object) {
	if sops.IsOperatorKind(object.GetKind()) { // any change would fail the check of its MAC
		return
	}
	e := editor{vars: v}
	for _, match := range variable.FindAllStringSubmatch(object.GetNamespace(), -1) {
		if name, _ := v.split(match); v.declared[name].Command != "" {
			v.computedNamespaces[e.expand(object.GetNamespace())] = name
		}
	}
	encoded := map[string]string{}
	data, _ := object.Object["data"].(map[string]any)
	if manifest.KeyOf(object).Is(manifest.Secret) { // a secretGenerator has already encoded its literals
		for key, value := range data {
			text, _ := value.(string)
			if plain, err := base64.StdEncoding.DecodeString(text); err == nil && utf8.Valid(plain) {
				if expanded := e.expand(string(plain)); expanded != string(plain) {
					encoded[e.expand(key)] = base64.StdEncoding.EncodeToString([]byte(expanded))
				}
			}
		}
	}
	e.walk(object.Object, nil)
	for key, value := range encoded {
		data[key] = value
	}
	key := manifest.KeyOf(object)
	if len(e.literals) > 0 {
		v.literals[key] = e.literals
	}
	for _, fault := range e.faults {
		v.faults[key] = append(v.faults[key], key.String()+" has "+fault)
	}
}

// editor replaces the names in one object or values file, and keeps what it meets there.
type editor struct {
	vars     *variables
	literals []literal
	// faults has the uses of declared names that give no value.
	faults []string
}

func (e *editor) walk(value any, path []string) any {
	switch value := value.(type) {
	case string:
		expanded := e.expand(value)
		if expanded != value {
			if parsed := parseLiteral(expanded); parsed != nil {
				e.literals = append(e.literals, literal{slices.Clone(path), parsed})
			}
		}
		return expanded
	case []any:
		for i, item := range value {
			value[i] = e.walk(item, append(path, strconv.Itoa(i)))
		}
	case map[string]any:
		entries := maps.Clone(value)
		clear(value)
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			name := e.expand(key)
			entry := e.walk(entries[key], append(path, name))
			if earlier, taken := value[name]; taken && !reflect.DeepEqual(earlier, entry) {
				e.faults = append(e.faults, "two keys in "+strings.Join(path, ".")+" that become the same, one of them "+key+": remove one")
			}
			value[name] = entry
		}
	}
	return value
}

// typedValue matches the values that `set` does not take as strings either.
var typedValue = regexp.MustCompile(`^(true|false|0|-?[1-9][0-9]{0,17})$`)

// inValues returns a chart's values file with the names replaced, and whether it had any. Values have no schema, so
// their quotes say what is a string. A file that is encrypted or does not parse is left for the chart to read.
func (v *variables) inValues(file chart.ValuesFile) (_ chart.ValuesFile, changed bool) {
	if len(v.values) == 0 || !variable.Match(file.Content) || sops.Recognize(file.Path, file.Content) != nil {
		return file, false
	}
	var visit func(node *yaml.Node)
	visit = func(node *yaml.Node) {
		e := editor{vars: v}
		expanded := e.expand(node.Value)
		for _, fault := range e.faults {
			v.faults[manifest.Key{}] = append(v.faults[manifest.Key{}], config.DisplayPath(file.Path)+" has "+fault)
		}
		if node.Kind == yaml.ScalarNode && expanded != node.Value {
			node.Value, node.Tag, changed = expanded, "", true
			if node.Style != 0 || !typedValue.MatchString(expanded) {
				node.Style = yaml.DoubleQuotedStyle
			}
		}
		for _, child := range node.Content {
			visit(child)
		}
	}
	var out bytes.Buffer
	decoder, encoder := yaml.NewDecoder(bytes.NewReader(file.Content)), yaml.NewEncoder(&out)
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			if changed {
				file.Content = out.Bytes()
			}
			return file, changed
		}
		visit(&document)
		if err != nil || encoder.Encode(&document) != nil {
			return file, false
		}
	}
}

// forChart returns the values files to give to a chart. A local chart's own is among them if it has a variable.
func (v *variables) forChart(values valuesFiles) (files []chart.ValuesFile) {
	own := len(values.all) - len(values.listed)
	for i, file := range values.all {
		if expanded, changed := v.inValues(file); changed {
			files = append(files, expanded)
		} else if i >= own {
			files = append(files, file)
		}
	}
	return files
}
