package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	var value T
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return &value
}

func serviceWith(t *testing.T, ports string) []*corev1.Service {
	return []*corev1.Service{parse[corev1.Service](t, "{metadata: {name: web}, spec: {selector: {app: web}, ports: ["+ports+"]}}")}
}

func TestPortsOfAContainer(t *testing.T) {
	const app, declared, side = "{name: app}", "{name: app, ports: [{name: http, containerPort: 8080}]}", ", {name: side}"
	for _, c := range []struct{ name, containers, servicePorts, want string }{
		{"nothing", app, "", "[] false false"},
		{"declared", declared, "", "[8080] false false"},
		{"exposed", "{name: app, image: exposes}", "", "[3000] false false"},
		{"of a liveness probe", "{name: app, livenessProbe: {tcpSocket: {port: 81}}}", "", "[81] false false"},
		{"targeted", app, "{port: 80}", "[80] true false"},
		{"targeted, beside a declared one", declared, "{port: 80, targetPort: 9000}", "[9000] true false"},
		{"targeted by name", declared, "{port: 80, targetPort: http}", "[8080] true false"},
		{"a name that the pod lacks", app, "{port: 80, targetPort: http}", "[] false false"},
		{"several", app, "{port: 443}, {port: 80}", "[80 443] true false"},
		{"UDP", "{name: app, ports: [{containerPort: 53, protocol: UDP}]}", "{port: 53, protocol: UDP}", "[] false false"},
		{"its own, beside a sidecar", declared + side, "{port: 8080}", "[8080] true false"},
		{"the sidecar's", app + ", {name: side, ports: [{containerPort: 80}]}", "{port: 80}, {port: 443}", "[] false false"},
		{"the sidecar's probe's", app + ", {name: side, readinessProbe: {httpGet: {port: 80}}}", "{port: 80}", "[] false false"},
		{"either container's", app + side, "{port: 80}", "[80] true true"},
		{"on the node's network", app + "], hostNetwork: true, volumes: [", "{port: 80}", "[80] true true"},
		{"exposed by both", "{name: app, image: exposes}, {name: side, image: exposes}", "", "[] false false"},
	} {
		pod := parse[corev1.Pod](t, "{metadata: {labels: {app: web}}, spec: {containers: ["+c.containers+"]}}")
		ports := portsOf(pod, "app", serviceWith(t, c.servicePorts), map[string][]int{"exposes": {3000}})
		if got := fmt.Sprint(ports.numbers, ports.service != "", ports.shared); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestThePortOfAHeadlessServiceMayBeAPlaceholder(t *testing.T) {
	for ports, want := range map[string]string{
		"":                       "[55555] false",
		"{containerPort: 8080}":  "[8080 55555] false",
		"{containerPort: 55555}": "[55555] true",
	} {
		pod := parse[corev1.Pod](t, "{metadata: {labels: {app: web}}, spec: {containers: [{name: app, ports: ["+ports+"]}]}}")
		services := serviceWith(t, "{port: 55555}")
		services[0].Spec.ClusterIP = corev1.ClusterIPNone
		found := portsOf(pod, "app", services, nil)
		if got := fmt.Sprint(found.numbers, found.service != ""); got != want {
			t.Errorf("declaring %q: got %s, want %s", ports, got, want)
		}
	}
}

func TestTheKernelsTableOfSockets(t *testing.T) {
	const table = `  sl  local_address rem_address   st
   0: 00000000:0001 00000000:0000 0A 00000000:00000000
   1: 0100007F:0002 00000000:0000 0A 00000000:00000000
   2: 7F002A0A:0003 00000000:0000 0A 00000000:00000000
   3: 05002A0A:0004 06002A0A:9C40 01 00000000:00000000
   0: 00000000000000000000000001000000:0005 00000000000000000000000000000000:0000 0A 00000000:00000000
   1: 0000000000000000FFFF00000100007F:0006 00000000000000000000000000000000:0000 0A 00000000:00000000
  12: 00000000000000000000000000000000:1F90 00000000000000000000000000000000:0000 0A 00000000:00000000
`
	for port, want := range map[int]probeOutcome{
		1: probePassed, 2: probeLoopbackOnly, 3: probePassed, 4: probeFailed, 5: probeLoopbackOnly, 6: probeLoopbackOnly, 8080: probePassed,
	} {
		if got := listenerIn(table, port).outcome; got != want {
			t.Errorf("port %d: got outcome %d, want %d", port, got, want)
		}
	}
}

func TestWhenAContainerWithoutAProbeCounts(t *testing.T) {
	const never = 60
	for name, c := range map[string]struct {
		targeted, probed, unchanged, settleGiven bool
		outcome                                  probeOutcome // from the third second on
		staleUntil                               int
		endsAt                                   int
		says                                     string // just before the end
		fails                                    bool
	}{
		"it listens":                     {outcome: probePassed, endsAt: 3, says: "to listen on port 3000 or to stay up for 10s"},
		"it stays up":                    {outcome: probeFailed, endsAt: 10},
		"it may have crashed unseen":     {outcome: probeFailed, staleUntil: 20, endsAt: 20},
		"settle replaces the 10 s":       {settleGiven: true},
		"it has a probe":                 {probed: true, targeted: true},
		"an earlier deploy checked it":   {unchanged: true, targeted: true},
		"it listens for its Service":     {targeted: true, outcome: probePassed, endsAt: 3, says: "port 80, which service/web targets"},
		"it ignores its Service":         {targeted: true, settleGiven: true, outcome: probeFailed, endsAt: never, says: "not listening"},
		"it listens on localhost":        {targeted: true, outcome: probeLoopbackOnly, endsAt: never, says: "only at localhost"},
		"only localhost can be tried":    {targeted: true, outcome: probeNotOnLoopback, endsAt: never, says: "not listening"},
		"it cannot be checked":           {targeted: true, outcome: probeUnknown, endsAt: 15, fails: true, says: "cannot tell"},
		"settle stands in for the check": {targeted: true, settleGiven: true, outcome: probeUnknown, endsAt: 3},
	} {
		opts := Options{StayUp: DefaultStayUp, Exposed: map[string][]int{busybox: {3000}}}
		if c.targeted {
			opts.Services = serviceWith(t, "{port: 80}")
		}
		if c.settleGiven {
			opts.StayUp = 0
		}
		report := func(probeResult) {}
		checks := newListenChecks(opts, func(_ *corev1.Pod, _ listeningPorts, to func(probeResult)) func() {
			report = to
			return func() {}
		})
		up, detector, said := newUptimes(), newDetector(), ""
		for second := 0; ; second++ {
			a := newApp("api")
			a.target.Changed, a.pod.Labels = !c.unchanged, map[string]string{"app": "web"}
			if c.probed {
				probed("true")(&a.pod.Spec)
			}
			if second == 3 {
				report(probeResult{outcome: c.outcome})
			}
			s := snapshotOf(epoch.Add(time.Duration(second)*time.Second), a)
			all := []*assessment{examine(a.target, s, nil)}
			up.check(all, s)
			checks.check(all, s, up, second < c.staleUntil)
			detector.decide(all, s)
			if v := all[0]; v.healthy() || v.failure != nil || second == never {
				if second != c.endsAt || (v.failure != nil) != c.fails || !strings.Contains(said, c.says) {
					t.Errorf("%s: ended after %d s with %q, after saying %q", name, second, v.detail(), said)
				}
				break
			}
			said = all[0].detail()
		}
	}
}

func TestConnectingToAPod(t *testing.T) {
	labtest.Require(t)
	t.Parallel()
	l := newLab(t)
	silent := "/busybox nc -ll -p 8083 -e /busybox sleep 60 &\n"
	l.succeeds(l.deployment("api", silent+httpd, live(tcpSocket(8080), 3600), probed("/busybox wget -qO- http://localhost:8080")))
	pod := &l.pods()[0]
	for port, want := range map[int]probeOutcome{
		8080: probePassed, 8081: probeLoopbackOnly, 8082: probePassed, 8083: probePassed, 9999: probeFailed,
	} {
		l.eventually(fmt.Sprint("the outcome for port ", port), func() bool { return l.connect(l.Context(), pod, port, true, "").outcome == want })
		if got := must(podstream.Accepts(l.Context(), l.cfg, pod, port))(t); got != (port != 8082 && port != 9999) {
			t.Errorf("port %d accepts on loopback: %t", port, got)
		}
	}
}

func TestOldEvictionsDoNotFailARollback(t *testing.T) {
	d := newDetector()
	for second := range 6 {
		a := newApp("api")
		a.unready()
		if second < 2 {
			a.live.Status.ObservedGeneration = 1 // the controller is slow to react
		}
		s := snapshotOf(epoch.Add(time.Duration(second)*time.Second), a)
		for i := range 3 + 3*(second/5) { // three more are evicted in the fifth second
			s.add(&corev1.Pod{ObjectMeta: owned(fmt.Sprint("evicted", i), a.set.UID), Status: corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted"}})
		}
		v := examine(a.target, s, nil)
		d.decide([]*assessment{v}, s)
		if (v.failure != nil) != (second == 5) {
			t.Errorf("after %d s: failure %v", second, v.failure)
		}
	}
}

func TestARolloutThatItsOldPodBlocks(t *testing.T) {
	const (
		claim    = "{volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}"
		hostPort = "{containers: [{name: app, ports: [{containerPort: 80, hostPort: 80}]}]}"
		apart    = "{affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: %s}}}]}}}"
	)
	for _, c := range []struct{ spec, message, says string }{
		{claim, "node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode", "uses the claim data"},
		{claim, `Multi-Attach error for volume "v" Volume is already exclusively attached to one node`, "uses the claim data"},
		{hostPort, "1 node(s) didn't have free ports for the requested pod ports", "same host port"},
		{fmt.Sprintf(apart, "api"), "1 node(s) didn't match pod anti-affinity rules", "by anti-affinity"},
		{"{containers: [{name: app, resources: {requests: {a.io/gpu: 1}}}]}", "1 Insufficient a.io/gpu", "has reserved"},
		{fmt.Sprintf(apart, "db"), "1 node(s) didn't match pod anti-affinity rules", ""},
		{claim, "1 Insufficient cpu", ""},
	} {
		a, spec := newApp("api"), *parse[corev1.PodSpec](t, c.spec)
		a.pod.Spec, a.gone.Spec, a.gone.DeletionTimestamp = spec, spec, nil
		a.gone.Spec.NodeName, a.gone.Labels = "node1", map[string]string{"app": "api"}
		a.unschedulable(c.message)
		s := snapshotOf(epoch, a)
		if strings.HasPrefix(c.message, "Multi-Attach") {
			a.pod.Status = corev1.PodStatus{}
			for i, e := range []*corev1.Event{{Reason: "FailedAttachVolume", Message: c.message}, {Reason: "FailedMount", Message: "timed out"}} {
				e.ObjectMeta, e.InvolvedObject.UID = metav1.ObjectMeta{UID: types.UID(fmt.Sprint(i))}, a.pod.UID
				s.addEvent(event{Event: e})
			}
		}
		p := examine(a.target, s, nil).worst()
		if strings.Contains(p.advice, "Recreate") != (c.says != "") || !strings.Contains(p.reason, c.says) || p.grace == untilTimeout {
			t.Errorf("%s: got %q with the advice %q", c.message, p.reason, p.advice)
		}
	}
}

func TestAdviceNamesTheClusterAndTheEnvironment(t *testing.T) {
	opts := Options{Kubectl: "kubectl --context 'home'", Command: func(words string) string { return "shipit " + words + " -e prod" }}
	got := opts.addressed("run " + deleteCommand(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db-0"},
		Spec:       *parse[corev1.PodSpec](t, "{volumes: [{name: data, emptyDir: {}}]}"),
	}) + ", then `shipit up`")
	contains(t, got, "`kubectl --context 'home' delete pod -n shop db-0`, which discards", "`shipit up -e prod`")
}
