package overlay

import (
	"path/filepath"
	"strings"
	"testing"
)

const shopNamespace = "---\napiVersion: v1\nkind: Namespace\nmetadata:\n  name: shop\n"

func TestPlainManifestsMayRepeatAnObject(t *testing.T) {
	dir := tree{
		"a.yaml": shopNamespace + deployment("a", "shop/api"),
		"b.yaml": "# the same, in other words\n{kind: Namespace, apiVersion: v1, metadata: {name: 'shop'}}\n" + deployment("b", "shop/api") + deployment("c", "shop/api"),
		"c.yaml": strings.ReplaceAll(shopNamespace+shopNamespace, "\n", "\r\n"),
		"d.json": `{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}]}`,
	}.write(t)
	o := load(t, dir)
	var names []string
	for _, object := range objects(t, o, tagged) {
		names = append(names, object.GetKind()+"/"+object.GetName())
	}
	equal(t, names, []string{"Namespace/shop", "Deployment/a", "Deployment/b", "Deployment/c"})
	equal[any](t, at(t, objects(t, o, tagged), "b", imagePath), "shop/api:1234567")
	equal(t, len(o.Files()), 4)
	equal(t, len(objects(t, load(t, filepath.Join(dir, "c.yaml")), nil)), 1)
}

func TestARepeatDoesNotChangeTheObjectsBesideIt(t *testing.T) {
	for _, data := range []string{`{9000: "a/b:80"}`, `{a: "x\x7fy"}`, `{a: "x\x85y", b: "\n  a\n\tb", c: "yes", d: "0755", e: "<<"}`, `{a: &x b, c: *x}`} {
		load := func(before string) (any, bool) {
			o, err := Load(t.Context(), tree{
				"a.yaml": shopNamespace, "b.yaml": before + "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata: " + data + "\n",
			}.write(t), nil)
			if err != nil {
				return nil, false
			}
			all := objects(t, o, nil)
			return all[len(all)-1].Object, true
		}
		want, loads := load("")
		got, loadsWithRepeat := load(shopNamespace)
		equal(t, loadsWithRepeat, loads)
		equal(t, got, want)
	}
}

func TestRepeatsThatDifferAreRefused(t *testing.T) {
	const secret = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: key}\nstringData: {a: hunter2"
	for want, files := range map[string]tree{
		"a.yaml and b.yaml define namespace/shop in different ways": {"a.yaml": shopNamespace + "  labels: {pod-security.kubernetes.io/enforce: restricted}\n", "b.yaml": shopNamespace},
		"a.yaml defines secret/key in different ways":               {"a.yaml": secret + "}\n" + secret + "2}\n"},
		"a.yaml and b.yaml define secret/key both with `namespace: default` and with no namespace": {
			"a.yaml": secret + "}\n", "b.yaml": strings.Replace(secret, "name: key", "name: key, namespace: default", 1) + "}\n",
		},
		"already registered": {"kustomization.yaml": "resources: [a.yaml, b.yaml]\n", "a.yaml": shopNamespace, "b.yaml": shopNamespace},
		"c.yaml":             {"a.yaml": shopNamespace, "b.yaml": shopNamespace, "c.yaml": "kind: [\n"},
	} {
		_, err := Load(t.Context(), files.write(t), nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
