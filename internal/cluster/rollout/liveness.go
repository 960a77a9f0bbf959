package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const adviceLiveness = "check the livenessProbe's port, path or command; if the app only starts slowly, add a startupProbe"

// neverRuns ends the remark on a probe that the kubelet cannot run. The kubelet restarts nothing for such a probe.
const neverRuns = ", so the container would not be restarted if it hung"

// eventLag is how long the kubelet may take to report a failed probe.
const eventLag = 5 * time.Second

// livenessChecks holds back a workload until its liveness probes have passed once. A pod is Ready
// whatever they say, and the kubelet first runs them 10 s or more after the start, so shipit runs
// them itself. Its own probe can only end the wait early: an app may be slow to listen, so the
// rollout fails when the kubelet kills the container.
type livenessChecks struct {
	start  startProbing
	checks map[runKey]*livenessCheck // only one pod of each workload is checked
}

// startProbing runs a container's liveness probe in the background, and reports each result.
type startProbing func(pod *corev1.Pod, container *corev1.Container, report func(probeResult)) (stop func())

// livenessCheck is the probing of one run of one container.
type livenessCheck struct {
	containerID string
	since       time.Time
	stop        func()
	result      atomic.Pointer[probeResult]
	passed      bool
}

func newLivenessChecks(start startProbing) *livenessChecks {
	return &livenessChecks{start: start, checks: map[runKey]*livenessCheck{}}
}

