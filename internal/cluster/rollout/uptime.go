package rollout

import (
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// With no probe, a container is Ready from the moment that the kubelet sees it run until its next
// poll, a second later. Waiting for that poll would add a second to every deploy, so the node is
// asked whether the container still runs.
const (
	// earliestExitCheck is the container's age when the node is asked. The kubelet's first poll comes
	// 0 to 1 s after the start, so it has mostly passed already.
	earliestExitCheck = 300 * time.Millisecond
	// On a busy node both the container's startup and the report of its exit take longer. How long
	// the runtime took to start the container shows how busy the node is.
	exitCheckInStarts = 3
	latestExitCheck   = 2 * time.Second
	// askTimeout limits the question to the node. By then the kubelet's next poll has the answer anyway.
	askTimeout = 3 * time.Second
	// statusLag is how long a busy kubelet may take to report an exit.
	statusLag = 10 * time.Second
)

// uptimes holds back a workload whose containers have not shown that they stay up.
type uptimes struct {
	ask           func(pod *corev1.Pod, container *corev1.ContainerStatus, at time.Time, answer func(runState)) // if nil, the node is not asked
	passes        int
	began         time.Time
	since         map[string]time.Time // by container ID: since when it has run, by this machine's clock
	ranBeforeWait map[string]bool      // by container ID
	asked         map[runKey]bool      // only one pod of each workload is checked

	mu      sync.Mutex
	pending map[string]time.Time // by container ID: until when it may have exited unreported
	ended   map[string]bool      // by container ID
}

func newUptimes() *uptimes {
	return &uptimes{
		since: map[string]time.Time{}, ranBeforeWait: map[string]bool{}, asked: map[runKey]bool{},
		pending: map[string]time.Time{}, ended: map[string]bool{},
	}
}

func (u *uptimes) check(assessments []*assessment, s *snapshot) {
	u.passes++
	if u.passes == 1 {
		u.begin(s)
	}
	for _, v := range assessments {
		for pod, c := range v.servers() {
			u.checkContainer(v, pod, c, s)
		}
	}
}

// begin notes the containers that run already. Their start is the only time that is taken from a node's
// clock, which may differ from this machine's.
func (u *uptimes) begin(s *snapshot) {
	u.began = s.now
	for _, pods := range s.pods {
		for _, pod := range pods {
			for _, c := range containers(pod) {
				if running := c.status.State.Running; running != nil {
					age := s.now.Sub(running.StartedAt.Time) - time.Second // timestamps are rounded down to the second
					u.since[c.status.ContainerID], u.ranBeforeWait[c.status.ContainerID] = s.now.Add(-max(0, age)), true
				}
			}
		}
	}
}

func (u *uptimes) checkContainer(v *assessment, pod *corev1.Pod, c container, s *snapshot) {
	id := c.status.ContainerID
	since, known := u.since[id]
	if !known {
		since = started(pod, c, s)
		u.since[id] = since
	}
	if need := requiredUptime(c.status); s.now.Sub(since) < need && c.status.Ready {
		v.provingUptime = true
		v.hold(fmt.Sprintf("container %s was restarted after exit code %d, and has to stay up for %s",
			c.spec.Name, c.status.LastTerminationState.Terminated.ExitCode, need))
		return
	}

	u.mu.Lock()
	defer u.mu.Unlock()
	key := runKey{v.creator, v.target.String() + "/" + c.spec.Name}
	if u.ask != nil && !hasStartProbe(c.spec) && !u.asked[key] && u.began.Sub(since) < statusLag {
		at := since.Add(min(max(earliestExitCheck, exitCheckInStarts*startTook(about(s.events[pod.UID], c.spec.Name))), latestExitCheck))
		if u.passes == 1 && v.waiting == "" {
			at = s.now // the rollout finished before this wait, so the container is old enough
		}
		u.asked[key], u.pending[id] = true, s.now.Add(latestExitCheck+askTimeout)
		u.ask(pod, c.status, at, func(answer runState) {
			u.mu.Lock()
			defer u.mu.Unlock()
			delete(u.pending, id)
			u.ended[id] = answer == hasEnded
			if answer == seemsEnded {
				u.pending[id] = time.Now().Add(statusLag)
			}
		})
	}
	if u.ended[id] || s.now.Before(u.pending[id]) {
		v.hold("container " + c.spec.Name + " has only just started")
	}
}

// started is when a container that began during the wait did so, by this machine's clock.
func started(pod *corev1.Pod, c container, s *snapshot) time.Time {
	e := latest(about(s.events[pod.UID], c.spec.Name), "Started")
	if e != nil && !e.arrived.IsZero() && c.status.RestartCount == 0 {
		return e.arrived
	}
	return s.now
}

// startTook is the time between a container's creation and its start, or 0 if they were not seen.
func startTook(events []event) time.Duration {
	created, started := latest(events, "Created"), latest(events, "Started")
	if created == nil || started == nil || created.arrived.IsZero() || started.arrived.IsZero() {
		return 0
	}
	return started.arrived.Sub(created.arrived)
}

// hold keeps a workload from counting as ready, whatever its controller says.
func (v *assessment) hold(reason string) {
	v.held = true
	if v.waiting == "" {
		v.waiting = reason
	}
}
