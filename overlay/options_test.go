package overlay

import (
	"context"
	"os"
	"strings"
	"testing"
)

func TestPinnedBaseIsFetchedOnce(t *testing.T) {
	repository := tree{
		"common/kustomization.yaml": "resources: [api.yaml]\n", "common/api.yaml": deployment("api", "shop/api"),
		"app/kustomization.yaml": "resources: [../common]\n",
	}.write(t)
	run(t, repository, "git", "init", "-qb", "release-1.0.0")
	run(t, repository, "git", "add", ".")
	run(t, repository, "git", "-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-qm", "first")
	run(t, repository, "git", "tag", "v1.0.0")
	cache := t.TempDir()
	loadAt := func(ref string) (*Overlay, error) {
		dir := tree{"kustomization.yaml": "resources: ['file://" + repository + "//app?ref=" + ref + "']\n"}.write(t)
		return LoadWith(t.Context(), dir, Options{Top: dir, CacheDir: cache})
	}
	for _, ref := range []string{"v1.0.0", "release-1.0.0"} {
		_, err := loadAt(ref)
		check(t, err)
	}
	check(t, os.RemoveAll(repository))
	o, err := loadAt("v1.0.0")
	check(t, err)
	equal(t, o.Images(), []string{"shop/api"})
	equal(t, len(o.Files()), 1)
	if _, err := loadAt("release-1.0.0"); err == nil {
		t.Error("a branch was cached")
	}
}

func TestFilesAnywhereBelowTop(t *testing.T) {
	dir := tree{
		"repo/k8s/kustomization.yaml": "resources: [../api.yaml]\n", "repo/api.yaml": deployment("api", "shop/api"),
		"repo/out/kustomization.yaml": "resources: [../../api.yaml]\n", "api.yaml": deployment("api", "shop/api"),
	}.write(t)
	o, err := LoadWith(t.Context(), dir+"/repo/k8s", Options{Top: dir + "/repo"})
	check(t, err)
	equal(t, o.Files(), []string{dir + "/repo/api.yaml", dir + "/repo/k8s/kustomization.yaml"})
	if _, err := LoadWith(t.Context(), dir+"/repo/out", Options{Top: dir + "/repo"}); err == nil || !strings.Contains(err.Error(), "outside the repository") {
		t.Errorf("got %v", err)
	}
}

func TestChartsInheritTheNamespaceAsInKustomize(t *testing.T) {
	dir := tree{
		"kustomization.yaml":      "namespace: top\nresources: [a, b]\n",
		"a/kustomization.yaml":    "namespace: own\nnamePrefix: a-\nresources: [../base]\n",
		"b/kustomization.yaml":    "resources: [../base]\n",
		"base/kustomization.yaml": "helmCharts: [{name: db, repo: 'https://charts.invalid', valuesFile: values.yaml, valuesInline: {b: 2, c: null}}]\n",
		"base/values.yaml":        "{a: 1, b: 1, c: 1}",
	}.write(t)
	var got []string
	_, err := LoadWith(t.Context(), dir, Options{Helm: func(_ context.Context, chart HelmChart) (HelmOutput, error) {
		got = append(got, chart.Namespace+" "+string(chart.Values[0].Content))
		return HelmOutput{Objects: []HelmObject{{ID: chart.Namespace, YAML: deployment("db", "postgres")}}}, nil
	}})
	check(t, err)
	equal(t, got, []string{`own {"a":1,"b":2}`, `top {"a":1,"b":2}`})
}
