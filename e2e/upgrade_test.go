package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestUpgradeFromEachRelease(t *testing.T) {
	t.Parallel()
	for _, commit := range harness.ReleasedCommits(t) {
		t.Run(commit, func(t *testing.T) {
			t.Parallel()
			upgradeFrom(t, commit)
		})
	}
}

// upgradeApp has a Deployment, a StatefulSet with a claim and a Job, which all read a generated ConfigMap or a secret.
func upgradeApp(t *testing.T) *harness.App {
	t.Helper()
	app := harness.Sample(t, "api")
	app.Configure("secrets: {token: {envFile: .env}}")
	app.Container("api", "env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: token, key: TOKEN}}}]")
	app.AddManifest("more", harness.ServiceManifest("api")+`---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: store}, spec: {serviceName: store, selector: {matchLabels: {app: store}},
  template: {metadata: {labels: {app: store}}, spec: {containers: [{name: app, image: {{app}}/api,
    envFrom: [{secretRef: {name: token}}], volumeMounts: [{name: data, mountPath: /data}]}]}},
  volumeClaimTemplates: [{metadata: {name: data},
    spec: {storageClassName: {{app}}, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {template: {metadata: {labels: {app: once}}, spec: {restartPolicy: Never,
  containers: [{name: app, image: {{app}}/api, command: [/bin/busybox, "true"], envFrom: [{configMapRef: {name: settings}}]}]}}}}
`)
	app.Apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: {{app}}}, spec: {storageClassName: {{app}},
  accessModes: [ReadWriteOnce], capacity: {storage: 1Mi}, hostPath: {path: /var/lib/{{app}}}}}`)
	t.Cleanup(func() { app.Kubectl("delete", "persistentvolume", app.Name, "--wait=false") })
	app.Commit("Add more kinds")
	return app
}

func upgradeFrom(t *testing.T, commit string) {
	app := upgradeApp(t)
	old := app.Released(commit)
	kustomization := app.Read(harness.Kustomization)
	for _, word := range []string{"one", "two"} {
		app.Edit("api", word)
		app.Write(".env", "TOKEN=secret-"+word+"\n")
		app.Write(harness.Kustomization, strings.Replace(kustomization, "hello", word, 1))
		old.Up()
	}
	state := func() [][]string {
		versions := app.Kubectl("get", "secrets,services,persistentvolumeclaims", "-o", "jsonpath={.items[*].metadata.resourceVersion}")
		generations := app.Kubectl("get", "statefulsets,jobs", "-o", "jsonpath={.items[*].metadata['uid','generation']}")
		return [][]string{app.State(), {versions, generations, app.Git("for-each-ref")}}
	}
	before := state()

	for _, command := range [][]string{{"history"}, {"show", "1", "--patch"}, {"show", "2", "--patch"}, {"status"}} {
		var then, now any
		old.Must(append(command, "-o", "json")...).JSON(&then)
		app.Must(append(command, "-o", "json")...).Omits("warning").JSON(&now)
		keepsFields(t, fmt.Sprint(command), then, now)
	}
	harness.Equal(t, "releases", len(app.History()), 2)
	app.Must("show", "1", "--patch").Prints("+one").Omits("secret-one")
	app.Must("show").Prints("release 2", "changed images, against release 1")
	app.Must("show", "--against", "1").Prints("GREETING: two").Omits("secret-one", "secret-two")
	app.Must("status", "--exit-code")
	app.Must("diff", "--exit-code")

	// The second has none of the first one's cache.
	for _, machine := range []*harness.App{app, app.Elsewhere()} {
		var result struct {
			Changed bool
			Release int
		}
		machine.Up("-o", "json").Omits("warning").JSON(&result)
		harness.Equal(t, "changed", result.Changed, false)
		harness.Equal(t, "release", result.Release, 2)
		harness.Equal(t, "objects, pods, records and git refs", state(), before)
	}

	app.Must("rollback").Omits("building").Says("any hooks and changed secrets of release 2, which are not recorded")
	harness.Equal(t, "api's page", app.Page("api"), "one")
	harness.Equal(t, "store's page", app.Page("store"), "one")
	harness.Equal(t, "greeting", app.Kubectl("exec", app.Pods("api")[0].Name, "--", "/bin/busybox", "sh", "-c", "echo $GREETING"), "one")
	harness.Equal(t, "releases", len(app.History()), 3)

	app.Must("down", "--yes")
	harness.Equal(t, "what down left", app.Kubectl("get", "deployments,statefulsets,jobs,services,secrets,configmaps,persistentvolumeclaims", "-o", "name"),
		"configmap/kube-root-ca.crt\npersistentvolumeclaim/data-store-0")
	for _, node := range harness.Nodes {
		harness.Equal(t, "images on "+node, app.NodeImages(node), nil)
	}
	app.NoLeftovers()
}

// keepsFields compares decoded JSON. Objects may have gained fields.
func keepsFields(t *testing.T, path string, then, now any) {
	t.Helper()
	switch then := then.(type) {
	case map[string]any:
		if now, ok := now.(map[string]any); ok {
			for key := range then {
				keepsFields(t, path+"."+key, then[key], now[key])
			}
			return
		}
	case []any:
		if now, ok := now.([]any); ok && len(now) == len(then) {
			for i := range then {
				keepsFields(t, fmt.Sprintf("%s[%d]", path, i), then[i], now[i])
			}
			return
		}
	}
	harness.Equal(t, path, now, then)
}
