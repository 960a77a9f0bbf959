package overlay

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const service = "---\napiVersion: v1\nkind: Service\nmetadata: {name: front}\nspec: {ports: [{port: 80}]}\n"

var featureful = tree{
	"base/kustomization.yaml": "resources: [all.yaml, list.json]\ncommonLabels: {app: shop}\n" +
		"configMapGenerator: [{name: settings, literals: [A=1], files: [app.conf]}]\n" +
		"vars: [{name: UNUSED, objref: {apiVersion: v1, kind: Service, name: front}}]\n",
	"base/app.conf":  "on\n",
	"base/all.yaml":  deployment("api", "shop/api") + service,
	"base/list.json": `{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot"}}]}`,
	"extra/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nreplicas: [{name: api, count: 3}]\n" +
		"secretGenerator: [{name: token, envs: [token.env]}]\n",
	"extra/token.env": "TOKEN=abc\n",
	"home/kustomization.yml": "namespace: shop\nnameSuffix: -home\nbases: [../base]\ncomponents: [../extra]\n" +
		"patchesStrategicMerge: [patch.yaml]\nimages: [{name: shop/api, newTag: old}]\n",
	"home/patch.yaml": "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: api}\nspec: {minReadySeconds: 5}\n",
}

func TestGivesWhatKubectlGives(t *testing.T) {
	dir := filepath.Join(featureful.write(t), "home")
	equal(t, objects(t, load(t, dir), nil), parseObjects(t, run(t, dir, "kubectl", "kustomize")))
	writeFile(t, filepath.Join(dir, "kustomization.yml"), "sortOptions: {order: fifo}\nresources: [../base]\n")
	equal(t, objects(t, load(t, dir), nil), parseObjects(t, run(t, dir, "kubectl", "kustomize")))
}

func TestDescribesItself(t *testing.T) {
	dir := featureful.write(t)
	check(t, os.Symlink(dir, filepath.Join(dir, "link")))
	o := load(t, filepath.Join(dir, "link/home/kustomization.yml"))
	equal(t, o.Namespace(), "shop")
	equal(t, o.Images(), []string{"shop/api"})
	equal(t, []bool{o.Uses("docker.io/shop/api"), o.Uses("web")}, []bool{true, false})
	file, _ := o.Kustomization()
	equal(t, file, dir+"/home/kustomization.yml")
	equal(t, len(o.Files()), len(featureful))
}

func TestPrintsNoWarnings(t *testing.T) {
	capture, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	check(t, err)
	stderr := os.Stderr
	os.Stderr = capture
	log.SetOutput(capture)
	defer func() {
		os.Stderr = stderr
		log.SetOutput(stderr)
	}()
	load(t, filepath.Join(featureful.write(t), "home"))
	equal(t, os.Stderr, capture)
	equal(t, readFile(t, capture.Name()), "")
}

func TestTagReachesEveryImageField(t *testing.T) {
	o := load(t, tree{
		"kustomization.yaml":   "resources: [all.yaml]\ncomponents: [c]\nimages: [{name: a, newName: shop/api}, {name: db, newName: postgres}]\n",
		"c/kustomization.yaml": "kind: Component\nimages: [{name: b, newName: web, newTag: v2}]\n",
		"all.yaml": deployment("renamed", "a") + deployment("component", "b") + deployment("long", "docker.io/library/web:1@"+digest) +
			deployment("variable", "shop/api:${TAG:-x}") + deployment("similar", "shop/api-gateway") + deployment("swapped", "db:16") + `---
apiVersion: example.com/v1
kind: Thing
metadata: {name: thing, labels: {image: web}}
spec: {image: shop/api, steps: [{run: {image: "index.docker.io/shop/api:v1"}}], volume: {image: {reference: web}}}
`}.write(t))
	got := objects(t, o, map[string]string{"shop/api": "shop/api:1", "web": "reg.lan/web:2@" + digest, "unused": "unused:3"})
	for name, want := range map[string]string{
		"renamed": "shop/api:1", "variable": "shop/api:1", "component": "reg.lan/web:2@" + digest, "long": "reg.lan/web:2@" + digest,
		"similar": "shop/api-gateway", "swapped": "postgres:16",
	} {
		equal[any](t, at(t, got, name, imagePath), want)
	}
	equal[any](t, at(t, got, "thing", "spec.image"), "shop/api:1")
	equal[any](t, at(t, got, "thing", "spec.steps.run.image"), "shop/api:1")
	equal[any](t, at(t, got, "thing", "spec.volume.image.reference"), "reg.lan/web:2@"+digest)
	equal[any](t, at(t, got, "thing", "metadata.labels.image"), "web")
	equal[any](t, at(t, got, "long", "spec.replicas"), int64(2))

	again := objects(t, o, tagged)
	equal[any](t, at(t, again, "component", imagePath), "web:v2")
	equal(t, o.lastRender == nil, true)
	if _, err := o.Objects(t.Context(), map[string]string{"web": "web"}); err == nil {
		t.Error("a reference with no tag was accepted")
	}
}

