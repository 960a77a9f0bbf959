package rollout

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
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
	// exposedOnNode is Options.Exposed with the pod's other images. It may be nil.
	exposedOnNode func(*corev1.Pod) map[string][]int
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
		if l.exposedOnNode != nil && (len(check.ports.numbers) == 0 || check.ports.shared) {
			check.ports = portsOf(pod, c.spec.Name, l.opts.Services, l.exposedOnNode(pod))
		}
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
		p.advice += "\n  so does one that listens on the pod's address alone: shipit could try only localhost, since " + cannotReachAddress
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
