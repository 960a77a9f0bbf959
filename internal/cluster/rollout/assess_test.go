package rollout

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func owned(name string, owner types.UID) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, UID: types.UID(name), Generation: 2,
		OwnerReferences: []metav1.OwnerReference{{UID: owner, Controller: new(true)}}}
}

func readyPod(name string, owner types.UID) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: owned(name, owner), Spec: template("app", serve).Spec, Status: corev1.PodStatus{
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		ContainerStatuses: []corev1.ContainerStatus{{Name: "app", ContainerID: name, Ready: true,
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(epoch)}}}}}}
}

// app is a Deployment that has finished rolling from revision 1 to 2.
type app struct {
	target    Target
	live      *appsv1.Deployment
	old, set  *appsv1.ReplicaSet
	gone, pod *corev1.Pod
}

func newApp(name string) *app {
	a := &app{live: &appsv1.Deployment{ObjectMeta: owned(name, ""), Spec: appsv1.DeploymentSpec{Template: template(name, "v2")},
		Status: appsv1.DeploymentStatus{ObservedGeneration: 2, Replicas: 1, UpdatedReplicas: 1, AvailableReplicas: 1}}}
	a.target = target(kindDeployment, a.live, a.live.Spec.Template.DeepCopy())
	set := func(revision string) *appsv1.ReplicaSet {
		s := &appsv1.ReplicaSet{ObjectMeta: owned(name+"-"+revision, a.live.UID), Spec: appsv1.ReplicaSetSpec{Template: template(name, "v"+revision)}}
		s.Annotations = map[string]string{"deployment.kubernetes.io/revision": revision}
		s.Spec.Template.Labels["pod-template-hash"] = revision
		return s
	}
	a.old, a.set = set("1"), set("2")
	a.gone, a.pod = readyPod(name+"-old", a.old.UID), readyPod(name+"-new", a.set.UID)
	a.gone.DeletionTimestamp = &metav1.Time{Time: epoch.Add(-time.Hour)}
	return a
}

func snapshotOf(now time.Time, apps ...*app) *snapshot {
	s := newSnapshot(now)
	for _, a := range apps {
		for _, object := range []metav1.Object{a.live, a.old, a.set, a.gone, a.pod} {
			s.add(object)
		}
	}
	return s
}

func (a *app) unready() *corev1.ContainerStatus {
	a.pod.Status.Conditions = nil
	a.pod.Status.ContainerStatuses[0].Ready = false
	return &a.pod.Status.ContainerStatuses[0]
}

func (a *app) crash(n int32) {
	status := a.unready()
	status.RestartCount, status.State = n-1, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1}}
}

func (a *app) waitFor(reason, message string) {
	a.unready().State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
}

func (a *app) unschedulable(message string) {
	a.pod.Status = corev1.PodStatus{Conditions: []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: message}}}
}

func (a *app) missDeadline(set string) {
	a.unready()
	a.live.Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentProgressing,
		Reason: "ProgressDeadlineExceeded", Message: fmt.Sprintf("ReplicaSet %q has timed out progressing.", set)}}
}

func TestDeploymentReadiness(t *testing.T) {
	for _, c := range []struct {
		change func(*app)
		detail string
	}{
		{func(*app) {}, ""},
		{func(a *app) { a.live.Generation = 9 }, ""},
		{func(a *app) { a.live.Status.ObservedGeneration = 1 }, "the controller has not seen generation 2"},
		{func(a *app) { a.live.Generation, a.live.Spec.Template = 3, template("api", "v3") }, "another client has replaced its pod template"},
		{func(a *app) { a.live.UID = "another" }, "it was deleted"},
		{func(a *app) { a.old.Annotations["deployment.kubernetes.io/revision"] = "3" }, waitingRevision},
		{func(a *app) { a.gone.DeletionTimestamp = nil }, "1 old pod is still running"},
		{func(a *app) { a.gone.DeletionTimestamp, a.gone.Status.Phase = nil, corev1.PodFailed }, ""},
		{func(a *app) { a.live.Spec.Replicas = new(int32(3)) }, "2 new pods are not created yet"},
		{func(a *app) { a.live.Status.AvailableReplicas = 0 }, "the new pods are not yet counted as available"},
		{func(a *app) { a.missDeadline("api-1") }, "1 new pod is not ready"},
	} {
		a := newApp("api")
		c.change(a)
		if v := examine(a.target, snapshotOf(epoch, a), nil); v.detail() != c.detail || v.healthy() != (c.detail == "") {
			t.Errorf("got %q, healthy %v; want %q", v.detail(), v.healthy(), c.detail)
		}
	}
}

