package rollout

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

func assessDeployment(t Target, d *appsv1.Deployment, s *snapshot) state {
	st := state{wanted: replicas(d.Spec.Replicas), minReadySeconds: d.Spec.MinReadySeconds}
	if st.problem = checkObserved(t, d, &d.Spec.Template, d.Status.ObservedGeneration); st.problem != nil {
		st.waiting = st.problem.reason
		return st
	}
	sets := slices.SortedFunc(slices.Values(s.replicaSets[d.UID]), func(a, b *appsv1.ReplicaSet) int {
		return cmp.Compare(revisionOf(b), revisionOf(a))
	})
	// The controller renumbers a ReplicaSet that is used again, so the one with this template is or will be the newest.
	current := len(sets) > 0 && runsTemplate(sets[0], &d.Spec.Template)
	if current {
		st.revision, st.creator = revisionOf(sets[0]), sets[0].UID
	}
	if st.paused = d.Spec.Paused; st.paused {
		return assessPaused(st, t, d, sets, s)
	}
	if !current {
		st.waiting = waitingRevision
		return st
	}
	for i, set := range sets {
		for _, pod := range s.pods[set.UID] {
			st.addPod(pod, i == 0)
		}
	}
	status := d.Status
	st.await(status.UpdatedReplicas == st.wanted && status.Replicas == st.wanted && status.AvailableReplicas >= st.wanted)
	if st.wanted == 0 {
		st.note = noteScaledToZero
	}
	if st.waiting != "" {
		st.problem = deploymentProblem(d, sets[0])
	}
	return st
}

// assessPaused takes a pod of any revision as the right one. A paused Deployment is still scaled, as after a stop, so a
// changed one is waited for, unless it has no ReplicaSet to scale.
func assessPaused(st state, t Target, d *appsv1.Deployment, sets []*appsv1.ReplicaSet, s *snapshot) state {
	st.note = "paused: it does not roll until spec.paused is false"
	var pods []*corev1.Pod
	for _, set := range sets {
		pods = append(pods, s.pods[set.UID]...)
	}
	if !t.Changed || len(sets) == 0 {
		st.ready = d.Status.ReadyReplicas
		for _, pod := range pods {
			st.keep(pod)
		}
		return st
	}
	for _, pod := range pods {
		st.addPod(pod, true)
	}
	st.wanted = max(st.wanted, int32(len(st.pods))) // One that was paused during a rollout keeps its surge.
	st.await(d.Status.AvailableReplicas >= st.wanted)
	return st
}

func deploymentProblem(d *appsv1.Deployment, set *appsv1.ReplicaSet) *problem {
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentProgressing && c.Reason == "ProgressDeadlineExceeded" &&
			strings.Contains(c.Message, strconv.Quote(set.Name)) {
			return &problem{cause: causeDeadline, reason: "it has made no progress within its progressDeadlineSeconds",
				advice: "if it only starts slowly, raise progressDeadlineSeconds"}
		}
	}
	return replicaFailure(set)
}

// replicaFailure reads a refusal from the status. Events also say when it happened, but they expire,
// and not every user may read them.
func replicaFailure(set *appsv1.ReplicaSet) *problem {
	for _, c := range set.Status.Conditions {
		if c.Type == appsv1.ReplicaSetReplicaFailure && c.Status == corev1.ConditionTrue && c.Reason == "FailedCreate" {
			return refusal(c.Message)
		}
	}
	return nil
}

func revisionOf(set *appsv1.ReplicaSet) int64 {
	revision, _ := strconv.ParseInt(set.Annotations["deployment.kubernetes.io/revision"], 10, 64)
	return revision
}

func runsTemplate(set *appsv1.ReplicaSet, template *corev1.PodTemplateSpec) bool {
	unhashed := func(t corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
		t.Labels = maps.Clone(t.Labels)
		delete(t.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
		return &t
	}
	return sameTemplate(unhashed(set.Spec.Template), unhashed(*template))
}
