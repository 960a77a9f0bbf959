package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
)

const (
	logLines     = 15
	logBytes     = 256 << 10
	longestLine  = 1000
	maxEvents    = 6
	maxOthers    = 10
	fetchTimeout = 3 * time.Second
)

// crashLogs keeps the last lines of each target's latest crash. They are read at once, since they
// can show that retries are pointless, and since a Job's pod may be deleted when the Job fails.
type crashLogs struct {
	mu       sync.Mutex
	byTarget map[int]*crashLog
}

type crashLog struct {
	pod       *corev1.Pod
	container string
	crashes   int
	reason    string
	lines     []string
}

func (w *waiter) readCrashLogs(ctx context.Context) {
	logs := &w.crashLogs
	logs.mu.Lock()
	defer logs.mu.Unlock()
	if logs.byTarget == nil {
		logs.byTarget = map[int]*crashLog{}
	}
	for i, v := range w.assessments {
		p := v.worst()
		if p == nil || p.cause != causeCrash || p.container == "" {
			continue
		}
		last := logs.byTarget[i]
		if last == nil || p.crashes > last.crashes {
			next := &crashLog{pod: p.pod, container: p.container, crashes: p.crashes, reason: p.reason}
			if last != nil && last.container == p.container {
				next.lines = last.lines
			}
			logs.byTarget[i] = next
			w.running.Go(func() {
				if lines := w.cluster.crashLines(ctx, next.pod, next.container, p); len(lines) > 0 {
					logs.mu.Lock()
					next.lines = lines
					logs.mu.Unlock()
					w.cluster.notifier.Notify()
				}
			})
		} else if last.container == p.container && cannotExec(last.lines) {
			wrong := wrongCPU(p.container)
			wrong.pod = last.pod
			v.problems = append(v.problems, wrong)
		}
	}
}

// cannotExec recognises the one line that the runtime writes in place of a program's output.
func cannotExec(lines []string) bool {
	return len(lines) == 1 && strings.HasSuffix(lines[0], wrongArchitecture)
}

// crashLines reads the log of the run that crashed. The kubelet restarts a container at once after its
// first crash, so that run may have become the previous one since the status was written.
func (c *cluster) crashLines(ctx context.Context, pod *corev1.Pod, container string, crash *problem) []string {
	previous := !crash.down || crash.attempt == 1
	lines := c.lastLines(ctx, pod, container, previous)
	if len(lines) == 0 && crash.down {
		lines = c.lastLines(ctx, pod, container, !previous)
	}
	if len(lines) == 0 && crash.down && previous { // it was restarted between the two requests
		lines = c.lastLines(ctx, pod, container, true)
	}
	return lines
}

// lastLines reads the end of a container's log, or of its previous run's.
func (c *cluster) lastLines(ctx context.Context, pod *corev1.Pod, container string, previous bool) []string {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	tail, limit := int64(logLines), int64(logBytes)
	options := &corev1.PodLogOptions{Container: container, Previous: previous, TailLines: &tail, LimitBytes: &limit}
	raw, err := c.core.Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
	text := strings.TrimRight(string(raw), "\r\n")
	if err != nil || text == "" || strings.HasPrefix(text, "unable to retrieve container logs for") {
		return nil
	}
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		// Cutting inside a word could leave half of a secret, which masking would not recognise.
		if len(line) > longestLine {
			line = line[:strings.LastIndexAny(line[:longestLine], " \t,")+1] + "…"
		}
		lines[i] = strings.TrimSuffix(line, "\r")
	}
	return lines
}

// fail reports a target as failed, and gathers its events and log.
func (w *waiter) fail(ctx context.Context, i int, p *problem) *Failure {
	v := w.assessments[i]
	if p.cause == causeDeadline {
		// The deadline says when; another problem may say why.
		if j := slices.IndexFunc(v.problems, func(q *problem) bool { return q != p }); j >= 0 {
			why := *v.problems[j]
			why.reason = p.reason + ": " + why.reason
			p = &why
		}
	}
	f := &Failure{Workload: w.report.lines[i].name, Namespace: v.target.Namespace, Reason: p.reason, Advice: w.opts.addressed(p.advice)}
	w.report.say(i, v, p.reason, true)
	if p.cause == causeDeleted || p.cause == causeReplaced || p.cause == causeUnobserved {
		return f
	}
	if v.target.Custom != nil {
		f.Events = w.cluster.resourceEvents(ctx, v.target)
		return f
	}

	pod, name := p.pod, p.container
	if pod == nil {
		pod, name = firstUnready(v.pods)
	}
	if name != "" && p.isCrash() {
		f.Logs = w.cluster.crashLines(ctx, pod, name, p)
	} else if name != "" {
		f.Logs = w.cluster.lastLines(ctx, pod, name, false)
	}
	w.crashLogs.mu.Lock()
	if last := w.crashLogs.byTarget[i]; last != nil && len(f.Logs) == 0 && (name == "" && v.job != nil || name == last.container) {
		if p.cause == causeJobFailed && p.container == "" {
			f.Reason += "; " + last.reason
		}
		pod, name, f.Logs = last.pod, last.container, last.lines
	}
	w.crashLogs.mu.Unlock()
	if cannotExec(f.Logs) && p.cause != causeCannotStart {
		f.Reason, f.Advice = f.Reason+"; "+wrongCPU(name).reason, adviceArchitecture
	}

	w.cluster.loadEvents(ctx, v.target.Namespace)
	s := w.cluster.snapshot()
	var events []event
	for _, uid := range slices.Compact([]types.UID{v.target.UID, v.creator}) {
		if uid != "" && (pod == nil || uid != pod.UID) {
			events = append(events, s.events[uid]...)
		}
	}
	if pod != nil {
		f.Pod, f.Container = pod.Name, name
		events = append(events, s.eventsFor(pod)...)
	}
	f.Events = describe(events)
	return f
}

