package rollout

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestSettle(t *testing.T) {
	const period = 10
	restart := func(a *app) {
		status := &a.pod.Status.ContainerStatuses[0]
		status.RestartCount++
		status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 3}
	}
	for name, c := range map[string]struct {
		atFive    func(*app) // from the fifth second on
		unchanged bool
		stale     int // until which second
		endsAt    int
		fails     string
	}{
		"stays ready":           {atFive: func(*app) {}, endsAt: period},
		"did not change":        {atFive: restart, unchanged: true},
		"restarts, ready again": {atFive: restart, endsAt: 5, fails: "crashed with exit code 3"},
		"crashes":               {atFive: func(a *app) { a.crash(1) }, endsAt: 5, fails: "crashed with exit code 1"},
		"loses readiness":       {atFive: func(a *app) { a.unready() }, endsAt: 5, fails: "no longer ready"},
		"evicted": {atFive: func(a *app) { a.pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted"} },
			endsAt: 5, fails: "Evicted"},
		"scaled down": {atFive: func(a *app) {
			a.unready()
			a.pod.DeletionTimestamp, a.live.Spec.Replicas = &metav1.Time{Time: epoch}, new(int32(0))
			a.live.Status.Replicas, a.live.Status.UpdatedReplicas = 0, 0
		}, endsAt: 5},
		"the API server is away": {atFive: func(*app) {}, stale: 20, endsAt: 20},
	} {
		e := &settling{period: period * time.Second}
		for second := 0; ; second++ {
			a := newApp("api")
			a.target.Changed = !c.unchanged
			if second >= 5 {
				c.atFive(a)
			}
			s := snapshotOf(epoch.Add(time.Duration(second)*time.Second), a)
			v := examine(a.target, s, nil)
			e.begin([]*assessment{v}, s.now)
			e.check([]*assessment{v}, s, second < c.stale)
			if v.healthy() || v.failure != nil || second > 60 {
				if second != c.endsAt || v.healthy() != (c.fails == "") || !strings.Contains(v.detail(), c.fails) {
					t.Errorf("%s: ended after %d s with %q", name, second, v.detail())
				}
				break
			}
		}
	}
}
