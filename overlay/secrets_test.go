package overlay

import (
	"strings"
	"testing"
)

const secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n"

func TestErrorsHoldNoSecretValue(t *testing.T) {
	const value = "hunter2xyzzy"
	resources := "resources: [s.yaml]\n"
	for name, files := range map[string]tree{
		"literal with no key":  {"kustomization.yaml": "secretGenerator: [{name: s, literals: [A=" + value + ", " + value + "]}]\n"},
		"literals in a block":  {"kustomization.yaml": "secretGenerator:\n- name: s\n  literals:\n  - A=" + value + "\n  - oops\n"},
		"env file of one line": {"kustomization.yaml": "secretGenerator: [{name: s, envs: [s.env]}]\n", "s.env": "A=" + value + "\xff\n"},
		"missing name":         {"kustomization.yaml": resources, "s.yaml": "apiVersion: v1\nkind: Secret\nstringData:\n  a: " + value + "\n"},
		"missing kind":         {"kustomization.yaml": resources, "s.yaml": "apiVersion: v1\nmetadata: {name: s}\nstringData:\n  a: " + value + "\n"},
		"alias":                {"kustomization.yaml": resources, "s.yaml": secret + "stringData:\n  a: *" + value + "\n"},
		"template braces":      {"kustomization.yaml": resources, "s.yaml": secret + "stringData:\n  a: {{" + value + "}}\n"},
		"duplicate key":        {"kustomization.yaml": resources, "s.yaml": secret + "stringData:\n  a: " + value + "\n  a: " + value + "\n"},
		"lines of text":        {"s.yaml": "kind: Secret\nstringData:\n  a: |\n    x\n    " + value + "\n"},
		"patch with no target": {"kustomization.yaml": "patches:\n- patch: |\n    " + strings.ReplaceAll(secret, "\n", "\n    ") + "stringData: {a: " + value + "}\n"},
		"damaged patch":        {"kustomization.yaml": "patches:\n- patch: |\n    kind: Secret\n    stringData:\n      a: " + value + "\n     b: [\n"},
		"damaged patch file": {
			"kustomization.yaml": resources + "patches: [{path: p.yaml}]\n", "s.yaml": secret,
			"p.yaml": "kind: Secret\nstringData:\n  a: " + value + "\n b: [\n",
		},
		"failed test": {
			"kustomization.yaml": resources + "patches: [{target: {kind: Secret}, patch: '- {op: replace, path: /data/a/b, value: " + value + "}'}]\n", "s.yaml": secret,
		},
		"generated twice": {"kustomization.yaml": "secretGenerator: [{name: s, literals: [A=" + value + "]}, {name: s, literals: [A=" + value + "]}]\n"},
		"wrong shape": {
			"kustomization.yaml": "secretGenerator: [{name: s, literals: [A=" + value + "]}]\n" +
				replacement("{kind: Secret, fieldPath: data.A}", "{select: {kind: Secret}, fieldPaths: [data.A.b], options: {create: true}}"),
		},
	} {
		_, err := Load(t.Context(), files.write(t), nil)
		if err == nil || strings.Contains(err.Error(), value[:6]) || strings.Contains(err.Error(), "aHVudGVy") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
