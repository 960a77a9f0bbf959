package rollout

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// httpd serves / and /sub/ on port 8080, on port 8081 of the loopback address only, and on 8082 of the pod's only.
const httpd = `/busybox mkdir -p /scratch/sub; echo ok >/scratch/index.html; echo ok >/scratch/sub/index.html
/busybox httpd -p 127.0.0.1:8081 -h /scratch; /busybox httpd -p $POD_IP:8082 -h /scratch; /busybox httpd -p 8080 -h /scratch; ` + serve

func httpGet(port intstr.IntOrString, path string) corev1.ProbeHandler {
	return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: port, Path: path}}
}

func tcpSocket(port int32) corev1.ProbeHandler {
	return corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(port)}}
}

func execs(command ...string) corev1.ProbeHandler {
	return corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: command}}
}

func live(handler corev1.ProbeHandler, initialDelay int32) edit {
	return func(s *corev1.PodSpec) {
		s.Containers[0].Ports = []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}}
		s.Containers[0].Env = []corev1.EnvVar{{Name: "PAGE", Value: "/scratch/index.html"},
			{Name: "POD_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.podIP"}}}}
		s.Containers[0].LivenessProbe = &corev1.Probe{ProbeHandler: handler, InitialDelaySeconds: initialDelay, PeriodSeconds: 1, TimeoutSeconds: 5}
	}
}

func changed(t Target) Target {
	t.Changed = true
	return t
}

func TestLivenessProbes(t *testing.T) {
	labtest.Require(t)
	t.Parallel()
	web, byName := intstr.FromInt32(8080), intstr.FromString("http")
	together(t, map[string]func(*lab){
		"each type of probe": func(l *lab) {
			d := changed(l.deployment("api", httpd, live(httpGet(byName, "/"), 3600)))
			if r := l.succeeds(d); r.Detail != "" {
				l.Errorf("got %+v", r)
			}
			elsewhere := httpGet(web, "/")
			elsewhere.HTTPGet.Host = "other.invalid"
			pod := l.pods()[0]
			for _, c := range []struct {
				handler corev1.ProbeHandler
				want    probeOutcome
				says    string
			}{
				{httpGet(web, "/?full=1"), probePassed, ""},
				{httpGet(web, "/sub"), probePassed, ""}, // a redirect
				{httpGet(web, "/healthz"), probeFailed, "GET /healthz answers 404"},
				{httpGet(intstr.FromInt32(9999), "/"), probeFailed, "nothing listens on port 9999"},
				{httpGet(intstr.FromInt32(8081), "/"), probeLoopbackOnly, "only on localhost"},
				{httpGet(intstr.FromInt32(8082), "/"), probePassed, ""},
				{httpGet(intstr.FromInt32(8082), "/healthz"), probeFailed, "no valid answer"},
				{tcpSocket(8081), probeLoopbackOnly, "only on localhost"},
				{tcpSocket(8082), probePassed, ""},
				{elsewhere, probeUnknown, "connects only to the pod"},
				{tcpSocket(8080), probePassed, ""},
				{tcpSocket(9999), probeFailed, "nothing listens on port 9999"},
				{corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: 9999}}, probeFailed, "nothing listens on port 9999"},
				{execs("/busybox", "cat", "$(PAGE)"), probePassed, ""},
				{execs("/busybox", "false"), probeFailed, "exits with code 1"},
				{execs("curl", "localhost"), probeNoCommand, `"curl": executable file not found`},
			} {
				container := pod.Spec.Containers[0].DeepCopy()
				container.LivenessProbe.ProbeHandler = c.handler
				// On a busy machine an answer can come too late to count.
				var got probeResult
				for range 3 {
					got = l.probe(l.Context(), &pod, container)
					if got.outcome == c.want && strings.Contains(got.message, c.says) {
						break
					}
				}
				if got.outcome != c.want || !strings.Contains(got.message, c.says) {
					l.Errorf("%v: got %+v, want %d and %q", &c.handler, got, c.want, c.says)
				}
			}

			binding := &rbacv1.RoleBinding{ObjectMeta: named("dev"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"},
				Subjects: []rbacv1.Subject{{Kind: "User", Name: "dev"}}}
			must(must(rbacclient.NewForConfig(l.cfg))(l.T).RoleBindings(l.ns).Create(l.Context(), binding, metav1.CreateOptions{}))(l.T)
			l.cfg.Impersonate.UserName = "dev"
			l.http = must(rest.HTTPClientFor(l.cfg))(l.T)
			l.eventually("the binding at work", func() bool {
				_, err := Check(l.Context(), l.cfg, l.http, []Target{d}, Options{})
				return err == nil
			})
			contains(l.T, l.succeeds(d).Detail, "was not checked: this user may not create pods/portforward")
		},
		"slow to listen": func(l *lab) {
			l.succeeds(changed(l.deployment("api", "/busybox sleep 6; "+httpd, live(httpGet(web, "/"), 3600))))
			if pod := l.pods()[0]; l.probe(l.Context(), &pod, &pod.Spec.Containers[0]).outcome != probePassed {
				l.Error("the wait ended before the app listened")
			}
		},
		"passes only for the kubelet": func(l *lab) {
			handler := httpGet(web, "/cgi-bin/health")
			l.succeeds(changed(l.deployment("api", `/busybox mkdir /scratch/cgi-bin; cd /scratch/cgi-bin
				printf '#!/busybox sh\n[ $HTTP_USER_AGENT = kube-probe/shipit ] && echo "HTTP/1.0 500 No" || echo "HTTP/1.0 200 OK"; echo\n' >health
				/busybox chmod +x health; `+httpd, live(handler, 2))))
			contains(l.T, l.heard(), "answers 500")
		},
		"wrong path": func(l *lab) {
			l.fails(changed(l.deployment("api", httpd, live(httpGet(web, "/healthz"), 4))), "liveness probe of container app never passed", "404")
		},
		"wrong port, and a delay beyond the timeout": func(l *lab) {
			d := l.deployment("api", httpd, live(httpGet(intstr.FromInt32(9999), "/"), 3600))
			l.succeeds(d) // an unchanged workload is not probed
			_, err := l.wait(Options{Timeout: 5 * time.Second}, changed(d))
			l.failure(err, "not ready after 5s", "nothing listens on port 9999")
		},
		"unknown port name": func(l *lab) {
			contains(l.T, l.succeeds(changed(l.deployment("api", httpd, live(httpGet(intstr.FromString("web"), "/"), 3600)))).Detail, `liveness probe of container app names port "web"`)
		},
		"missing command": func(l *lab) {
			contains(l.T, l.succeeds(changed(l.deployment("api", serve, live(execs("curl", "localhost"), 0)))).Detail, `"curl": executable file not found`)
		},
	})
}
