package rollout

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

func TestRollouts(t *testing.T) {
	labtest.Require(t)
	t.Parallel()
	together(t, map[string]func(*lab){
		"revisions, while another client writes": func(l *lab) {
			d := l.deployment("api", serve)
			l.revision(d, 1)
			d = l.run(d, serve+" # 2")
			stop := l.keepAnnotating(d, 100*time.Millisecond)
			l.revision(d, 2)
			stop()
			for _, pod := range l.pods() {
				if isNew := strings.HasSuffix(pod.Spec.Containers[0].Command[3], "# 2"); isNew != (pod.DeletionTimestamp == nil) {
					l.Errorf("pod %s: new is %v, deleted at %v", pod.Name, isNew, pod.DeletionTimestamp)
				}
			}
			back := l.run(d, serve)
			l.fails(d, "replaced its pod template")
			l.revision(back, 3)

			contains(l.T, l.succeeds(l.patch(d, `{"spec":{"replicas":0}}`)).Detail, "scaled to 0")
			l.patch(d, `{"spec":{"paused":true}}`)
			contains(l.T, l.succeeds(l.run(d, "exit 1")).Detail, "paused")
			if err := l.apps.Deployments(l.ns).Delete(l.Context(), "api", metav1.DeleteOptions{}); err != nil {
				l.Fatal(err)
			}
			l.fails(d, "deleted")
		},
		"the image that was built, and a user with one namespace": func(l *lab) {
			d := l.deployment("api", serve)
			l.succeeds(d)
			id := l.pods()[0].Status.ContainerStatuses[0].ImageID
			built := func(d digest.Digest) Options { return Options{Built: map[string][]digest.Digest{busybox: {d}}} }
			must(l.wait(built(digest.Digest(id[strings.Index(id, "sha256:"):])), d))(l.T)
			_, err := l.wait(built(digest.FromString("another")), d)
			l.failure(err, "not the "+busybox+" that was built")

			binding := &rbacv1.RoleBinding{ObjectMeta: named("dev"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"},
				Subjects: []rbacv1.Subject{{Kind: "User", Name: "dev"}}}
			set, admin := l.daemonSet("agent"), must(rbacclient.NewForConfig(l.cfg))(l.T)
			l.cfg.Impersonate.UserName = "dev"
			l.http = must(rest.HTTPClientFor(l.cfg))(l.T)
			if _, err := l.wait(Options{}, d); err == nil || !strings.Contains(err.Error(), "allow this user to list and watch") {
				l.Errorf("with no rights: %v", err)
			}
			must(admin.RoleBindings(l.ns).Create(l.Context(), binding, metav1.CreateOptions{}))(l.T)
			l.eventually("the binding at work", func() bool {
				_, err := Check(l.Context(), l.cfg, l.http, []Target{d}, Options{})
				return err == nil
			})
			l.revision(set, 1)
			if r := l.revision(l.run(set, serve+" # 2"), 2); r.Ready < 2 || !strings.HasPrefix(r.ControllerRevision, "agent-") {
				l.Errorf("got %+v", r)
			}
		},
		"a partition and OnDelete": func(l *lab) {
			set := l.statefulSet("db", 2, serve)
			l.revision(set, 1)
			l.patch(set, `{"spec":{"updateStrategy":{"rollingUpdate":{"partition":1}}}}`)
			r := l.revision(l.run(set, serve+" # 2"), 2)
			contains(l.T, r.Detail, "partition 1: 1 pod keeps")
			if pod := l.pods()[1]; pod.Labels["controller-revision-hash"] != r.ControllerRevision || !podstream.Ready(&pod) {
				l.Errorf("pod %s was not waited for", pod.Name)
			}
			l.patch(set, `{"spec":{"updateStrategy":{"type":"OnDelete","rollingUpdate":null}}}`)
			contains(l.T, l.revision(l.run(set, serve+" # 3"), 3).Detail, "OnDelete: 2 pods keep")
		},
		"a StatefulSet stuck on a broken pod": func(l *lab) {
			set := l.statefulSet("db", 1, serve, func(s *corev1.PodSpec) { s.Containers[0].Image = "not/here:1" })
			l.fails(set, "not/here:1 is not on the pod's node")
			set = l.patch(set, `{"spec":{"template":{"spec":{"containers":[{"name":"app","image":"`+busybox+`"}]}}}}`)
			l.eventually("the blocker", func() bool { return strings.Contains(l.check(set).Detail, "db-0 of an earlier revision") })
			l.revision(set, 2)
			contains(l.T, l.heard(), "deleted pod db-0")
		},
		"Jobs and a bare pod": func(l *lab) {
			brief := l.job("brief", "true", corev1.RestartPolicyNever, batchv1.JobSpec{TTLSecondsAfterFinished: new(int32(0))})
			held := l.job("held", "true", corev1.RestartPolicyNever, batchv1.JobSpec{Suspend: new(true)})
			pod := &corev1.Pod{ObjectMeta: named("bare"), Spec: template("bare", serve).Spec}
			pod = must(l.core.Pods(l.ns).Create(l.Context(), pod, metav1.CreateOptions{}))(l.T)
			results := must(l.wait(Options{}, brief, held, target(kindPod, pod, nil)))(l.T)
			contains(l.T, results[0].Detail, "completed")
			contains(l.T, results[1].Detail, "suspended")
			l.eventually("the TTL at work", func() bool {
				_, err := l.batch.Jobs(l.ns).Get(l.Context(), "brief", metav1.GetOptions{})
				return err != nil
			})
			contains(l.T, l.succeeds(brief).Detail, "completed")
		},
		"the API server is out of reach for a while": func(l *lab) {
			link := l.breakableLink()
			d := l.deployment("api", serve)
			ended := make(chan error, 1)
			l.patch(d, `{"spec":{"template":{"spec":{"schedulingGates":[{"name":"held"}]}}}}`)
			go func() {
				_, err := Wait(l.Context(), l.cfg, link.client, []Target{{Kind: d.Kind, Namespace: l.ns, Name: d.Name, Generation: 2}},
					Options{Timeout: testTimeout, Report: listener{lab: l}})
				ended <- err
			}()
			l.eventually("the wait", func() bool { return strings.Contains(l.heard(), "not ready") })
			link.set(false)
			l.patch(d, `{"spec":{"template":{"spec":{"schedulingGates":null}}}}`)
			l.eventually("a warning", func() bool { return strings.Contains(l.heard(), "lost the connection") })
			link.set(true)
			if err := <-ended; err != nil {
				l.Error(err)
			}
		},
		"one early crash": func(l *lab) {
			l.succeeds(l.deployment("api", "[ -e /scratch/ran ] || { : >/scratch/ran; exit 1; }; : >/scratch/up; "+serve, probed("[ -e /scratch/up ]")))
			if n := l.pods()[0].Status.ContainerStatuses[0].RestartCount; n != 1 {
				l.Errorf("%d restarts", n)
			}
		},
		"a probe that never passes": func(l *lab) {
			d := l.deployment("api", "echo warming up; "+serve, probed("echo no database; exit 1"))
			ctx, cancel := context.WithCancel(l.Context())
			ended := make(chan error, 1)
			go func() {
				_, err := Wait(ctx, l.cfg, l.http, []Target{d}, Options{Report: listener{lab: l}})
				ended <- err
			}()
			l.eventually("the probe's message", func() bool { return strings.Contains(l.heard(), "no database") })
			cancel()
			if err := <-ended; !errors.Is(err, context.Canceled) {
				l.Errorf("interrupted: %v", err)
			}
			_, err := l.wait(Options{Timeout: 3 * time.Second}, d)
			l.failure(err, "not ready after 3s", "Readiness probe failed: no database", "warming up")
		},
	})
}

// keepAnnotating writes to a Deployment, and so to its newest ReplicaSet, until stop is called or the test ends.
func (l *lab) keepAnnotating(t Target, every time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(l.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"n":"%d"}}}`, n)
			_, _ = l.apps.Deployments(l.ns).Patch(ctx, t.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			time.Sleep(every)
			every += every / 20 // or on a busy machine the controller's own writes conflict for ever
		}
	})
	stop = func() { cancel(); writing.Wait() }
	l.Cleanup(stop)
	return stop
}

func (l *lab) revision(t Target, want int64) Result {
	l.Helper()
	r := l.succeeds(t)
	if r.Revision != want || !r.Healthy {
		l.Fatalf("want revision %d, got %+v", want, r)
	}
	return r
}

func TestSoakSlowRecoveries(t *testing.T) {
	labtest.Soak(t)
	together(t, map[string]func(*lab){
		"crashes while the database starts": func(l *lab) {
			db := l.statefulSet("db", 1, "/busybox sleep 30; : >/scratch/up; "+serve, probed("[ -e /scratch/up ]"))
			api := l.deployment("api", `echo >>/scratch/runs; [ $(/busybox wc -l </scratch/runs) -gt 3 ] || exit 1; `+serve)
			l.succeeds(api, db)
		},
		"ready between crashes": func(l *lab) {
			d := l.deployment("api", "[ -e /scratch/ran ] && /busybox sleep 2; : >/scratch/ran; exit 1")
			l.fails(changed(d), "exit code 1")
		},
		"a ConfigMap made after the failure": func(l *lab) {
			d := l.deployment("api", serve, fromConfigMap("settings", "KEY"))
			l.fails(d, "does not exist")
			l.configMap("settings", "KEY")
			l.succeeds(d)
		},
		"a quota raised after the failure": func(l *lab) {
			l.quota("0")
			d := l.deployment("api", serve)
			l.fails(d, "exceeded quota")
			must(l.core.ResourceQuotas(l.ns).Patch(l.Context(), "few", types.MergePatchType, []byte(`{"spec":{"hard":{"pods":"2"}}}`), metav1.PatchOptions{}))(l.T)
			l.succeeds(d)
		},
		"a rollout that makes its own room in the quota": func(l *lab) {
			l.quota("2")
			d := l.patch(l.deployment("api", serve), `{"spec":{"replicas":2,"strategy":{"rollingUpdate":{"maxUnavailable":1}}}}`)
			l.succeeds(d)
			d = l.patch(d, `{"spec":{"template":{"spec":{"containers":[{"name":"app","readinessProbe":
				{"initialDelaySeconds":6,"periodSeconds":1,"exec":{"command":["/busybox","true"]}}}]}}}}`)
			// The controller's pauses between refused attempts grow to minutes, and any write ends one.
			l.keepAnnotating(d, 3*time.Second)
			l.succeeds(d)
		},
		"a deadline that an earlier deploy missed": func(l *lab) {
			d := l.deployment("api", "/busybox sleep 15; : >/scratch/up; "+serve, probed("[ -e /scratch/up ]"))
			d = l.patch(d, `{"spec":{"progressDeadlineSeconds":5}}`)
			l.fails(d, "progressDeadlineSeconds")
			l.succeeds(d)
		},
	})
}
