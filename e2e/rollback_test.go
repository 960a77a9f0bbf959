package e2e

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func removeNodeImage(t *testing.T, node, ref string) {
	t.Helper()
	// By its ID, which is how the kubelet's collection goes about it: every name goes.
	harness.Lab(t, "on", node, "sh", "-c",
		`digest=$(ctr -n k8s.io images list "name==$1" | awk 'NR == 2 { print $3 }')
		ctr -n k8s.io images list | awk -v "digest=$digest" '$3 == digest { print $1 }' | xargs ctr -n k8s.io images remove --sync`,
		"sh", "docker.io/"+ref)
}

func TestRollbackNeedsOnlyAKubeconfig(t *testing.T) {
	t.Parallel()
	app, box := harness.Sample(t, "api"), newMailbox(t)
	app.AddManifest("plain", "{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {COLOUR: red}}\n")
	app.Replace(apiYAML, settingsIn, "envFrom: [{configMapRef: {name: settings}}, {configMapRef: {name: plain}}, {secretRef: {name: keys}}]")
	startWith(app, "api", "echo $GREETING $COLOUR $TOKEN >/www/env")
	app.Configure("secrets: {keys: {envFile: .env}}")
	app.Configure(`hooks: {pre: [{run: "echo pre >>` + box.path("log") + `"}], post: [{run: "echo post >>` + box.path("log") + `"}]}`)
	app.Write(".env", "TOKEN=leaked-token\n")
	first := app.Commit("Red")
	app.Up()
	app.Run("rollback").Exits(1).Says("none before it was healthy")

	app.Edit("api", "two")
	app.Replace(harness.Kustomization, "hello", "bonjour")
	app.Replace("k8s/base/plain.yaml", "red", "blue")
	app.Write(".env", "TOKEN=rotated-token\n")
	second := app.Commit("Blue")
	app.Up()
	harness.Equal(t, "configuration", app.Get("api", "/env"), "bonjour blue rotated-token")

	bare := withKubeconfigOnly(t, app)
	bare.Run("history").Exits(2).Says("--app {{app}} -n {{app}}")
	bare.Must("rollback", "--app", app.Name).Prints("release 3 is live").Omits("unchanged")
	cause := "rollback to " + first + " (release 1): Red"
	harness.Equal(t, "page", app.Page("api"), "api v1")
	harness.Equal(t, "configuration after the rollback", app.Get("api", "/env"), "hello red rotated-token")
	harness.Equal(t, "causes", app.Causes("api")[2:], []string{cause})

	history := bare.History("-n", app.Namespace)
	harness.Equal(t, "the last release", history[2], harness.Release{Number: 3, Commit: history[0].Commit, Cause: cause, Status: "healthy"})
	bare.Must("history", "--app", app.Name).Prints("3 *", "Sample", "deploy "+second+": Blue", cause)
	for line := range strings.Lines(app.OnTerminal().Must("history").Prints("deploy " + second + ": Blue").Stdout) {
		harness.Matches(t, "a line on a terminal", line, ".{0,80}\r\n")
	}
	bare.Must("show", "2", "--app", app.Name).Prints("release 2", "on main", "{{app}}/api", "deployment/api", "rolls: image, configuration")
	var shown struct {
		Author, Branch string
		Images         []struct{ Ref, Digest string }
	}
	bare.Must("show", "2", "--app", app.Name, "-o", "json").JSON(&shown)
	harness.Equal(t, "what show says", []string{shown.Author, shown.Branch, shown.Images[0].Ref}, []string{"Sample", "main", app.Name + "/api:" + second})
	bare.Must("status", "--app", app.Name).Prints("release 3, healthy", "1/1 ready", "the cluster is as release 3 left it")
	app.Must("status").Prints("differs in {{app}}/api", "configmap/plain")

	app.Kubectl("rollout", "undo", "deployment/api")
	app.AwaitPage("api", "two")
	var status struct{ Drift []struct{ Kind, Name string } }
	bare.Must("status", "--app", app.Name, "-o", "json").JSON(&status)
	harness.Equal(t, "drift", status.Drift, []struct{ Kind, Name string }{{"Deployment", "api"}})
	app.Must("status").Prints("drift: deployment/api differs from release 3 (image", "`shipit rollback 3`")

	app.Configure("builder: unix://" + box.path("absent.sock"))
	app.Must("rollback", "3")
	harness.Equal(t, "page once the drift is undone", app.Page("api"), "api v1")
	harness.Equal(t, "hooks that ran", box.words("log"), "pre post pre post")
}