func TestAPausedDeploymentIsAwaitedOnlyWhenItHasNewPods(t *testing.T) {
	for _, c := range []struct {
		changed bool
		change  func(*app)
		waiting string
	}{
		{true, func(*app) {}, ""},
		{true, func(a *app) { a.gone.DeletionTimestamp, a.live.Status.AvailableReplicas = nil, 2 }, ""},
		{true, func(a *app) { a.live.Spec.Replicas = new(int32(2)) }, "1 new pod is not created yet"},
		{true, func(a *app) { a.unready() }, "1 new pod is not ready"},
		{false, func(a *app) { a.unready() }, ""},
	} {
		a := newApp("api")
		a.live.Spec.Paused, a.target.Changed = true, c.changed
		c.change(a)
		if v := examine(a.target, snapshotOf(epoch, a), nil); v.waiting != c.waiting {
			t.Errorf("waiting for %q, want %q", v.waiting, c.waiting)
		}
	}
}

func TestDaemonSetWithANodeDown(t *testing.T) {
	for _, c := range []struct {
		name                  string
		desired, misscheduled int32
		hash, detail          string
		healthy               bool
	}{
		{"tainted", 1, 1, "new", "not waiting for NotReady down", true},
		{"not yet tainted", 2, 0, "new", "not waiting for NotReady down", true},
		{"another node has no pod yet", 2, 1, "new", "not created yet", false},
		{"stalled", 1, 1, "old", "use up maxUnavailable", false},
	} {
		set := &appsv1.DaemonSet{ObjectMeta: owned("agent", ""), Spec: appsv1.DaemonSetSpec{Template: template("agent", serve)},
			Status: appsv1.DaemonSetStatus{ObservedGeneration: 2, DesiredNumberScheduled: c.desired,
				NumberMisscheduled: c.misscheduled, UpdatedNumberScheduled: 1, NumberAvailable: 1}}
		revision := &appsv1.ControllerRevision{ObjectMeta: owned("agent-new", set.UID), Data: runtime.RawExtension{Raw: must(json.Marshal(set))(t)}}
		revision.Labels = map[string]string{"controller-revision-hash": "new"}
		up, down := readyPod("a", set.UID), readyPod("b", set.UID)
		up.Labels, up.Spec.NodeName, down.Spec.NodeName = map[string]string{"controller-revision-hash": c.hash}, "up", "down"
		s := newSnapshot(epoch)
		for _, object := range []metav1.Object{set, revision, up, down, &corev1.Node{ObjectMeta: named("down")}} {
			s.add(object)
		}
		if v := examine(target(kindDaemonSet, set, nil), s, nil); v.healthy() != c.healthy || !strings.Contains(v.detail(), c.detail) {
			t.Errorf("%s: healthy %v, %q", c.name, v.healthy(), v.detail())
		}
	}
}

