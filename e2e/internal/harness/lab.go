package harness

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// Nodes are those that the lab starts with: containerd 2.x, and 1.6.
var Nodes = []string{"node1", "node2"}

// Lab runs a command of e2e/lab. It must succeed; its output is returned trimmed.
func Lab(t testing.TB, args ...string) string {
	t.Helper()
	return mustOutput(t, labtest.Script(), args...)
}

// Ctr runs ctr on a node, in the kubelet's namespace.
func Ctr(t testing.TB, node string, args ...string) string {
	t.Helper()
	return Lab(t, append([]string{"on", node, "ctr", "-n", "k8s.io"}, args...)...)
}

// NodeImages are the sample's images on a node, sorted and named as in manifests: "{{app}}/api:1ded273".
func (a *App) NodeImages(node string) (images []string) {
	a.t.Helper()
	for _, name := range strings.Fields(Ctr(a.t, node, "images", "list", "-q")) {
		name = strings.TrimPrefix(name, "docker.io/")
		if strings.HasPrefix(name, a.Name+"/") {
			images = append(images, name)
		}
	}
	slices.Sort(images)
	return images
}

// The helpers below affect or measure the whole cluster, so they are for tests named TestDisrupt...
// or TestSoak.... What they change is undone when the test ends, or earlier by the returned function.

// Sent is how many bytes go to the Nodes together while do runs, the kubelets' own traffic included.
func Sent(t testing.TB, do func()) int64 {
	t.Helper()
	labtest.Disruptive(t)
	total := func() (sum int64) {
		for _, node := range Nodes {
			sent, err := strconv.ParseInt(Lab(t, "sent", node), 10, 64)
			Check(t, err)
			sum += sent
		}
		return sum
	}
	before := total()
	do()
	return total() - before
}

// Link slows a node's link ("100mbit") or unplugs it ("cut").
func Link(t testing.TB, node, rate string) (restore func()) {
	t.Helper()
	return disturb(t, []string{"link", node, rate}, "link", node, "full")
}

// StopControllers freezes the controller manager.
func StopControllers(t testing.TB) (start func()) {
	t.Helper()
	return disturb(t, []string{"controllers", "stop"}, "controllers", "start")
}

// AddNode joins a node, "node3" to "node9", whose disk has this size ("200M"), or "" for the machine's.
func AddNode(t testing.TB, node, disk string) (remove func()) {
	t.Helper()
	return disturb(t, []string{"add", node, disk}, "remove", node)
}

// Docker starts Docker Engine on the workstation: "debian", "classic" or "containerd".
func Docker(t testing.TB, kind string) (stop func()) {
	t.Helper()
	return disturb(t, []string{"docker", kind}, "docker", "off")
}

// Restart kills a daemon and waits until it is back: "apiserver", "buildkitd", or "containerd" and a node.
func Restart(t testing.TB, daemon ...string) {
	t.Helper()
	labtest.Disruptive(t)
	Lab(t, append([]string{"restart"}, daemon...)...)
}

func disturb(t testing.TB, do []string, undo ...string) func() {
	t.Helper()
	labtest.Disruptive(t)
	restore := sync.OnceFunc(func() { Lab(t, undo...) })
	t.Cleanup(restore)
	Lab(t, do...)
	return restore
}
