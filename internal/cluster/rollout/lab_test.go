package rollout

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// busybox is on every node of the test cluster.
const busybox = "lab.local/pause:1"

// testTimeout is far more than any diagnosis needs, so a test that times out has failed.
const testTimeout = 2 * time.Minute

// lab is one test's namespace.
type lab struct {
	*testing.T
	*cluster

	cfg  *rest.Config
	http *http.Client
	ns   string

	saidMu sync.Mutex
	said   []string
}

// together runs cases all at once, since they mostly wait and -parallel counts processors.
func together(t *testing.T, cases map[string]func(*lab)) {
	var running sync.WaitGroup
	for name, run := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { run(newLab(t)) }) })
	}
	running.Wait()
}

func newLab(t *testing.T) *lab {
	labtest.Require(t)
	l := &lab{T: t}
	l.cfg = must(clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig())(t)
	l.cfg.WarningHandler = rest.NoWarnings{}
	l.http = must(rest.HTTPClientFor(l.cfg))(t)
	l.cluster = must(connect(l.cfg, l.http, nil))(t)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "rollout-"}}
	l.ns = must(l.core.Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{}))(t).Name
	t.Cleanup(func() { _ = l.core.Namespaces().Delete(context.Background(), l.ns, metav1.DeleteOptions{}) })
	must(l.core.ServiceAccounts(l.ns).Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: named("app")}, metav1.CreateOptions{}))(t)
	return l
}

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

// listener collects the details and notes that a lab's waits report.
type listener struct {
	progress.Discard
	lab *lab
}

func (l listener) Workload(w progress.Workload) { l.Note(w.Detail) }

func (l listener) Warn(text string) { l.Note(text) }

func (l listener) Note(text string) {
	l.lab.saidMu.Lock()
	defer l.lab.saidMu.Unlock()
	l.lab.said = append(l.lab.said, text)
}

func (l *lab) heard() string {
	l.saidMu.Lock()
	defer l.saidMu.Unlock()
	return strings.Join(l.said, "\n")
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

const serve = "trap 'exit 0' TERM; /busybox sleep 3600 & wait"

func shell(name, script string) corev1.Container {
	return corev1.Container{Name: name, Image: busybox, ImagePullPolicy: corev1.PullNever, Command: []string{"/busybox", "sh", "-c", script},
		VolumeMounts: []corev1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}}}
}

type edit func(*corev1.PodSpec)

func template(name, script string, edits ...edit) corev1.PodTemplateSpec {
	t := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			Containers:                    []corev1.Container{shell("app", script)},
			Volumes:                       []corev1.Volume{{Name: "scratch"}},
			ServiceAccountName:            "app",
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(1)),
		},
	}
	for _, e := range edits {
		e(&t.Spec)
	}
	return t
}

func probed(script string) edit {
	return func(spec *corev1.PodSpec) {
		spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 5,
			ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"/busybox", "sh", "-c", script}}}}
	}
}

func selecting(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
}

func target(kind string, object metav1.Object, template *corev1.PodTemplateSpec) Target {
	return Target{Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
		Generation: object.GetGeneration(), Template: template}
}

func (l *lab) deployment(name, script string, edits ...edit) Target {
	d := &appsv1.Deployment{ObjectMeta: named(name), Spec: appsv1.DeploymentSpec{Selector: selecting(name), Template: template(name, script, edits...)}}
	d = must(l.apps.Deployments(l.ns).Create(l.Context(), d, metav1.CreateOptions{}))(l.T)
	return target(kindDeployment, d, &d.Spec.Template)
}

func (l *lab) statefulSet(name string, replicas int32, script string, edits ...edit) Target {
	set := &appsv1.StatefulSet{ObjectMeta: named(name),
		Spec: appsv1.StatefulSetSpec{Replicas: &replicas, Selector: selecting(name), Template: template(name, script, edits...)}}
	set = must(l.apps.StatefulSets(l.ns).Create(l.Context(), set, metav1.CreateOptions{}))(l.T)
	return target(kindStatefulSet, set, &set.Spec.Template)
}

