package scaffold

import (
	"os"
	"path/filepath"
	"testing"
)

// No name in this project tells how its images are built.
var opaque = tree{
	"src/build/Recipe": "FROM a AS one\nCMD a\nFROM b AS two\nCMD b\n", "src/a": "",
	"k8s/a.yaml": deployment("a", "reg.example/me/red") + deployment("b", "reg.example/me/blue"),
}

func TestEachToolGivesTheBuilds(t *testing.T) {
	const rules = "REGISTRY ?= reg.example/me # ours\nDOCKER := docker\nimage:\n\t@cd .. && $(DOCKER) build --pull -f src/build/Recipe \\\n" +
		"\t\t--target one --build-arg COLOR=$(NAME) -t $(REGISTRY)/${NAME}:$(shell touch ran) src\n"
	for name, files := range map[string]tree{
		"Skaffold": {"skaffold.yaml": `
build:
  artifacts:
    - {image: reg.example/me/red, context: src, docker: {dockerfile: build/Recipe, target: one, buildArgs: {COLOR: red, COMMIT: "{{.SHA}}"}}}
---
build:
  artifacts:
    - {image: blue, context: src, docker: {dockerfile: src/build/Recipe, target: one, buildArgs: {COLOR: blue}}}
`},
		"Tilt": {"Tiltfile": `
load('ext://x', 'y')
registry = 'reg.example/me'
for color in ['red', 'blue']:
    docker_build(registry + '/%s' % color, 'src', dockerfile='src/build/Recipe', target='one', build_args={'COLOR': color})
local('touch ran')
`},
		"Makefile": {"common.mk": rules, "x/Makefile": "NAME = red\ninclude ../common.mk\n", "y/Makefile": "NAME = blue\r\ninclude ../common.mk\r\n"},
		"script": {"scripts/build.sh": `#!/bin/bash
ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
REGISTRY=${REGISTRY:-reg.example/me}
options=(--target=one -f "$ROOT/src/build/Recipe")
again() { again; printf $'\0'; }
build() {
  sudo docker buildx build --push -t "$REGISTRY/red:$(touch ran)" --build-arg COLOR=red "${options[@]}" "$ROOT/src"
}
for tag in 1 2; do docker build -t "$REGISTRY/blue:$tag" --build-arg COLOR=blue "${options[@]}" src; done
`},
		"workflow": {".github/workflows/images.yml": `
env: {REGISTRY: reg.example/me}
jobs:
  red:
    env: {COLOR: red}
    steps:
      - {id: meta, uses: docker/metadata-action@v5, with: {images: "${{ env.REGISTRY }}/${{ env.COLOR }}"}}
      - uses: docker/build-push-action@v6
        with:
          context: src
          file: src/build/Recipe
          target: one
          tags: ${{ steps.meta.outputs.tags }}
          build-args: |
            COLOR=${{ env.COLOR }}
            VERSION=${{ github.sha }}
  blue:
    steps:
      - working-directory: src
        env: {NAME: blue}
        run: docker build -f build/Recipe --target one --build-arg COLOR=$NAME -t ${{ secrets.USER }}/$NAME .
`},
		"README": {
			"README.md": "Use docker build to build it:\n```sh\n$ docker build -t <you>/red -f src/build/Recipe \\\n  --target one --build-arg COLOR=red src\n```\n" +
				"Then run `docker build -t me/blue -f src/build/Recipe --target one --build-arg COLOR=blue src` too.\n",
		},
		"Compose with extends and include": {
			"compose.yaml": "include: [parts/blue.yaml, compose.yaml]\nservices:\n" +
				"  red: {extends: {file: parts/base.yaml, service: base}, build: {args: [COLOR=red]}, ports: ['${PORT}:80'], volumes: ['${DATA:-./data}:/data']}\n",
			"parts/base.yaml": "services: {base: {build: {context: ../src, dockerfile: build/Recipe, target: one}}}\n",
			"parts/blue.yaml": "services: {blue: {extends: {file: base.yaml, service: base}, build: {args: {COLOR: blue}}}}\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := propose(t, opaque.with(files))
			same(t, "images", r.images(""), map[string]string{
				"reg.example/me/red": "src src/build/Recipe one COLOR=red", "reg.example/me/blue": "src src/build/Recipe one COLOR=blue",
			})
			for _, path := range []string{"ran", filepath.Join(r.dir, "ran")} {
				if _, err := os.Stat(path); err == nil {
					t.Error("a command was run")
				}
			}
		})
	}
}

