package scaffold

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/shipit-k8s/shipit/internal/config"
)

const skaffoldV4 = "apiVersion: skaffold/v4beta11\nkind: Config\n"

var oneService = tree{
	"api/Dockerfile": "FROM a AS debug\nCOPY a /a\nFROM b\nCOPY a /a\n", "api/a": "",
	"k8s/api.yaml": deployment("api", "me/api"), "prod/api.yaml": deployment("api", "me/api"),
}

// gaps returns the paths of the keys that are marked, in order.
func (r result) gaps() (paths []string) {
	for _, match := range regexp.MustCompile(`(?m)^# CHECK: \S+:\d+ (.*)$`).FindAllSubmatch(r.YAML, -1) {
		paths = appendNew(paths, string(match[1]))
	}
	slices.Sort(paths)
	return paths
}

const everyKind = skaffoldV4 + `
build:
  artifacts:
    - image: me/api
      context: api
      docker: {target: debug, buildArgs: {A: "$1", B: '{{.B | default "b"}}'}, secrets: [{id: npm, env: NPM}], ssh: default}
      hooks: {before: [{command: [make, "a b"], dir: api}]}
      sync: {hooks: {after: [{container: {command: [kill, -HUP, "1"]}}]}}
manifests: {rawYaml: [k8s/*.yaml]}
deploy:
  kubeContext: home
  statusCheckDeadlineSeconds: 90
  kubectl: {defaultNamespace: shop, hooks: {before: [{host: {command: [./one]}}], after: [{host: {command: [./two]}}]}}
portForward: [{resourceType: Deployment, resourceName: api, port: 80, localPort: 9000}]
profiles:
  - name: prod
    manifests: {rawYaml: [prod/api.yaml]}
    patches: [{op: remove, path: /build/artifacts/0/docker}, {path: /deploy/kubeContext, value: live}]
`

func TestSkaffoldsSettingsAreCarriedOver(t *testing.T) {
	r := propose(t, oneService.with(tree{"skaffold.yaml": everyKind}))
	same(t, "gaps", r.gaps(), nil)
	same(t, "sources", r.sources(), map[string]string{"default": "base", "base": "k8s -n shop", "prod": "prod -n shop"})
	same(t, "base", r.images("base"), map[string]string{"me/api": "api api/Dockerfile debug A=$1 B=b sync"})
	same(t, "prod", r.images("prod"), map[string]string{"me/api": "api api/Dockerfile sync"})
	c := r.config("base")
	api := c.Images["me/api"]
	same(t, "image", fmt.Sprintln(api.Secrets["npm"].Env, api.SSH, api.Sync.Run), "NPM [default] kill -HUP 1\n")
	same(t, "contexts", c.KubeContext+" "+r.config("prod").KubeContext, "home live")
	same(t, "timeout", c.Timeout, 90*time.Second)
	same(t, "ports", c.Ports, []config.Port{{Target: "deployment/api", Local: 9000, Remote: "80"}})
	hooks := mapped(slices.Concat(c.Hooks.Prepare, c.Hooks.Pre, c.Hooks.Post), func(h config.Hook) string { return h.Run })
	same(t, "hooks", hooks, []string{"cd api && make 'a b'", "./one", "./two"})
}

func TestAnUnknownKeyIsMarkedWhereverItIs(t *testing.T) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(everyKind), &document); err != nil {
		t.Fatal(err)
	}
	var visit func(n *yaml.Node)
	visit = func(n *yaml.Node) {
		for _, child := range n.Content {
			visit(child)
		}
		if n.Kind != yaml.MappingNode {
			return
		}
		own := n.Content
		n.Content = append(slices.Clip(own), &yaml.Node{Kind: yaml.ScalarNode, Value: "novel"}, &yaml.Node{Kind: yaml.MappingNode})
		text, _ := yaml.Marshal(&document)
		n.Content = own
		gaps := propose(t, oneService.with(tree{"skaffold.yaml": string(text)})).gaps()
		if len(gaps) != 1 || !strings.HasSuffix(gaps[0], "novel") {
			t.Errorf("with a new key in the mapping at line %d, the marked keys are %q", n.Line, gaps)
		}
	}
	visit(&document)
}