// Each story changes two workloads as the seconds pass, and api fails at a certain second, or never (0).
func TestWhenAProblemBecomesAFailure(t *testing.T) {
	for name, c := range map[string]struct {
		story   func(second int, api, db *app)
		failsAt int
	}{
		"slow start":   {func(_ int, api, _ *app) { api.unready() }, 0},
		"two crashes":  {func(s int, api, _ *app) { api.crash(int32(min(s+1, 2))) }, 0},
		"crash loop":   {func(s int, api, _ *app) { api.crash(int32(s + 1)) }, 2},
		"both looping": {func(s int, api, db *app) { api.crash(int32(s + 1)); db.crash(int32(s + 1)) }, 2},
		"waiting for a database that never starts": {func(s int, api, db *app) { api.crash(int32(s + 1)); db.unready() }, 5},
		"one more run after the database is up": {func(s int, api, db *app) {
			api.crash(int32(3 + s/20))
			if s < 10 {
				db.unready()
			}
		}, 20},
		"image newly missing": {func(s int, api, _ *app) {
			api.unready()
			if s > 0 {
				api.waitFor("ErrImageNeverPull", "")
			}
		}, 6},
		"image missing before the node was refilled": {func(_ int, api, _ *app) { api.waitFor("ErrImageNeverPull", "") }, 20},
		"no room until a pod has terminated": {func(s int, api, db *app) {
			api.unschedulable("Insufficient cpu")
			if s <= 30 {
				db.gone.DeletionTimestamp.Time = epoch.Add(time.Hour)
			}
		}, 35},
		"volume being provisioned": {func(_ int, api, _ *app) { api.unschedulable("pod has unbound immediate PersistentVolumeClaims") }, 0},
		"deadline missed earlier":  {func(_ int, api, _ *app) { api.missDeadline("api-2") }, 0},
		"deadline missed now": {func(s int, api, _ *app) {
			api.unready()
			if s >= 7 {
				api.missDeadline("api-2")
			}
		}, 7},
		"refused earlier": {func(_ int, api, _ *app) {
			api.live.Spec.Replicas = new(int32(2))
			api.set.Status.Conditions = []appsv1.ReplicaSetCondition{{Type: appsv1.ReplicaSetReplicaFailure,
				Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: "violates PodSecurity"}}
		}, 0},
	} {
		j, failedAt := newDetector(), 0
		for second := 0; second < 120 && failedAt == 0; second++ {
			api, db := newApp("api"), newApp("db")
			c.story(second, api, db)
			s := snapshotOf(epoch.Add(time.Duration(second)*time.Second), api, db)
			assessments := []*assessment{examine(api.target, s, nil), examine(db.target, s, nil)}
			j.decide(assessments, s)
			if assessments[0].failure != nil {
				failedAt = second
				if second == 0 {
					t.Errorf("%s: failed at the first look", name)
				}
			}
		}
		if failedAt != c.failsAt {
			t.Errorf("%s: failed at %d s, want %d", name, failedAt, c.failsAt)
		}
	}
}

func TestANewPodFreesCapacityUnlessItIsUnschedulable(t *testing.T) {
	a := newApp("api")
	a.gone.DeletionTimestamp, a.pod.Status = nil, corev1.PodStatus{} // the scheduler has not seen it yet
	if !examine(a.target, snapshotOf(epoch, a), nil).freesCapacity(epoch) {
		t.Error("a pod that was just created does not count")
	}
	a.unschedulable("Insufficient cpu")
	if examine(a.target, snapshotOf(epoch, a), nil).freesCapacity(epoch) {
		t.Error("an unschedulable pod counts")
	}
}

func TestARestartedContainerMustStayUp(t *testing.T) {
	a, u := newApp("api"), newUptimes()
	a.pod.Status.ContainerStatuses[0].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
		ExitCode: 1, StartedAt: metav1.NewTime(epoch.Add(-2 * time.Second)), FinishedAt: metav1.NewTime(epoch)}
	for second := range 10 {
		s := snapshotOf(epoch.Add(time.Duration(second)*time.Second), a)
		v := examine(a.target, s, nil)
		u.check([]*assessment{v}, s)
		if v.healthy() != (second >= 8) {
			t.Errorf("after %d s: healthy %v, %q", second, v.healthy(), v.detail())
		}
	}
}

