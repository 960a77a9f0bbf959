package rollout

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/internal/node/placement"
)

// snapshot is what is known of the cluster at one moment. Each kind comes from its own watch, so one
// kind can be slightly ahead of another.
type snapshot struct {
	now         time.Time
	workloads   map[workloadKey]metav1.Object
	replicaSets map[types.UID][]*appsv1.ReplicaSet // by owner, as are revisions and pods
	revisions   map[types.UID][]*appsv1.ControllerRevision
	pods        map[types.UID][]*corev1.Pod
	events      map[types.UID][]event // by the object that they are about
	claimEvents map[workloadKey][]event
	nodes       map[string]*corev1.Node      // empty until they are listed, or if the user may not list them
	jobs        map[types.UID][]*batchv1.Job // by owner
	goneJobs    []*batchv1.Job
	noEvents    bool // the user may not read events
	terminating bool // some pod is about to free its resources
}

type workloadKey struct{ kind, namespace, name string }

type event struct {
	*corev1.Event
	arrived time.Time // by this machine's clock; zero for an event from before the wait
}

// overdue is how long after its grace period a pod is no longer expected to go away by itself.
const overdue = 30 * time.Second

func newSnapshot(now time.Time) *snapshot {
	return &snapshot{
		now:         now,
		workloads:   map[workloadKey]metav1.Object{},
		replicaSets: map[types.UID][]*appsv1.ReplicaSet{},
		revisions:   map[types.UID][]*appsv1.ControllerRevision{},
		pods:        map[types.UID][]*corev1.Pod{},
		events:      map[types.UID][]event{},
		claimEvents: map[workloadKey][]event{},
		nodes:       map[string]*corev1.Node{},
		jobs:        map[types.UID][]*batchv1.Job{},
	}
}

func (s *snapshot) add(object metav1.Object) {
	var owner types.UID
	if ref := metav1.GetControllerOfNoCopy(object); ref != nil {
		owner = ref.UID
	}
	name := func(kind string) { s.workloads[workloadKey{kind, object.GetNamespace(), object.GetName()}] = object }
	switch o := object.(type) {
	case *appsv1.Deployment:
		name(kindDeployment)
	case *appsv1.StatefulSet:
		name(kindStatefulSet)
	case *appsv1.DaemonSet:
		name(kindDaemonSet)
	case *batchv1.Job:
		name(kindJob)
		s.jobs[owner] = append(s.jobs[owner], o)
	case *batchv1.CronJob:
		name(kindCronJob)
	case *corev1.ReplicationController:
		name(kindReplicationController)
	case *appsv1.ReplicaSet:
		name(kindReplicaSet)
		s.replicaSets[owner] = append(s.replicaSets[owner], o)
	case *appsv1.ControllerRevision:
		s.revisions[owner] = append(s.revisions[owner], o)
	case *corev1.Pod:
		name(kindPod)
		s.pods[owner] = append(s.pods[owner], o)
		if o.DeletionTimestamp != nil && s.now.Sub(o.DeletionTimestamp.Time) < overdue {
			s.terminating = true
		}
	case *unstructured.Unstructured:
		name(o.GroupVersionKind().GroupKind().String())
	case *corev1.Node:
		s.nodes[o.Name] = o
	}
}

func (s *snapshot) nodeDown(name string) bool {
	return s.nodes[name] != nil && !placement.Ready(s.nodes[name])
}

func (s *snapshot) addEvent(e event) {
	about := e.InvolvedObject
	s.events[about.UID] = append(s.events[about.UID], e)
	if about.Kind == "PersistentVolumeClaim" {
		key := workloadKey{about.Kind, about.Namespace, about.Name}
		s.claimEvents[key] = append(s.claimEvents[key], e)
	}
}

// eventsFor returns the events about a pod and the volume claims that it waits for.
func (s *snapshot) eventsFor(pod *corev1.Pod) []event {
	events := s.events[pod.UID]
	for _, v := range pod.Spec.Volumes {
		if claim := v.PersistentVolumeClaim; claim != nil && pod.Spec.NodeName == "" {
			events = slices.Concat(events, s.claimEvents[workloadKey{"PersistentVolumeClaim", pod.Namespace, claim.ClaimName}])
		}
	}
	return events
}

// latest returns the newest event with one of the reasons, or nil.
func latest(events []event, reasons ...string) *event {
	var newest *event
	for i, e := range events {
		if slices.Contains(reasons, e.Reason) && (newest == nil || compareEvents(e, *newest) >= 0) {
			newest = &events[i]
		}
	}
	return newest
}

func compareEvents(a, b event) int {
	if order := a.arrived.Compare(b.arrived); order != 0 {
		return order
	}
	return a.last().Compare(b.last())
}

func (e event) last() time.Time {
	switch {
	case e.Series != nil:
		return e.Series.LastObservedTime.Time
	case !e.LastTimestamp.IsZero():
		return e.LastTimestamp.Time
	}
	return e.EventTime.Time
}

// about returns the events that are about one container.
func about(events []event, container string) []event {
	var kept []event
	for _, e := range events {
		if path := e.InvolvedObject.FieldPath; path == "spec.containers{"+container+"}" || path == "spec.initContainers{"+container+"}" {
			kept = append(kept, e)
		}
	}
	return kept
}
