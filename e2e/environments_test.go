package e2e

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// settingsApp has a ConfigMap and a Secret, and so deploys at once.
func settingsApp(t *testing.T) *harness.App {
	app := harness.Empty(t)
	app.Write("k8s/settings.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {VERSION: one}}\n")
	app.Write("deploy.yaml", "name: {{app}}\nnamespace: {{app}}\noverlay: k8s\nprotect: ${PROTECT:-false}\nsecrets: {keys: {envFile: .env}}\n")
	app.Write(".gitignore", ".env\nclone\n")
	app.Write(".env", "KEY=old-key-value\nOTHER=other-value\n")
	app.Git("init", "-q", "-b", "main")
	app.Git("config", "user.name", "Sample")
	app.Git("config", "user.email", "sample@example.com")
	app.Commit("One")
	return app
}

func TestStaleCheckoutIsNamedAndProtectRefusesIt(t *testing.T) {
	t.Parallel()
	app := settingsApp(t)
	app.Git("clone", "-q", ".", "clone/stale")
	stale := app.In("clone/stale")
	stale.Write(".env", "KEY=old-key-value\n")
	app.Replace("k8s/settings.yaml", "one", "two")
	app.Write(".env", "KEY=rotated-value\nOTHER=other-value\n")
	live := app.Commit("Two")[:7]
	protected := func(app *harness.App) *harness.App { return app.With("PROTECT=true") }
	protected(app).Up().Omits("warning")

	lost := []string{"does not contain the live commit " + live, "changes KEY and removes OTHER in secret/keys"}
	protected(stale).Run("up").Exits(1).Says(lost...).Says("git pull", "--force").Omits("rotated-value", "old-key-value")
	stale.Git("fetch", "-q")
	protected(stale).Must("diff").Says(lost...).Says("git log", "would refuse")
	harness.Equal(t, "releases", len(app.History()), 1)

	app.Write("notes.txt", "not committed\n")
	protected(app).Run("up").Exits(1).Says("uncommitted changes: notes.txt")
	app.Commit("Three")
	app.Git("clone", "-q", "--depth", "1", "file://"+app.Dir, "clone/shallow")
	shallow := app.In("clone/shallow")
	shallow.Write(".env", app.Read(".env")+"NEW=a-new-key\n")
	protected(shallow).Run("up").Exits(1).Says("this clone is shallow", "fetch-depth: 0").Omits("NEW")
	shallow.Git("fetch", "-q", "--unshallow")
	protected(shallow).Up().Omits("warning")

	stale.Run("up").Exits(1).Says("protected by the deploy.yaml of its current release")
	shallow.Up().Prints("nothing changed") // which ends the protection
	stale.Up().Says("warning", "does not contain the live commit", "changes KEY and removes NEW, OTHER")
	harness.Equal(t, "the version", app.ConfigMap("settings").Data["VERSION"], "one")
	protected(app).Run("up").Exits(1).Says("changes KEY").Omits("does not contain")
	protected(app).Up("--force").Says("warning", "changes KEY")
	protected(app).Must("rollback")
}

func TestCommitOfADirtyReleaseBecomesTheLiveOne(t *testing.T) {
	t.Parallel()
	app := settingsApp(t)
	app.Replace("k8s/settings.yaml", "one", "two")
	app.Up()
	live := app.Commit("Two")[:7]
	app.Up().Prints("nothing changed")
	app.Git("checkout", "-q", "HEAD~")
	app.Up().Says("does not contain the live commit " + live)
}

func TestAppMovesToTheDefaultEnvironment(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Configure("environments: {home: }")
	app.Commit("Name it")
	app.Up()
	app.Edit("api", "two")
	app.Up()
	pods, history := app.PodIDs("api"), app.History()
	app.Run("up", "home").Exits(1).Says("count as two apps", "defaultEnvironment: home").Omits("remove it")

	app.Configure("defaultEnvironment: home")
	harness.Equal(t, "history before the move", app.History(), history)
	app.Must("diff").Says("will assign it to the environment home").Prints("nothing would change")
	app.Up().Says("has moved to home").Prints("nothing changed: release 2")
	app.Up("home").Prints("nothing changed: release 2").Omits("moved")
	harness.Equal(t, "pods", app.PodIDs("api"), pods)
	harness.Equal(t, "history", app.History("-e", "home"), history)
	harness.Equal(t, "what has no environment", app.Kubectl("get", "secrets,deployments,configmaps,leases", "-l", "shipit-k8s.github.io/environment=", "-o", "name"), "")
	harness.Matches(t, "snapshots", app.Git("for-each-ref", "--format=%(refname)", "refs/shipit"), `^refs/shipit/v1/[^/]+/home-\w+/2$`)
	app.Must("show", "2", "--patch").Prints("+two")

	app.Elsewhere().Must("rollback")
	harness.Equal(t, "the page after a rollback", app.Page("api"), "api v1")
	app.Must("down", "--yes")
	for _, node := range harness.Nodes {
		harness.Equal(t, "images on "+node, app.NodeImages(node), nil)
	}
}

func TestRefusedDeployMovesNothing(t *testing.T) {
	t.Parallel()
	app := settingsApp(t)
	app.Up()
	app.Configure("defaultEnvironment: home\nenvironments: {home: }")
	named := func() string {
		return app.Kubectl("get", "secrets,configmaps", "-l", "shipit-k8s.github.io/environment=home", "-o", "name")
	}
	app.With("PROTECT=true").Run("up").Exits(1).Says("nothing was changed").Omits("has moved")
	harness.Equal(t, "what has the environment after protect's refusal", named(), "")
	app.Replace("k8s/settings.yaml", "VERSION", "not a key")
	app.Run("up").Exits(1).Says("the cluster refuses configmap/settings")
	harness.Equal(t, "what has the environment after the cluster's refusal", named(), "")
}

