package e2e

import (
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// The node controller would remove a not-ready or pressure taint from a healthy node at once, so this
// test uses the one that Cilium sets while its agent starts.
func TestDisruptRolloutWaitsForATemporaryTaint(t *testing.T) {
	labtest.Disruptive(t)
	app := harness.Sample(t, "api")
	app.PodSpec("api", "nodeSelector: {kubernetes.io/hostname: node2}")
	app.Up()
	const temporary = "node.cilium.io/agent-not-ready:NoSchedule"
	t.Cleanup(func() { app.Kubectl("patch", "node", "node2", "-p", `{"spec": {"taints": null}}`) })

	app.Kubectl("taint", "node", "node2", temporary)
	app.Edit("api", "two")
	app.Run("up", "--timeout", "8s").Exits(1).Says("not ready after 8s", "node2 has the taint "+temporary, "kubectl describe node node2")
	deploy := app.Start("up")
	deploy.Await("waiting for a node")
	app.Kubectl("taint", "node", "node2", temporary+"-")
	deploy.Wait().Exits(0)
	harness.Equal(t, "page", app.Page("api"), "two")

	// A pre hook may remove the taint, so for an image that shipit does not build, only the rollout can tell.
	app.Configure("hooks: {pre: ['true']}")
	app.Kubectl("taint", "node", "node2", "dedicated=gpu:NoSchedule")
	app.AddManifest("bare", `{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {nodeSelector: {kubernetes.io/hostname: node2},
  containers: [{name: app, image: "`+pauseImage+`"}]}}`)
	app.PodSpec("api", "tolerations: [{key: dedicated, operator: Exists}]")
	app.Run("up").Exits(1).Says("pod/bare", "node2 has the taint dedicated=gpu:NoSchedule", "add a toleration").Omits("not ready after")
}

func TestDisruptRolloutWaitsForANotReadyNode(t *testing.T) {
	labtest.Disruptive(t)
	app := harness.Empty(t)
	// Unplugging a real node would take a minute to have this effect.
	app.Apply(`{apiVersion: v1, kind: Node, metadata: {name: {{app}}, labels: {pool: {{app}}}}, status: {conditions: [{type: Ready, status: "False"}]}}`)
	t.Cleanup(func() {
		app.Kubectl("delete", "node", app.Name)
		app.Kubectl("label", "node", "node1", "pool-")
	})
	app.Write("deploy.yaml", "name: {{app}}\nnamespace: {{app}}\noverlay: k8s\nsettle: 0\n")
	app.Write("k8s/kustomization.yaml", "resources: [pod.yaml]\n")
	app.Write("k8s/pod.yaml", `{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {nodeSelector: {pool: {{app}}},
  terminationGracePeriodSeconds: 0, containers: [{name: app, image: "`+pauseImage+`"}]}}`)
	app.Commit("First version")
	app.Run("up", "--timeout", "8s").Exits(1).Says("not ready after 8s", "{{app}} is NotReady and has the taint node.kubernetes.io/not-ready:NoSchedule")

	deploy := app.Start("up")
	deploy.Await("waiting for a node")
	app.Kubectl("label", "node", "node1", "pool="+app.Name)
	deploy.Wait().Exits(0)
}
