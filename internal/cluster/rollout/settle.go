package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
)

// settling watches the pods of the changed workloads for a period after every workload is ready. Until
// then a restart is often an app that waits for its database.
type settling struct {
	period   time.Duration
	began    time.Time
	restarts map[types.UID]map[string]int32 // of each container, when its pod was first seen ready
}

func settles(v *assessment) bool {
	return v.target.Changed && v.job == nil && len(v.pods)+len(v.ended) > 0
}

// begin starts the period, and reports whether this call did so.
func (e *settling) begin(assessments []*assessment, now time.Time) bool {
	if e.period <= 0 || !e.began.IsZero() || !slices.ContainsFunc(assessments, settles) {
		return false
	}
	e.began, e.restarts = now, map[types.UID]map[string]int32{}
	return true
}

// check fails the workloads whose pods have restarted or stopped being ready, and holds the others
// until the period is over. While the caches are stale a crash could go unseen, so the period does not end.
func (e *settling) check(assessments []*assessment, s *snapshot, stale bool) {
	if e.began.IsZero() {
		return
	}
	for _, v := range assessments {
		if !settles(v) {
			continue
		}
		for _, pod := range slices.Concat(v.pods, v.ended) {
			if p := e.checkPod(pod, s); p != nil {
				p.reason = fmt.Sprintf("it was ready, but did not stay so for the %s of `settle`: %s", e.period, p.reason)
				v.problems, v.failure = append(v.problems, p), p
				break
			}
		}
		if v.healthy() && (stale || s.now.Sub(e.began) < e.period) {
			v.settling = true
			v.hold(fmt.Sprintf("watching it for %s (settle)", e.period))
		}
	}
}

// checkPod is never given a terminating pod, since an autoscaler or a drain may delete a healthy pod.
func (e *settling) checkPod(pod *corev1.Pod, s *snapshot) *problem {
	before, watched := e.restarts[pod.UID]
	if !watched {
		if podstream.Ready(pod) {
			e.restarts[pod.UID] = map[string]int32{}
			for _, c := range containers(pod) {
				e.restarts[pod.UID][c.spec.Name] = c.status.RestartCount
			}
		}
		return nil
	}
	finishing := false
	for _, c := range containers(pod) {
		if end := c.status.State.Terminated; end != nil && end.ExitCode == 0 && c.finishes && !c.init {
			finishing = true
		}
		if c.status.RestartCount > before[c.spec.Name] {
			return restarted(pod, c, s)
		}
	}
	if podstream.Ready(pod) || finishing {
		return nil
	}
	return cmp.Or(diagnose(pod, s), &problem{pod: pod, reason: "pod " + pod.Name + " is no longer ready",
		advice: "see the events and the log below, and check its readiness probe"})
}

// restarted explains a container's last exit, even if it is ready again.
func restarted(pod *corev1.Pod, c container, s *snapshot) *problem {
	status := *c.status
	status.Ready, c.status = false, &status
	events := slices.DeleteFunc(about(s.events[pod.UID], c.spec.Name), func(e event) bool { return e.fromProbe("Readiness") })
	p := cmp.Or(crashed(c, events), &problem{reason: "container " + c.spec.Name + " was restarted", advice: "see the events below"})
	p.pod, p.container = pod, c.spec.Name
	return p
}
