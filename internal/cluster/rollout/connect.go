package rollout

import (
	"context"
	"maps"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
)

const (
	// proxyWait is how long the API server's proxy gets to answer. It may have no route to the pods.
	proxyWait = 300 * time.Millisecond
	// connectTimeout covers a port-forward to a server that says nothing, which takes a second to end.
	connectTimeout = 2 * probeOverhead
	// closedPort is one that no program uses. A refusal there shows that the proxy reaches the pod.
	closedPort = 1

	cannotReachAddress = "a NetworkPolicy, a missing route or a lack of `get` on pods/proxy keeps it from the pod's address"
)

// socketsOnNode returns a pod's /proc/net/tcp as its node has it, or "". A sandbox such as gVisor has its own sockets.
func (w *waiter) socketsOnNode(ctx context.Context, pod *corev1.Pod) string {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	for _, c := range containers(pod) {
		id, ofContainerd := strings.CutPrefix(c.status.ContainerID, "containerd://")
		if ofContainerd && c.status.State.Running != nil && w.opts.Sockets != nil && pod.Spec.RuntimeClassName == nil {
			table, _ := w.opts.Sockets(ctx, pod.Spec.NodeName, id) // without it, the pod is connected to
			return table
		}
	}
	return ""
}

// exposedOnNode returns Options.Exposed, and the ports of the pod's other images as far as its node tells them.
func (w *waiter) exposedOnNode(ctx context.Context, pod *corev1.Pod) map[string][]int {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	exposed := map[string][]int{}
	maps.Copy(exposed, w.opts.Exposed)
	for _, c := range longRunning(&pod.Spec) {
		if _, known := exposed[c.Image]; !known && w.opts.ExposedBy != nil {
			exposed[c.Image], _ = w.opts.ExposedBy(ctx, pod.Spec.NodeName, c.Image) // without them, it has to stay up
		}
	}
	return exposed
}

// connectToAny tries each port once, and returns the most telling result. sockets is the pod's /proc/net/tcp, or "".
func (c *cluster) connectToAny(ctx context.Context, pod *corev1.Pod, ports listeningPorts, sockets string) probeResult {
	var best probeResult
	for _, port := range ports.numbers {
		result := c.connect(ctx, pod, port, ports.service != "", sockets)
		if result.outcome == probePassed {
			return result
		}
		if best.outcome == probePending || result.outcome == probeLoopbackOnly {
			best = result
		}
	}
	return best
}

// connect looks a port up in the pod's sockets, which sends the program nothing, or else tries it in the two ways that
// need no route from this machine to the pod. The API server's proxy is the quicker, and uses the pod's address as a
// Service does, but a NetworkPolicy can block it. A port-forward is never blocked, and uses the pod's loopback address.
func (c *cluster) connect(ctx context.Context, pod *corev1.Pod, port int, forService bool, sockets string) probeResult {
	listed, alone := listenerIn(sockets, port), len(containers(pod)) == 1
	switch {
	case listed.outcome == probePassed, listed.outcome == probeLoopbackOnly && !forService:
		return probeResult{outcome: probePassed}
	case sockets != "" && alone: // another container, such as a service mesh's, may have redirected the port
		return listed
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	// A service mesh's sidecar accepts every connection, and closes it if the program does not listen.
	reaches := func(answer addressAnswer) bool { return answer.answered || answer.connected && alone }
	viaProxy := c.askPodAddress(ctx, pod, port, &corev1.Probe{}, proxyWait)
	if reaches(viaProxy) {
		return probeResult{outcome: probePassed}
	}
	blind := !viaProxy.connected && (!viaProxy.refused || c.mayHaveNetworkPolicy(ctx, pod))
	if blind && sockets != "" {
		return listed
	}
	if blind && forService { // a port-forward cannot show whether the Service reaches the program
		if result, known := c.readSockets(ctx, pod, port); known {
			return result
		}
	}
	switch accepted, err := podstream.Accepts(ctx, c.cfg, pod, port); {
	case err != nil && (blind || !viaProxy.refused):
		return cannotProbe("pods/portforward", err)
	case !accepted && blind:
		return probeResult{outcome: probeNotOnLoopback}
	case !accepted:
		return probeResult{outcome: probeFailed}
	case !forService:
		return probeResult{outcome: probePassed}
	}
	// The proxy is asked again, since the program may have begun to listen after the first try.
	switch again := c.askPodAddress(ctx, pod, port, &corev1.Probe{}, 3*proxyWait); {
	case again.connected:
		return probeResult{outcome: probePassed}
	case c.mayHaveNetworkPolicy(ctx, pod):
	case again.refused:
		return loopbackOnly(port)
	case c.askPodAddress(ctx, pod, closedPort, &corev1.Probe{}, probeOverhead).refused: // so the program only says nothing
		return probeResult{outcome: probePassed}
	}
	return probeResult{probeUnknown, "it answers at localhost, but shipit sees no more, since " + cannotReachAddress}
}

func loopbackOnly(port int) probeResult {
	return probeResult{probeLoopbackOnly, "port " + strconv.Itoa(port)}
}
