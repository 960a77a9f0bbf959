package rollout

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
)

// blameOldPod explains a new pod that waits for something which an old pod of the same workload holds. A
// rolling update stops the old pod only once the new one is ready, so neither would ever give way.
func blameOldPod(v *assessment, p *problem) {
	if v.target.Kind != kindDeployment && v.target.Kind != kindDaemonSet {
		return // the other kinds never run an extra pod
	}
	for _, old := range v.oldPods {
		held := heldBy(old, p)
		if held == "" || old.Spec.NodeName == "" {
			continue
		}
		p.reason += "; its own old pod " + old.Name + " " + held
		p.advice = "let the old pod stop first: set `strategy: {type: Recreate}`, or `maxSurge: 0` and `maxUnavailable: 1`"
		if v.target.Kind == kindDaemonSet {
			p.advice = "let the old pod stop first: set `maxSurge: 0` and `maxUnavailable: 1` under updateStrategy.rollingUpdate"
		}
		if p.cause == causeVolumeInUse {
			p.grace = retryGrace
		}
		return
	}
}

// heldBy says what the old pod has that the problem's pod is waiting for, or returns "".
func heldBy(old *corev1.Pod, p *problem) string {
	if p.cause != causeVolumeInUse && (p.cause != causeUnschedulable || p.grace == untilTimeout) {
		return ""
	}
	if p.cause == causeVolumeInUse || strings.Contains(p.reason, "ReadWriteOncePod") {
		if claim := sharedClaim(old, p.pod); claim != "" {
			return "uses the claim " + claim + ", which allows one writer"
		}
	}
	switch {
	case strings.Contains(p.reason, "anti-affinity") && (repels(p.pod, old) || repels(old, p.pod)):
		return "keeps it off that pod's node, by anti-affinity"
	case strings.Contains(p.reason, "free ports") && sharesHostPort(old, p.pod):
		return "has the same host port"
	}
	has, needs := requests(old), requests(p.pod)
	for name, needed := range needs {
		if held := has[name]; strings.Contains(p.reason, "Insufficient "+string(name)) && held.Cmp(needed) >= 0 {
			return "has reserved what it needs"
		}
	}
	return ""
}

func requests(pod *corev1.Pod) corev1.ResourceList {
	return resource.PodRequests(pod, resource.PodResourcesOptions{})
}

func sharedClaim(a, b *corev1.Pod) string {
	for _, x := range a.Spec.Volumes {
		for _, y := range b.Spec.Volumes {
			if claim := x.PersistentVolumeClaim; claim != nil && y.PersistentVolumeClaim != nil && claim.ClaimName == y.PersistentVolumeClaim.ClaimName {
				return claim.ClaimName
			}
		}
	}
	return ""
}

// repels reports whether a pod's required anti-affinity selects the other pod.
func repels(pod, other *corev1.Pod) bool {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return false
	}
	terms := pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool { return selects(term.LabelSelector, other) })
}

func sharesHostPort(a, b *corev1.Pod) bool {
	hostPorts := func(pod *corev1.Pod) (ports []corev1.ContainerPort) {
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			for _, port := range c.Ports {
				if port.HostPort != 0 {
					ports = append(ports, corev1.ContainerPort{HostPort: port.HostPort, Protocol: port.Protocol})
				}
			}
		}
		return ports
	}
	return slices.ContainsFunc(hostPorts(a), func(port corev1.ContainerPort) bool { return slices.Contains(hostPorts(b), port) })
}
