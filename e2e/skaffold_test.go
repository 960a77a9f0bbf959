package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// skaffoldApp is the sample with a skaffold.yaml in place of its deploy.yaml. APP in the text is the app's name.
func skaffoldApp(t *testing.T, text string) *harness.App {
	app := harness.Sample(t, "api")
	app.Remove("deploy.yaml")
	app.Write("skaffold.yaml", strings.ReplaceAll(text, "APP", app.Name))
	return app
}

func TestSoakSkaffoldsProfileAndHooksDeploy(t *testing.T) {
	labtest.Soak(t)
	app := skaffoldApp(t, `apiVersion: skaffold/v2beta29
kind: Config
metadata: {name: APP}
build:
  tagPolicy: {sha256: {}}
  artifacts:
    - image: APP/api
      docker: {dockerfile: services/api/Dockerfile}
      hooks:
        before: [{command: [sh, -c, "echo plain > page"], dir: services/api/src}]
deploy:
  kustomize:
    paths: [k8s/overlays/home]
    hooks:
      after:
        - container: {podName: api-*, command: [/bin/busybox, cp, /www/page, /www/copied]}
profiles:
  - name: dev
    activation: [{command: dev}]
    patches: [{path: /build/artifacts/0/hooks/before/0/command/2, value: echo patched > page}]
`)
	bin := t.TempDir()
	harness.Check(t, os.Symlink(harness.Binary(t), filepath.Join(bin, "shipit")))
	app = app.With("PATH=" + bin + ":" + os.Getenv("PATH"))
	app.Must("init").Prints("skaffold.yaml:5 build.tagPolicy")
	app.Up()
	harness.Equal(t, "what the hooks made", strings.TrimSpace(app.Get("api", "/copied")), "patched")
	app.Edit("api", "two")
	app.Up("--atomic")
	harness.Equal(t, "page", app.Page("api"), "two")
	app.Must("rollback")
	harness.Equal(t, "page", app.Page("api"), "api v1")
	app.Must("down", "--yes")
}

func TestSkaffoldsCustomBuildAndReleaseDeploy(t *testing.T) {
	t.Parallel()
	app := skaffoldApp(t, `apiVersion: skaffold/v4beta11
kind: Config
metadata: {name: APP}
requires: [{path: services}]
deploy:
  helm:
    releases:
      - name: shop
        chartPath: chart
        namespace: APP
        setValueTemplates:
          repository: "{{.IMAGE_REPO}}"
          tag: "{{.IMAGE_TAG}}@{{.IMAGE_DIGEST}}"
`)
	app.Write("services/skaffold.yaml", `apiVersion: skaffold/v4beta11
kind: Config
build:
  artifacts:
    - image: `+app.Name+`/api
      context: ..
      custom:
        buildCommand: >-
          buildctl build --frontend dockerfile.v0 --local context=$BUILD_CONTEXT --local dockerfile=services/api
          --output type=docker,name=$IMAGE,dest=$SHIPIT_OUTPUT
        dependencies: {paths: [runtime, "services/api/**"]}
`)
	app.Write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}\n")
	app.Write("chart/templates/api.yaml", strings.NewReplacer(
		"image: "+app.Name+"/api", `image: "{{ .Values.repository }}:{{ .Values.tag }}"`,
		"envFrom: [{configMapRef: {name: settings}}]", "",
	).Replace(app.Read("k8s/base/api.yaml")))
	app.Must("init").Omits("CHECK", "WARNING")
	commit := app.Commit("Leave Skaffold")
	app.Up()
	harness.Equal(t, "page", app.Page("api"), "api v1")
	harness.Equal(t, "tag", app.Tag("api"), commit)
	app.Up().Prints("nothing changed")
	app.Edit("api", "two")
	app.Up()
	harness.Equal(t, "page", app.Page("api"), "two")
}
