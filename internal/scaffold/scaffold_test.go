package scaffold

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/overlay"
)

type tree map[string]string

func deployment(name, image string) string {
	return fmt.Sprintf("---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {name: %s}\n"+
		"spec: {template: {spec: {containers: [{name: app, image: %q}]}}}\n", name, image)
}

func (files tree) write(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "My Shop")
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// result is a proposal, and the file as config reads it.
type result struct {
	Proposal
	t    *testing.T
	dir  string
	file *config.File
}

func propose(t *testing.T, files tree) result {
	t.Helper()
	dir := files.write(t)
	proposal, err := Propose(t.Context(), dir, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("\n%s\n%s", proposal.YAML, strings.Join(proposal.Guesses, "\n"))
	path := filepath.Join(dir, "deploy.yaml")
	if err := os.WriteFile(path, proposal.YAML, 0o644); err != nil {
		t.Fatal(err)
	}
	file, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return result{proposal, t, dir, file}
}

func (r result) config(env string) *config.Config {
	r.t.Helper()
	partial := r.file.ResolvePartly(env, func(name string) (string, bool) { return "inherited", name == "TOKEN" })
	if len(partial.Unknown) > 0 {
		r.t.Fatal(partial.Unknown[0].Err)
	}
	if partial.Fault != nil {
		r.t.Fatal(partial.Fault)
	}
	return partial.Config
}

// images gives each as "context dockerfile target ARG=value context=image sync". `sync: restart`, which most have, is not shown.
func (r result) images(env string) map[string]string {
	c := r.config(env)
	relative := (&project{dir: c.Dir}).relative
	images := map[string]string{}
	for name, image := range c.Images {
		parts := []string{relative(image.Context), relative(image.Dockerfile), image.Target}
		for _, values := range []map[string]string{image.Args, image.ImageContexts} {
			for _, key := range slices.Sorted(maps.Keys(values)) {
				parts = append(parts, key+"="+values[key])
			}
		}
		if image.Sync.Enabled && !image.Sync.Restart {
			parts = append(parts, "sync")
		}
		images[name] = strings.Join(without(parts, []string{""}), " ")
	}
	return images
}

// sources gives each environment's as "overlay release=chart+values -n namespace", and under default the name of that one.
func (r result) sources() map[string]string {
	all := map[string]string{}
	for _, env := range append([]string{""}, r.file.Environments()...) {
		c := r.config(env)
		relative := (&project{dir: c.Dir}).relative
		var parts []string
		for _, path := range c.Overlays {
			parts = append(parts, relative(path))
		}
		for _, release := range slices.Sorted(maps.Keys(c.Charts)) {
			text := release + "=" + relative(c.Charts[release].Path)
			for _, file := range c.Charts[release].Values {
				text += "+" + filepath.Base(file)
			}
			for _, value := range c.Charts[release].Set {
				text += "+" + value.Path + "=" + value.Value
			}
			parts = append(parts, text)
		}
		if c.Namespace != "" {
			parts = append(parts, "-n", c.Namespace)
		}
		if len(r.file.Environments()) > 0 && env == "" {
			all["default"] = r.file.DefaultEnvironment()
		} else {
			all[env] = strings.Join(parts, " ")
		}
	}
	return all
}

func (r result) wantText(what string, texts []string, want string) {
	r.t.Helper()
	if text := strings.Join(texts, "\n"); !strings.Contains(text, want) {
		r.t.Errorf("the %s lack %q:\n%s", what, want, text)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

const anything = "FROM alpine\nCOPY . .\n"

func TestLayouts(t *testing.T) {
	tests := map[string]struct {
		files   tree
		app     string
		overlay string
		images  map[string]string // "context dockerfile target"
		guess   string
	}{
		"monorepo built from its root": {
			files: tree{
				"services/api/Dockerfile": "FROM scratch\nCOPY runtime/ /bin/\nCOPY services/api/src/ /www/\n", "services/api/src/a": "",
				"services/web/Dockerfile": "FROM node AS b\nCOPY package*.json ./\nFROM nginx\nCOPY --from=b /runtime /\n", "services/web/package.json": "",
				"runtime/a": "", "node_modules/api/Dockerfile": anything, ".devcontainer/Dockerfile": anything,
				"k8s/base/kustomization.yaml":          "resources: [all.yaml]\n",
				"k8s/base/all.yaml":                    deployment("api", "store/api") + deployment("web", "store/web:v1") + deployment("db", "postgres:16"),
				"k8s/overlays/home/kustomization.yaml": "namespace: store\nresources: [../../base]\n",
			},
			app: "store", overlay: "k8s/overlays/home", guess: "pull them: postgres",
			images: map[string]string{"store/api": ". services/api/Dockerfile", "store/web": "services/web services/web/Dockerfile"},
		},
		"one Dockerfile and plain manifests": {
			files: tree{"Dockerfile": anything, "Dockerfile.dev": anything, "k8s/app.yaml": deployment("site", "ghcr.io/me/homepage") + deployment("r", "redis")},
			app:   "my-shop", overlay: "k8s", guess: "nothing else was left",
			images: map[string]string{"ghcr.io/me/homepage": ". Dockerfile"},
		},
		"Dockerfiles in a folder of their own": {
			files: tree{
				"docker/api.Dockerfile": anything, "docker/Dockerfile.worker": "FROM python\nCOPY requirements.txt .\n", "worker/requirements.txt": "",
				"docker/api.Dockerfile.dockerignore": "", "build/cron/Dockerfile": anything,
				"deploy/all.yml": deployment("a", "shop-api") + deployment("w", "shop_worker") + deployment("c", "cron"),
			},
			overlay: "deploy",
			images:  map[string]string{"shop-api": ". docker/api.Dockerfile", "shop_worker": "worker docker/Dockerfile.worker", "cron": ". build/cron/Dockerfile"},
		},
		"Go commands": {
			files: tree{
				"go.mod": "", "cmd/api/main.go": "", "cmd/api/Dockerfile": anything,
				"cmd/job/main.go": "", "cmd/job/Dockerfile": "FROM golang\nRUN --mount=source=go.mod,target=go.mod go mod download\n",
				"all.yaml": deployment("api", "x/api") + deployment("job", "x/job"),
			},
			overlay: ".", images: map[string]string{"x/api": ". cmd/api/Dockerfile", "x/job": ". cmd/job/Dockerfile"},
		},
		"a stage for each image": {
			files:   tree{"Dockerfile": "FROM golang AS build\nFROM scratch AS api\nFROM scratch AS worker\n", "k8s/a.yaml": deployment("a", "x/api") + deployment("w", "x/worker")},
			overlay: "k8s", images: map[string]string{"x/api": ". Dockerfile api", "x/worker": ". Dockerfile worker"},
		},
		"names that only the workloads share": {
			files: tree{
				"frontend/Dockerfile": "FROM nginx\nCOPY dist /www\n", "frontend/a": "", "postgres/Dockerfile": "FROM postgres\n",
				"k8s/a.yaml": deployment("frontend", "me/ui") + deployment("postgres", "postgres") + deployment("other", "else/tool:1.2"),
			},
			overlay: "k8s", guess: "lacks dist", images: map[string]string{"me/ui": "frontend frontend/Dockerfile sync"},
		},
		"a shared base image": {
			files:   tree{"base/Dockerfile": anything, "base/a": "", "api/Dockerfile": "FROM x/base\n", "api/a": "", "k8s/a.yaml": deployment("api", "x/api")},
			overlay: "k8s", images: map[string]string{"x/api": "api api/Dockerfile x/base=x/base", "x/base": "base base/Dockerfile"},
		},
		"a compile stage with an image's name": {
			files: tree{
				"Dockerfile": "FROM node AS web\nFROM golang AS api\nFROM scratch\nCOPY --from=web /a /a\nCOPY --from=1 /b /b\n",
				"k8s/a.yaml": deployment("web", "me/web"),
			},
			overlay: "k8s", images: map[string]string{"me/web": ". Dockerfile"},
		},
		"a last stage for development": {
			files:   tree{"Dockerfile": "FROM node AS base\nFROM base AS production\nFROM base AS dev\n", "k8s/a.yaml": deployment("web", "web")},
			overlay: "k8s", images: map[string]string{"web": ". Dockerfile production"},
		},
		"one Dockerfile and a build argument": {
			files: tree{
				"Dockerfile": "FROM golang\nARG SERVICE\nCOPY . .\nRUN go build ./cmd/${SERVICE}\n", "cmd/api/main.go": "", "cmd/mail_worker/main.go": "",
				"k8s/a.yaml": deployment("a", "x/shop-api"),
			},
			overlay: "k8s", guess: "ARG SERVICE has no value", images: map[string]string{"x/shop-api": ". Dockerfile"},
		},
		"a Dockerfile a folder deeper": {
			files: tree{
				"src/cart/src/Dockerfile": "FROM x\nCOPY a .\n", "src/cart/src/a": "", "users/api/Dockerfile": anything, "users/api/a": "",
				"orders/api/Dockerfile": anything, "orders/api/a": "", "mail/Server/Dockerfile": anything, "mail/Server/a": "",
				"k8s/a.yaml": deployment("c", "cartservice") + deployment("u", "users-api") + deployment("o", "orders-api") + deployment("m", "mail"),
			},
			overlay: "k8s", images: map[string]string{
				"cartservice": "src/cart/src src/cart/src/Dockerfile", "users-api": "users/api users/api/Dockerfile",
				"orders-api": "orders/api orders/api/Dockerfile", "mail": "mail/Server mail/Server/Dockerfile",
			},
		},
		"another's image with a like name": {
			files:   tree{"api/Dockerfile": anything, "api/a": "", "k8s/a.yaml": deployment("a", "me/api") + deployment("b", "else/weather-api") + deployment("c", "docker.io/me/api:2")},
			overlay: "k8s", guess: "pull them: else/weather-api", images: map[string]string{"docker.io/me/api": "api api/Dockerfile"},
		},
		"a suffix with no separator, and a custom resource": {
			files: tree{
				"front/DockerfileProd": anything, "front/main.go": "", "vendor/front/Dockerfile": anything, "list.yaml": "- a\n",
				"k8s.yaml": "apiVersion: serving.knative.dev/v1\nkind: Service\nmetadata: {name: a}\nspec: {template: {spec: {containers: [{image: me/front}]}}}\n",
			},
			overlay: ".", images: map[string]string{"me/front": "front front/DockerfileProd"},
		},
		"a Dockerfile below its context": {
			files:   tree{"app/deploy/Dockerfile": "FROM golang\nCOPY go.mod .\n", "app/go.mod": "", "k8s/a.yaml": deployment("a", "me/app")},
			overlay: "k8s", images: map[string]string{"me/app": "app app/deploy/Dockerfile"},
		},
		"odd folder names": {
			files:   tree{"~a: ${b}/api/Dockerfile": anything, "~a: ${b}/api/a": "", "清单 #1/a.yaml": deployment("api", "api")},
			overlay: "清单 #1", images: map[string]string{"api": "~a: ${b}/api ~a: ${b}/api/Dockerfile"},
		},
		"nothing to build": {files: tree{"k8s/a.yaml": deployment("web", "nginx")}, overlay: "k8s", images: map[string]string{}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := propose(t, test.files)
			same(t, "images", r.images(""), test.images)
			same(t, "sources", r.sources(), map[string]string{"": test.overlay})
			same(t, "name", r.config("").Name, cmp.Or(test.app, "my-shop"))
			r.wantText("guesses and doubts", append(r.Guesses, r.Doubts...), test.guess)
		})
	}
}

func TestWarnsOfAnOwnImageWithNoDockerfile(t *testing.T) {
	r := propose(t, tree{
		"api/Dockerfile": anything, "api/a": "",
		"k8s/a.yaml": deployment("a", "me/api") + deployment("b", "me/billing") + deployment("c", "else/tool") + deployment("d", "postgres") + deployment("e", "${IMAGE}"),
	})
	same(t, "number of warnings", len(r.Warnings), 2)
	r.wantText("warnings", r.Warnings, "me/billing looks like this project's own image")
	r.wantText("warnings", r.Warnings, "${IMAGE} in place of an image's name")
	r.wantText("comments", []string{string(r.YAML)}, "# WARNING: me/billing")
}

func TestOnlyDoubtfulGuessesAreMarked(t *testing.T) {
	r := propose(t, tree{"Dockerfile": anything, "k8s/a.yaml": deployment("a", "else/tool")})
	r.wantText("comments", []string{string(r.YAML)}, "# CHECK: paired with Dockerfile only because nothing else was left\n  else/tool:\n")
	r = propose(t, tree{"Dockerfile": anything, "k8s/a.yaml": deployment("a", "me/my-shop")})
	same(t, "doubts and warnings", len(r.Doubts)+len(r.Warnings), 0)
}

func TestSecrets(t *testing.T) {
	r := propose(t, tree{
		".env": "DB_PASSWORD=hunter2\nBOT_TOKEN=hunter3\n", ".env.example": "OTHER=x\n",
		"mail.env": "HOST=mail\n",
		"k8s/a.yaml": `
apiVersion: v1
kind: Pod
metadata: {name: a}
spec:
  containers:
    - name: a
      image: nginx
      envFrom: [{secretRef: {name: all}}, {secretRef: {name: given}}, {secretRef: {name: mail}}, {secretRef: {name: spare, optional: true}}]
      env:
        - {name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: DB_PASSWORD}}}
        - {name: BOT_TOKEN, valueFrom: {secretKeyRef: {name: db, key: bot-token}}}
        - {name: OTHER, valueFrom: {secretKeyRef: {name: absent, key: OTHER}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: given}}
`,
	})
	c := r.config("")
	same(t, "secrets", c.Secrets, map[string]config.Secret{
		"all":  {EnvFile: c.Dir + "/.env"},
		"db":   {EnvFile: c.Dir + "/.env", Keys: map[string]config.SecretKey{"DB_PASSWORD": {From: "DB_PASSWORD"}, "bot-token": {From: "BOT_TOKEN"}}},
		"mail": {EnvFile: c.Dir + "/mail.env"},
	})
	r.wantText("comments", []string{string(r.YAML)}, "# absent: {envFile: .env, keys: [OTHER]}")
	same(t, "a value is shown", strings.Contains(fmt.Sprintf("%s %v", r.YAML, r.Proposal), "hunter"), false)
}

func TestNoManifests(t *testing.T) {
	r := propose(t, tree{
		"api/Dockerfile": "FROM a AS build\nEXPOSE 1\nFROM b\nENV PORT=8080\nEXPOSE $PORT 53/udp\n", "api/a": "", "api/Dockerfile.dev": anything,
		"2nd/Dockerfile": anything, "2nd/a": "", "k8s/notes.txt": "", "compose.yaml": "services: {db: {image: postgres}}\n",
	})
	same(t, "images", r.images(""), map[string]string{"my-shop/api": "api api/Dockerfile", "my-shop/app-2nd": "2nd 2nd/Dockerfile"})
	r.wantText("warnings", r.Warnings, "kompose convert")
	written := tree{}
	for _, file := range r.Manifests {
		written[file.Path] = string(file.Content)
	}
	o, err := overlay.Load(t.Context(), filepath.Join(written.write(t), r.sources()[""]), nil)
	if err != nil {
		t.Fatal(err)
	}
	objects, _ := o.Objects(t.Context(), nil)
	var got []string
	for _, object := range objects {
		ports, _, _ := unstructured.NestedSlice(object.Object, "spec", "ports")
		got = append(got, fmt.Sprint(kindAndName(object), ports))
	}
	slices.Sort(got)
	same(t, "objects", got, []string{"Deployment/api[]", "Deployment/app-2nd[]",
		"Service/api[map[name:tcp-8080 port:8080 protocol:TCP] map[name:udp-53 port:53 protocol:UDP]]"})
	same(t, "folder", r.sources()[""], "k8s-2")
}

func TestNothingToDeploy(t *testing.T) {
	for want, files := range map[string]tree{
		"no Kubernetes manifests to deploy, and no Dockerfile": {"README.md": ""},
		"kompose convert -f docker-compose.yml":                {"docker-compose.yml": "services: {db: {image: postgres}}\n"},
	} {
		if _, err := Propose(t.Context(), files.write(t), t.TempDir()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
