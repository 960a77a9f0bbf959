package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
)

// The kubelet probes a pod's IP address, and a port-forward connects to its loopback address. An app may
// listen on either alone, so the API server's proxy is asked about the first.

// addressAnswer is what the pod did when the API server connected to it. All fields are false if the API server gave no answer in time: it may have no route to pods.
type addressAnswer struct {
	refused, connected bool
	answered           bool // the pod has sent something back
	status             int  // of the pod's HTTP response, if there was one
}

func (c *cluster) askPodAddress(ctx context.Context, pod *corev1.Pod, port int, probe *corev1.Probe, wait time.Duration) addressAnswer {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	// The proxy cannot just connect. A TLS handshake is what an unknown protocol is least likely to act on.
	get := cmp.Or(probe.HTTPGet, &corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTPS})
	name := fmt.Sprintf("%s:%s:%d", strings.ToLower(string(cmp.Or(get.Scheme, corev1.URISchemeHTTP))), pod.Name, port)
	target, path := c.core.RESTClient().Get().Namespace(pod.Namespace).Resource("pods").Name(name).SubResource("proxy").URL(), probeURL(get)
	if slices.Contains(strings.Split(path.Path, "/"), "..") {
		return addressAnswer{} // such a path would reach other parts of the API
	}
	target.Path, target.RawQuery = target.Path+"/"+strings.TrimPrefix(path.Path, "/"), path.RawQuery
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return addressAnswer{}
	}
	request.Header.Set("User-Agent", probeUserAgent)
	kube.AcceptAnyStatus(request) // the proxy answers 503 for a port that is closed
	// The transport is used directly, since the client would follow the pod's redirects with the user's credentials.
	response, err := cmp.Or(c.http.Transport, http.DefaultTransport).RoundTrip(request)
	if err != nil {
		return addressAnswer{}
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode < http.StatusBadRequest {
		return addressAnswer{connected: true, answered: true, status: response.StatusCode}
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, longestLine))
	switch text := string(body); {
	case strings.Contains(text, "error trying to reach service"):
		if containsAny(text, "dial", "proxy error") {
			return addressAnswer{refused: strings.Contains(text, "connection refused")}
		}
		answered := containsAny(text, "tls: ", "HTTP response", "malformed HTTP")
		return addressAnswer{answered: answered, connected: answered || containsAny(text, "EOF", "reset by peer")}
	case strings.Contains(text, `"Status"`): // the API server's own refusal
		return addressAnswer{}
	}
	return addressAnswer{connected: true, status: response.StatusCode}
}

// mayHaveNetworkPolicy reports whether a refused connection may be the work of a NetworkPolicy, and not of the
// program. A policy can refuse the API server, though never the kubelet.
func (c *cluster) mayHaveNetworkPolicy(ctx context.Context, pod *corev1.Pod) bool {
	text, err := c.core.RESTClient().Get().AbsPath("/apis/networking.k8s.io/v1/namespaces", pod.Namespace, "networkpolicies").
		SetHeader("Accept", "application/json").DoRaw(ctx)
	var policies networkingv1.NetworkPolicyList
	if err != nil || json.Unmarshal(text, &policies) != nil {
		return true
	}
	return slices.ContainsFunc(policies.Items, func(policy networkingv1.NetworkPolicy) bool {
		return slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) && selects(&policy.Spec.PodSelector, pod)
	})
}

func selects(selector *metav1.LabelSelector, pod *corev1.Pod) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(pod.Labels))
}

// readSockets looks a port up in the kernel's table of the pod's sockets. That needs `cat` in one of its containers.
func (c *cluster) readSockets(ctx context.Context, pod *corev1.Pod, port int) (result probeResult, known bool) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout/2) // the rest is for the port-forward
	defer cancel()
	for _, container := range pod.Spec.Containers {
		var table strings.Builder
		_, err := podstream.Run(ctx, c.cfg, pod, container.Name, []string{"cat", "/proc/net/tcp", "/proc/net/tcp6"},
			remotecommand.StreamOptions{Stdout: &table, Stderr: io.Discard})
		// The exit code is ignored, since the second file is missing where IPv6 is off.
		if err == nil && strings.Contains(table.String(), "local_address") {
			return listenerIn(table.String(), port), true
		}
	}
	return probeResult{}, false
}

var (
	// listeningSocket matches the local address and port of a socket in the state LISTEN.
	listeningSocket = regexp.MustCompile(`(?m)^ *\d+: (\w+):(\w{4}) \w+:\w{4} 0A `)
	// loopbackAddress matches 127.0.0.0/8, also when mapped to IPv6, and ::1, as a little-endian kernel writes them.
	loopbackAddress = regexp.MustCompile(`^((0{16}FFFF0000)?\w{6}7F|0{24}01000000)$`)
)

// listenerIn reads the format of /proc/net/tcp.
func listenerIn(table string, port int) probeResult {
	result := probeResult{outcome: probeFailed}
	for _, socket := range listeningSocket.FindAllStringSubmatch(table, -1) {
		if socket[2] != fmt.Sprintf("%04X", port) {
			continue
		}
		if !loopbackAddress.MatchString(socket[1]) {
			return probeResult{outcome: probePassed}
		}
		result = loopbackOnly(port)
	}
	return result
}

// reachedByKubelet is true of a port that a ready container's other probes have connected to.
func reachedByKubelet(c *corev1.Container, port int) bool {
	return probePort(c, c.ReadinessProbe) == port || probePort(c, c.StartupProbe) == port
}
