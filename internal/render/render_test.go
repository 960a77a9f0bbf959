package render

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// withChart writes the files, and a chart in k8s/charts/db.
func withChart(t *testing.T, files map[string]string) string {
	t.Helper()
	t.Setenv("PATH", "") // no helm
	dir := realpath.Resolve(t.TempDir())
	files["k8s/charts/db/Chart.yaml"] = "{apiVersion: v2, name: db, version: 1.0.0}"
	files["k8s/charts/db/values.yaml"] = "image: shop/db"
	files["k8s/charts/db/templates/pod.yaml"] = `{apiVersion: v1, kind: Pod, metadata: {name: "{{ .Release.Name }}"},
  spec: {containers: [{name: db, image: "{{ required "name an image\nunder image" .Values.image }}"}]} }`
	for name, content := range files {
		path := filepath.Join(dir, name)
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(content), 0o600) != nil {
			t.Fatal("cannot write", path)
		}
	}
	return dir
}

func TestEveryWayToListAChart(t *testing.T) {
	dir := withChart(t, map[string]string{
		"k8s/kustomization.yaml": "namePrefix: x-\nhelmCharts: [{name: db, releaseName: listed}, {name: db}]\ngenerators: [generator.yaml]",
		"k8s/generator.yaml":     "{apiVersion: builtin, kind: HelmChartInflationGenerator, metadata: {name: g}, name: db, releaseName: generated}",
	})
	m, err := Load(t.Context(), &config.Config{
		Dir: dir, Overlays: []string{dir + "/k8s"}, Charts: map[string]config.Chart{"own": {Path: dir + "/k8s/charts/db"}},
		Images: map[string]config.Image{"shop/db": {}},
	}, Options{Top: dir})
	if err != nil {
		t.Fatal(err)
	}
	objects, err := m.Objects(t.Context(), map[string]string{"shop/db": "shop/db:1"})
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, object := range objects {
		names = append(names, object.GetName())
		if !manifest.Runs(object, []string{"shop/db:1"}) || object.GetAnnotations() != nil {
			t.Errorf("got %s", manifest.YAML(object))
		}
	}
	slices.Sort(names)
	if got := strings.Join(names, " "); got != "own x-generated x-listed x-release-name" {
		t.Errorf("got %s", got)
	}
	if !slices.Contains(m.Files(), dir+"/k8s/charts/db/templates/pod.yaml") || !slices.Contains(m.ScannedDirs(), dir+"/k8s/charts/db/templates") {
		t.Errorf("the files are %v, and the folders %v", m.Files(), m.ScannedDirs())
	}
}

func TestErrorsNameTheirCause(t *testing.T) {
	for says, kustomization := range map[string]string{
		"): name an image under image":                                 "helmCharts: [{name: db, valuesInline: {image: ''}}]",
		"pod/own is defined by both the overlay k8s and the chart own": "helmCharts: [{name: db, releaseName: own}]",
	} {
		dir := withChart(t, map[string]string{"k8s/kustomization.yaml": kustomization})
		c := &config.Config{Dir: dir, Overlays: []string{dir + "/k8s"}, Charts: map[string]config.Chart{"own": {Path: dir + "/k8s/charts/db"}}}
		if _, err := Load(t.Context(), c, Options{Top: dir}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("want %q, got %v", says, err)
		}
	}
}
