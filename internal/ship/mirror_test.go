package ship

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/node/fleet"
)

func TestDeployGoesOnOnlyWithoutANodeThatMayPull(t *testing.T) {
	lost := errors.New("the link is down")
	for _, c := range []struct {
		name, runtime string
		err           error
		goesOn        bool
	}{
		{"unreachable", "containerd://2.1.4-k3s1", lost, true},
		{"unreachable, and too old to pull", "containerd://1.6.20", lost, false},
		{"full", "containerd://2.1.4", fleet.ErrDiskFull, false},
		{"failed to pull, and then unreachable", "containerd://2.1.4", notPulledNorSent("api", lost), false},
	} {
		node := &corev1.Node{}
		node.Name, node.Status.NodeInfo.ContainerRuntimeVersion = "node", c.runtime
		mirror := newNodes(NodesOptions{Targets: map[string]Targets{"api": {Nodes: []*corev1.Node{node}}}}).Mirror()
		if err := mirror.skipIfHarmless(t.Context(), node, c.err); (err == nil) != c.goesOn {
			t.Errorf("%s: got %v, and the deploy is to go on: %t", c.name, err, c.goesOn)
		}
	}
}