func TestWhatCannotBeCarriedOverIsMarked(t *testing.T) {
	r := propose(t, oneService.with(tree{"tag.sh": "echo $SKAFFOLD_IMAGE", "skaffold.yaml": skaffoldV4 + `
requires: [{git: {repo: elsewhere}}, {path: gone}]
build:
  hooks: {after: [{command: [./tag.sh]}, {command: [dir], os: [windows]}]}
  artifacts:
    - {image: me/api, context: api, docker: {buildArgs: {A: "{{cmd \"id\"}}", B: "{{.BUILD_ID}}"}, target: [a]}}
    - {image: me/unused, context: api}
manifests: {rawYaml: [k8s/api.yaml, gone.yaml]}
portForward: [{resourceType: service, resourceName: other, port: 80}]
profiles: [{name: odd, patches: [{op: remove, path: /build/artifacts/7}]}]
`}))
	same(t, "gaps", r.gaps(), []string{
		"build.artifacts[0].docker.buildArgs.A", "build.artifacts[0].docker.buildArgs.B",
		"build.artifacts[0].docker.target", "build.artifacts[1]",
		"build.hooks.after[0]", "build.hooks.after[1]", "manifests.rawYaml[1]", "portForward[0]",
		"profiles[0]", "profiles[0].patches[0]", "requires[0]", "requires[1]",
	})
	same(t, "images", r.images(""), map[string]string{"me/api": "api api/Dockerfile"})
}

func TestRequiredConfigsAndTheirProfiles(t *testing.T) {
	r := propose(t, oneService.with(tree{
		"skaffold.yaml": skaffoldV4 + "profiles: [{name: live}]\n" +
			"requires: [{path: api, configs: [api], activeProfiles: [{name: prod, activatedBy: [live]}]}]\n",
		"api/skaffold.yaml": `
metadata: {name: api}
requires: [{path: ..}]
.shared: &shared {image: me/api}
build: {artifacts: [{<<: *shared}]}
manifests: {rawYaml: [../k8s]}
profiles: [{name: prod, manifests: {rawYaml: [../prod]}}]
---
metadata: {name: spare}
`,
	}))
	same(t, "sources", r.sources(), map[string]string{"default": "base", "base": "k8s", "live": "prod", "prod": "prod"})
	same(t, "images", r.images("live"), map[string]string{"me/api": "api api/Dockerfile"})
	r.wantText("doubts", r.Doubts, "no config requires this one")
	r.wantText("doubts", r.Doubts, "live has workloads of base")
}

