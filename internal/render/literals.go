package render

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/yaml"
	forkedjson "k8s.io/apimachinery/third_party/forked/golang/json"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// literal is a field whose text came from `vars` and reads as a number or a boolean. It becomes one only if the
// object's schema wants that: 8080 is a number as a port, and a string as an environment variable.
type literal struct {
	path  []string // keys and list indexes
	value any      // a bool, an int64 or a float64
}

var oneWord = regexp.MustCompile(`^[\w.+-]{1,24}$`)

// parseLiteral reads a text as kubectl would read it without quotes, so that 0644 is a file's mode. It returns nil
// for a string.
func parseLiteral(text string) any {
	var list []any
	if !oneWord.MatchString(text) || yaml.Unmarshal([]byte("- "+text), &list) != nil {
		return nil
	}
	switch list[0].(type) {
	case bool, int64, float64:
		return list[0]
	}
	return nil
}

// fits reports whether the value is of an OpenAPI type.
func (l literal) fits(wanted string) bool {
	switch l.value.(type) {
	case bool:
		return wanted == "boolean"
	case int64:
		return wanted == "integer" || wanted == "number"
	}
	return wanted == "number"
}

// setIn replaces the field's text with its value.
func (l literal) setIn(node any, path []string) any {
	if len(path) == 0 {
		return l.value
	}
	switch node := node.(type) {
	case map[string]any:
		node[path[0]] = l.setIn(node[path[0]], path[1:])
	case []any:
		if i, err := strconv.Atoi(path[0]); err == nil && i < len(node) {
			node[i] = l.setIn(node[i], path[1:])
		}
	}
	return node
}

// chooseTypes gives m the literals whose fields do not take a string.
func (l *loader) chooseTypes(ctx context.Context, m *Manifests, offers []offer) error {
	if len(l.vars.literals) == 0 {
		return nil
	}
	objects, err := m.Objects(ctx, nil)
	if err != nil {
		return err
	}
	for _, o := range offers {
		objects = append(objects, o.object)
	}
	m.typed = map[manifest.Key][]literal{}
	custom := definedSchemas(objects)
	for _, object := range objects {
		key, kind := manifest.KeyOf(object), object.GroupVersionKind()
		for _, field := range l.vars.literals[key] {
			var wanted string
			if builtIn, err := scheme.Scheme.New(kind); err == nil {
				wanted = typeOfField(reflect.TypeOf(builtIn), field.path)
			} else if field.path[0] != "metadata" {
				if err := l.fetchSchema(ctx, kind, custom); err != nil {
					return fmt.Errorf("%s: reading its schema, which says where vars give numbers: %w", key, err)
				}
				wanted = custom[kind].typeAt(field.path)
			}
			if field.fits(wanted) {
				m.typed[key] = append(m.typed[key], field)
			}
		}
	}
	return nil
}

// typeOfField returns the OpenAPI type of a number or a boolean in one of Kubernetes' own Go types, and otherwise "".
func typeOfField(t reflect.Type, path []string) string {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return typeOfField(t.Elem(), path)
	case len(path) > 0 && (kind == reflect.Slice || kind == reflect.Map):
		return typeOfField(t.Elem(), path[1:])
	case len(path) > 0:
		if field, _, _, err := forkedjson.LookupPatchMetadataForStruct(t, path[0]); err == nil {
			return typeOfField(field, path[1:])
		}
	case kind == reflect.Bool:
		return "boolean"
	case kind == reflect.Int32, kind == reflect.Int64, t == reflect.TypeFor[intstr.IntOrString]():
		return "integer"
	}
	return ""
}

// openAPISchema is the part of a custom resource's schema that gives the types of its fields.
type openAPISchema struct {
	Type        string
	IntOrString bool `json:"x-kubernetes-int-or-string"`
	Properties  map[string]*openAPISchema
	Items       *openAPISchema
	// AdditionalProperties is a schema or a boolean.
	AdditionalProperties json.RawMessage
	Kinds                []schema.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
}

func (s *openAPISchema) typeAt(path []string) string {
	switch {
	case s == nil:
		return ""
	case len(path) == 0 && s.IntOrString:
		return "integer"
	case len(path) == 0:
		return s.Type
	case s.Items != nil:
		return s.Items.typeAt(path[1:])
	}
	field := s.Properties[path[0]]
	if field == nil && json.Unmarshal(s.AdditionalProperties, &field) != nil {
		return ""
	}
	return field.typeAt(path[1:])
}

type schemas map[schema.GroupVersionKind]*openAPISchema

// definedSchemas reads the CRDs among the objects, which the cluster may not have yet.
func definedSchemas(objects []*manifest.Object) schemas {
	found := schemas{}
	for _, object := range objects {
		if !manifest.KeyOf(object).Is(manifest.CRD) {
			continue
		}
		var spec struct {
			Group    string
			Names    struct{ Kind string }
			Versions []struct {
				Name   string
				Schema struct{ OpenAPIV3Schema *openAPISchema }
			}
		}
		encoded, _ := json.Marshal(object.Object["spec"]) // it came from JSON
		_ = json.Unmarshal(encoded, &spec)                // the cluster refuses a CRD that is malformed
		for _, version := range spec.Versions {
			kind := schema.GroupVersionKind{Group: spec.Group, Version: version.Name, Kind: spec.Names.Kind}
			found[kind] = version.Schema.OpenAPIV3Schema
		}
	}
	return found
}

// fetchSchema adds a kind's schema to known, or nil if the cluster has none.
func (l *loader) fetchSchema(ctx context.Context, kind schema.GroupVersionKind, known schemas) error {
	if _, asked := known[kind]; asked || l.OpenAPI == nil {
		return nil
	}
	var document struct {
		Components struct{ Schemas map[string]*openAPISchema }
	}
	err := l.OpenAPI(ctx, kind, &document)
	known[kind] = nil
	for _, candidate := range document.Components.Schemas {
		if slices.Contains(candidate.Kinds, kind) {
			known[kind] = candidate
		}
	}
	return err
}
