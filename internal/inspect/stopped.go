package inspect

import (
	"cmp"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/pause"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// ScaledToZero is the problem of a workload that has no replicas although neither shipit nor its manifest asked for that.
const ScaledToZero = "scaled to 0, and not by shipit"

var stopDetails = map[manifest.StopReason]string{
	manifest.StoppedForHook:    "stopped for a hook",
	manifest.StoppedForRestore: "stopped for a restore",
}

// withoutPods corrects the result of a workload that has all the pods that it asks for, because it asks for none.
func withoutPods(result rollout.Result, live *manifest.Object, facts plan.Facts) rollout.Result {
	if stop, _ := manifest.StopOf(live); manifest.IsStopped(live) {
		result.Healthy, result.Detail = false, cmp.Or(stopDetails[stop.Reason], "stopped")
	} else if facts.MissingReplicas(live) > 0 {
		result.Healthy, result.Detail = false, ScaledToZero
	}
	return result
}

// markStopped marks the problems of the objects that shipit has stopped, and says whether those are all the workloads.
func (h *Health) markStopped(live []*manifest.Object) {
	objects, running := manifest.SetOf(live), false
	for i, problem := range h.Problems {
		h.Problems[i].Stopped = manifest.IsStopped(objects[problem.Key])
	}
	for key, object := range objects {
		h.Stopped = h.Stopped || manifest.IsStopped(object)
		running = running || key.CanStop() && !manifest.IsStopped(object)
	}
	h.Stopped = h.Stopped && !running
}

// apartFromStop returns a change as it would be if shipit had not stopped its object, which is not drift.
func apartFromStop(c plan.Change) plan.Change {
	if !manifest.IsStopped(c.Live) && !pause.IsLent(c.Live) {
		return c
	}
	c.Live = manifest.Started(c.Live)
	for _, name := range []string{manifest.CauseAnnotation, appsv1.DeprecatedTemplateGeneration} { // a DaemonSet's revision
		manifest.SetAnnotation(c.Live, name, c.After.GetAnnotations()[name])
	}
	return c.WithDryRun(c.After)
}
