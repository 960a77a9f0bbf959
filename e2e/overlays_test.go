package e2e

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestWriteKeepsEveryOtherByte(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	const file = "k8s/overlays/home/kustomization.yaml"
	app.Write(file, "# At home.\nnamespace:   '{{app}}'   # odd spacing\n\nimages:\n- name: {{app}}/api\n  newTag: \"stale\" # set by a script\n\nresources: [ ../../base ]\n")
	app.Commit("Keep it odd")
	app.Edit("api", "two")
	original := app.Read(file)
	app.Up("--write")
	harness.Equal(t, "the kustomization", app.Read(file), strings.Replace(original, "stale", app.Tag("api"), 1))
	named := app.Kubectl("apply", "-k", "k8s/overlays/home", "--dry-run=client", "-o", "jsonpath={..image}")
	harness.Equal(t, "what kubectl would apply", named, app.Image("api"))

	app.Git("commit", "-qm", "Say two", "services")
	app.Up("--write")
	harness.Equal(t, "tag", app.Tag("api"), app.Head())
	before, written := app.State(), app.Read(file)
	app.Up("--write").Prints("nothing changed").Omits("dirty")
	harness.Equal(t, "state", app.State(), before)
	harness.Equal(t, "the kustomization after a repeat", app.Read(file), written)
	harness.Equal(t, "changed files", app.Git("status", "--porcelain"), "M "+file)
}

func TestPlainFolderAndHelmChart(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	deployment := strings.Replace(app.Read("k8s/base/api.yaml"), "name: settings", "name: plain", 1)
	app.Write("plain/api.yml", deployment+"---\n"+plainConfigMap("plain", "from a folder"))
	app.Write("plain/README.md", "no manifest")
	app.Replace("deploy.yaml", "k8s/overlays/home", "plain\nnamespace: {{app}}")
	commit := app.Commit("Do without kustomize")
	app.Up()
	harness.Equal(t, "page", app.Page("api"), "api v1")
	harness.Equal(t, "tag", app.Tag("api"), commit)

	app.Write("helm/charts/shop/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n")
	app.Write("helm/charts/shop/values.yaml", "greeting: unset\n")
	app.Write("helm/charts/shop/templates/all.yaml", deployment+"---\n"+plainConfigMap("plain", "{{ .Values.greeting }}"))
	app.Write("helm/kustomization.yaml", "helmCharts:\n  - {name: shop, releaseName: shop, valuesInline: {greeting: from a chart}}\n")
	app.Replace("deploy.yaml", "overlay: plain", "overlay: helm")
	app.Edit("api", "two")
	commit = app.Commit("Use a chart")
	app.Up()
	harness.Equal(t, "page", app.Page("api"), "two")
	harness.Equal(t, "tag", app.Tag("api"), commit)
	harness.Equal(t, "value", app.ConfigMap("plain").Data["value"], "from a chart")
	harness.Equal(t, "changed files", app.Git("status", "--porcelain"), "")
}
