package rollout

import (
	"slices"

	"github.com/distribution/reference"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
)

// assessReplicaSet is for a ReplicaSet that no Deployment manages. Its controller only keeps the number of
// pods, and leaves those of an earlier template running.
func assessReplicaSet(t Target, set *appsv1.ReplicaSet, s *snapshot) state {
	st := state{wanted: replicas(set.Spec.Replicas), creator: set.UID, minReadySeconds: set.Spec.MinReadySeconds}
	if st.problem = checkObserved(t, set, &set.Spec.Template, set.Status.ObservedGeneration); st.problem != nil {
		st.waiting = st.problem.reason
		return st
	}
	for _, pod := range s.pods[set.UID] {
		old := st.old
		st.addPod(pod, madeFrom(pod, &set.Spec.Template))
		if st.old > old {
			st.outdated = append(st.outdated, pod)
		}
	}
	st.available = set.Status.AvailableReplicas >= st.wanted
	st.await(st.available)
	if st.old > 0 && int(st.ready) == len(st.pods) {
		st.waiting = count(st.old, "pod still runs", "pods still run") + " an earlier template"
	}
	if st.wanted == 0 {
		st.note = noteScaledToZero
	}
	if st.waiting != "" {
		st.problem = replicaFailure(set)
	}
	return st
}

// madeFrom reports whether a pod was created from the template. Admission may change any part of a
// pod's spec, so it goes by the annotation that a deploy changes along with the template.
func madeFrom(pod *corev1.Pod, template *corev1.PodTemplateSpec) bool {
	if stamp := template.Annotations[manifest.TemplateStampAnnotation]; stamp != "" {
		return pod.Annotations[manifest.TemplateStampAnnotation] == stamp
	}
	// Another tool wrote the template, so there is no annotation. A pod with another tag of the same image is outdated.
	actual := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, want := range slices.Concat(template.Spec.InitContainers, template.Spec.Containers) {
		i := slices.IndexFunc(actual, func(c corev1.Container) bool { return c.Name == want.Name })
		if i < 0 || otherTag(actual[i].Image, want.Image) {
			return false
		}
	}
	return true
}

// otherTag reports whether two references are versions of one image. With a mirror, each has its own repository.
func otherTag(a, b string) bool {
	x, _ := reference.ParseNormalizedNamed(mirrorname.Plain(a)) // an invalid name has no tag
	y, _ := reference.ParseNormalizedNamed(mirrorname.Plain(b))
	taggedX, okX := x.(reference.NamedTagged)
	taggedY, okY := y.(reference.NamedTagged)
	mirrored := a != b && (mirrorname.Is(a) || mirrorname.Is(b))
	return okX && okY && taggedX.Name() == taggedY.Name() && (mirrored || taggedX.Tag() != taggedY.Tag())
}

// asReplicaSet copies what assessReplicaSet reads: the two kinds differ only in their selectors.
func asReplicaSet(rc *corev1.ReplicationController) *appsv1.ReplicaSet {
	set := &appsv1.ReplicaSet{
		ObjectMeta: rc.ObjectMeta,
		Spec:       appsv1.ReplicaSetSpec{Replicas: rc.Spec.Replicas, MinReadySeconds: rc.Spec.MinReadySeconds},
		Status:     appsv1.ReplicaSetStatus{ObservedGeneration: rc.Status.ObservedGeneration, AvailableReplicas: rc.Status.AvailableReplicas},
	}
	if rc.Spec.Template != nil {
		set.Spec.Template = *rc.Spec.Template
	}
	for _, c := range rc.Status.Conditions {
		set.Status.Conditions = append(set.Status.Conditions, appsv1.ReplicaSetCondition{
			Type: appsv1.ReplicaSetConditionType(c.Type), Status: c.Status, Reason: c.Reason, Message: c.Message})
	}
	return set
}
