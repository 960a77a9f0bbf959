package overlay

import (
	"strings"
	"testing"
)

const secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n"

func TestSecretFiles(t *testing.T) {
	dir := tree{
		"kustomization.yaml": "resources: [base, object.yaml, mention.yaml]\ngenerators: [generator.yaml]\n" +
			"patches: [{path: patch.yaml, target: {kind: Secret, name: s}}]\n" +
			"secretGenerator: [{name: a, files: [key=tls.key], envs: [a.env]}]\nconfigMapGenerator: [{name: c, envs: [c.env]}]\n",
		"base/kustomization.yaml": "secretGenerator: [{name: b, literals: [A=1]}]\n",
		"generator.yaml":          "apiVersion: builtin\nkind: SecretGenerator\nmetadata: {name: g}\nenvs: [g.env]\n",
		"object.yaml":             service + "---\n" + secret + "stringData: {a: b}\n",
		"mention.yaml":            "apiVersion: example.com/v1\nkind: Thing\nmetadata: {name: t}\nspec: {ref: {kind: Secret, name: s}}\n",
		"patch.yaml":              "- {op: add, path: /stringData/c, value: d}\n",
		"tls.key":                 "key", "a.env": "A=1", "c.env": "A=1", "g.env": "A=1",
	}.write(t)
	equal(t, strings.ReplaceAll(strings.Join(load(t, dir).SecretFiles(), " "), dir+"/", ""),
		"a.env base/kustomization.yaml g.env object.yaml patch.yaml tls.key")
}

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
