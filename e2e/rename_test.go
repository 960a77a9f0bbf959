package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

const dataClaim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, " +
	"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}\n"

func TestFormerlyHandsTheAppOver(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.AddManifest("claim", dataClaim)
	app.AddManifest("job", `{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {ttlSecondsAfterFinished: 600, template: {spec:
  {restartPolicy: Never, containers: [{name: c, image: "{{app}}/api", command: [/bin/busybox, "true"]}]}}}}`+"\n")
	app.Write("helm/db/Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.0.0\n")
	app.Write("helm/db/templates/secret.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password: {{ randAlphaNum 20 }} }\n")
	app.Configure("charts: {db: helm/db}")
	app.Commit("More kinds")
	app.Up()
	app.Kubectl("delete", "job/once") // as its time to live would
	pods, password := app.PodIDs("api"), secretValue(app, "db", "password")

	app.Replace("deploy.yaml", "name: {{app}}", "name: {{app}}-new")
	app.Run("up").Exits(1).Says("add `formerly: {{app}}`").Omits("remove it from that app first")
	app.Configure("formerly: {{app}}")
	app.Must("status").Says("still deployed as {{app}}").Prints("as release 1 left it")
	app.Must("diff").Says("will rename {{app}} to {{app}}-new").Prints("nothing would change")
	up := app.Start("up")
	harness.Eventually(t, "a copied record", func() bool { return !up.Running() || app.Exists("secret/shipit.1."+app.Name+"-new") })
	up.Signal(syscall.SIGKILL)
	up.Wait()
	app.Up().Prints("nothing changed: release 1")
	app.Replace("deploy.yaml", "formerly: {{app}}", "")
	app.Up().Prints("nothing changed: release 1")
	harness.Equal(t, "pods", app.PodIDs("api"), pods)
	harness.Equal(t, "the password", secretValue(app, "db", "password"), password)
	harness.Equal(t, "what has the former name", app.Kubectl("get", "all,secrets,configmaps,pvc,leases", "-l", "shipit-k8s.github.io/app="+app.Name, "-o", "name"), "")

	// What `down` has kept comes along too.
	app.Must("down", "--yes")
	harness.Equal(t, "images", len(app.NodeImages("node1")), 0)
	app.Replace("deploy.yaml", "name: {{app}}-new", "name: {{app}}\nformerly: {{app}}-new")
	app.Up().Says("has taken over the data that {{app}}-new had left")
	harness.Equal(t, "the password", secretValue(app, "db", "password"), password)
}

func TestReadersInOtherAppsAreNamed(t *testing.T) {
	t.Parallel()
	app, other := settingsApp(t), harness.Empty(t)
	app.Up()
	reader := func(name, env string) string {
		return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: 0, selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: c, image: none, %s}]}}}}`, name, env)
	}
	other.Write("deploy.yaml", "name: {{app}}\noverlay: k8s\nnamespace: "+app.Namespace)
	other.Write("k8s/wiki.yaml", reader("wiki", "envFrom: [{secretRef: {name: keys}}, {configMapRef: {name: settings}}]"))
	other.Up()
	app.Apply(reader("manual", "env: [{name: A, valueFrom: {secretKeyRef: {name: keys, key: OTHER}}}]"))

	wiki := "deployment/wiki of app " + other.Name
	app.Replace(".env", "old-key-value", "new-key-value")
	app.Must("diff").Says("secret/keys changes, and is also read by " + wiki)
	app.Up().Says(wiki, "shipit restart deployment/wiki --app "+other.Name).Omits("deployment/manual", "configmap/settings", "key-value")
	app.Write("k8s/settings.yaml", strings.Replace(app.Read("k8s/settings.yaml"), "name: settings", "name: renamed", 1))
	app.Up().Says("configmap/settings leaves the manifests", wiki)
	app.Must("down", "--yes").Says("secret/keys goes with the app, but is also read by deployment/manual, " + wiki)
}
