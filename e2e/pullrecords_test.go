package e2e

import (
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// addNodeWithFeature adds node3, and turns on a feature gate of its kubelet.
func addNodeWithFeature(t *testing.T, gate string) {
	harness.AddNode(t, "node3", "")
	harness.Lab(t, "on", "node3", "sh", "-ec", `pid=$(cat /run/kubelet.pid); command=$(tr '\0' ' ' </proc/$pid/cmdline)
		sed -i "s/^featureGates: {/&$0: true, /" /etc/kubelet.yaml
		kill $pid; while grep -qs '^State:.[^Z]' /proc/$pid/status; do sleep 0.1; done
		setsid $command </dev/null >/var/log/kubelet.log 2>&1 &`, gate)
}

// The lab's kubelet has, behind a feature gate, what is on by default from Kubernetes 1.35.
func TestSoakImageThatWasPulledUnderAnotherName(t *testing.T) {
	labtest.Soak(t)
	addNodeWithFeature(t, "KubeletEnsureSecretPulledImages")
	app := harness.Sample(t, "api")
	app.PodSpec("api", "nodeName: node3")
	const registry = "registry: http://workstation:5000/team"
	app.Configure(registry)
	app.Up()

	app.Replace("deploy.yaml", registry, "")
	app.Run("up").Exits(1).Says("is on node3, but its kubelet refuses it", "LABEL")
	app.Append("services/api/Dockerfile", "LABEL imported=yes")
	app.Up()
	harness.Equal(t, "page", app.Page("api"), "api v1")
}
