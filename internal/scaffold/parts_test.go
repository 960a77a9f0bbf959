package scaffold

import (
	"path/filepath"
	"strings"
	"testing"
)

func inNamespace(namespace, object string) string {
	return strings.Replace(object, "metadata: {", "metadata: {namespace: "+namespace+", ", 1)
}

func ingressTo(service string) string {
	return object("Ingress", service) + "spec: {rules: [{http: {paths: [{backend: {service: {name: " + service + "}}}]}}]}\n"
}

func TestPartsOfAnApp(t *testing.T) {
	api, db := deployment("api", "me/api"), deployment("db", "postgres")
	const configuredAPI = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: api}\n" +
		"spec: {template: {metadata: {labels: {app: api}}, spec: {containers: [{name: app, image: me/api, envFrom: [{configMapRef: {name: settings}}]}]}}}\n"
	const listed = "k8s_yaml(['k8s/api.yaml'])\n"
	folder := tree{"k8s/api.yaml": api, "k8s/db.yaml": db}
	kustomized := tree{"deploy/app/kustomization.yaml": "resources: [a.yaml]\n", "deploy/app/a.yaml": api + object("Service", "api")}
	type sources = map[string]string
	for name, test := range map[string]struct {
		files tree
		want  sources
		doubt string
	}{
		"the files that Tilt lists, and what they need": {tree{
			"Tiltfile": listed, "k8s/api.yaml": configuredAPI, "k8s/settings.yaml": object("ConfigMap", "settings"),
			"k8s/service.yaml": object("Service", "api") + "spec: {selector: {app: api}}\n", "k8s/ingress.yaml": ingressTo("api"),
			"k8s/db.yaml": db, "k8s/db-service.yaml": object("Service", "db") + "spec: {selector: {app: db}}\n",
		}, sources{"": "k8s/api.yaml k8s/settings.yaml"}, "Tiltfile does not list them: k8s/db.yaml, "},
		"the files that Skaffold lists": {
			folder.with(tree{"skaffold.yaml": "manifests: {rawYaml: [k8s/api.yaml]}\n"}), sources{"": "k8s/api.yaml"}, "does not list them: k8s/db.yaml",
		},
		"a list that grows": {
			folder.with(tree{"Tiltfile": "files = ['k8s/api.yaml']\nfiles.append(other())\nk8s_yaml(files)\n"}), sources{"": "k8s/api.yaml"}, "does not list them: k8s/db.yaml",
		},
		"a folder that the README applies": {folder.with(tree{"Tiltfile": listed, "README.md": "`kubectl apply -f k8s`\n"}), sources{"": "k8s"}, ""},
		"Tilt's remote chart": {
			tree{"k8s/api.yaml": api, "Tiltfile": listed + "helm_resource('queue', 'vendor/queue')\n"}, sources{"": "k8s"}, "installs the chart vendor/queue",
		},
		"Skaffold's remote chart": {tree{
			"k8s/api.yaml": api, "skaffold.yaml": "manifests: {rawYaml: [k8s/api.yaml], helm: {releases: [{name: q, remoteChart: queue}]}}\n",
		}, sources{"": "k8s"}, "installs the chart queue"},
		"a missing ConfigMap": {tree{"k8s/api.yaml": configuredAPI}, sources{"": "k8s"}, "no manifest provides: settings"},
		"a folder for each cluster": {
			tree{"k8s/aws/api.yaml": api, "k8s/gke/api.yaml": api}, sources{"": "k8s/aws"}, "may be another environment: k8s/gke/api.yaml",
		},
		"a file that may be an environment": {
			tree{"k8s/shop-dev.yaml": deployment("api-dev", "me/api"), "k8s/shop-blue.yaml": deployment("api-blue", "me/api")},
			sources{"": "k8s"}, "k8s/shop-dev.yaml is deployed together with k8s/shop-blue.yaml",
		},
		"a route in another tree": {
			kustomized.with(tree{"k3s/ingress.yaml": ingressTo("api")}),
			sources{"": "deploy/app"}, "are not deployed: k3s",
		},
		"a workflow that runs kubectl": {kustomized.with(tree{
			"k3s/db.yaml": db, ".github/workflows/a.yaml": "jobs: {a: {steps: [{run: kubectl apply -f k3s/db.yaml -n shop}]}}\n",
		}), sources{"": "deploy/app k3s -n shop"}, "parts of one app"},
		"what a needed part needs in turn": {kustomized.with(tree{
			"k3s/db.yaml":    strings.Replace(db, "containers:", "volumes: [{name: a, persistentVolumeClaim: {claimName: db}}], containers:", 1),
			"k3s/store.yaml": object("PersistentVolumeClaim", "db"), "deploy.sh": "kubectl apply -f k3s/db.yaml\n",
		}), sources{"": "deploy/app k3s"}, "parts of one app"},
		"namespaces that are named for the app's": {tree{
			"k8s/api/a.yaml": inNamespace("shop", api), "k8s/db/a.yaml": inNamespace("shop-db", db),
			"k8s/tool/a.yaml":   inNamespace("shop-tool", deployment("tool", "quay.io/some/controller")),
			"k8s/runner/a.yaml": inNamespace("shop-ci", deployment("runner", "alpine")), "k8s/other/a.yaml": inNamespace("shopping", deployment("cache", "redis")),
		}, sources{"": "k8s/api k8s/db"}, "are not deployed: k8s/other, k8s/runner, k8s/tool"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := propose(t, test.files.with(tree{"api/Dockerfile": anything, "api/a": ""}))
			same(t, "sources", r.sources(), test.want)
			r.wantText("doubts", r.Doubts, test.doubt)
			if test.doubt == "" {
				same(t, "doubts", r.Doubts, nil)
			}
		})
	}
}

