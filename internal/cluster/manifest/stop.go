package manifest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// StoppedAnnotation holds a Stop. It is written together with the fields that stop the object, so no interruption can
// lose the replica count. A stopped DaemonSet also has it as a node selector, which no node matches.
const StoppedAnnotation = prefix + "stopped"

// StopManager is the name under which shipit stops and starts an object. The next apply takes its fields over.
const StopManager = "shipit-stop"

// ScaledObject is KEDA's autoscaler. Unlike a HorizontalPodAutoscaler, it scales a workload that has no replicas.
var ScaledObject = schema.GroupKind{Group: "keda.sh", Kind: "ScaledObject"}

// StopReason says for what an object was stopped.
type StopReason string

// The reasons.
const (
	StoppedByUser     StopReason = "stop"
	StoppedForHook    StopReason = "hook"
	StoppedForRestore StopReason = "restore"
	// Lent is for a workload that the user has stopped, and that runs for a dump or a restore.
	Lent StopReason = "lent"
)

const (
	stopVersion = 1
	kedaPaused  = "autoscaling.keda.sh/paused"
)

var (
	nodeSelectorPath = []string{"spec", "template", "spec", "nodeSelector"}
	stopSelectorPath = slices.Concat(nodeSelectorPath, []string{StoppedAnnotation})
	whenScaledPath   = []string{"spec", "persistentVolumeClaimRetentionPolicy", "whenScaled"}
)

// Stop is what a stopped object was like before.
type Stop struct {
	Version  int        `json:"version"`
	Reason   StopReason `json:"reason"`
	Replicas int64      `json:"replicas,omitempty"`
	// Suspended is set for a CronJob or ScaledObject that somebody had paused already.
	Suspended bool `json:"suspended,omitempty"`
	// DeletesClaims is set for a StatefulSet with whenScaled: Delete. It has Retain while it is stopped.
	DeletesClaims bool `json:"deletesClaims,omitempty"`
	// Cause is a DaemonSet's change-cause. Stopping one makes a revision, which has a cause of its own.
	Cause string `json:"cause,omitempty"`
}

// Scales reports whether the kind has a replica count.
func (k Key) Scales() bool { return k.Is(Deployment, StatefulSet, ReplicaSet, ReplicationController) }

// CanStop reports whether the kind is a workload that can be stopped and started again. A Job or a bare Pod cannot.
func (k Key) CanStop() bool { return k.Scales() || k.Is(DaemonSet, CronJob) }

// StopOf reads the annotation of an object, which may be nil. Somebody may have scaled the object since: see IsStopped.
func StopOf(o *Object) (stop Stop, found bool) {
	if o == nil {
		return stop, false
	}
	err := json.Unmarshal([]byte(o.GetAnnotations()[StoppedAnnotation]), &stop)
	return stop, err == nil && stop.Version == stopVersion
}

// CheckStop refuses an object whose annotation cannot be read, since its replica count would be lost. It may be nil.
func CheckStop(o *Object) error {
	if _, readable := StopOf(o); o == nil || readable || o.GetAnnotations()[StoppedAnnotation] == "" {
		return nil
	}
	return fmt.Errorf("the annotation %s of %s was edited, or is from a later shipit\n"+
		"  upgrade shipit, or scale it yourself and remove the annotation", StoppedAnnotation, KeyOf(o))
}

// IsStopped reports whether shipit has stopped the object, and nobody has started it by other means. It may be nil.
func IsStopped(o *Object) bool {
	_, found := StopOf(o)
	return found && isHalted(o)
}

// isHalted reports whether the object's spec asks for no new pods.
func isHalted(o *Object) bool {
	switch key := KeyOf(o); {
	case key.Is(DaemonSet):
		_, selects, _ := unstructured.NestedString(o.Object, stopSelectorPath...)
		return selects
	case key.Is(CronJob):
		suspended, _, _ := unstructured.NestedBool(o.Object, "spec", "suspend")
		return suspended
	case key.Is(ScaledObject):
		return o.GetAnnotations()[kedaPaused] == "true"
	}
	replicas, _ := Replicas(o)
	return replicas == 0
}

