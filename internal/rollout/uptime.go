package rollout

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// With no probe, a container is Ready from the moment that the kubelet sees it run until it next
// looks, a second later. To wait for that look would add a second to every deploy. Instead the
// container's log is followed for a moment: that ends at once if the runtime says that it has exited.
const (
	// infancy is the age at which the question is put. The kubelet's first look comes 0 to 1 s after
	// the start, so it has mostly passed already.
	infancy = 300 * time.Millisecond
	// On a busy node both the container's first steps and the news of its exit take longer. How long
	// the runtime took to start it is the measure of that.
	infancyInStarts = 3
	longestInfancy  = 2 * time.Second
	// logEnds is the least time that the log of a container that has exited gets to end.
	logEnds = 25 * time.Millisecond
	// askTimeout is when the kubelet's next look has answered the question anyway.
	askTimeout = 1500 * time.Millisecond
	// statusLag is how long the kubelet may take to report an exit.
	statusLag = 3 * time.Second
)

// uptimes holds back a workload whose containers have not shown that they stay up.
type uptimes struct {
	ask   func(pod *corev1.Pod, container string, at time.Time, answer func(exited bool)) // nil: never ask
	looks int
	since map[string]time.Time // by container ID: when it is known to have been running, by our clock
	asked map[runKey]bool      // one pod stands for all of a workload's

	mu       sync.Mutex
	distrust map[string]time.Time // by container ID: until when
}

func newUptimes() *uptimes {
	return &uptimes{since: map[string]time.Time{}, asked: map[runKey]bool{}, distrust: map[string]time.Time{}}
}

func (u *uptimes) check(verdicts []*verdict, s *snapshot) {
	u.looks++
	for _, v := range verdicts {
		if v.job != nil {
			continue
		}
		for _, pod := range v.pods {
			for _, c := range containers(pod) {
				if c.status.State.Running != nil && !c.finishes {
					u.checkContainer(v, pod, c, s)
				}
			}
		}
	}
}

func (u *uptimes) checkContainer(v *verdict, pod *corev1.Pod, c container, s *snapshot) {
	id := c.status.ContainerID
	since, known := u.since[id]
	if !known {
		since = u.started(pod, c, s)
		u.since[id] = since
	}
	if need := probation(c.status); s.now.Sub(since) < need && c.status.Ready {
		v.onProbation = true
		v.hold(fmt.Sprintf("container %s was restarted after exit code %d, and has to stay up for %s",
			c.spec.Name, c.status.LastTerminationState.Terminated.ExitCode, need))
		return
	}

	u.mu.Lock()
	defer u.mu.Unlock()
	key := runKey{v.creator, v.target.String() + "/" + c.spec.Name}
	probed := c.spec.ReadinessProbe != nil || c.spec.StartupProbe != nil
	if u.looks == 1 && v.waiting == "" {
		u.asked[key] = true // it finished rolling before this wait, which need not cost anything then
	}
	if u.ask != nil && !probed && !u.asked[key] && s.now.Sub(since) < statusLag {
		age := min(max(infancy, infancyInStarts*startTook(about(s.events[pod.UID], c.spec.Name))), longestInfancy)
		u.asked[key], u.distrust[id] = true, s.now.Add(age+askTimeout)
		u.ask(pod, c.spec.Name, since.Add(age), func(exited bool) {
			u.mu.Lock()
			defer u.mu.Unlock()
			delete(u.distrust, id)
			if exited {
				u.distrust[id] = time.Now().Add(statusLag)
			}
		})
	}
	if s.now.Before(u.distrust[id]) {
		v.hold("container " + c.spec.Name + " has only just started")
	}
}

// started places a container's start on this machine's clock, which may differ from the node's. The
// node's word is taken only for what was running before the wait.
func (u *uptimes) started(pod *corev1.Pod, c container, s *snapshot) time.Time {
	if u.looks == 1 {
		// Timestamps are rounded down to the second.
		if at := c.status.State.Running.StartedAt.Add(time.Second); at.Before(s.now) {
			return at
		}
	} else if e := latest(about(s.events[pod.UID], c.spec.Name), "Started"); e != nil && !e.arrived.IsZero() && c.status.RestartCount == 0 {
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

func (v *verdict) hold(reason string) {
	if v.waiting == "" {
		v.waiting = reason
	}
}

// hasExited asks the node about a container. Any doubt counts as no.
func (c *cluster) hasExited(ctx context.Context, pod *corev1.Pod, container string) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	options := &corev1.PodLogOptions{Container: container, Follow: true, TailLines: new(int64)}
	began := time.Now()
	log, err := c.core.Pods(pod.Namespace).GetLogs(pod.Name, options).Stream(ctx)
	if err != nil {
		return false
	}
	defer func() { _ = log.Close() }()
	timer := time.AfterFunc(max(logEnds, time.Since(began)), cancel)
	defer timer.Stop()
	const most = 1 << 20
	text, err := io.ReadAll(io.LimitReader(log, most))
	// A node that has run out of inotify instances ends every log with a complaint.
	return err == nil && len(text) < most && !bytes.Contains(text, []byte("fsnotify"))
}
