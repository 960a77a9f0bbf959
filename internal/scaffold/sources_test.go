package scaffold

import (
	"fmt"
	"maps"
	"strings"
	"testing"
)

func object(kind, name string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: %s\nmetadata: {name: %s}\n", kind, name)
}

func (files tree) with(more tree) tree {
	all := maps.Clone(files)
	maps.Copy(all, more)
	return all
}

func TestSources(t *testing.T) {
	api := deployment("api", "me/api")
	const onBase = "resources: [../../base]\n"
	base := tree{"k8s/base/kustomization.yaml": "resources: [a.yaml]\n", "k8s/base/a.yaml": api}
	// These give the same with helm and without it.
	chart := tree{
		"helm/shop/Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}\n", "helm/shop/values.yaml": "image: {repository: me/api}\n",
		"helm/shop/templates/a.yaml": deployment("api", "{{ .Values.image.repository }}"),
	}
	type sources = map[string]string
	for name, test := range map[string]struct {
		files tree
		want  sources
	}{
		"overlays, and no components or tests": {base.with(tree{
			"k8s/components/x/kustomization.yaml": "kind: Component\nnamePrefix: x-\n", "k8s/tests/all/kustomization.yaml": onBase,
			"k8s/overlays/Prod_EU/kustomization.yaml": onBase, "k8s/overlays/z/local/kustomization.yaml": "resources: [../../../base]\n",
			"k8s/overlays/a/test/kustomization.yaml": "resources: [../../../base]\n", "k8s/overlays/b/test/kustomization.yaml": "resources: [../../../base]\n",
		}), sources{"default": "local", "local": "k8s/overlays/z/local", "prod-eu": "k8s/overlays/Prod_EU", "a-test": "k8s/overlays/a/test", "b-test": "k8s/overlays/b/test"}},
		"an overlay that another includes": {base.with(tree{
			"k8s/overlays/staging/kustomization.yaml": onBase, "k8s/overlays/prod/kustomization.yaml": "resources: [../staging]\n",
		}), sources{"default": "staging", "staging": "k8s/overlays/staging", "prod": "k8s/overlays/prod"}},
		"a base that is deployed directly": {base.with(tree{
			"k8s/overlays/prod/kustomization.yaml": onBase, "README.md": "Run `kubectl apply -k k8s/base`.\n",
		}), sources{"default": "base", "base": "k8s/base", "prod": "k8s/overlays/prod"}},
		"none is called default": {base.with(tree{
			"k8s/overlays/default/kustomization.yaml": onBase, "k8s/overlays/prod/kustomization.yaml": onBase,
		}), sources{"default": "base", "base": "k8s/overlays/default", "prod": "k8s/overlays/prod"}},
		"overlays in each service": {tree{
			"api/k8s/overlays/dev/kustomization.yaml": "resources: [a.yaml]\n", "api/k8s/overlays/dev/a.yaml": api,
			"db/k8s/kustomization.yaml": "resources: [a.yaml]\n", "db/k8s/a.yaml": deployment("db", "postgres"),
		}, sources{"": "api/k8s/overlays/dev db/k8s"}},
		"plain folders are parts of one app": {tree{
			"k8s/api/a.yaml": api, "k8s/db/a.yaml": deployment("db", "postgres"), "k8s/ingress.yaml": object("Ingress", "web"),
			"k8s/ci/role.yaml":      object("Role", "ci"),
			"k8s/monitoring/a.yaml": strings.Replace(deployment("grafana", "grafana/grafana"), "name: grafana", "name: grafana, namespace: monitoring", 1),
		}, sources{"": "k8s k8s/api k8s/db"}},
		"files that are not for the cluster": {tree{
			"app.yaml": api, "kind.yaml": "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\n", "secret.example.yaml": object("Secret", "a"),
		}, sources{"": "app.yaml"}},
		"a file for each environment": {tree{
			"k3s/app.yaml": api, "k3s/app-dev.yaml": api, "k3s/local-storage.yaml": object("PersistentVolume", "a"),
		}, sources{"default": "dev", "dev": "k3s/app-dev.yaml k3s/local-storage.yaml", "base": "k3s/app.yaml k3s/local-storage.yaml"}},
		"a chart": {chart, sources{"": "shop=helm/shop"}},
		"a chart with values files": {chart.with(tree{
			"helm/shop/values-prod.yaml": "a: 1\n", "helm/shop/values.example.yaml": "a: 1\n", "clusters/home.values.yaml": "image: {tag: x}\n",
			"deploy.sh": "helm upgrade --install store helm/shop -n shop -f helm/shop/values-prod.yaml --set image.tag=1,replicas=2 --set db.password=x\n",
		}), sources{"default": "home", "home": "shop=helm/shop+home.values.yaml", "prod": "store=helm/shop+values-prod.yaml+replicas=2 -n shop"}},
		"a chart for the same app": {chart.with(base), sources{"": "k8s/base"}},
		"what Skaffold deploys": {chart.with(base).with(tree{
			"skaffold.yaml": "deploy: {helm: {releases: [{name: a, chartPath: helm/shop, namespace: b}]}}\n",
		}), sources{"": "a=helm/shop -n b"}},
		"a file beside a kustomization": {base.with(tree{
			"k8s/base/load.yaml": deployment("load", "me/load"), "k8s/base/patch.yaml": api,
			"skaffold.yaml": "manifests: {kustomize: {paths: [k8s/base]}}\n---\nmanifests: {rawYaml: [k8s/base/load.yaml]}\n",
		}), sources{"": "k8s/base k8s/base/load.yaml"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := propose(t, test.files.with(tree{"api/Dockerfile": anything, "api/a": ""}))
			same(t, "sources", r.sources(), test.want)
			same(t, "the image", r.images(test.want["default"])["me/api"], "api api/Dockerfile")
		})
	}
}