func TestBuildsForDevelopmentAreNotTaken(t *testing.T) {
	const stages = "FROM node AS base\nFROM base AS dev\nCMD a\nFROM base AS final\nCMD b\n"
	for name, files := range map[string]tree{
		"Compose's dev target": {"compose.yaml": "services: {web: {build: {context: web, target: dev, args: {NODE_ENV: development}}}}\n"},
		"Compose's base stage": {"compose.yaml": "services: {web: {build: {context: web, target: base}, volumes: ['./web:/app']}}\n"},
		"Tilt's Dockerfile":    {"web/Dockerfile.dev": anything, "Tiltfile": "docker_build('me/web', 'web', dockerfile='web/Dockerfile.dev', live_update=[])\n"},
		"a stale context":      {"web/Dockerfile": "FROM a\nCOPY a .\n", "Tiltfile": "docker_build('me/web', '.', dockerfile='web/Dockerfile')\n"},
		"files that are cut short": {
			"Tiltfile": "docker_build(", "skaffold.yaml": "build: [", "a.sh": "docker build '", "Makefile": "A = $(A\nb:\n\t$(A)$",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := propose(t, tree{"web/Dockerfile": stages, "web/a": "", "k8s/a.yaml": deployment("web", "me/web")}.with(files))
			same(t, "images", r.images(""), map[string]string{"me/web": "web web/Dockerfile"})
		})
	}
}

func TestSkaffoldsBaseImageAndSync(t *testing.T) {
	r := propose(t, tree{
		"a/Dockerfile": "ARG BASE\nFROM $BASE\nCMD nodemon\n", "b/Dockerfile": "FROM alpine\nCOPY . /app\n", "k8s/a.yaml": deployment("web", "me/web") + deployment("java", "other/java"),
		"skaffold.yaml": `
build:
  artifacts:
    - {image: me/web, context: a, requires: [{image: runtime, alias: BASE}], sync: {infer: ["*.js"]}}
    - {image: runtime, context: b}
    - {image: other/java, jib: {}}
`,
	})
	same(t, "images", r.images(""), map[string]string{"me/web": "a a/Dockerfile BASE=runtime runtime=runtime sync", "runtime": "b b/Dockerfile"})
	r.wantText("warnings", r.Warnings, "other/java looks like this project's own")
}

func TestCompose(t *testing.T) {
	r := propose(t, tree{
		"compose.yaml": `
x-build: &build {context: ./backend, dockerfile: docker/Dockerfile}
services:
  server:
    image: ${REGISTRY:-local}/api:${TAG:-latest}
    build:
      <<: *build
      target: runtime
      args: {GO: "1.10", TOKEN: , MODE: "$MODE", PRICE: "$$5"}
      ssh: [default]
      secrets: [npmrc, {source: key, target: api-key}]
      additional_contexts: ["docs=./docs", "base=service:common"]
  common: {build: ./common}
  web: {build: {context: ui, args: [A=b=c]}}
  db: {image: postgres}
secrets:
  npmrc: {file: ./.npmrc}
  key: {environment: API_KEY}
`,
		"backend/docker/Dockerfile": "FROM base AS runtime\n", "common/Dockerfile": anything, "ui/dockerfile": anything, "docs/a": "",
		"k8s/a.yaml": deployment("a", "x/api") + deployment("w", "x/web"),
	})
	c := r.config("")
	same(t, "api", r.images("")["x/api"], "backend backend/docker/Dockerfile runtime GO=1.10 MODE= PRICE=$5 TOKEN=inherited")
	r.wantText("doubts", r.Doubts, "x/api: compose.yaml builds it with additional_contexts and secrets and ssh")
	if web := c.Images["x/web"]; web.Context != c.Dir+"/ui" || web.Args["A"] != "b=c" {
		t.Errorf("web = %+v", web)
	}
}

func TestAComposeBuildThatIsNotOnDiskIsMarked(t *testing.T) {
	for build, want := range map[string]string{
		"./gone":                             "gone/Dockerfile",
		"{context: api, dockerfile: Recipe}": "api/Recipe",
		`"${SOURCE}"`:                        "${...}/Dockerfile",
	} {
		r := propose(t, copying(".").with(tree{"compose.yaml": "services: {web: {build: " + build + "}}\n"}))
		r.wantText("doubts", r.Doubts, "the build of web in compose.yaml is left out, since init did not find "+want)
	}
}

func TestAReadmeKeepsItsFolderUntilTheNextHeading(t *testing.T) {
	const install = "helm install shop . -n store\n"
	for readme, want := range map[string]string{
		"```sh\ncd helm/shop\n\n" + install + "```\n":                     "shop=helm/shop -n store",
		"~~~\r\ncd helm/shop\r\n# Install it\r\n" + install + "~~~\r\n":   "shop=helm/shop -n store",
		"```\ncd helm/shop\n```\n\nThen:\n\n```\n" + install + "```\n":    "shop=helm/shop -n store",
		"    cd helm\n\n    cd shop\n\n    " + install:                    "shop=helm/shop -n store",
		"```\ncd helm/shop\n```\n\n## Other\n\n```\n" + install + "```\n": "shop=helm/shop",
	} {
		r := propose(t, chartTree("helm/shop", deployment("api", "me/api")).with(tree{"README.md": readme}))
		same(t, readme, r.sources()[""], want)
	}
}

func TestBakeFilesAreNamedAsUnread(t *testing.T) {
	r := propose(t, copying(".").with(tree{"docker-bake.hcl": "target \"api\" {}\n"}))
	r.wantText("doubts", r.Doubts, "compare the images with the targets of docker-bake.hcl")
}
