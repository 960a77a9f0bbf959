package plan

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

func TestWhichDeleteHooksRun(t *testing.T) {
	page, claim := named("v1", "ConfigMap", "page", ""), named("v1", "PersistentVolumeClaim", "data", "")
	mounts := pods("web", "web", "x", "", "volumes: [{name: v, persistentVolumeClaim: {claimName: theirs}}]")
	kept := func(text string) string {
		return strings.Replace(text, "metadata: {", "metadata: {annotations: {helm.sh/resource-policy: keep}, ", 1)
	}
	folder := func(readOnly string) string {
		return named("apps/v1", "Deployment", "web", "spec: {template: {spec: {volumes: [{name: v, hostPath: {path: /srv}}], "+
			"containers: [{name: c, volumeMounts: [{name: v, mountPath: /srv, readOnly: "+readOnly+"}]}]}}}")
	}
	for name, test := range map[string]struct {
		objects []string
		volumes bool
		want    string
	}{
		"no volume":              {list(page), false, "pre post"},
		"a volume stays":         {list(page, claim), false, "-pre -post"},
		"with --volumes":         {list(page, claim), true, "pre post"},
		"somebody else's claim":  {list(mounts), false, "-pre -post"},
		"a folder on a node":     {list(folder("false")), false, "-pre -post"},
		"a read-only folder":     {list(folder("true")), false, "pre post"},
		"a workload stays":       {list(page, kept(pods("web", "web", "x", "", ""))), false, "pre -post"},
		"a chart keeps a volume": {list(page, kept(claim)), true, "-pre -post"},
	} {
		facts := scenario{live: test.objects, wanted: append(test.objects, helmJob("pre", "pre-delete", ""), helmJob("post", "post-delete", ""))}.facts()
		hooks := NewDeleteHooks(facts, Removal{Owner: owner, Volumes: test.volumes}.Decide(facts.Live), test.volumes)
		var got []string
		for _, h := range hooks.List() {
			got = append(got, h.Name)
		}
		for _, h := range hooks.Skipped {
			got = append(got, "-"+h.Name)
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestHooksOfARemovedChart(t *testing.T) {
	p := upgrade(t, list(named("v1", "ConfigMap", "page", "")), list(named("v1", "ConfigMap", "page, labels: {release: stays}", "")))
	p.Facts.History.Current().Hooks = []release.Hook{
		{Ref: manifest.SecretRef("shop", "renamed"), Release: "stays"}, {Ref: manifest.SecretRef("shop", "removed"), Release: "goes"},
	}
	if hooks := p.RemovedChartHooks(); len(hooks) != 1 || hooks[0].Name != "removed" {
		t.Errorf("got %v", hooks)
	}
}