// halfMovedApp is an app whose move to the environment home was interrupted.
func halfMovedApp(t *testing.T) *harness.App {
	app := settingsApp(t)
	app.Up()
	app.Configure("defaultEnvironment: home\nenvironments: {home: }")
	// This is what a move leaves when it is killed after copying the records, and before relabelling the objects.
	for name := range strings.FieldsSeq(app.Kubectl("get", "secrets", "-l", "shipit-k8s.github.io/role", "-o", "jsonpath={..metadata.name}")) {
		secret := app.Secret(name)
		secret.Labels["shipit-k8s.github.io/environment"] = "home"
		secret.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}
		secret.ObjectMeta = metav1.ObjectMeta{Name: name + ".home", Labels: secret.Labels}
		copied, err := json.Marshal(secret)
		harness.Check(t, err)
		app.Apply(string(copied))
	}
	return app
}

func TestFillFinishesAnInterruptedMove(t *testing.T) {
	t.Parallel()
	app := halfMovedApp(t)
	var filled []struct{ Environment string }
	app.Must("fill", "-n", app.Namespace, "-o", "json").Says("has moved to home").JSON(&filled)
	harness.Equal(t, "the apps", filled, []struct{ Environment string }{{"home"}})
	app.Up().Prints("nothing changed").Omits("moved")
}

func TestDownFinishesAnInterruptedMove(t *testing.T) {
	t.Parallel()
	app := halfMovedApp(t)
	app.Must("status").Says("move of {{app}} to the environment home was interrupted")
	app.Run("diff").Exits(1).Says("was interrupted", "`shipit up` finishes it")
	app.Must("down", "--yes").Says("has moved to home")
	harness.Eventually(t, "the cluster's certificate", func() bool { return app.Exists("configmap/kube-root-ca.crt") })
	harness.Equal(t, "what down left", app.Kubectl("get", "secrets,configmaps", "-o", "name"), "configmap/kube-root-ca.crt")
}

func TestSoakMoveKeepsPasswordsJobsAndVolumes(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	pod := `{terminationGracePeriodSeconds: 1, restartPolicy: Never, containers: [{name: c, image: "{{app}}/api"%s}]}`
	app.AddManifest("bare", "{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: "+strings.Replace(pod, "%s", "", 1)+"}\n")
	app.AddManifest("job", "{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {ttlSecondsAfterFinished: 5, template: {spec: "+
		strings.Replace(pod, "%s", `, command: [/bin/busybox, "true"]`, 1)+"}}}\n")
	app.AddManifest("claim", "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}\n")
	app.AddManifest("namespace", "{apiVersion: v1, kind: Namespace, metadata: {name: {{app}}, labels: {old: label}}}\n")
	app.Write("helm/db/Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.0.0\n")
	app.Write("helm/db/templates/secret.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password: {{ randAlphaNum 20 }} }\n")
	app.Configure("charts: {db: helm/db}")
	app.Commit("More kinds")
	app.Up()
	app.DropManifest("claim")
	app.Up().Says("persistentvolumeclaim/data has left the manifests")
	harness.Eventually(t, "the Job to delete itself", func() bool { return !app.Exists("job/once") })
	uids := func() string { return app.Kubectl("get", "pods", "-o", "jsonpath={..metadata.uid}") }
	harness.Eventually(t, "its pod to go", func() bool { return len(strings.Fields(uids())) == 2 })
	pods, password := uids(), secretValue(app, "db", "password")

	app.Configure("defaultEnvironment: home\nenvironments: {home: }")
	// Killed once the move has begun.
	up := app.Start("up")
	harness.Eventually(t, "a copied record", func() bool { return !up.Running() || app.Exists("secret/shipit.1."+app.Name+".home") })
	up.Signal(syscall.SIGKILL)
	up.Wait()
	app.Up().Prints("nothing changed: release 2")
	harness.Equal(t, "pods", uids(), pods)
	harness.Equal(t, "the password", secretValue(app, "db", "password"), password)

	app.Replace("k8s/base/namespace.yaml", "old: label", "new: label")
	app.Up()
	harness.Equal(t, "the namespace's old label", app.Kubectl("get", "namespace", app.Name, "-o", "jsonpath={.metadata.labels.old}"), "")
	app.Must("down", "--yes", "--volumes").Prints("persistentvolumeclaim/data")
	harness.Equal(t, "Secrets", app.Kubectl("get", "secrets", "-o", "name"), "")
}

func TestAnotherAppWithNoEnvironmentIsNotMoved(t *testing.T) {
	t.Parallel()
	app := settingsApp(t)
	app.Up()
	app.Write("dev/settings.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: dev-settings}}\n")
	app.Configure("defaultEnvironment: dev\nenvironments: {dev: {overlay: dev, secrets: null}}")
	app.Up().Says("also deployed", "with no environment").Prints("release 1 is live").Omits("pruned")
	harness.Equal(t, "the other app's objects", app.Exists("configmap/settings") && app.Exists("secret/keys"), true)
}

func TestChangedNamespaceNamesTheOldCopy(t *testing.T) {
	t.Parallel()
	app := settingsApp(t)
	other := harness.Empty(t)
	app.Up()
	app.Replace("deploy.yaml", "namespace: "+app.Name, "namespace: "+other.Namespace)
	app.Up().Says("keeps running there", "shipit down -n {{app}}")
	app.Must("down", "-n", app.Name, "--yes")
	harness.Equal(t, "the old and the new copy", []bool{app.Exists("configmap/settings"), other.Exists("configmap/settings")}, []bool{false, true})
}