func TestEachVersionPassesImagesToAChart(t *testing.T) {
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: "%s"}]}}`
	const split = "{{.Values.image.repository}}:{{.Values.image.tag}}"
	for name, test := range map[string]struct{ image, release, want string }{
		"v1":     {"{{.Values.image}}", "values: {image: me/api}", "+image=me/api:set-by-shipit"},
		"v2":     {split, "artifactOverrides: {image: me/api}, imageStrategy: {helm: {}}", "+image.repository=me/api+image.tag=set-by-shipit"},
		"values": {"me/api", `setValues: {a: {b: 1}, c: "{x,y}"}, overrides: {d.e: "true"}`, `+a.b=1+c[0]=x+c[1]=y+d\.e=true`},
		"v4": {
			split, `setValueTemplates: {image: {repository: "{{.IMAGE_REPO_me_api}}", tag: "{{.IMAGE_TAG}}@{{.IMAGE_DIGEST}}"}}`,
			"+image.repository=me/api+image.tag=set-by-shipit",
		},
	} {
		r := propose(t, oneService.with(tree{
			"c/Chart.yaml": "{apiVersion: v2, name: c, version: 1.0.0}", "c/templates/a.yaml": fmt.Sprintf(pod, test.image),
			"skaffold.yaml": "build: {artifacts: [{image: me/api, context: api}]}\n" +
				"deploy: {helm: {releases: [{name: a, chartPath: c, " + test.release + "}]}}\n",
		}))
		same(t, name, r.sources()[""], "a=c"+test.want)
		same(t, name, r.images(""), map[string]string{"me/api": "api api/Dockerfile"})
		same(t, name, r.gaps(), nil)
	}
}

func TestArtifactsWithNoDockerfileGetCommands(t *testing.T) {
	for artifact, want := range map[string]string{
		`custom: {buildCommand: 'show $IMAGE_REPO $IMAGE_TAG $PUSH_IMAGE {{.WHO}}'}`: "me/api|t|false|a b|",
		`ko: {main: a, labels: {by: "{{.WHO}}"}}`: "build|--bare|--push=false|--sbom=none|--platform|linux/arm64|" +
			"--oci-layout-path|/out|--image-label|by=a b|./a|",
		`jib: {type: maven, project: m, args: ["-Dx=a b"]}`: "--batch-mode|--projects|m|--also-make|package|jib:buildTar|" +
			"-Djib.containerize=m|-Dx=a b|-Djib.to.image=me/api:t|-Djib.from.platforms=linux/arm64|-Djib.outputPaths.tar=/out|",
		`jibGradle: {project: m}`: "--console=plain|:m:jibBuildTar|" +
			"-Djib.to.image=me/api:t|-Djib.from.platforms=linux/arm64|-Djib.outputPaths.tar=/out|",
		`buildpacks: {builder: b, env: ["A=$x {{.WHO}}"], trustBuilder: true}`: "build|me/api:t|--builder|b|--env|A=$x a b|--trust-builder|",
	} {
		r := propose(t, oneService.with(tree{"skaffold.yaml": "build: {artifacts: [{image: me/api, context: api, " + artifact + "}]}"}))
		same(t, artifact, r.gaps(), nil)
		const programs = `show() { printf '%s|' "$1" "$2" "$3" "$4 $5"; }
			for name in ko mvn gradle pack; do eval "$name() { printf '%s|' \"\$@\"; }"; done` + "\n"
		shell := exec.Command("sh", "-ec", programs+r.config("").Images["me/api"].Command)
		shell.Env = []string{"SHIPIT_IMAGE=me/api:t", "SHIPIT_PLATFORMS=linux/arm64", "SHIPIT_OUTPUT=/out", "WHO=a b"}
		output, _ := shell.CombinedOutput()
		same(t, artifact, string(output), want)
	}
	r := propose(t, oneService.with(tree{
		"skaffold.yaml": "build: {artifacts: [{image: me/api, ko: {flags: [-tags, x], ldflags: [-s, -X a.b=c], env: [A=b]}}]}",
	}))
	same(t, "ko's variables", r.config("").Images["me/api"].Args, map[string]string{
		"A": "b", "GOFLAGS": `-buildvcs=false -tags=x "-ldflags=-s -X a.b=c"`, "KO_DOCKER_REPO": "me/api",
	})
}

func TestATagPolicyMayNameTheImage(t *testing.T) {
	for artifact, name := range map[string]string{"docker: {}": "{{.REGISTRY}}/me/api", "image: me/api": "{{.REGISTRY}}/{{.IMAGE_NAME}}"} {
		r := propose(t, oneService.with(tree{
			"c/Chart.yaml": "{apiVersion: v2, name: c, version: 1.0.0}", "c/templates/a.yaml": deployment("a", "{{.Values.name}}:{{.Values.tag}}"),
			"skaffold.yaml": fmt.Sprintf(`
build: {artifacts: [{context: api, %s}], tagPolicy: {envTemplate: {template: "%s:{{.VERSION}}"}}}
deploy: {helm: {releases: [{name: a, chartPath: c, setValueTemplates: {name: "%[2]s", tag: "{{.TAG}}", both: "%[2]s:{{.TAG}}"}}]}}`, artifact, name),
		}))
		same(t, name, r.sources()[""], "a=c+both=me/api:set-by-shipit+name=me/api+tag=set-by-shipit")
		same(t, name, r.images(""), map[string]string{"me/api": "api api/Dockerfile"})
		same(t, name, r.gaps(), []string{"build.tagPolicy"})
	}
}

func TestArtifactsWithNoManifestsGetWorkloads(t *testing.T) {
	r := propose(t, tree{"api/Dockerfile": "ARG BASE\nFROM $BASE", "base/Dockerfile": "FROM a\nEXPOSE 80", "skaffold.yaml": `
build:
  local: {}
  artifacts:
    - {image: me/api, context: api, requires: [{image: base, alias: BASE}]}
    - {image: base, context: base}
    - {image: me/tool, ko: {}}
