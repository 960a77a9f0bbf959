package rollout

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
)

type probeOutcome int

const (
	probePending probeOutcome = iota
	probePassed
	probeFailed
	probeLoopbackOnly  // it passes on the pod's loopback address, which the kubelet does not use
	probeNotOnLoopback // it fails on the pod's loopback address, and the pod's own address cannot be tried
	probeNoCommand
	probeUnknown // shipit cannot run the probe
	probeError   // shipit could not run the probe this time
)

type probeResult struct {
	outcome probeOutcome
	message string
}

const (
	// probeOverhead is added to a probe's timeout, for the path through the API server and the kubelet.
	probeOverhead = 3 * time.Second
	// probeErrorWait is how long errors are retried. They may come from a container that has just exited.
	probeErrorWait = 3 * time.Second
	// probeUserAgent begins as the kubelet's does: apps recognise that, to skip a redirect or a login.
	probeUserAgent = "kube-probe/shipit"
	// refusalWait is the least time to wait for the node to report a refused connection.
	refusalWait = 100 * time.Millisecond
)

// repeatUntilItPasses runs a probe again and again, and reports each result. It goes on after probeUnknown,
// since an API server that has just restarted refuses every request for a moment.
func repeatUntilItPasses(ctx context.Context, probe func(context.Context) probeResult, report func(probeResult)) {
	lastAnswer := time.Now()
	for pause := 25 * time.Millisecond; ; pause = min(pause*3/2, time.Second) {
		result := probe(ctx)
		if ctx.Err() != nil {
			return
		}
		if result.outcome != probeError {
			lastAnswer = time.Now()
		} else if time.Since(lastAnswer) > probeErrorWait {
			result.outcome = probeUnknown
		}
		if result.outcome != probeError {
			report(result)
		}
		if result.outcome == probePassed {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// probe runs a container's liveness probe as the kubelet would, through the API server.
func (c *cluster) probe(ctx context.Context, pod *corev1.Pod, container *corev1.Container) probeResult {
	probe := container.LivenessProbe
	ctx, cancel := context.WithTimeout(ctx, seconds(probe.TimeoutSeconds)+probeOverhead)
	defer cancel()
	var host string
	var port int
	var try func(*podstream.PortForward) error
	switch {
	case probe.Exec != nil:
		return c.probeExec(ctx, pod, container)
	case probe.HTTPGet != nil:
		host, port = probe.HTTPGet.Host, portNumber(container, probe.HTTPGet.Port)
		try = func(f *podstream.PortForward) error {
			return probeHTTP(ctx, f, net.JoinHostPort(cmp.Or(host, pod.Status.PodIP), strconv.Itoa(port)), probe.HTTPGet)
		}
	case probe.TCPSocket != nil:
		host, port = probe.TCPSocket.Host, portNumber(container, probe.TCPSocket.Port)
		try = func(f *podstream.PortForward) error { return probeTCP(ctx, f) }
	case probe.GRPC != nil:
		port = int(probe.GRPC.Port)
		try = func(f *podstream.PortForward) error { return probeGRPC(ctx, f, probe.GRPC) }
	default:
		return probeResult{probeUnknown, "shipit does not know this type of probe"}
	}
	if ownLoopback := pod.Spec.HostNetwork && (host == "localhost" || host == "127.0.0.1" || host == "::1"); host != "" && !ownLoopback {
		return probeResult{probeUnknown, "its host is " + host + ", and shipit connects only to the pod"}
	}

	forward, err := podstream.Forward(ctx, c.cfg, pod, port)
	if err != nil {
		return cannotProbe("pods/portforward", err)
	}
	defer forward.Close()
	err = try(forward)
	if err == nil {
		if host == "" && !reachedByKubelet(container, port) && c.askPodAddress(ctx, pod, port, probe, refusalLag(forward)).refused && !c.mayHaveNetworkPolicy(ctx, pod) {
			return probeResult{probeLoopbackOnly, fmt.Sprintf("port %d is open only on localhost, and the kubelet connects to the pod's address", port)}
		}
		return probeResult{outcome: probePassed}
	}
	if answer, ok := errors.AsType[badAnswer](err); ok {
		return probeResult{probeFailed, string(answer)}
	}
	switch message := forward.RemoteError(refusalLag(forward)); {
	case strings.Contains(message, "connection refused"):
		var answer addressAnswer
		if host == "" { // the app may listen on the pod's address alone
			answer = c.askPodAddress(ctx, pod, port, probe, refusalLag(forward))
		}
		switch {
		case !answer.connected:
			return probeResult{probeFailed, fmt.Sprintf("nothing listens on port %d", port)}
		case probe.TCPSocket != nil, probe.HTTPGet != nil && answer.status > 0 && answer.status < http.StatusBadRequest:
			return probeResult{outcome: probePassed}
		}
	case message != "":
		return probeResult{probeError, message}
	}
	return probeResult{probeFailed, fmt.Sprintf("port %d gives no valid answer", port)}
}

func cannotProbe(subresource string, err error) probeResult {
	if apierrors.IsForbidden(err) || strings.Contains(err.Error(), "is forbidden") {
		return probeResult{probeUnknown, "this user may not create " + subresource}
	}
	return probeResult{probeError, err.Error()}
}

// badAnswer is a well-formed answer that fails a probe.
type badAnswer string

func (a badAnswer) Error() string { return string(a) }

// refusalLag is how long a refused connection may take to be reported. It grows with the time that
// the port-forward took to open.
func refusalLag(forward *podstream.PortForward) time.Duration {
	return min(refusalWait+3*forward.Setup(), probeOverhead/3)
}

func probeHTTP(ctx context.Context, forward *podstream.PortForward, address string, get *corev1.HTTPGetAction) error {
	target := probeURL(get)
	target.Scheme, target.Host = strings.ToLower(string(cmp.Or(get.Scheme, corev1.URISchemeHTTP))), address
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	for _, header := range get.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	for name, value := range map[string]string{"User-Agent": probeUserAgent, "Accept": "*/*"} {
		if request.Header[name] == nil {
			request.Header.Set(name, value)
		}
	}
	request.Host = request.Header.Get("Host")
	client := http.Client{
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return forward.Dial() },
			TLSClientConfig:   &tls.Config{InsecureSkipVerify: true}, // as the kubelet does
			DisableKeepAlives: true,
		},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			switch {
			case next.URL.Host != address:
				return http.ErrUseLastResponse // the kubelet counts a redirect to another host as a success
			case len(via) >= 10:
				return badAnswer("GET " + get.Path + " is redirected in a loop")
			}
			return nil
		},
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return badAnswer("GET " + get.Path + " answers " + response.Status)
	}
	return nil
}

