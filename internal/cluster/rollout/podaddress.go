package rollout

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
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
func (c *cluster) mayHaveNetworkPolicy(ctx context.Context, namespace string) bool {
	policies, err := c.core.RESTClient().Get().AbsPath("/apis/networking.k8s.io/v1/namespaces", namespace, "networkpolicies").
		SetHeader("Accept", "application/json").Param("limit", "1").DoRaw(ctx)
	return err != nil || strings.Contains(string(policies), `"spec"`)
}

// reachedByKubelet is true of a port that a ready container's other probes have connected to.
func reachedByKubelet(c *corev1.Container, port int) bool {
	return probePort(c, c.ReadinessProbe) == port || probePort(c, c.StartupProbe) == port
}