func replacement(source, target string) string {
	return fmt.Sprintf("replacements:\n  - source: %s\n    targets: [%s]\n", source, target)
}

const (
	fromContainer = "{kind: Deployment, fieldPath: spec.template.spec.containers.0.image}"
	toVariable    = "{select: {kind: Deployment}, fieldPaths: [spec.template.spec.containers.0.env.0.value]}"
)

// The reference for copies is kustomize itself, given manifests that name the built image outright.
func TestCopiesFollowTheTag(t *testing.T) {
	const settings = "configMapGenerator: [{name: settings, literals: [IMAGE=unset]}]\n"
	tests := map[string]struct {
		base, root   string
		rendersAgain bool
	}{
		"in the overlay":         {root: replacement(fromContainer, toVariable), rendersAgain: true},
		"in a base":              {base: replacement(fromContainer, toVariable), rendersAgain: true},
		"from a custom resource": {root: replacement("{kind: Thing, fieldPath: spec.steps.0.image}", toVariable), rendersAgain: true},
		"with a delimiter": {
			root:         replacement("{kind: Deployment, fieldPath: spec.template.spec.containers.0.image, options: {delimiter: ':', index: 1}}", toVariable),
			rendersAgain: true,
		},
		"into a hashed generator": {root: settings + replacement(fromContainer, "{select: {kind: ConfigMap}, fieldPaths: [data.IMAGE]}"), rendersAgain: true},
		"as a generator's field":  {base: "configMapGenerator: [{name: settings, literals: ['image=IMAGE']}]\n", rendersAgain: true},
		"of another field":        {root: replacement("{kind: Thing, fieldPath: metadata.name}", toVariable)},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			with := func(image string) string {
				return tree{
					"base/kustomization.yaml": "resources: [all.yaml]\n" + strings.ReplaceAll(test.base, "=IMAGE", "="+image),
					"base/all.yaml": deployment("api", image) + "---\napiVersion: example.com/v1\nkind: Thing\nmetadata: {name: thing}\n" +
						"spec: {steps: [{image: '" + image + "'}]}\n",
					"kustomization.yaml": "resources: [base]\n" + test.root,
				}.write(t)
			}
			dir := with("shop/api:latest")
			o, original := load(t, dir), kustomize(t, dir)
			check(t, os.RemoveAll(dir))
			for _, refs := range []map[string]string{tagged, {"shop/api": "shop/api:1ded273-dirty-0a1b2c3d"}, pushed, tagged} {
				equal(t, objects(t, o, refs), kustomize(t, with(refs["shop/api"])))
			}
			equal(t, objects(t, o, nil), original)
			equal(t, o.lastRender != nil, test.rendersAgain)
		})
	}
}

func TestEachVersionGetsItsOwnReference(t *testing.T) {
	const copies = `replacements:
  - source: {name: new, fieldPath: spec.template.spec.containers.0.image}
    targets: [{select: {name: new}, fieldPaths: [spec.template.spec.containers.0.env.0.value]}]`
	for replacements, copied := range map[string]string{"": "unset:unset", copies: "db:16-b"} {
		o := load(t, tree{
			"kustomization.yaml": "resources: [all.yaml]\n" + replacements,
			"all.yaml":           deployment("bare", "db") + deployment("new", "docker.io/library/db:16") + deployment("other", "db:16@"+digest),
		}.write(t))
		objects, err := o.Objects(t.Context(), map[string]string{"db:latest": "db:latest-a", "db:16": "db:16-b"})
		check(t, err)
		var images []string
		for _, field := range imageFields(objects) {
			images = append(images, field.value())
		}
		equal(t, images, []string{"db:latest-a", "db:16-b", "db:16@" + digest})
		equal(t, strings.Contains(fmt.Sprint(objects[1].Object), "value:"+copied), true)
	}
}

