package e2e

import (
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// manyKinds has kinds for which the server, its admission plugins or a controller fill in much.
const manyKinds = webManifests + `---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {replicas: 0, serviceName: db, selector: {matchLabels: {app: db}},
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: app, image: "lab.local/pause:1", livenessProbe: {httpGet: {port: 80}}}]}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {clusterIP: None, selector: {app: db}, ports: [{port: 5432}]}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {selector: {matchLabels: {app: agent}},
  template: {metadata: {labels: {app: agent}}, spec: {nodeSelector: {no-such: node}, containers: [{name: app, image: "lab.local/pause:1"}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {template: {spec: {restartPolicy: Never,
  containers: [{name: app, image: "lab.local/pause:1", command: [/busybox, "true"]}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {terminationGracePeriodSeconds: 0, containers: [{name: app, image: "lab.local/pause:1"}]}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: db},
  spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: db}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {password: one}}
`

// installManyKinds returns the app, and a function that reads what a takeover must not change.
func installManyKinds(t *testing.T, serverSide string) (*harness.App, func() string) {
	app := plainApp(t, manyKinds)
	app.Write("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")
	app.Write("chart/templates/all.yaml", manyKinds)
	app.Kubectl("create", "namespace", app.Name)
	harness.Eventually(t, "the default account", func() bool { return app.Exists("serviceaccount/default") })
	app.Exec("helm", "install", "web", "chart", "-n", app.Namespace, "--server-side="+serverSide)
	harness.Eventually(t, "the pod to be scheduled", func() bool { return liveField(app, "pod/bare", "{.spec.nodeName}") != "" })
	return app, func() string {
		return app.Kubectl("get", "deployment/web", "service/web", "service/db", "configmap/web", "statefulset/db", "daemonset/agent",
			"job/once", "pod/bare", "hpa/db", "secret/web", "-o", `jsonpath={range .items[*]}{.metadata.uid} {.spec} {.data}{"\n"}{end}`)
	}
}

func TestTakeoverFromHelmChangesNoSpec(t *testing.T) {
	t.Parallel()
	for _, serverSide := range []string{"false", "true"} {
		t.Run("server-side "+serverSide, func(t *testing.T) {
			t.Parallel()
			app, specs := installManyKinds(t, serverSide)
			before := specs()
			app.Up()
			harness.Equal(t, "specs", specs(), before)
			app.Up().Prints("nothing changed")

			// Helm still recognises the objects as its release's.
			app.Exec("helm", "upgrade", "web", "chart", "-n", app.Namespace, "--server-side="+serverSide, "--force-conflicts="+serverSide)
			harness.Equal(t, "specs after helm upgrade", specs(), before)
			app.Must("status").Prints("the cluster is as")
		})
	}
}

func TestSoakUpgradeLeavesWhatHelmInstalled(t *testing.T) {
	labtest.Soak(t)
	for _, commit := range harness.ReleasedCommits(t) {
		app, specs := installManyKinds(t, "false")
		app.Replace("deploy.yaml", "settle: 0", "") // the first release does not know this key
		app.Released(commit).Up()
		before := specs()
		app.Up().Prints("nothing changed")
		harness.Equal(t, "specs", specs(), before)
	}
}

func TestTakeoverOfWhatKubectlGenerated(t *testing.T) {
	t.Parallel()
	app := plainApp(t, webManifests+"---\n{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {password: one}}\n")
	app.Kubectl("create", "namespace", app.Name)
	app.Kubectl("create", "deployment", "web", "--image", "lab.local/pause:1", "--replicas", "0", "--port", "8080")
	app.Kubectl("expose", "deployment/web", "--port", "8000", "--target-port", "8080")
	app.Kubectl("create", "secret", "generic", "web", "--type", "example.com/login", "--from-literal", "only-here=x")
	app.Up()
	harness.Equal(t, "containers", liveField(app, "deployment/web", "{..containers[*].name}"), "app")
	harness.Equal(t, "ports", liveField(app, "service/web", "{.spec.ports[*].port}"), "80")
	harness.Equal(t, "the key that no file has", string(app.Secret("web").Data["only-here"]), "x")
	harness.Equal(t, "revisions", len(app.Causes("web")), 2)

	// kubectl accepts a second variable of the same name, and the last one wins.
	app.Kubectl("patch", "deployment/web", "--type", "json", "-p", `[{"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": {"name": "KEPT", "value": "again"}}]`)
	app.Must("diff").Prints("again")
	app.Up()
	harness.Equal(t, "values", liveField(app, "deployment/web", "{..env[*].value}"), "one two")
	app.Up().Prints("nothing changed")
}