// probeURL reads a probe's path, which may have a query.
func probeURL(get *corev1.HTTPGetAction) *url.URL {
	parsed, err := url.Parse(get.Path)
	if err != nil {
		return &url.URL{Path: get.Path}
	}
	return &url.URL{Path: parsed.Path, RawPath: parsed.RawPath, RawQuery: parsed.RawQuery}
}

// probeTCP waits for a refusal, since a port-forward reports nothing else.
func probeTCP(ctx context.Context, forward *podstream.PortForward) error {
	if _, err := forward.Dial(); err != nil {
		return err
	}
	if message := forward.RemoteError(refusalLag(forward)); message != "" {
		return errors.New(message)
	}
	return ctx.Err()
}

func probeGRPC(ctx context.Context, forward *podstream.PortForward, action *corev1.GRPCAction) error {
	conn, err := grpc.NewClient("passthrough:///pod", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return forward.Dial() }))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	response, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{Service: *cmp.Or(action.Service, new(string))})
	if err == nil && response.GetStatus() != health.HealthCheckResponse_SERVING {
		return badAnswer("the gRPC health check answers " + response.GetStatus().String())
	}
	return err
}

func (c *cluster) probeExec(ctx context.Context, pod *corev1.Pod, container *corev1.Container) probeResult {
	// The kubelet expands $(NAME) only for variables that have a literal value.
	var pairs []string
	for _, env := range container.Env {
		pairs = append(pairs, "$("+env.Name+")", env.Value)
	}
	expand := strings.NewReplacer(append(pairs, "$$", "$")...)
	command := container.LivenessProbe.Exec.Command
	var expanded []string
	for _, word := range command {
		expanded = append(expanded, expand.Replace(word))
	}
	status, err := podstream.Run(ctx, c.cfg, pod, container.Name, expanded, remotecommand.StreamOptions{Stdout: io.Discard, Stderr: io.Discard})
	switch {
	case err == nil && status == 0:
		return probeResult{outcome: probePassed}
	case err == nil:
		return probeResult{probeFailed, fmt.Sprintf("%s exits with code %d", command[0], status)}
	case probeCannotRun(err.Error()):
		message := err.Error()
		return probeResult{probeNoCommand, strings.TrimSuffix(message[strings.LastIndex(message, "exec: ")+len("exec: "):], ": unknown")}
	case ctx.Err() != nil:
		return probeResult{probeFailed, command[0] + " does not finish in time"}
	}
	return cannotProbe("pods/exec", err)
}
