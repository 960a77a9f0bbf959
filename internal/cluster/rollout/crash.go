package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	adviceArchitecture = "build it for the node's CPU: a binary that is copied in must be compiled for TARGETARCH, and a script needs a #! line"
	wrongArchitecture  = "exec format error"
	// longRun is how long a container must run for its earlier crashes to be forgotten, as by the kubelet.
	longRun    = 10 * time.Minute
	killedCode = 137
)

// crashLimit is how many crashes make a loop. The kubelet restarts a container at once and then
// after 10 s, so the third run is the first after a pause.
func crashLimit(p *problem) int {
	if p.cause == causeMemory {
		return 2
	}
	return 3
}

// crashed explains a container that has ended and is not ready again.
func crashed(c container, events []event) *problem {
	status := c.status
	end := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	if end == nil || status.Ready || c.finishes && end.ExitCode == 0 {
		return nil
	}
	p := &problem{cause: causeCrash, attempt: int(status.RestartCount) + 1, down: status.State.Running == nil}
	p.crashes = p.attempt
	if !p.down {
		p.crashes--
		if e := latest(events, "Unhealthy"); e != nil && strings.HasPrefix(e.Message, "Readiness") && !e.last().Before(status.State.Running.StartedAt.Time) {
			return nil // the container runs again, and its failing probe explains more than its last exit
		}
	}
	// Restarts add up over a pod's whole life, but only recent ones make a loop.
	if before := status.LastTerminationState.Terminated; ran(end) > longRun || before != nil && ran(before) > longRun {
		p.crashes = 1
	}

	name := "container " + c.spec.Name
	if c.init {
		name = "init " + name
	}
	limit, limited := c.spec.Resources.Limits[corev1.ResourceMemory]
	killing := latest(events, "Killing")
	switch {
	case strings.Contains(end.Message, wrongArchitecture):
		return wrongCPU(c.spec.Name)
	case end.Reason == "StartError" || end.Reason == "ContainerCannotRun":
		_, message, found := strings.Cut(end.Message, "exec: ")
		if !found {
			message = end.Message
		}
		p.reason = name + " cannot start: " + strings.TrimSuffix(message, ": unknown")
		p.advice = "check its command, and that the image has that file and it is executable"
		if found {
			p.cause = causeCannotStart
		}
		return p
	case end.Reason != "OOMKilled" && killing != nil && strings.Contains(killing.Message, " probe"):
		p.reason = name + " was restarted by its probe"
		if e := latest(slices.DeleteFunc(slices.Clone(events), func(e event) bool { return strings.HasPrefix(e.Message, "Readiness") }), "Unhealthy"); e != nil {
			p.reason += ": " + strings.TrimSpace(e.Message)
		}
		p.advice = "check the probe's port and path; if it only starts slowly, give it a longer startupProbe"
	case end.Reason == "OOMKilled" && !limited:
		p.cause, p.reason = causeMemory, name+" was killed because its node ran out of memory"
		p.advice = "make it use less, or set resources.requests.memory so that it gets a node with room"
	case end.Reason == "OOMKilled" || end.ExitCode == killedCode && limited:
		// Some runtimes miss the kernel's notice, and report only the signal.
		p.cause, p.reason = causeMemory, name+" ran out of memory"
		if end.Reason != "OOMKilled" {
			p.reason = name + " was killed, most likely for running out of memory"
		}
		p.reason += fmt.Sprintf(": exit code %d, limit %s", end.ExitCode, limit.String())
		p.advice = "raise resources.limits.memory, or make it use less"
	case end.ExitCode == 0:
		p.reason = name + " ended with exit code 0 but is meant to keep running"
		p.advice = "keep its process in the foreground, or make it a Job"
	default:
		p.reason = fmt.Sprintf("%s crashed with exit code %d", name, end.ExitCode)
		p.advice = "fix the error in its log and deploy again; `shipit logs` shows more of it"
	}
	if p.crashes > 1 {
		p.reason += " (" + times(p.crashes) + ")"
	}
	return p
}

func wrongCPU(container string) *problem {
	return &problem{cause: causeCannotStart, container: container, advice: adviceArchitecture,
		reason: "container " + container + " is built for the wrong CPU architecture (" + wrongArchitecture + ")"}
}

// ran is how long a container ran. The runtime gives a container that never started a start time in 1970.
func ran(end *corev1.ContainerStateTerminated) time.Duration {
	if end.StartedAt.Unix() <= 0 {
		return 0
	}
	return end.FinishedAt.Sub(end.StartedAt.Time)
}

// requiredUptime is how long a restarted container has to stay up to count as running: well past the
// age at which it last exited.
func requiredUptime(status *corev1.ContainerStatus) time.Duration {
	end := status.LastTerminationState.Terminated
	if end == nil || ran(end) > longRun {
		return 0
	}
	return min(2*ran(end)+4*time.Second, 30*time.Second)
}