func TestRemoteBaseIsClonedOnce(t *testing.T) {
	repository := tree{
		"common/kustomization.yaml": "resources: [api.yaml]\n", "common/api.yaml": deployment("api", "shop/api"),
		"app/kustomization.yaml": "resources: [../common]\n",
	}.write(t)
	run(t, repository, "git", "init", "-qb", "main")
	run(t, repository, "git", "add", ".")
	run(t, repository, "git", "-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-qm", "first")
	dir := tree{
		"kustomization.yaml":       "resources: ['file://" + repository + "//app?ref=main', local]\n" + replacement(fromContainer, toVariable),
		"local/kustomization.yaml": "resources: [service.yaml]\n", "local/service.yaml": service,
	}.write(t)
	o := load(t, dir)
	equal(t, objects(t, o, nil), kustomize(t, dir))
	equal(t, o.Files(), []string{dir + "/kustomization.yaml", dir + "/local/kustomization.yaml", dir + "/local/service.yaml"})
	check(t, os.RemoveAll(repository))
	got := objects(t, o, tagged)
	equal[any](t, at(t, got, "api", copyPath), "shop/api:1234567")
	equal(t, len(got), 2)
}

func TestPlainManifests(t *testing.T) {
	dir := tree{
		"k8s/api.yml": "\ufeff" + strings.ReplaceAll(deployment("api", "shop/api"), "\n", "\r\n"),
		"k8s/list.json": `{"apiVersion": "v1", "kind": "List", "items": [
			{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot", "namespace": "shop"}}]}`,
		"k8s/deploy.yaml": "name: shop\n", "k8s/README.md": "kind: words", "k8s/old/api.yaml": deployment("api", "old"),
		"service.yaml": service + "---\n# nothing\n",
	}.write(t)
	check(t, os.Symlink("../service.yaml", dir+"/k8s/service.yaml"))
	o := load(t, dir+"/k8s")
	got := objects(t, o, tagged)
	equal(t, len(got), 3)
	equal[any](t, at(t, got, "api", imagePath), "shop/api:1234567")
	equal(t, o.Namespace(), "shop")
	file, _ := o.Kustomization()
	equal(t, file, "")
	equal(t, o.Files(), []string{dir + "/k8s/api.yml", dir + "/k8s/list.json", dir + "/service.yaml"})
	if err := o.Write(tagged); err == nil {
		t.Error("Write found a kustomization")
	}
	equal(t, len(objects(t, load(t, dir+"/service.yaml"), nil)), 1)
}

func TestErrors(t *testing.T) {
	for want, files := range map[string]tree{
		"no kustomization.yaml and no manifests":        {"sub/a.yaml": service},
		"wrong letter case":                             {"Kustomization.yaml": "resources: []\n"},
		"/b: resources lists gone.yaml, which does not": {"kustomization.yaml": "resources: [a]\n", "a/kustomization.yaml": "resources: [../b]\n", "b/kustomization.yaml": "resources: [gone.yaml]\n"},
		`unknown field "resource"`:                      {"kustomization.yaml": "resource: [a]\n"},
		"broken.yaml":                                   {"a.yaml": service, "broken.yaml": "kind: Service\n  name: [\n"},
		"a.yaml': missing metadata.name":                {"a.yaml": "apiVersion: v1\nkind: Service\n"},
	} {
		_, err := Load(t.Context(), files.write(t), nil)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Load(ctx, featureful.write(t)+"/home", nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v after cancelling", err)
	}
}

func BenchmarkDeploy(b *testing.B) {
	for _, count := range []int{3, 30, 300} {
		files := tree{"kustomization.yaml": "namespace: shop\nresources: [base]\n"}
		files["base/kustomization.yaml"] = "configMapGenerator: [{name: settings, literals: [A=1]}]\nresources:\n"
		for i := range count / 3 {
			name := fmt.Sprint("app", i)
			files["base/kustomization.yaml"] += "  - " + name + ".yaml\n"
			files["base/"+name+".yaml"] = deployment(name, "shop/api") + strings.ReplaceAll(service, "front", name) +
				"---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}\n"
		}
		dir := files.write(b)
		b.Run(fmt.Sprint("Load/", count), func(b *testing.B) {
			for b.Loop() {
				load(b, dir)
			}
		})
		b.Run(fmt.Sprint("Objects/", count), func(b *testing.B) {
			for o := load(b, dir); b.Loop(); {
				objects(b, o, tagged)
			}
		})
	}
}

func TestAKeyThatIsANumberIsText(t *testing.T) {
	const ports = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: tcp\ndata:\n  5432: shop/db:5432\n  1.50: b\n"
	for name, files := range map[string]tree{
		"plain":     {"a.yaml": ports},
		"repeated":  {"a.yaml": ports, "b.yaml": ports},
		"kustomize": {"a.yaml": ports + deployment("a", "shop/api"), "kustomization.yaml": "resources: [a.yaml]\nnamespace: shop\n"},
	} {
		t.Run(name, func(t *testing.T) {
			equal[any](t, at(t, objects(t, load(t, files.write(t)), nil), "tcp", "data"), map[string]any{"5432": "shop/db:5432", "1.50": "b"})
		})
	}
}
