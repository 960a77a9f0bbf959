package rollout

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

func assessDaemonSet(t Target, set *appsv1.DaemonSet, s *snapshot) state {
	status := set.Status
	st := state{wanted: status.DesiredNumberScheduled, creator: set.UID, minReadySeconds: set.Spec.MinReadySeconds}
	if st.problem = checkObserved(t, set, &set.Spec.Template, status.ObservedGeneration); st.problem != nil {
		st.waiting = st.problem.reason
		return st
	}
	revision := newestRevision(s.revisions[set.UID])
	if revision == nil || !holdsTemplate(revision, &set.Spec.Template) {
		st.waiting = waitingRevision
		return st
	}
	st.revision, st.controllerRevision = revision.Revision, revision.Name

	var down []string
	replacing := false
	onDelete := set.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType
	for _, pod := range s.pods[set.UID] {
		if node := daemonNode(pod); s.nodeDown(node) {
			down = append(down, node)
			continue
		}
		replacing = replacing || pod.DeletionTimestamp != nil
		if isNew := daemonIsNew(pod, set, revision); isNew || !onDelete {
			st.addPod(pod, isNew)
		} else {
			st.keep(pod)
		}
	}
	slices.Sort(down)
	down = slices.Compact(down)
	if len(down) > 0 {
		// A node that is tainted for being down is not among the desired ones: its pod is "misscheduled".
		st.wanted = max(0, st.wanted-max(0, int32(len(down))-status.NumberMisscheduled))
		st.note = "not waiting for NotReady " + strings.Join(down, ", ")
	}
	if len(st.kept) > 0 {
		st.wanted, st.note = max(int32(len(st.pods)), st.wanted-int32(len(st.kept))), noteOnDelete(len(st.kept))
		st.await(true)
		st.countKept()
		return st
	}
	// Pods stay on a node that has since been tainted, and the controller does not count them.
	st.wanted = max(st.wanted, min(st.ready, st.wanted+status.NumberMisscheduled))
	counted := min(st.wanted, status.DesiredNumberScheduled)
	st.await(status.UpdatedNumberScheduled >= counted && status.NumberAvailable >= counted)

	switch {
	case st.wanted == 0 && st.note == "":
		st.note = "no node matches its nodeSelector, affinity and tolerations"
	case len(down) > 0 && st.old > 0 && !replacing && int(st.ready) == len(st.pods):
		st.problem = &problem{cause: causeBlocked, grace: 15*time.Second + time.Duration(set.Spec.MinReadySeconds)*time.Second,
			reason: "its pods on NotReady " + strings.Join(down, ", ") + " use up maxUnavailable, so the controller replaces no others",
			advice: "bring the node back or delete it, or raise updateStrategy.rollingUpdate.maxUnavailable"}
	}
	return st
}

func holdsTemplate(revision *appsv1.ControllerRevision, template *corev1.PodTemplateSpec) bool {
	var patch appsv1.DaemonSet
	return json.Unmarshal(revision.Data.Raw, &patch) == nil && sameTemplate(&patch.Spec.Template, template)
}

// daemonIsNew recognises a pod of the new revision by either of the two labels that the controller accepts.
func daemonIsNew(pod *corev1.Pod, set *appsv1.DaemonSet, revision *appsv1.ControllerRevision) bool {
	generation := set.Annotations[appsv1.DeprecatedTemplateGeneration]
	return pod.Labels[appsv1.DefaultDaemonSetUniqueLabelKey] == revision.Labels[appsv1.DefaultDaemonSetUniqueLabelKey] ||
		generation != "" && pod.Labels["pod-template-generation"] == generation
}

// daemonNode is the node that a pod is for. Until it is scheduled, only its affinity says so.
func daemonNode(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if pod.Spec.NodeName != "" || affinity == nil || affinity.NodeAffinity == nil ||
		affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return pod.Spec.NodeName
	}
	for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Key == "metadata.name" && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}