func (l *lab) daemonSet(name string) Target {
	set := &appsv1.DaemonSet{ObjectMeta: named(name), Spec: appsv1.DaemonSetSpec{Selector: selecting(name), Template: template(name, serve)}}
	set = must(l.apps.DaemonSets(l.ns).Create(l.Context(), set, metav1.CreateOptions{}))(l.T)
	return target(kindDaemonSet, set, &set.Spec.Template)
}

func (l *lab) job(name, script string, policy corev1.RestartPolicy, spec batchv1.JobSpec) Target {
	spec.Template = template(name, script)
	spec.Template.Spec.RestartPolicy = policy
	job := must(l.batch.Jobs(l.ns).Create(l.Context(), &batchv1.Job{ObjectMeta: named(name), Spec: spec}, metav1.CreateOptions{}))(l.T)
	return target(kindJob, job, &job.Spec.Template)
}

// patch applies a strategic merge patch, and returns the workload as it then is.
func (l *lab) patch(t Target, patch string) Target {
	ctx, how, body, opts := l.Context(), types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}
	switch t.Kind {
	case kindStatefulSet:
		set := must(l.apps.StatefulSets(l.ns).Patch(ctx, t.Name, how, body, opts))(l.T)
		return target(t.Kind, set, &set.Spec.Template)
	case kindDaemonSet:
		set := must(l.apps.DaemonSets(l.ns).Patch(ctx, t.Name, how, body, opts))(l.T)
		return target(t.Kind, set, &set.Spec.Template)
	}
	d := must(l.apps.Deployments(l.ns).Patch(ctx, t.Name, how, body, opts))(l.T)
	return target(t.Kind, d, &d.Spec.Template)
}

// run gives a workload a new script.
func (l *lab) run(t Target, script string) Target {
	return l.patch(t, fmt.Sprintf(`{"spec":{"template":{"spec":{"containers":[{"name":"app","command":["/busybox","sh","-c",%q]}]}}}}`, script))
}

func (l *lab) wait(opts Options, targets ...Target) ([]Result, error) {
	if opts.Timeout == 0 {
		opts.Timeout = testTimeout
	}
	opts.Report = listener{lab: l}
	return Wait(l.Context(), l.cfg, l.http, targets, opts)
}

// succeeds returns the first target's result.
func (l *lab) succeeds(targets ...Target) Result {
	l.Helper()
	return must(l.wait(Options{DeletePods: true}, targets...))(l.T)[0]
}

// fails expects a diagnosis, not a timeout, that says all of these things.
func (l *lab) fails(t Target, says ...string) Failure {
	l.Helper()
	// As in a deploy. With no StayUp, a container that crashes could count as ready in the moment for which it runs.
	results, err := l.wait(Options{StayUp: DefaultStayUp}, t)
	f := l.failure(err, says...)
	if f.TimedOut || f.Advice == "" || f.Workload != t.String() || results[0].Healthy {
		l.Fatalf("got %+v with %+v", f, results)
	}
	return f
}

func (l *lab) failure(err error, says ...string) Failure {
	l.Helper()
	var f *Failure
	if !errors.As(err, &f) {
		l.Fatalf("want a failure, got %v", err)
	}
	l.Log(f)
	contains(l.T, f.Error(), says...)
	return *f
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func (l *lab) eventually(what string, holds func() bool) {
	l.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			l.Fatal("never saw " + what)
		}
	}
}

func (l *lab) check(t Target) Result {
	return must(Check(l.Context(), l.cfg, l.http, []Target{t}, Options{}))(l.T)[0]
}

func (l *lab) pods() []corev1.Pod {
	return must(l.core.Pods(l.ns).List(l.Context(), metav1.ListOptions{}))(l.T).Items
}

// link is a client whose connections to the API server can be cut.
type link struct {
	client *http.Client

	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func (l *lab) breakableLink() *link {
	k, cfg := &link{}, rest.CopyConfig(l.cfg)
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.down {
			return nil, errors.New("the link is down")
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			k.conns = append(k.conns, conn)
		}
		return conn, err
	}
	k.client = must(rest.HTTPClientFor(cfg))(l.T)
	return k
}

func (k *link) set(up bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, conn := range k.conns {
		_ = conn.Close()
	}
	k.down, k.conns = !up, nil
}
