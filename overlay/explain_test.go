package overlay

import (
	"strings"
	"testing"
)

func TestAdviceFitsTheCause(t *testing.T) {
	const (
		syntax  = "YAML syntax error"
		missing = "each document needs apiVersion"
		header  = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
	)
	for manifest, want := range map[string]string{
		header + "data:\n  a: b\n   c: d\n": syntax,
		header + "data:\n\ta: b\n":          syntax,
		header + "data: {a: \"b}\n":         syntax,
		header + "data: [a\n":               syntax,
		header + header:                     "keep one of the two keys",
		"apiVersion: v1\nkind: Service\n":   missing,
		header + "---\nreplicas: 3\n":       missing,
	} {
		for _, files := range []tree{{"a.yaml": manifest}, {"a.yaml": manifest, "kustomization.yaml": "resources: [a.yaml]\n"}} {
			_, err := Load(t.Context(), files.write(t), nil)
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: got %v, want %q", manifest, err, want)
			}
		}
	}
}