func TestRollbackFindsAMissingImageOrRefuses(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace(apiYAML, "replicas: 1", "replicas: 0") // no container holds on to an image
	first := app.Name + "/api:" + app.Commit("One")
	app.Up()
	app.Edit("api", "two")
	second := app.Name + "/api:" + app.Commit("Two")
	app.Up()
	both := app.NodeImages("node1")
	bare := withKubeconfigOnly(t, app)

	removeNodeImage(t, "node2", first)
	bare.Must("rollback", "1", "--app", app.Name)
	harness.Equal(t, "node2's images, from node1", app.NodeImages("node2"), both)

	for _, node := range harness.Nodes {
		removeNodeImage(t, node, second)
	}
	before := app.State()
	bare.Run("rollback", "2", "--app", app.Name).Exits(1).Says("nothing was changed", second)
	harness.Equal(t, "state after the refusal", app.State(), before)

	app.Must("rollback", "2")
	harness.Equal(t, "image", app.Image("api"), second)
	harness.Equal(t, "node1's images, from the local store", app.NodeImages("node1"), both)

	removeNodeImage(t, "node2", second)
	app.Must("status").Prints("node2 lacks " + second)
	app.Up().Prints("nothing changed")
	harness.Equal(t, "node2's images, refilled", app.NodeImages("node2"), both)
	harness.Equal(t, "releases", releaseStatuses(app), "healthy healthy healthy healthy")
}

func TestAtomicGoesBackAndHidesSecrets(t *testing.T) {
	t.Parallel()
	const ours, theirs = "ours-4f9a1c77", "theirs-b20e55d1"
	app := harness.Sample(t, "api")
	app.Kubectl("create", "namespace", app.Namespace)
	app.Kubectl("create", "secret", "generic", "foreign", "--from-literal", "THEIRS="+theirs)
	app.Replace(apiYAML, settingsIn, "envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: keys}}, {secretRef: {name: foreign}}]")
	startWith(app, "api", "if [ $GREETING = crash ]; then echo dying of $OURS $THEIRS | /bin/busybox tee /dev/termination-log; exit 3; fi")
	app.Container("api", "readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}")
	app.Configure("secrets: {keys: {envFile: .env}}")
	app.Write(".env", "OURS="+ours+"\n")
	app.Commit("Fine")
	app.Up()
	pods := app.PodIDs("api")

	app.Edit("api", "two")
	app.Replace(harness.Kustomization, "hello", "crash")
	app.Commit("Crash")
	var result struct {
		Status            string
		Release, UndoneBy int
	}
	app.Run("up", "--atomic", "-o", "json").Exits(1).Omits(ours, theirs).
		Says("dying of *** ***", "release 2 failed, so release 1 is live again, as release 3").JSON(&result)
	harness.Equal(t, "result", []any{result.Status, result.Release, result.UndoneBy}, []any{"failed", 2, 3})
	harness.Equal(t, "pods", app.PodIDs("api"), pods)
	harness.Equal(t, "releases", releaseStatuses(app), "healthy failed healthy")
	app.Must("show", "2").Prints("error", "deployment/api", "last lines of container", "dying of *** ***").Omits(ours, theirs)

	up := app.Start("up")
	up.Await("crashed")
	up.Interrupt()
	up.Wait().Omits(ours, theirs)
	app.Must("status", "-o", "json").Prints(`"healthy": false`).Omits(ours, theirs)
	// While the container restarts, the log of its last run can be gone and that of the next one empty.
	harness.Eventually(t, "the crash in the log", func() bool {
		logs := app.Run("logs").Omits(ours, theirs)
		return logs.Code == 0 && strings.Contains(logs.Stdout, "dying of *** ***")
	})
}
