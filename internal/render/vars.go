package render

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/render/chart"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// variables replaces the names of `vars`. It works on parsed strings, so a value never becomes YAML.
type variables struct {
	values map[string]string
	// literals has the fields whose new text reads as a number or a boolean. Renders take turns, so it needs no lock.
	literals map[manifest.Key][]literal
}

// variable matches ${NAME}, ${NAME:-default}, $NAME, <NAME> and __NAME__, and the first three after a second dollar.
// __NAME__ must be a whole word, since .NET names its settings as in Shop__DB__Host.
var variable = regexp.MustCompile(`\$?\$(?:\{([\w-]+?)(?:(:[-=])([^{}]*))?\}|(\w+))|<([\w-]+)>|\b__([A-Z]\w*)__\b`)

// nameIn returns the name in a match of variable.
func nameIn(match []string) string { return match[1] + match[4] + match[5] + match[6] }

func (v *variables) expand(text string) string {
	if !strings.ContainsAny(text, "$<_") {
		return text
	}
	return variable.ReplaceAllStringFunc(text, func(written string) string {
		match := variable.FindStringSubmatch(written)
		name, fallback := nameIn(match), match[3]
		value, declared := v.values[name]
		switch {
		case !declared:
			return written
		case written[0] == '<' && (strings.Contains(text, "</"+name+">") || strings.Contains(text, "?P"+written)):
			return written // an element of HTML or XML, or a group of a regular expression
		case strings.HasPrefix(written, "$$"):
			return written[1:]
		case value == "":
			return fallback
		}
		return value
	})
}

// edit replaces the names in an object's keys and values.
func (v *variables) edit(object *manifest.Object) {
	if sops.IsOperatorKind(object.GetKind()) { // any change would fail the check of its MAC
		return
	}
	encoded := map[string]string{}
	data, _ := object.Object["data"].(map[string]any)
	if manifest.KeyOf(object).Is(manifest.Secret) { // a secretGenerator has already encoded its literals
		for key, value := range data {
			text, _ := value.(string)
			plain, err := base64.StdEncoding.DecodeString(text)
			if expanded := v.expand(string(plain)); err == nil && utf8.Valid(plain) && expanded != string(plain) {
				encoded[v.expand(key)] = base64.StdEncoding.EncodeToString([]byte(expanded))
			}
		}
	}
	var literals []literal
	v.walk(object.Object, nil, &literals)
	for key, value := range encoded {
		data[key] = value
	}
	if len(literals) > 0 {
		v.literals[manifest.KeyOf(object)] = literals
	}
}

func (v *variables) walk(value any, path []string, literals *[]literal) any {
	switch value := value.(type) {
	case string:
		expanded := v.expand(value)
		if expanded != value {
			if parsed := parseLiteral(expanded); parsed != nil {
				*literals = append(*literals, literal{slices.Clone(path), parsed})
			}
		}
		return expanded
	case []any:
		for i, item := range value {
			value[i] = v.walk(item, append(path, strconv.Itoa(i)), literals)
		}
	case map[string]any:
		entries := maps.Clone(value)
		clear(value)
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			name := v.expand(key)
			value[name] = v.walk(entries[key], append(path, name), literals)
		}
	}
	return value
}

// typedValue matches the values that `set` does not take as strings either.
var typedValue = regexp.MustCompile(`^(true|false|0|-?[1-9][0-9]{0,17})$`)

// inValues returns a chart's values file with the names replaced, and whether it had any. Values have no schema, so
// their quotes say what is a string. A file that is encrypted or does not parse is left for the chart to read.
func (v *variables) inValues(file chart.ValuesFile) (_ chart.ValuesFile, changed bool) {
	if v.expand(string(file.Content)) == string(file.Content) || sops.Recognize(file.Path, file.Content) != nil {
		return file, false
	}
	var visit func(node *yaml.Node)
	visit = func(node *yaml.Node) {
		if expanded := v.expand(node.Value); node.Kind == yaml.ScalarNode && expanded != node.Value {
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
			return chart.ValuesFile{Path: file.Path, Content: out.Bytes()}, changed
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