func TestTheNodeIsAskedAboutANewContainer(t *testing.T) {
	for said, want := range map[runState]struct{ now, later bool }{isRunning: {true, true}, seemsEnded: {false, true}, hasEnded: {false, false}} {
		for _, firstPass := range []bool{false, true} {
			a, u, now := newApp("api"), newUptimes(), time.Now()
			a.pod.Status.ContainerStatuses[0].State.Running.StartedAt = metav1.NewTime(now)
			var answer func(runState)
			u.ask = func(_ *corev1.Pod, _ *corev1.ContainerStatus, _ time.Time, then func(runState)) { answer = then }
			if !firstPass {
				u.check(nil, snapshotOf(now, a))
			}
			healthy := func(at time.Time) bool {
				s := snapshotOf(at, a)
				v := examine(a.target, s, nil)
				u.check([]*assessment{v}, s)
				return v.healthy()
			}
			if healthy(now) {
				t.Fatal("healthy before the answer")
			}
			answer(said)
			if soon, later := healthy(now), healthy(now.Add(time.Hour)); soon != want.now || later != want.later {
				t.Errorf("after answer %d: healthy %t, and %t later; want %+v", said, soon, later, want)
			}
		}
	}
}

func TestIsImage(t *testing.T) {
	ours, other := digest.FromString("ours"), digest.FromString("other").String()
	for _, c := range []struct {
		id, ref string
		want    bool
	}{
		{ours.String(), "shop/api:1", true},
		{other, "shop/api:1", false},
		{"docker.io/shop/api@" + ours.String(), "shop/api:1", true},
		{"docker.io/shop/api@" + other, "shop/api:1", false},
		{"reg.lan:5000/api@" + other, "reg.lan:5000/api:1", false},
		{"docker.io/library/import-2026-01-01@" + other, "shop/api:1", true},
		{"reg.lan/api@" + other, "reg.lan/api:1@" + ours.String(), true},
	} {
		if got := isImage(c.id, c.ref, []digest.Digest{ours}); got != c.want {
			t.Errorf("%s as %s: got %v", c.id, c.ref, got)
		}
	}
}

func TestStuck(t *testing.T) {
	for _, c := range []struct {
		change  func(*app)
		says    string
		certain bool
	}{
		{func(a *app) { a.waitFor("ContainerCreating", "") }, "", false},
		{func(a *app) { a.waitFor("ErrImageNeverPull", "") }, "not on the pod's node", true},
		{func(a *app) { a.waitFor("ErrImagePull", "i/o timeout") }, "cannot be pulled", false},
		{func(a *app) { a.waitFor("ErrImagePull", "pull access denied") }, "cannot be pulled", true},
		{func(a *app) { a.waitFor("CreateContainerConfigError", `secret "db" not found`) }, `secret "db"`, true},
		{func(a *app) { a.waitFor("CreateContainerConfigError", "failed to sync secret cache") }, "cannot be created", false},
		{func(a *app) { a.unschedulable("Insufficient cpu.") }, "Insufficient cpu", false},
		{func(a *app) { a.crash(1) }, "exit code 1", false},
		{func(a *app) { a.crash(3) }, "exit code 1 (3 times)", true},
	} {
		a := newApp("api")
		c.change(a)
		if reason, certain := Stuck(a.pod); certain != c.certain || !strings.Contains(reason, c.says) || (reason == "") != (c.says == "") {
			t.Errorf("got %q, %v; want %q, %v", reason, certain, c.says, c.certain)
		}
	}
}

func BenchmarkLookAt300Workloads(b *testing.B) {
	var apps []*app
	for i := range 300 {
		apps = append(apps, newApp(fmt.Sprint("app", i)))
	}
	for b.Loop() {
		s := snapshotOf(epoch, apps...)
		for _, a := range apps {
			examine(a.target, s, nil)
		}
	}
}