func TestASourceThatDoesNotRender(t *testing.T) {
	r := propose(t, tree{
		"api/Dockerfile": anything, "api/a": "", "k8s/a.yaml": deployment("api", "api"),
		"k8s/kustomization.yaml": "resources: [a.yaml, secret.yaml]\nimages: [{name: api, newName: ghcr.io/me/api}]\n",
	})
	same(t, "sources", r.sources(), map[string]string{"": "k8s"})
	same(t, "images", r.images(""), map[string]string{"ghcr.io/me/api": "api api/Dockerfile"})
	r.wantText("warnings", r.Warnings, "secret.yaml, which does not exist")
}

func TestAnImageThatAnOverlayRenames(t *testing.T) {
	r := propose(t, tree{
		"api/Dockerfile": anything, "api/a": "", "k8s/base/kustomization.yaml": "resources: [a.yaml]\n", "k8s/base/a.yaml": deployment("api", "api"),
		"k8s/dev/kustomization.yaml": "resources: [../base]\n", "k8s/prod/kustomization.yaml": "resources: [../base]\nimages: [{name: api, newName: ghcr.io/me/api}]\n",
	})
	same(t, "dev's images", r.images("dev"), map[string]string{"api": "api api/Dockerfile"})
	same(t, "prod's image", r.images("prod")["ghcr.io/me/api"], "api api/Dockerfile")
	same(t, "times that dev's overlay is written", strings.Count(string(r.YAML), "k8s/dev"), 1)
}

func TestWarnsOfANamespaceThatIsRepeatedWithADifference(t *testing.T) {
	files := tree{"k8s/a.yaml": object("Namespace", "x") + deployment("a", "nginx"), "k8s/b.yaml": object("Namespace", "x") + deployment("b", "nginx")}
	r := propose(t, files)
	same(t, "sources", r.sources(), map[string]string{"": "k8s"})
	same(t, "warnings", r.Warnings, nil)

	r = propose(t, files.with(tree{"k8s/b.yaml": "apiVersion: v1\nkind: Namespace\nmetadata: {name: x, labels: {a: b}}\n" + deployment("b", "nginx")}))
	r.wantText("warnings", r.Warnings, "each of k8s/a.yaml, k8s/b.yaml")
}