// Stopped returns a copy of a live object that runs no pods. One that is stopped already keeps its reason, unless the
// user now asks for the stop, so that the end of a restore does not start what the user has stopped.
func Stopped(live *Object, reason StopReason) *Object {
	if earlier, _ := StopOf(live); IsStopped(live) && reason != StoppedByUser {
		reason = earlier.Reason
	}
	o, stop := Started(live).DeepCopy(), Stop{Version: stopVersion, Reason: reason}
	switch key := KeyOf(o); {
	case key.Is(DaemonSet):
		stop.Cause = o.GetAnnotations()[CauseAnnotation]
		SetAnnotation(o, CauseAnnotation, "stop: this revision runs on no node")
		set(o.Object, "true", stopSelectorPath...)
	case key.Is(CronJob):
		stop.Suspended = isHalted(o)
		set(o.Object, true, "spec", "suspend")
	case key.Is(ScaledObject):
		stop.Suspended = isHalted(o)
		SetAnnotation(o, kedaPaused, "true")
	default:
		stop.Replicas, _ = Replicas(o)
		set(o.Object, int64(0), "spec", "replicas")
	}
	if policy, _, _ := unstructured.NestedString(o.Object, whenScaledPath...); policy == "Delete" {
		stop.DeletesClaims = true
		set(o.Object, "Retain", whenScaledPath...)
	}
	return withStop(o, stop)
}

func withStop(o *Object, stop Stop) *Object {
	text, _ := json.Marshal(stop) // It has only plain fields.
	SetAnnotation(o, StoppedAnnotation, string(text))
	return o
}

// StartedOnLoan is Started for an object that the user has stopped, and marks it as Lent. It returns any other as it is.
func StartedOnLoan(live *Object) *Object {
	stop, _ := StopOf(live)
	if stop.Reason != StoppedByUser || !IsStopped(live) {
		return live
	}
	stop.Reason = Lent
	return withStop(Started(live), stop)
}

// Started returns a live object as it was before it was stopped, or the object itself if it was not. It may be nil.
// A replica count that somebody has set since stays.
func Started(live *Object) *Object {
	stop, found := StopOf(live)
	if !found {
		return live
	}
	o := live.DeepCopy()
	unstructured.RemoveNestedField(o.Object, "metadata", "annotations", StoppedAnnotation)
	switch key := KeyOf(o); {
	case !isHalted(o) || stop.Suspended:
	case key.Is(DaemonSet):
		unstructured.RemoveNestedField(o.Object, "metadata", "annotations", CauseAnnotation)
		SetAnnotation(o, CauseAnnotation, stop.Cause)
		unstructured.RemoveNestedField(o.Object, stopSelectorPath...)
		if selector, _, _ := unstructured.NestedMap(o.Object, nodeSelectorPath...); len(selector) == 0 {
			unstructured.RemoveNestedField(o.Object, nodeSelectorPath...)
		}
	case key.Is(CronJob):
		set(o.Object, false, "spec", "suspend")
	case key.Is(ScaledObject):
		unstructured.RemoveNestedField(o.Object, "metadata", "annotations", kedaPaused)
	default:
		set(o.Object, stop.Replicas, "spec", "replicas")
	}
	if stop.DeletesClaims {
		set(o.Object, "Delete", whenScaledPath...)
	}
	return o
}

// ScalesWorkload reports whether an object is an autoscaler, Kubernetes' own or KEDA's, that targets the workload.
func ScalesWorkload(scaler *Object, workload Key) bool {
	name, _, _ := unstructured.NestedString(scaler.Object, "spec", "scaleTargetRef", "name")
	if name == "" || name != workload.Name {
		return false
	}
	kind, _, _ := unstructured.NestedString(scaler.Object, "spec", "scaleTargetRef", "kind")
	return workload.Kind == cmp.Or(kind, Deployment.Kind) && workload.Namespace == scaler.GetNamespace()
}
