package rollout

import (
	"bytes"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
)

// state is how far a workload has rolled, according to its controller and its pods.
type state struct {
	revision           int64
	controllerRevision string
	ready, wanted      int32
	minReadySeconds    int32

	waiting string // what is still to happen; empty when the workload is ready
	note    string // what does not roll, by the workload's own settings
	paused  bool
	problem *problem // of the workload itself, not of one pod

	pods      []*corev1.Pod // the new revision's pods that are neither terminating nor ended
	ended     []*corev1.Pod // the new revision's failed pods
	completed []*corev1.Pod // the new revision's completed pods
	kept      []*corev1.Pod // the pods that the workload's own settings do not replace
	outdated  []*corev1.Pod // the old pods, if no controller will replace them
	available bool          // the controller counts as many available pods as are wanted
	old       int           // how many pods of other revisions are still to be replaced
	oldPods   []*corev1.Pod // the pods that old counts
	creator   types.UID     // the object that creates the new pods
	blocker   *corev1.Pod   // an old pod that is not ready, and so blocks a StatefulSet
	job       *batchv1.Job
}

// assess is the pure readiness check.
func assess(t Target, s *snapshot) state {
	live := s.workloads[t.key()]
	if t.Kind == kindCronJob {
		return assessCronJob(t, s)
	}
	gone := live == nil || t.UID != "" && live.GetUID() != t.UID
	if t.Kind == kindJob && gone {
		return assessGoneJob(t, s)
	}
	if job, ok := live.(*batchv1.Job); ok {
		return assessJob(job, s)
	}
	if gone || live.GetDeletionTimestamp() != nil {
		return failed(deleted())
	}
	switch live := live.(type) {
	case *appsv1.Deployment:
		return assessDeployment(t, live, s)
	case *appsv1.StatefulSet:
		return assessStatefulSet(t, live, s)
	case *appsv1.DaemonSet:
		return assessDaemonSet(t, live, s)
	case *appsv1.ReplicaSet:
		return assessReplicaSet(t, live, s)
	case *corev1.ReplicationController:
		return assessReplicaSet(t, asReplicaSet(live), s)
	default:
		return assessPod(t, live.(*corev1.Pod), s)
	}
}

func failed(p *problem) state { return state{waiting: p.reason, problem: p} }

func deleted() *problem {
	return &problem{cause: causeDeleted, reason: "it was deleted",
		advice: "find out what deleted it; `shipit up` creates it again"}
}

// checkObserved says why a workload's status is not about the target's template, or returns nil. Later
// generations are fine as long as they keep the template: others write annotations and replicas.
func checkObserved(t Target, live metav1.Object, template *corev1.PodTemplateSpec, observed int64) *problem {
	generation := t.Generation
	if generation == 0 {
		generation = live.GetGeneration()
	}
	if t.Template != nil && live.GetGeneration() > t.Generation && !sameTemplate(t.Template, template) {
		return &problem{cause: causeReplaced, reason: "another client has replaced its pod template",
			advice: "find that client among the managers in `kubectl get -n " + t.Namespace + " " + t.String() +
				" -o yaml --show-managed-fields`, then deploy again"}
	}
	if observed < generation {
		return &problem{cause: causeUnobserved, grace: untilTimeout,
			reason: fmt.Sprintf("the controller has not seen generation %d", generation),
			advice: "check that kube-controller-manager is running; the rollout starts when it is"}
	}
	return nil
}

// sameTemplate tries the encoding first, which is many times quicker than comparing by reflection.
func sameTemplate(a, b *corev1.PodTemplateSpec) bool {
	x, errX := a.Marshal()
	y, errY := b.Marshal()
	return errX == nil && errY == nil && bytes.Equal(x, y) || equality.Semantic.DeepEqual(a, b)
}

// addPod counts a pod as new or old. Terminating pods are neither.
func (st *state) addPod(pod *corev1.Pod, isNew bool) {
	switch {
	case pod.DeletionTimestamp != nil:
	case pod.Status.Phase == corev1.PodSucceeded:
		if isNew {
			st.completed = append(st.completed, pod)
		}
	case pod.Status.Phase == corev1.PodFailed:
		if isNew {
			st.ended = append(st.ended, pod)
		}
	case !isNew:
		st.old++
		st.oldPods = append(st.oldPods, pod)
	default:
		st.pods = append(st.pods, pod)
		if podstream.Ready(pod) {
			st.ready++
		}
	}
}

// await sets what is left to wait for. The pods must be ready, and the controller must count them as
// available, since only the controller applies minReadySeconds.
func (st *state) await(controllerAgrees bool) {
	switch have := int32(len(st.pods)); {
	case st.ready < have:
		st.waiting = count(int(have-st.ready), "new pod is", "new pods are") + " not ready"
	case have < st.wanted:
		st.waiting = count(int(st.wanted-have), "new pod is", "new pods are") + " not created yet"
	case st.old > 0:
		st.waiting = count(st.old, "old pod is", "old pods are") + " still running"
	case have > st.wanted:
		st.waiting = count(int(have-st.wanted), "extra pod is", "extra pods are") + " still running"
	case !controllerAgrees:
		st.waiting = "the new pods are not yet counted as available"
	}
}

// keep records a pod that the workload does not replace. It is not waited for.
func (st *state) keep(pod *corev1.Pod) {
	if pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
		st.kept = append(st.kept, pod)
	}
}

// countKept adds the kept pods to the totals, after await has judged the new pods.
func (st *state) countKept() {
	st.wanted += int32(len(st.kept))
	for _, pod := range st.kept {
		st.ready += int32(btoi(podstream.Ready(pod)))
	}
}

func podCondition(pod *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	for i, c := range pod.Status.Conditions {
		if c.Type == kind {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

func replicas(n *int32) int32 {
	if n == nil {
		return 1
	}
	return *n
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

const (
	noteScaledToZero = "scaled to 0"
	waitingRevision  = "the controller has not recorded the new revision"
)

func noteOnDelete(old int) string {
	return "OnDelete: " + count(old, "pod keeps", "pods keep") + " the old template until deleted"
}
