package rollout

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/node/placement"
)

// diagnose is inspect, with what the Node objects add. The scheduler's message names neither nodes nor taints.
func diagnose(pod *corev1.Pod, s *snapshot) *problem {
	p := inspect(pod, s.eventsFor(pod))
	switch {
	case s.nodeDown(pod.Spec.NodeName) && !podstream.Ready(pod) && (p == nil || p.grace == untilTimeout):
		return nodeProblem(pod, "its pod is on "+pod.Spec.NodeName+", which is NotReady", pod.Spec.NodeName)
	case p == nil || p.cause != causeUnschedulable || p.grace == untilTimeout || containsAny(p.reason, "persistentvolumeclaim", "claim is unbound"):
		return p
	case len(s.nodes) == 0 && strings.Contains(p.reason, "taint"):
		p.grace = untilTimeout // the taint may be temporary
		p.advice = "see the nodes' taints and conditions with `kubectl describe nodes`; this user may not list them"
		return p
	}

	var recovering, tainted []string
	var first string
	usable := false
	for _, name := range slices.Sorted(maps.Keys(s.nodes)) {
		node := s.nodes[name]
		if !placement.Selects(&pod.Spec, node) || tooSmall(node, pod) {
			continue
		}
		switch taints := placement.Untolerated(&pod.Spec, false, node); {
		case !placement.Fits(&pod.Spec, false, node):
			tainted = append(tainted, describeNode(node, slices.DeleteFunc(taints, placement.Temporary)))
		case len(taints) > 0 || !placement.Ready(node): // a node gets its taint a moment after it becomes NotReady
			recovering = append(recovering, describeNode(node, taints))
			if first == "" {
				first = name
			}
		default:
			usable = true
		}
	}
	switch {
	case len(recovering) > 0 && usable:
		return nodeProblem(pod, "its pod is waiting for a node: "+strings.Join(recovering, "; ")+"; "+p.reason, first)
	case len(recovering) > 0:
		return nodeProblem(pod, "its pod is waiting for a node: "+strings.Join(recovering, "; "), first)
	case len(tainted) > 0 && usable:
		p.reason += "; " + strings.Join(tainted, "; ")
	case len(tainted) > 0:
		p.reason = "its pod cannot be scheduled: " + strings.Join(tainted, "; ")
		p.advice = "add a toleration to the pod, or remove the taint (`kubectl taint`) or the cordon (`kubectl uncordon`)"
	}
	return p
}

func nodeProblem(pod *corev1.Pod, reason, node string) *problem {
	return &problem{cause: causeNodeDown, grace: untilTimeout, pod: pod, reason: reason,
		advice: "see what is wrong with `kubectl describe node " + node + "`; the rollout continues when the node recovers"}
}

func describeNode(node *corev1.Node, taints []corev1.Taint) string {
	var names []string
	for _, taint := range taints {
		names = append(names, taint.ToString())
	}
	state := ""
	switch {
	case len(taints) == 0:
		return node.Name + " is NotReady"
	case node.Spec.Unschedulable:
		state = " is cordoned and"
	case !placement.Ready(node):
		state = " is NotReady and"
	}
	return node.Name + state + " has the taint " + strings.Join(names, " and ")
}

// tooSmall is true if the pod would not fit on the node even if it were empty.
func tooSmall(node *corev1.Node, pod *corev1.Pod) bool {
	needs := requests(pod)
	return slices.ContainsFunc([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}, func(name corev1.ResourceName) bool {
		has, known := node.Status.Allocatable[name]
		return known && has.Cmp(needs[name]) < 0
	})
}
