package rollout

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestOperatorIsGivenTimeToAnswer(t *testing.T) {
	const ready, notReady = `{"conditions": [{"type": "Ready", "status": "True"}]}`, `{"conditions": [{"type": "Ready", "status": "False"}]}`
	const provenReady, refused = `{"observedGeneration": 2, "phase": "Ready"}`, `{"conditions": [{"type": "Accepted", "status": "False"}]}`
	type moment struct {
		second       int
		status, want string
	}
	for name, moments := range map[string][]moment{
		"a first status that comes late": {{0, "null", "waits"}, {1, notReady, "waits"}, {200, notReady, "waits"}, {201, ready, "done"}},
		"no status ever":                 {{0, "null", "waits"}, {4, "null", "waits"}, {5, "null", "done"}},
		"a ready that is taken back":     {{0, ready, "waits"}, {1, notReady, "waits"}, {10, ready, "done"}},
		"a ready that stands":            {{0, ready, "waits"}, {3, ready, "done"}},
		"a ready for this generation":    {{0, provenReady, "done"}},
		"a refusal that lasts":           {{0, refused, "waits"}, {19, refused, "waits"}, {20, refused, "fails"}},
	} {
		target := Target{Kind: "Bucket", Name: "b", UID: "u", Generation: 2, Changed: true,
			Custom: &Custom{Resource: schema.GroupVersionResource{Group: "example.com"}, Pending: true, HasStatus: true}}
		d, start := newDetector(), time.Now()
		for _, m := range moments {
			var o unstructured.Unstructured
			if err := o.UnmarshalJSON([]byte(`{"apiVersion": "example.com/v1", "kind": "Bucket", "metadata": {"name": "b", "uid": "u"}, "status": ` + m.status + `}`)); err != nil {
				t.Fatal(err)
			}
			s := newSnapshot(start.Add(time.Duration(m.second) * time.Second))
			s.add(&o)
			v, got := examine(target, s, nil), "waits"
			d.decide([]*assessment{v}, s)
			if v.failure != nil {
				got = "fails"
			} else if v.healthy() {
				got = "done"
			}
			if got != m.want {
				t.Errorf("%s: at %d s it %s, want %s", name, m.second, got, m.want)
			}
		}
	}
}

// The resource was applied ahead of the pre hooks, and its operator after them.
func TestOperatorThatTheDeployStartsIsGivenTime(t *testing.T) {
	d, start := newDetector(), time.Now()
	for _, m := range []struct {
		second         int
		starting, done bool
	}{{0, true, false}, {30, true, false}, {34, false, false}, {35, false, true}} {
		resource, operator := &assessment{target: Target{Custom: &Custom{Pending: true, HasStatus: true}}}, &assessment{}
		if m.starting {
			operator.waiting = "1 new pod is not ready"
		}
		d.awaitOperators([]*assessment{resource, operator}, start.Add(time.Duration(m.second)*time.Second))
		if resource.healthy() != m.done {
			t.Errorf("at %d s the resource is done: %t, want %t", m.second, !m.done, m.done)
		}
	}
}

func TestLastRunWhoseJobIsGone(t *testing.T) {
	at := func(hour int) *metav1.Time { return &metav1.Time{Time: time.Date(2026, 1, 1, hour, 0, 0, 0, time.UTC)} }
	for want, status := range map[string]batchv1.CronJobStatus{
		"succeeded": {LastScheduleTime: at(3), LastSuccessfulTime: at(4)},
		"failed":    {LastScheduleTime: at(3), LastSuccessfulTime: at(2)},
	} {
		cron := &batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: "nightly", UID: "c"}, Status: status}
		s := newSnapshot(time.Now())
		s.add(cron)
		s.jobs[cron.UID] = []*batchv1.Job{{ObjectMeta: metav1.ObjectMeta{Name: "earlier", CreationTimestamp: *at(1)}}}
		run, p := lastRun(Target{Kind: kindCronJob, Name: cron.Name}, s)
		if run.Outcome != want || run.Job != "" || (p != nil) != (want == "failed") {
			t.Errorf("got %+v and problem %v, want %s", run, p, want)
		}
	}
}
