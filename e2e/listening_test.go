package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// runs makes the sample's api run a script, in place of whatever it ran before.
func runs(app *harness.App, script string) {
	app.Git("checkout", "--", apiManifest)
	app.Container("api", fmt.Sprintf("command: [%s, sh, -c, %q]", busybox, "trap 'exit 0' TERM; "+script))
}

func TestAProgramThatDiesWhileStartingIsNotLive(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Up().Omits("stay up")

	runs(app, "/bin/busybox sleep 2; echo cannot find module; exit 1")
	app.Run("up", "--atomic").Exits(1).Says("exit code 1", "cannot find module", "release 1 is live again")
	harness.Equal(t, "page", app.Page("api"), "api v1")

	runs(app, "/bin/busybox sleep 600 & wait")
	app.Up().Says("to listen on port 8080 or to stay up for 10s")
	app.Up().Prints("nothing changed").Omits("stay up")
}

func TestAServiceWaitsForItsPort(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.AddManifest("service", harness.ServiceManifest("api"))
	app.Configure("settle: 0") // it does not excuse a container that a Service targets
	runs(app, "until [ -e /go ]; do /bin/busybox sleep 0.2; done; /bin/busybox httpd -f -p 8080 -h /www & wait")
	deploy := app.Start("up")
	deploy.Await("container app is not listening on port 8080, which service/api targets")
	app.Kubectl("exec", app.Pods("api")[0].Name, "--", busybox, "touch", "/go")
	deploy.Wait().Exits(0)

	runs(app, "/bin/busybox httpd -f -p 127.0.0.1:8080 -h /www & wait")
	deploy = app.Start("up")
	deploy.Await("listens on port 8080 only at localhost")
	deploy.Interrupt()
	deploy.Wait()
	app.Run("up", "--timeout", "5s").Exits(1).Says("only at localhost", "0.0.0.0")
}

// A user without pods/proxy stands in for a NetworkPolicy, which the test cluster does not enforce.
func TestAPodWhoseAddressCannotBeReachedIsAskedForItsSockets(t *testing.T) {
	t.Parallel()
	for _, asked := range []string{"node", "pod"} {
		t.Run(asked, func(t *testing.T) {
			t.Parallel()
			app := harness.Sample(t, "api")
			app.Kubectl("create", "namespace", app.Namespace)
			app.Apply(harness.ServiceManifest("api"))
			user := limitedUser(t, app)
			app.Apply(strings.ReplaceAll(app.Kubectl("get", "role/shipit", "-o", "yaml"), "pods/proxy", "pods/status"))
			withCat := ""
			if asked == "node" {
				app.Configure("nodes: {node1: {}, node2: {}}")
			} else {
				app.Configure("registry: http://workstation:5000")
				app.Kubectl("create", "role", "exec", "--verb=get,create", "--resource=pods/exec")
				app.Kubectl("create", "rolebinding", "exec", "--role=exec", "--serviceaccount", app.Namespace+":deployer")
				withCat = "/bin/busybox ln -s busybox /bin/cat; "
			}
			listensOn := func(address string) {
				runs(app, withCat+"/bin/busybox httpd -f -p "+address+":8080 -h /www & wait")
			}
			says := func(text string) {
				deploy := user.Start("up")
				deploy.Await(text)
				deploy.Interrupt()
				deploy.Wait()
			}
			listensOn("`/bin/busybox hostname -i`") // as Next.js does
			user.Up()
			listensOn("127.0.0.1")
			says("listens on port 8080 only at localhost")

			if asked == "pod" {
				withCat = ""
				listensOn("127.0.0.1")
				says("shipit cannot tell whether container app listens on port 8080")
			}
		})
	}
}

func TestAPulledImageCountsOnceItListensOnAPortThatItExposes(t *testing.T) {
	t.Parallel()
	pulled := harness.Sample(t, "api")
	pulled.Configure("registry: http://workstation:5000")
	pulled.Append("services/api/Dockerfile", "EXPOSE 9090")
	pulled.Up()

	app := harness.Sample(t, "api")
	app.AddManifest("cache", fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: cache}, spec: {terminationGracePeriodSeconds: 0,
  containers: [{name: app, image: %q, command: [%s, sh, -c,
    "until [ -e /go ]; do %[2]s sleep 0.2; done; %[2]s httpd -f -vv -p 9090"]}]}}`, pulled.Image("api"), busybox))
	deploy := app.Start("up")
	deploy.Await("to listen on port 8080 or 9090")
	app.Kubectl("exec", "cache", "--", busybox, "touch", "/go")
	deploy.Wait().Exits(0)
	harness.Equal(t, "what the check has left in the log", app.Kubectl("logs", "cache"), "")
}

func TestDisruptOldEvictionsDoNotFailARollback(t *testing.T) {
	app := harness.Sample(t, "api")
	app.Up()
	first := app.ReplicaSets("api")[0]
	app.Edit("api", "two")
	app.Up()

	// Each pod fails before the ReplicaSet gets it, which would otherwise delete it as one too many.
	for _, name := range []string{"evicted-a", "evicted-b", "evicted-c"} {
		app.Kubectl("run", name, "--image", first.Spec.Template.Spec.Containers[0].Image,
			"--overrides", `{"spec": {"schedulerName": "none"}}`)
		app.Kubectl("patch", "pod", name, "--subresource=status", "--type=merge", "-p",
			`{"status": {"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory."}}`)
		app.Kubectl("patch", "pod", name, "--type=merge", "-p", fmt.Sprintf(`{"metadata": {
  "labels": {"app": "api", "pod-template-hash": %q},
  "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": %q, "uid": %q, "controller": true}]}}`,
			first.Labels["pod-template-hash"], first.Name, first.UID))
	}
	thaw := harness.StopControllers(t)
	rollback := app.Start("rollback")
	rollback.Await("the controller has not seen generation")
	thaw()
	rollback.Wait().Exits(0).Omits("Evicted")
	harness.Equal(t, "owner of an evicted pod", liveField(app, "pod/evicted-a", "{.metadata.ownerReferences[0].name}"), first.Name)
	app.Kubectl("delete", "pods", "--field-selector=status.phase=Failed")
	harness.Equal(t, "page", app.Page("api"), "api v1")
}

func TestSoakAdviceForARolloutThatItsOldPodBlocks(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.PodSpec("api", "nodeSelector: {kubernetes.io/hostname: node1}",
		"affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: "+
			"[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: api}}}]}}")
	app.Up()
	app.Edit("api", "two")
	app.Run("up").Exits(1).Says("its own old pod", "strategy: {type: Recreate}", "maxSurge: 0")

	app.Replace(apiManifest, "  replicas: 1\n", "  replicas: 1\n  strategy: {type: Recreate}\n")
	app.Up()
	harness.Equal(t, "page", app.Page("api"), "two")
}

func TestAUserWhoMayNotConnectToPodsIsToldWhatToSet(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Configure("registry: http://workstation:5000")
	app.Kubectl("create", "namespace", app.Namespace)
	app.Apply(harness.ServiceManifest("api")) // it is not the app's own, and counts all the same
	user := limitedUser(t, app)
	app.Apply(strings.NewReplacer("pods/portforward", "pods/status", "pods/proxy", "pods/status").
		Replace(app.Kubectl("get", "role/shipit", "-o", "yaml")))
	user.Run("up").Exits(1).Says("cannot tell whether the new pods of deployment/api listen", "pods/proxy", "`settle`")
	harness.Equal(t, "whether the Deployment was applied", app.Exists("deployment/api"), false)

	app.Configure("settle: 1s")
	user.Up().Says("port 8080 of container app was not checked")
}
