package overlay

import (
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
)

func chart(folder, name string) tree {
	return tree{
		folder + "/Chart.yaml":         "apiVersion: v2\nname: " + name + "\nversion: 1.0.0\n",
		folder + "/values.yaml":        "image: unset\n",
		folder + "/templates/app.yaml": deployment(name, "{{ .Values.image }}"),
	}
}

func TestHelmCharts(t *testing.T) {
	repository := chart("pulled", "pulled").write(t)
	server := httptest.NewServer(http.FileServer(http.Dir(repository)))
	defer server.Close()
	run(t, repository, "helm", "package", "pulled")
	run(t, repository, "helm", "repo", "index", "--url", server.URL, ".")

	files := chart("charts/local", "local")
	files["kustomization.yaml"] = "helmCharts:\n  - {name: local, releaseName: a, valuesInline: {image: shop/api}}\n"
	dir := files.write(t)
	o := load(t, dir)
	equal[any](t, at(t, objects(t, o, tagged), "local", imagePath), "shop/api:1234567")
	equal(t, slices.Contains(o.Files(), dir+"/charts/local/templates/app.yaml"), true)

	writeFile(t, dir+"/kustomization.yaml", files["kustomization.yaml"]+"  - {name: pulled, releaseName: b, version: 1.0.0, repo: '"+server.URL+"'}\n")
	o = load(t, dir)
	got := objects(t, o, tagged)
	equal[any](t, at(t, got, "local", imagePath), "shop/api:1234567")
	equal[any](t, at(t, got, "pulled", imagePath), "unset")
	equal(t, len(o.Files()), len(files))
	charts, err := os.ReadDir(dir + "/charts")
	check(t, err)
	equal(t, len(charts), 1)
}

func TestHelmIsMissing(t *testing.T) {
	t.Setenv("PATH", "")
	files := chart("charts/local", "local")
	files["kustomization.yaml"] = "helmCharts: [{name: local}]\n"
	if _, err := Load(t.Context(), files.write(t), nil); err == nil || !strings.Contains(err.Error(), "install helm") {
		t.Errorf("got %v", err)
	}
}