func TestTheDockerfileOfADevelopmentEnvironment(t *testing.T) {
	files := tree{
		"api/Dockerfile": anything, "api/Dockerfile.dev": anything, "api/a": "", "k8s/dev/a.yaml": deployment("api", "me/api"),
		"Tiltfile": "docker_build('me/api', 'api', dockerfile='api/Dockerfile.dev')\nk8s_yaml('k8s/dev/a.yaml')\n",
	}
	r := propose(t, files.with(tree{"k8s/prod/a.yaml": deployment("api", "ghcr.io/me/api")}))
	same(t, "dev's image", r.images("dev")["me/api"], "api api/Dockerfile.dev")
	same(t, "prod's image", r.images("prod")["ghcr.io/me/api"], "api api/Dockerfile")
	same(t, "doubts", r.Doubts, nil)

	r = propose(t, files.with(tree{"k8s/prod/a.yaml": deployment("api", "me/api")}))
	same(t, "the image of both", r.images("prod")["me/api"], "api api/Dockerfile")
	r.wantText("doubts", r.Doubts, "Tiltfile builds it from api/Dockerfile.dev for dev")
}

func TestWarnsOfCapitalsInAnImage(t *testing.T) {
	r := propose(t, tree{"k8s/a.yaml": deployment("a", "ghcr.io/me/Shop-api") + deployment("b", "me/IMAGE")})
	r.wantText("warnings", r.Warnings, "write ghcr.io/me/shop-api there")
	r.wantText("warnings", r.Warnings, "me/IMAGE in place of an image's name")
}

func TestKeepsTheNamespaceThatACommandDeploysTo(t *testing.T) {
	r := propose(t, tree{
		"api/Dockerfile": anything, "api/a": "", "k8s/a.yaml": deployment("api", "me/api"), "deploy.sh": "kubectl apply -n shop -f k8s/a.yaml\n",
		"setup/shop.yaml": object("Namespace", "shop"), "setup/other.yaml": object("Namespace", "other"),
	})
	same(t, "sources", r.sources(), map[string]string{"": "k8s setup/shop.yaml -n shop"})
}

