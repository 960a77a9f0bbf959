package manifest

import (
	"testing"

	"sigs.k8s.io/yaml"
)

func TestChangesNothingSeesEveryKindOfEdit(t *testing.T) {
	parse := func(metadata, spec string) *Object {
		var o Object
		if err := yaml.Unmarshal([]byte("{apiVersion: x/v1, kind: K, metadata: {name: a, "+metadata+"}, spec: {"+spec+"}}"), &o); err != nil {
			t.Fatal(err)
		}
		return &o
	}
	live := parse(`managedFields: [{manager: shipit, operation: Apply, fieldsV1: {"f:spec": {"f:size": {}, "f:whole": {},
  "f:ports": {'k:{"port":80}': {".": {}, "f:port": {}, "f:name": {}}}}}}]`,
		"size: 1, defaulted: x, whole: [{a: 1, b: 2}], ports: [{port: 80, name: http, protocol: TCP}]")
	for spec, want := range map[string]bool{
		"size: 1, whole: [{a: 1, b: 2}], ports: [{port: 80, name: http}]":          true,
		"size: 1, whole: [{a: 1, b: 2}], ports: [{port: 80, name: http}], x: null": true,
		"size: 2, whole: [{a: 1, b: 2}], ports: [{port: 80, name: http}]":          false,
		"whole: [{a: 1, b: 2}], ports: [{port: 80, name: http}]":                   false,
		"size: 1, whole: [{a: 1}], ports: [{port: 80, name: http}]":                false,
		"size: 1, whole: [{a: 1, b: 2}], ports: [{port: 80}]":                      false,
		"size: 1, whole: [{a: 1, b: 2}], ports: []":                                false,
		"size: 1, whole: [{a: 1, b: 2}], ports: [{port: 80, name: http}], new: 1":  false,
	} {
		if got := NewTakeover(live, parse("", spec)).ChangesNothing(); got != want {
			t.Errorf("%s: got %v", spec, got)
		}
	}
}
