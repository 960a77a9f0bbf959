package placement

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Cause is the kind of thing that keeps a pod off a node.
type Cause int

// The causes. Advice differs for each.
const (
	// NameOrSystem is the pod's nodeName, or its operating system.
	NameOrSystem Cause = iota
	// Label is the pod's nodeSelector or required node affinity.
	Label
	Taint
	Cordon
)

// Obstacle is one thing that keeps a pod off a node.
type Obstacle struct {
	Cause Cause
	// Text says it of the node: "has the taint gpu=true:NoSchedule".
	Text string
}

// Obstacles lists what keeps a pod off a node once the node is healthy. It is empty if the pod Fits.
func Obstacles(spec *corev1.PodSpec, daemonSet bool, node *corev1.Node) (found []Obstacle) {
	if !Selects(&corev1.PodSpec{NodeName: spec.NodeName, OS: spec.OS}, node) {
		if spec.NodeName != "" && spec.NodeName != node.Name {
			return []Obstacle{{NameOrSystem, "is not the pod's nodeName, " + spec.NodeName}}
		}
		return []Obstacle{{NameOrSystem, "runs " + Platform(node).OS}}
	}
	for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		if value, has := node.Labels[key]; !has || value != spec.NodeSelector[key] {
			found = append(found, Obstacle{Label, fmt.Sprintf("lacks the nodeSelector's label %s=%s", key, spec.NodeSelector[key])})
		}
	}
	if !Selects(&corev1.PodSpec{OS: spec.OS, Affinity: spec.Affinity}, node) {
		found = append(found, Obstacle{Label, "does not meet the affinity " + unmetAffinity(spec, node)})
	}
	for _, taint := range Untolerated(spec, daemonSet, node) {
		if taint.Key == corev1.TaintNodeUnschedulable {
			found = append(found, Obstacle{Cordon, "is cordoned"})
		} else if !Temporary(taint) {
			found = append(found, Obstacle{Taint, "has the taint " + taint.ToString()})
		}
	}
	return found
}

// unmetAffinity lists the requirements that the node fails, in each of the affinity's alternative terms.
func unmetAffinity(spec *corev1.PodSpec, node *corev1.Node) string {
	var alternatives []string
	for _, term := range spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		var unmet []string
		check := func(requirement corev1.NodeSelectorRequirement, alone corev1.NodeSelectorTerm) {
			required := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{alone}}
			affinity := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
			if !Selects(&corev1.PodSpec{OS: spec.OS, Affinity: affinity}, node) {
				text := fmt.Sprintf("%s %s %s", requirement.Key, requirement.Operator, strings.Join(requirement.Values, ","))
				unmet = append(unmet, strings.TrimSpace(text))
			}
		}
		for i, requirement := range term.MatchExpressions {
			check(requirement, corev1.NodeSelectorTerm{MatchExpressions: term.MatchExpressions[i : i+1]})
		}
		for i, requirement := range term.MatchFields {
			check(requirement, corev1.NodeSelectorTerm{MatchFields: term.MatchFields[i : i+1]})
		}
		alternatives = append(alternatives, "("+strings.Join(unmet, " and ")+")")
	}
	return strings.Join(alternatives, " or ")
}
