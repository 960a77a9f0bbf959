package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

func TestReader(t *testing.T) {
	const stamp = "2026-01-02T03:04:05.5Z "
	long := strings.Repeat("x", longestLine+100)
	log := "2026-01-02T03:04:05.1Z early\n" + stamp + "a b\r\n" + stamp + "\nunable to retrieve container logs\n" + stamp + long + "\n" + stamp + "cut sh"
	broken := errors.New("connection reset")
	r := newReader(io.NopCloser(io.MultiReader(strings.NewReader(log), iotest.ErrReader(broken))), time.Date(2026, 1, 2, 3, 4, 5, 2e8, time.UTC))
	var lines []string
	e, err := r.read()
	for ; err == nil; e, err = r.read() {
		lines = append(lines, e.text)
	}
	if !errors.Is(err, broken) || len(lines) != 4 || lines[0] != "a b" || lines[1] != "" || lines[2]+lines[3] != long {
		t.Errorf("got %v after %.20q", err, lines)
	}
}

func TestReadingAgainRepeatsAndLosesNothing(t *testing.T) {
	milliseconds := []int64{1, 2, 2, 2, 5, 4, 6, 900, 901}
	for cut := range len(milliseconds) + 1 {
		var read position
		var got []int64
		for _, log := range [][]int64{milliseconds[:cut], milliseconds, milliseconds, {950}} {
			filter, flush := read.unseen(func(e entry) {
				read.advance(e.at)
				got = append(got, e.at.UnixMilli())
			})
			for _, ms := range log {
				filter(entry{at: time.UnixMilli(ms)})
			}
			flush()
		}
		if want := append(slices.Clone(milliseconds), 950); !slices.Equal(got, want) {
			t.Errorf("cut after %d lines: got %v", cut, got)
		}
	}
}

func TestARestartThatTheStatusDoesNotShowYetLosesNoRun(t *testing.T) {
	kubelet := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		line := "2026-01-02T03:04:07Z second run\n"
		if r.FormValue("previous") == "true" {
			line = "2026-01-02T03:04:05Z first run\n"
		}
		_, _ = io.WriteString(w, line)
	}))
	defer kubelet.Close()
	for isNew, want := range map[bool][]string{true: {"first run", "second run"}, false: {"second run"}} {
		var got []string
		f := &follower{isNew: isNew, pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "b"}}, session: &session{
			core: coreclient.NewForConfigOrDie(&rest.Config{Host: kubelet.URL}), opts: Options{Tail: -1},
			line: func(_, text string) { got = append(got, text) },
		}}
		if err := errors.Join(f.copy(t.Context(), false), f.copy(t.Context(), false)); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
}

func TestFollowAcrossRestartsAndNewPods(t *testing.T) {
	labtest.Require(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cfg, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	check(err)
	core := coreclient.NewForConfigOrDie(cfg)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	ns, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "logs-"}}, metav1.CreateOptions{})
	check(err)
	defer func() { _ = core.Namespaces().Delete(context.Background(), ns.Name, metav1.DeleteOptions{}) }()
	_, err = core.ServiceAccounts(ns.Name).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "app"}}, metav1.CreateOptions{})
	check(err)
	start := func(name, app string, scripts ...string) {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": app}}, Spec: corev1.PodSpec{
			ServiceAccountName: "app", AutomountServiceAccountToken: new(false), TerminationGracePeriodSeconds: new(int64(0)),
			Volumes: []corev1.Volume{{Name: "scratch"}}}}
		for i, script := range scripts {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: fmt.Sprint("c", i), Image: "lab.local/pause:1",
				Command:      []string{"/busybox", "sh", "-c", script + "; exec /busybox sleep 3600"},
				VolumeMounts: []corev1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}}})
		}
		_, err := core.Pods(ns.Name).Create(ctx, pod, metav1.CreateOptions{})
		check(err)
	}
	sources := []Source{{Namespace: ns.Name, Workload: "deployment/api", Selector: labels.Set{"app": "api"}.AsSelector()}}
	if err := Stream(ctx, core, sources, Options{}, nil); err == nil || !strings.Contains(err.Error(), "no pods") {
		t.Errorf("with no pods: %v", err)
	}

	start("other", "web", "echo not ours")
	start("old", "api", "[ -e /scratch/ran ] || { : >/scratch/ran; echo first run; exit 1; }; echo second run")
	lines, ended := make(chan string, 100), make(chan error, 1)
	go func() {
		ended <- Stream(ctx, core, sources, Options{Follow: true, Tail: -1}, func(source, text string) { lines <- source + " " + text })
	}()
	next := func() string {
		select {
		case line := <-lines:
			return line
		case err := <-ended:
			t.Fatal(err)
			return ""
		}
	}
	got := []string{next(), next()}
	start("new", "api", "echo one; echo two", "printf '%0200000d\\n' 0")
	got = append(got, next(), next(), next())
	slices.Sort(got[2:])
	want := []string{"old first run", "old second run", "new/c0 one", "new/c0 two", "new/c1 " + strings.Repeat("0", 200000)}
	if !slices.Equal(got, want) {
		t.Errorf("following: %.30q", got)
	}

	got = nil
	check(Stream(ctx, core, sources, Options{Tail: -1}, func(source, text string) { got = append(got, source+" "+text) }))
	slices.Sort(got[min(1, len(got)):])
	if !slices.Equal(got, want[1:]) {
		t.Errorf("reading once: %.30q", got)
	}
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) || len(lines) > 0 {
		t.Errorf("ended with %v and %d more lines", err, len(lines))
	}
}