func TestManifestsWithOnlyPlaceholdersGiveWayToOthers(t *testing.T) {
	r := propose(t, tree{
		"api/Dockerfile": anything, "api/a": "", "k8s/a.yaml": deployment("api", "me/api"),
		"kustomize/kustomization.yaml": "resources: [a.yaml]\n", "kustomize/a.yaml": deployment("server", "IMAGE_GOES_HERE"),
	})
	same(t, "sources", r.sources(), map[string]string{"": "k8s"})
	same(t, "warnings", r.Warnings, nil)
	r.wantText("doubts", r.Doubts, "are not deployed: kustomize")
}

func chartTree(dir, template string) tree {
	return tree{
		dir + "/Chart.yaml":       "{apiVersion: v2, name: " + filepath.Base(dir) + ", version: 1.0.0}\n",
		dir + "/values.yaml":      "replicas: 1\nauth: {}\n",
		dir + "/templates/a.yaml": template,
	}
}

func TestEachEnvironmentGetsTheDatabaseChart(t *testing.T) {
	const api = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: api}\n" +
		"spec: {template: {spec: {containers: [{name: app, image: me/api, env: [{name: DB, value: db}]}]}}}\n"
	const values = "replicas: 2\n"
	app := chartTree("helm/shop", api).with(chartTree("infra/db", deployment("db", "postgres")+object("Service", "db"))).with(tree{
		"api/Dockerfile": anything, "api/a": "", "helm/shop/values-dev.yaml": values, "helm/shop/values-prod.yaml": values,
		"infra/db/values-dev.yaml": values,
	})
	const script = "helm upgrade --install db infra/db -f infra/db/values-dev.yaml\n"
	for name, test := range map[string]struct {
		files tree
		prod  string
	}{
		"a script for dev only":    {tree{"dev.sh": script}, "db=infra/db"},
		"values for each":          {tree{"dev.sh": script, "infra/db/values-prod.yaml": values}, "db=infra/db+values-prod.yaml"},
		"no script":                {tree{"infra/db/values-prod.yaml": values}, "db=infra/db+values-prod.yaml"},
		"another spelling of prod": {tree{"infra/db/values-production.yaml": values}, "db=infra/db+values-production.yaml"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := propose(t, app.with(test.files))
			same(t, "sources", r.sources(), map[string]string{
				"default": "dev", "dev": "db=infra/db+values-dev.yaml shop=helm/shop+values-dev.yaml",
				"prod": test.prod + " shop=helm/shop+values-prod.yaml",
			})
			said := strings.Join(append(r.Guesses, r.Doubts...), "\n")
			same(t, "a chart in use is called left out", strings.Contains(said, "left out") || strings.Contains(said, "are not deployed"), false)
		})
	}
}

func TestAChartsErrorIsShownWhole(t *testing.T) {
	const message = "first line of the reason\\nset auth.password to go on"
	r := propose(t, chartTree("chart", deployment("api", "me/api")+`{{ fail "`+message+`" }}`))
	r.wantText("warnings", r.Warnings, "first line of the reason")
	r.wantText("warnings", r.Warnings, "set auth.password to go on")
}

func TestJobsAndSecretsThatAScriptPassesOverAreLeftOut(t *testing.T) {
	project := tree{
		"Dockerfile": anything, "k8s/app.yaml": deployment("app", "my-shop"),
		"k8s/service.yaml": "{apiVersion: v1, kind: Service, metadata: {name: app}}",
		"k8s/keys.yaml":    "{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {KEY: your-key-here}}",
		"k8s/restore.yaml": strings.Replace(deployment("restore", "postgres"), "apps/v1\nkind: Deployment", "batch/v1\nkind: Job", 1),
	}
	r := propose(t, project.with(tree{"deploy.sh": "kubectl apply -f k8s/app.yaml"}))
	same(t, "sources", r.sources()[""], "k8s/app.yaml k8s/service.yaml")
	r.wantText("doubts", r.Doubts, "deploy.sh does not apply them: k8s/restore.yaml, k8s/keys.yaml")

	r = propose(t, project.with(tree{"deploy.sh": "kubectl apply -f k8s/app.yaml; kubectl apply -f k8s"}))
	same(t, "sources when the script applies the folder", r.sources()[""], "k8s")
}
