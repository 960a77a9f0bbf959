package rollout

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
)

// DefaultStayUp is the value of Options.StayUp where the user has not set `settle`.
const DefaultStayUp = 10 * time.Second

const adviceCannotCheck = "give the container a readinessProbe, or set `settle` in deploy.yaml to the time that it needs to start"

// listenChecks holds back a workload until each new container without a readiness or startup probe has
// started its program. Kubernetes calls such a container ready as soon as its process exists. Here it
// counts once it listens or, if no Service targets it, once it has stayed up for Options.StayUp.
type listenChecks struct {
	opts   Options
	start  startConnecting
	checks map[string]*listenCheck // by container ID
}

// startConnecting tries a pod's ports in the background until one accepts a connection, and reports each result.
type startConnecting func(pod *corev1.Pod, ports listeningPorts, report func(probeResult)) (stop func())

// listenCheck is the check of one run of one container.
type listenCheck struct {
	ports   listeningPorts
	stop    func()
	result  atomic.Pointer[probeResult]
	current bool // the container was running in the latest snapshot
}

func newListenChecks(opts Options, start startConnecting) *listenChecks {
	return &listenChecks{opts: opts, start: start, checks: map[string]*listenCheck{}}
}

// check holds the assessments that have to wait. While the caches are stale, a crash could go unseen.
func (l *listenChecks) check(assessments []*assessment, s *snapshot, up *uptimes, stale bool) {
	for _, v := range assessments {
		for pod, c := range v.servers() {
			id := c.status.ContainerID
			checkedEarlier := !v.target.Changed && up.ranBeforeWait[id] && !restartedLately(c, s.now)
			if hasStartProbe(c.spec) || checkedEarlier {
				continue
			}
			stayedUp := l.opts.StayUp == 0 || !stale && s.now.Sub(up.since[id]) >= l.opts.StayUp
			l.judge(v, pod, c.spec.Name, l.checkOf(pod, c), stayedUp)
		}
	}
	for id, check := range l.checks {
		if !check.current {
			check.stop()
			delete(l.checks, id)
		}
		check.current = false
	}
}

func hasStartProbe(c *corev1.Container) bool { return c.ReadinessProbe != nil || c.StartupProbe != nil }

func (l *listenChecks) checkOf(pod *corev1.Pod, c container) *listenCheck {
	check := l.checks[c.status.ContainerID]
	if check == nil {
		check = &listenCheck{ports: portsOf(pod, c.spec.Name, l.opts.Services, l.opts.Exposed), stop: func() {}}
		if check.ports.service != "" || len(check.ports.numbers) > 0 && l.opts.StayUp > 0 {
			check.stop = l.start(pod, check.ports, func(result probeResult) { check.result.Store(&result) })
		}
		l.checks[c.status.ContainerID] = check
	}
	check.current = true
	return check
}

func (l *listenChecks) judge(v *assessment, pod *corev1.Pod, name string, check *listenCheck, stayedUp bool) {
	ports, result := check.ports, cmp.Or(check.result.Load(), &probeResult{})
	listens := result.outcome == probePassed
	switch {
	case listens && !ports.shared:
	case listens || ports.service == "":
		if stayedUp {
			return
		}
		awaited := "to stay up for " + l.opts.StayUp.String()
		if len(ports.numbers) > 0 && !listens {
			awaited = "to listen on " + ports.String() + " or " + awaited
		}
		v.hold("waiting for container " + name + ", which has no readiness probe, " + awaited)
		v.stayingUp = true
	case result.outcome == probeUnknown && l.opts.StayUp == 0: // the user has said how long a start takes
		v.remark(fmt.Sprintf("%s of container %s was not checked: %s", ports, name, result.message))
	default:
		p := notListening(name, ports, *result, stayedUp)
		p.pod, p.container = pod, name
		v.problems = append(v.problems, p)
		v.hold(p.reason)
	}
}

// notListening explains a container that a Service targets, and that is not known to listen.
func notListening(name string, ports listeningPorts, result probeResult, stayedUp bool) *problem {
	who := "container " + name
	if ports.shared {
		who = "its pod"
	}
	where := fmt.Sprintf("%s, which service/%s targets", ports, ports.service)
	p := &problem{cause: causeProbe, grace: untilTimeout, reason: who + " is not listening on " + where,
		advice: "check the Service's selector and targetPort; if the program only starts slowly, raise `timeout` in deploy.yaml\n" +
			"  a container that is not meant to listen there needs a readinessProbe"}
	switch result.outcome {
	case probeLoopbackOnly:
		p.reason = fmt.Sprintf("%s listens on %s only at localhost, where service/%s cannot reach it", who, result.message, ports.service)
		p.advice = "make the program listen on 0.0.0.0"
	case probeNotOnLoopback:
		p.advice += "\n  so does one that listens on the pod's address alone: shipit could try only localhost, " +
			"since a NetworkPolicy, a missing route or a lack of `get` on pods/proxy kept it from that address"
	case probeUnknown:
		p.reason = "shipit cannot tell whether " + who + " listens on " + where + ": " + result.message
		p.advice = adviceCannotCheck
		if stayedUp { // until then, a crash would be the better explanation
			p.cause, p.grace = causeCannotCheck, shortGrace
		}
	}
	return p
}

// String is "port 80" or "port 80 or 443".
func (p listeningPorts) String() string {
	var numbers []string
	for _, number := range p.numbers {
		numbers = append(numbers, strconv.Itoa(number))
	}
	return "port " + strings.Join(numbers, " or ")
}

const (
	// proxyWait is how long the API server's proxy gets to answer. It may have no route to the pods.
	proxyWait = 300 * time.Millisecond
	// connectTimeout covers a port-forward to a server that says nothing, which takes a second to end.
	connectTimeout = 2 * probeOverhead
)

// connectToAny tries each port once, and returns the most telling result.
func (c *cluster) connectToAny(ctx context.Context, pod *corev1.Pod, ports listeningPorts) probeResult {
	var best probeResult
	for _, port := range ports.numbers {
		result := c.connect(ctx, pod, port, ports.service != "")
		if result.outcome == probePassed {
			return result
		}
		if best.outcome == probePending || result.outcome == probeLoopbackOnly {
			best = result
		}
	}
	return best
}

// connect tries one port in the two ways that need no route from this machine to the pod. The API server's
// proxy is the quicker, and uses the pod's address as a Service does, but a NetworkPolicy can block it. A
// port-forward is never blocked, and uses the pod's loopback address.
func (c *cluster) connect(ctx context.Context, pod *corev1.Pod, port int, forService bool) probeResult {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	viaProxy := c.askPodAddress(ctx, pod, port, &corev1.Probe{}, proxyWait)
	// A service mesh's sidecar accepts every connection, and closes it if the program does not listen.
	if viaProxy.answered || viaProxy.connected && len(containers(pod)) == 1 {
		return probeResult{outcome: probePassed}
	}
	blind := !viaProxy.connected && (!viaProxy.refused || c.mayHaveNetworkPolicy(ctx, pod))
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
	}
	// The proxy is asked again, since the program may have begun to listen after the first try.
	if forService && c.askPodAddress(ctx, pod, port, &corev1.Probe{}, 3*proxyWait).refused && !c.mayHaveNetworkPolicy(ctx, pod) {
		return loopbackOnly(port)
	}
	return probeResult{outcome: probePassed}
}

func loopbackOnly(port int) probeResult {
	return probeResult{probeLoopbackOnly, "port " + strconv.Itoa(port)}
}
