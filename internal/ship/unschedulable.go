package ship

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/node/placement"
)

// UnschedulableError is a workload that fits no Ready node.
type UnschedulableError struct {
	Workload manifest.Key
	// NotReady names the nodes that it would fit if they were Ready.
	NotReady []string

	spec  *corev1.PodSpec
	nodes []*corev1.Node
}

func (e *UnschedulableError) Error() string {
	switch {
	case len(e.NotReady) > 0:
		return fmt.Sprintf("%s cannot be scheduled: it fits only %s, which is NotReady\n"+
			"  bring that node back, or let the workload run elsewhere", e.Workload, strings.Join(e.NotReady, " and "))
	case len(e.nodes) == 0:
		return fmt.Sprintf("%s cannot be scheduled: the cluster has no nodes\n  join one", e.Workload)
	}
	// Nodes with the same obstacles share a line. The advice is for the node that has the fewest.
	var reasons []string
	names := map[string][]string{}
	var nearest []placement.Obstacle
	for _, node := range e.nodes {
		obstacles := placement.Obstacles(e.spec, false, node)
		var texts []string
		for _, obstacle := range obstacles {
			texts = append(texts, obstacle.Text)
		}
		reason := strings.Join(texts, ", and ")
		if names[reason] == nil {
			reasons = append(reasons, reason)
		}
		names[reason] = append(names[reason], node.Name)
		if nearest == nil || nearest[0].Cause == placement.NameOrSystem ||
			(len(obstacles) < len(nearest) && obstacles[0].Cause != placement.NameOrSystem) {
			nearest = obstacles
		}
	}
	text := fmt.Sprintf("%s cannot be scheduled on any node:", e.Workload)
	for _, reason := range reasons {
		text += "\n  " + subjectOf(names[reason]) + " " + reason
	}
	var advice []string
	for _, obstacle := range nearest {
		advice = append(advice, remedies[obstacle.Cause])
	}
	return text + "\n  " + strings.Join(slices.Compact(advice), "; ")
}

var remedies = map[placement.Cause]string{
	placement.NameOrSystem: "correct the pod's nodeName or os",
	placement.Label:        "correct the pod's nodeSelector or affinity, or label a node with `kubectl label node`",
	placement.Taint:        "give the pod a toleration, or remove the taint with `kubectl taint node NAME KEY-`",
	placement.Cordon:       "lift the cordon with `kubectl uncordon` once the node may take pods",
}

func subjectOf(nodes []string) string {
	if len(nodes) == 1 {
		return nodes[0]
	}
	return "each of " + strings.Join(nodes, ", ")
}