// firstUnready picks the pod, and if it can the running container, that is not ready.
func firstUnready(pods []*corev1.Pod) (*corev1.Pod, string) {
	if len(pods) == 0 {
		return nil, ""
	}
	pod := pods[max(0, slices.IndexFunc(pods, func(p *corev1.Pod) bool { return !podstream.Ready(p) }))]
	name := ""
	for _, c := range containers(pod) {
		if c.status.State.Running != nil && (name == "" || !c.status.Ready) {
			name = c.spec.Name
		}
	}
	return pod, name
}

// describe lists the latest warnings, or what happened last if there are none.
func describe(events []event) []string {
	slices.SortStableFunc(events, func(a, b event) int { return a.last().Compare(b.last()) })
	warnings := slices.DeleteFunc(slices.Clone(events), func(e event) bool {
		return e.Type != corev1.EventTypeWarning || e.Reason == "MissingClusterDNS" ||
			strings.Contains(e.Message, "probe errored") && !probeCannotRun(e.Message) // a probe that ran while its container exited
	})
	if len(warnings) > 0 {
		events = warnings
	} else {
		events = events[max(0, len(events)-maxEvents/2):]
	}
	var lines []string
	seen := map[string]bool{}
	for _, e := range slices.Backward(events) {
		// A controller's refusals differ only in the name of the pod.
		key := e.Reason + e.Message
		if e.Reason == "FailedCreate" {
			key = refusal(e.Message).reason
		}
		if seen[key] || len(lines) == maxEvents {
			continue
		}
		seen[key] = true
		line := e.Reason + ": " + strings.Join(strings.Fields(e.Message), " ")
		if e.Count > 1 {
			line += fmt.Sprintf(" (x%d)", e.Count)
		}
		lines = append(lines, line)
	}
	slices.Reverse(lines)
	return lines
}

// timedOut reports the workload with the most severe problem, and lists the others.
func (w *waiter) timedOut(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	if lost := w.cluster.stale(); lost != nil || w.assessments == nil {
		reason := fmt.Sprintf("not known to be ready after %s: the API server does not answer", w.opts.Timeout)
		if lost != nil {
			reason += ": " + lost.Error()
		}
		i := max(0, slices.IndexFunc(w.assessments, func(v *assessment) bool { return !v.healthy() }))
		return &Failure{Workload: w.report.lines[i].name, Namespace: w.targets[i].Namespace, Reason: reason, TimedOut: true,
			Advice: w.opts.addressed("the rollout continues without shipit; `shipit status` shows how it ended")}
	}
	var chosen *problem
	var pending []int
	index := 0
	for i, v := range w.assessments {
		if v.healthy() {
			continue
		}
		pending = append(pending, i)
		p := v.worst()
		if p == nil {
			p = &problem{grace: untilTimeout, reason: v.waiting, advice: "if it is only slow, raise `timeout` in deploy.yaml or pass --timeout"}
		}
		if chosen == nil || moreSevere(p, chosen) || len(w.assessments[index].problems) == 0 && len(v.problems) > 0 {
			chosen, index = p, i
		}
	}
	if chosen.cause == causeConfig { // the resource that should have made the Secret has the better explanation
		for _, i := range pending {
			if _, making := w.assessments[i].makesConfig(); making && w.assessments[i].worst() != nil {
				chosen, index = w.assessments[i].worst(), i
				break
			}
		}
	}
	f := w.fail(ctx, index, chosen)
	f.TimedOut, f.Reason = true, fmt.Sprintf("not ready after %s: %s", w.opts.Timeout, f.Reason)
	for _, i := range pending {
		if i != index {
			f.Others = append(f.Others, w.report.lines[i].name+": "+w.assessments[i].detail())
		}
	}
	if extra := len(f.Others) - maxOthers; extra > 0 {
		f.Others = append(f.Others[:maxOthers], fmt.Sprintf("and %d more", extra))
	}
	return f
}