deploy: {kubectl: {defaultNamespace: shop}}
`})
	same(t, "files", mapped(r.Manifests, func(f File) string { return f.Path }), []string{"k8s/api.yaml", "k8s/tool.yaml", "k8s/kustomization.yaml"})
	r.wantText("manifest", []string{string(r.Manifests[0].Content)}, "containerPort: 80")
	same(t, "sources", r.sources()[""], "k8s -n shop")
	same(t, "api", r.images("")["me/api"], "api api/Dockerfile BASE=base base=base")
	r.wantText("command", []string{r.config("").Images["me/tool"].Command}, "ko build")
	same(t, "gaps", r.gaps(), []string{"build.local"})
}

func TestWarnsOfAnImageInAnotherField(t *testing.T) {
	r := propose(t, tree{
		"Dockerfile":    anything,
		"k8s/a.yaml":    deployment("debugger", "else/tool") + "---\n{apiVersion: a.io/v1, kind: Fn, metadata: {name: a}, spec: {package: me/fn}}",
		"skaffold.yaml": "build: {artifacts: [{image: me/fn}]}\nresourceSelector: {allow: [{groupKind: Fn.a.io, image: [.spec.package]}]}",
	})
	r.wantText("warnings", r.Warnings, "Fn/a has me/fn in spec.package")
	same(t, "images", r.images(""), map[string]string{})
}

func TestWarnsOfEmptySubmodules(t *testing.T) {
	dir := oneService.with(tree{".gitmodules": "[submodule \"web\"]\npath = web\nurl = ./web\n"}).write(t)
	shell := exec.Command("sh", "-ec", "git init -q; mkdir web; git update-index --add --cacheinfo 160000,"+strings.Repeat("1", 40)+",web")
	shell.Dir = dir
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	proposal, err := Propose(t.Context(), dir, t.TempDir())
	same(t, "error", err, nil)
	result{t: t}.wantText("warnings", proposal.Warnings, "not checked out: web")
}

func TestTheDefaultIsWhatSkaffoldDevDeploys(t *testing.T) {
	const (
		kind  = "{name: kind, activation: [{command: dev}], deploy: {kubeContext: kind}}"
		debug = "{name: debug, activation: [{command: '!run'}], patches: [{op: add, path: /build/artifacts/0/docker/target, value: debug}]}"
		prod  = "{name: prod, activation: [{command: run|deploy}], deploy: {kubeContext: live}}"
		mixed = "{name: mixed, requiresAllActivations: true, activation: [{command: dev}, {env: A=b}], deploy: {kubeContext: x}}"
	)
	for _, test := range []struct{ profiles, environment, kubeContext, target, doubt string }{
		{kind, "kind", "kind", "", "a plain `shipit up` deploys kind, where a plain `skaffold run` deploys base"},
		{kind + "," + debug, "kind-debug", "kind", "debug", "deploys kind-debug, where a plain `skaffold run` deploys base"},
		{prod, "base", "", "", "deploys base, where a plain `skaffold run` deploys prod"},
		{mixed, "base", "", "", "activation"},
	} {
		r := propose(t, oneService.with(tree{"skaffold.yaml": skaffoldV4 +
			"build: {artifacts: [{image: me/api, context: api}]}\nprofiles: [" + test.profiles + "]"}))
		c := r.config("")
		same(t, test.profiles, []string{r.sources()["default"], c.KubeContext, c.Images["me/api"].Target},
			[]string{test.environment, test.kubeContext, test.target})
		r.wantText("doubts", r.Doubts, test.doubt)
	}
}

func TestCommandsThatCannotWorkAsUnderSkaffoldAreMarked(t *testing.T) {
	const pom = "<plugin><artifactId>jib-maven-plugin</artifactId>\n<version>%s</version></plugin>"
	for _, test := range []struct{ artifact, file, text, gap string }{
		{"custom: {buildCommand: ./make.sh}", "make.sh", "eval $(minikube docker-env)", "custom.buildCommand"},
		{"custom: {buildCommand: ./make.sh, dependencies: {paths: ['**/*.go']}}", "cmd/api/main.go", "", ""},
		{"custom: {buildCommand: ./make.sh, dependencies: {paths: ['**/*.go']}}", "cmd/api/main.c", "", "custom.dependencies"},
		{"custom: {buildCommand: 'make && $PUSH_IMAGE && docker push $IMAGE'}", "Makefile", "", "custom.buildCommand"},
		{"ko: {main: ./cmd}", ".ko.yaml", "builds: [{ldflags: [-s]}]", "ko"},
		{"ko: {}", ".ko.yaml", "builds: [{ldflags: [-s]}]", ""},
		{"jib: {}", "pom.xml", fmt.Sprintf(pom, "1.6.1"), "jib"},
		{"jib: {}", "pom.xml", fmt.Sprintf(pom, "3.4.0"), ""},
		{"jib: {}", "build.gradle", "id 'com.google.cloud.tools.jib' version '0.10.0'", "jib"},
	} {
		r := propose(t, oneService.with(tree{
			"api/" + test.file: test.text,
			"skaffold.yaml":    "build: {artifacts: [{image: me/api, context: api, " + test.artifact + "}]}",
		}))
		same(t, test.artifact+" with "+test.file, strings.TrimPrefix(strings.Join(r.gaps(), " "), "build.artifacts[0]."), test.gap)
	}
}
