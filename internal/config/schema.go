package config

import (
	"encoding/json"
	"reflect"
	"strings"
)

// schema is the part of JSON Schema draft 7 that deploy.yaml needs.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Ref         string             `json:"$ref,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Maximum     *int               `json:"maximum,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Patterns    map[string]*schema `json:"patternProperties,omitempty"`
	Others      any                `json:"additionalProperties,omitempty"` // false or a *schema
}

const expansionPattern = `\$\{`

// Schema returns the JSON Schema of deploy.yaml, for editors.
func Schema() []byte {
	root := schemaOf(reflect.TypeFor[fileSpec]())
	root.Dialect, root.Title, root.Type = "http://json-schema.org/draft-07/schema#", "shipit deploy.yaml", []string{"object"}
	environment := root.Properties["environments"].Others.(*schema)
	for key := range environment.Properties {
		environment.Properties[key] = &schema{Ref: "#/properties/" + key}
	}
	out, err := json.MarshalIndent(root, "", "  ")
	if err != nil {
		panic(err) // every field of the type can be encoded as JSON
	}
	return append(out, '\n')
}

func schemaOf(t reflect.Type) *schema {
	switch {
	case t == textType:
		return &schema{Type: []string{"string", "number", "boolean", "null"}}
	case t == integerType:
		return &schema{Type: []string{"integer", "string", "null"}, Pattern: `^[0-9]+$|` + expansionPattern}
	case t == durationType:
		return &schema{Type: []string{"string", "integer", "null"}, Pattern: `^(0|([0-9.]+(ms|s|m|h))+)$|` + expansionPattern, Maximum: new(0)}
	case mayBeListed(t):
		return &schema{Type: []string{"object", "array", "null"}, Items: &schema{Type: []string{"string"}}, Others: schemaOf(t.Elem())}
	case t == booleanType:
		return &schema{Type: []string{"boolean", "string", "null"}, Pattern: `^(true|false)$|` + expansionPattern}
	case t == pathsType:
		return &schema{Type: []string{"string", "number", "array", "null"}, Items: schemaOf(t.Elem())}
	case t.Kind() == reflect.Slice:
		return &schema{Type: []string{"array", "null"}, Items: schemaOf(t.Elem())}
	case t.Kind() == reflect.Map:
		return &schema{Type: []string{"object", "null"}, Others: schemaOf(t.Elem())}
	}
	s := &schema{
		Type:       []string{"object", "null"},
		Properties: map[string]*schema{},
		Patterns:   map[string]*schema{"^x-": {Description: "Ignored: a place for YAML anchors."}},
		Others:     false,
	}
	for _, f := range fieldsOf(t) {
		property := schemaOf(f.Type)
		if f.has("enum") {
			property = &schema{AnyOf: []*schema{
				{Enum: strings.Split(f.Tag.Get("enum"), ",")},
				{Type: []string{"string", "null"}, Pattern: expansionPattern},
			}}
		}
		if f.has("short") {
			s.Type = append(s.Type, "string", "number", "boolean")
		}
		property.Description = f.Tag.Get("doc")
		s.Properties[f.key] = property
	}
	return s
}
