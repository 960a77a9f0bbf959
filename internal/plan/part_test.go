package plan

import (
	"fmt"
	"slices"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

func TestPartTakesWhatItsWorkloadsNeed(t *testing.T) {
	job := func(name, image string) *manifest.Object {
		return object(fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {template: {spec: {containers: [{name: c, image: %q}]}}}}", name, image))
	}
	base := &release.Record{Images: []release.Image{{Name: "shop/api", Ref: "shop/api:1"}, {Name: "shop/site", Ref: "shop/site:1"}}}
	recorded := []*manifest.Object{
		deployment("api", "shop/api:1", ""), job("migrate-1", "shop/api:1"), deployment("web", "shop/site:1", ""), configMap("dropped"),
	}
	refs := map[string]string{"shop/api": "shop/api:2", "shop/site": "shop/site:2", "shop/new": "shop/new:2"}
	tree := []*manifest.Object{
		configMap("settings"), deployment("api", "shop/api:2", "envFrom: [{configMapRef: {name: settings}}]"), job("migrate-2", "shop/api:2"),
		deployment("web", "shop/site:2", ""), object("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}}"),
		object(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: new}, spec: {template: {spec: {
  containers: [{name: c, image: "shop/new:2"}], volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}}}}`),
	}
	for name, want := range map[string]string{
		"shop/api":   "[shop/api] [configmap/settings deployment/api@shop/api:2 job/migrate-2@shop/api:2 deployment/web@shop/site:1 configmap/dropped]",
		"deploy/web": "[shop/site] [deployment/api@shop/api:1 deployment/web@shop/site:2 job/migrate-1@shop/api:1 configmap/dropped]",
		"site":       "[shop/site] [deployment/api@shop/api:1 deployment/web@shop/site:2 job/migrate-1@shop/api:1 configmap/dropped]",
		"new": "[shop/new] [deployment/api@shop/api:1 deployment/web@shop/site:1 persistentvolumeclaim/data deployment/new@shop/new:2 " +
			"job/migrate-1@shop/api:1 configmap/dropped]",
	} {
		part, err := SelectPart([]string{name}, tree, refs, base, recorded)
		if err != nil {
			t.Fatal(err)
		}
		var objects []string
		for _, o := range part.Merge(tree, refs).Manifests {
			text := manifest.KeyOf(o).String()
			for _, use := range manifest.Images(o) {
				text += "@" + use.Ref
			}
			objects = append(objects, text)
		}
		if got := fmt.Sprint(part.Images, objects); got != want {
			t.Errorf("--only %s:\ngot  %s\nwant %s", name, got, want)
		}
	}
}

func TestPartTakesTheMigrationOfAWorkloadsNewVersion(t *testing.T) {
	chart := func(version string) []*manifest.Object {
		hook := func(name, image string) *manifest.Object {
			return object(helmHook("v1", "Pod", name, "pre-upgrade", "0", "spec: {containers: [{name: c, image: "+image+"}]}"))
		}
		return []*manifest.Object{deployment("wiki", "wiki:"+version, ""), hook("migrate", "wiki:"+version), hook("other", "tool:"+version)}
	}
	part, err := SelectPart([]string{"wiki"}, chart("2"), nil, &release.Record{}, chart("1"))
	if err != nil {
		t.Fatal(err)
	}
	if got := names(part.Merge(chart("2"), nil).LeftOut); got != "pod/other" {
		t.Errorf("--only leaves out %s", got)
	}
}

func TestAGeneratedSecretIsComparedWithTheOneItReplaces(t *testing.T) {
	secret := func(name, key string) *manifest.Object {
		return manifest.NewSecret("shop", name, map[string]string{"KEY": key, "SAME": "same"})
	}
	live := manifest.SetOf([]*manifest.Object{secret("app-g4t5c8b2km", "new"), secret("other-g4t5c8b2km", "other")})
	changes := SecretChanges([]*manifest.Object{secret("app-bc245fhd97", "old"), secret("fresh-bc245fhd97", "x")}, live)
	if len(changes) != 1 || changes[0].Name != "app-bc245fhd97" || !slices.Equal(changes[0].Changed, []string{"KEY"}) {
		t.Errorf("got %v", changes)
	}
}