func (l *livenessChecks) check(assessments []*assessment, s *snapshot) {
	for _, v := range assessments {
		if v.job != nil {
			continue
		}
		// The oldest pod stays the same from one pass to the next.
		pods := slices.SortedStableFunc(slices.Values(v.pods), func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		checked := map[string]bool{}
		for _, pod := range pods {
			for _, c := range containers(pod) {
				if !checked[c.spec.Name] && c.status.ContainerID != "" && differsFromReadiness(c.spec) && (v.target.Changed || restartedLately(c, s.now)) {
					checked[c.spec.Name] = true
					l.checkContainer(v, pod, c, s)
				}
			}
		}
	}
}

// differsFromReadiness is true of a liveness probe that may fail although the container is ready.
func differsFromReadiness(c *corev1.Container) bool {
	same := func(other *corev1.Probe) bool {
		return other != nil && equality.Semantic.DeepEqual(other.ProbeHandler, c.LivenessProbe.ProbeHandler)
	}
	return c.LivenessProbe != nil && !same(c.ReadinessProbe) && !same(c.StartupProbe)
}

func restartedLately(c container, now time.Time) bool {
	end := c.status.LastTerminationState.Terminated
	return end != nil && ran(end) < longRun && now.Sub(end.FinishedAt.Time) < longRun
}

func (l *livenessChecks) checkContainer(v *assessment, pod *corev1.Pod, c container, s *snapshot) {
	report := func(p *problem) {
		p.pod, p.container = pod, c.spec.Name
		v.problems = append(v.problems, p)
	}
	probe := c.spec.LivenessProbe
	if p := unknownPort(c.spec, "liveness", probe); p != nil {
		v.remark(p.reason + neverRuns)
		return
	}
	key := runKey{v.creator, c.spec.Name}
	check := l.checks[key]
	if check != nil && check.passed {
		return
	}
	if c.status.Ready && c.status.State.Running != nil && (check == nil || check.containerID != c.status.ContainerID) {
		if check != nil {
			check.stop()
		}
		next := &livenessCheck{containerID: c.status.ContainerID, since: s.now}
		next.stop = l.start(pod, c.spec, func(result probeResult) { next.result.Store(&result) })
		l.checks[key], check = next, next
	}
	if check == nil {
		return // the container is not ready, which holds the workload anyway
	}

	events := about(s.events[pod.UID], c.spec.Name)
	failure, kill := latestFromProbe(events, "Liveness"), latest(events, "Killing")
	if kill != nil && (kill.arrived.IsZero() || !strings.Contains(kill.Message, "liveness probe")) {
		kill = nil
	}
	name := "the liveness probe of container " + c.spec.Name
	switch result := cmp.Or(check.result.Load(), &probeResult{}); {
	case result.outcome == probePassed:
		check.passed = true
		return
	case result.outcome == probeNoCommand && kill == nil:
		v.remark(name + " cannot run: " + result.message + neverRuns)
		return
	case kill != nil:
		reason := name + " never passed, and the kubelet is restarting the container"
		if failure != nil {
			reason += ": " + strings.TrimSpace(failure.Message)
		}
		if result.outcome == probeLoopbackOnly {
			reason += "; " + result.message
		}
		report(&problem{cause: causeLivenessKill, reason: reason, advice: adviceLiveness, repeated: kill.arrived, probePeriod: seconds(probe.PeriodSeconds)})
	case result.outcome == probeUnknown && failure == nil:
		v.remark(name + " was not checked: " + result.message)
		return
	case c.status.Ready && s.now.After(kubeletAccepts(check.since, failure, pod, c, s)):
		check.passed = true
		check.stop()
		return
	case result.message != "":
		report(&problem{cause: causeProbe, grace: untilTimeout, reason: name + " has not passed yet: " + result.message, advice: adviceLiveness})
	}
	v.hold(name + " has not passed yet")
}

// kubeletAccepts is the time by which the kubelet would have reported a failing probe. If it has not, the probe
// passes for the kubelet, whatever shipit's own attempts show.
func kubeletAccepts(since time.Time, lastFailure *event, pod *corev1.Pod, c container, s *snapshot) time.Time {
	probe := c.spec.LivenessProbe
	quiet := since.Add(seconds(probe.InitialDelaySeconds))
	if lastFailure != nil && lastFailure.arrived.After(quiet) {
		quiet = lastFailure.arrived
	}
	round := seconds(probe.PeriodSeconds + probe.TimeoutSeconds)
	if s.noEvents || c.status.RestartCount > 0 || lastFailure != nil {
		// Events are rate-limited, so wait for as long as a restart would take to show.
		grace := cmp.Or(probe.TerminationGracePeriodSeconds, pod.Spec.TerminationGracePeriodSeconds, new(int64))
		quiet = quiet.Add(time.Duration(probe.FailureThreshold)*round + time.Duration(*grace)*time.Second)
	}
	return quiet.Add(round + eventLag)
}

// failingLiveness finds, from events alone, a running container whose liveness probe is failing now.
func failingLiveness(v *assessment, s *snapshot) *problem {
	for _, pod := range slices.Concat(v.pods, v.kept) {
		for _, c := range containers(pod) {
			e, probe := latestFromProbe(about(s.events[pod.UID], c.spec.Name), "Liveness"), c.spec.LivenessProbe
			if e != nil && probe != nil && c.status.Ready && s.now.Sub(e.last()) < seconds(probe.PeriodSeconds+probe.TimeoutSeconds)+eventLag {
				return &problem{cause: causeProbe, grace: untilTimeout, reason: "container " + c.spec.Name + ": " + strings.TrimSpace(e.Message)}
			}
		}
	}
	return nil
}

// fromProbe reports whether the event is a failure of that kind of probe: Liveness, Readiness or Startup.
func (e event) fromProbe(kind string) bool {
	return e.Reason == "Unhealthy" && strings.HasPrefix(e.Message, kind)
}

func latestFromProbe(events []event, kind string) *event {
	return latest(slices.DeleteFunc(slices.Clone(events), func(e event) bool { return !e.fromProbe(kind) }), "Unhealthy")
}

// probeCannotRun recognises the runtime's errors for a command that is missing or not executable.
func probeCannotRun(message string) bool {
	return strings.Contains(message, "exec: ") && containsAny(message, "executable file not found", "no such file or directory", "permission denied")
}

// unknownPort finds a probe that names a port which its container does not declare. The kubelet
// never runs such a probe.
func unknownPort(c *corev1.Container, kind string, probe *corev1.Probe) *problem {
	var port intstr.IntOrString
	switch {
	case probe != nil && probe.HTTPGet != nil:
		port = probe.HTTPGet.Port
	case probe != nil && probe.TCPSocket != nil:
		port = probe.TCPSocket.Port
	default:
		return nil
	}
	if portNumber(c, port) != 0 {
		return nil
	}
	return &problem{reason: fmt.Sprintf("the %s probe of container %s names port %q, which the container does not declare", kind, c.Name, port.String()),
		advice: "add a port of that name under the container's `ports:`, or give the probe a number"}
}

// portNumber is 0 for a name that the container does not declare.
func portNumber(c *corev1.Container, port intstr.IntOrString) int {
	for _, declared := range c.Ports {
		if port.Type == intstr.String && declared.Name == port.StrVal {
			return int(declared.ContainerPort)
		}
	}
	number, _ := strconv.Atoi(port.String())
	return number
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }
