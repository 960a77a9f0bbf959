package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
)

func assessStatefulSet(t Target, set *appsv1.StatefulSet, s *snapshot) state {
	st := state{wanted: replicas(set.Spec.Replicas), creator: set.UID}
	if st.problem = checkObserved(t, set, &set.Spec.Template, set.Status.ObservedGeneration); st.problem != nil {
		st.waiting = st.problem.reason
		return st
	}
	revision := newestRevision(s.revisions[set.UID])
	if revision == nil || revision.Name != set.Status.UpdateRevision {
		st.waiting = waitingRevision
		return st
	}
	st.revision, st.controllerRevision = revision.Revision, revision.Name

	partition := 0
	if update := set.Spec.UpdateStrategy.RollingUpdate; update != nil && update.Partition != nil {
		partition = int(*update.Partition)
	}
	pods := slices.SortedFunc(slices.Values(s.pods[set.UID]), func(a, b *corev1.Pod) int {
		return cmp.Compare(position(set, a), position(set, b))
	})
	isNew := func(pod *corev1.Pod) bool { return pod.Labels[appsv1.StatefulSetRevisionLabel] == revision.Name }
	onDelete := set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType
	for _, pod := range pods {
		switch at := position(set, pod); {
		case isNew(pod) || at >= int(st.wanted):
			st.addPod(pod, isNew(pod))
		case onDelete || at < partition:
			st.keep(pod)
		default:
			st.addPod(pod, false)
		}
	}
	kept := int32(len(st.kept))
	switch {
	case st.wanted == 0:
		st.note = noteScaledToZero
	case kept > 0 && onDelete:
		st.note = noteOnDelete(len(st.kept))
	case kept > 0:
		st.note = fmt.Sprintf("partition %d: %s the old template", partition, count(len(st.kept), "pod keeps", "pods keep"))
	}
	st.wanted -= kept
	// The status does not say which pods are available, so a kept pod that is ready is taken to be available.
	unavailable := set.Status.ReadyReplicas - set.Status.AvailableReplicas
	st.await(st.wanted == 0 || set.Status.UpdatedReplicas >= st.wanted && set.Status.AvailableReplicas >= st.wanted && unavailable <= 0)
	st.countKept()
	if st.waiting == "" {
		return st
	}

	// With OrderedReady, the controller does nothing until the first pod that is not ready becomes so.
	if set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement && (st.old > 0 || len(st.pods)+len(st.kept) < int(st.wanted)) {
		if i := slices.IndexFunc(pods, func(p *corev1.Pod) bool { return !podstream.Ready(p) || p.DeletionTimestamp != nil }); i >= 0 {
			if pod := pods[i]; !isNew(pod) && pod.DeletionTimestamp == nil {
				if !slices.Contains(st.kept, pod) {
					st.blocker = pod
				}
				st.problem = &problem{cause: causeBlocked, grace: untilTimeout,
					reason: "pod " + pod.Name + " of an earlier revision is not ready, and the controller waits for it",
					advice: "have the pod replaced with " + deleteCommand(pod)}
			}
		}
	}
	return st
}

// position counts a StatefulSet's pods from 0, as its partition does.
func position(set *appsv1.StatefulSet, pod *corev1.Pod) int {
	ordinal, _ := strconv.Atoi(pod.Name[strings.LastIndexByte(pod.Name, '-')+1:])
	if set.Spec.Ordinals != nil {
		ordinal -= int(set.Spec.Ordinals.Start)
	}
	return ordinal
}

func newestRevision(revisions []*appsv1.ControllerRevision) *appsv1.ControllerRevision {
	if len(revisions) == 0 {
		return nil
	}
	return slices.MaxFunc(revisions, func(a, b *appsv1.ControllerRevision) int { return cmp.Compare(a.Revision, b.Revision) })
}
