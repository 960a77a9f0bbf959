package rollout

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// tick is how often the caches are evaluated when nothing changes, since a problem becomes a failure with time.
const tick = 250 * time.Millisecond

// Wait returns as soon as every target runs its template, or one certainly will not. Also on failure, it returns
// a Result for each target that is not in the background, in order. The error is a *Failure, the context's
// error, or the reason why the workloads cannot be read.
func Wait(ctx context.Context, cfg *rest.Config, httpClient *http.Client, targets []Target, opts Options) ([]Result, error) {
	w, err := newWaiter(cfg, httpClient, targets, opts)
	if err != nil {
		return nil, err
	}
	limited, cancel := context.WithCancel(ctx)
	defer w.running.Wait()
	defer cancel()
	extend := func(time.Duration) {}
	if opts.Timeout > 0 {
		timeout := time.AfterFunc(opts.Timeout, cancel)
		defer timeout.Stop()
		// A pod that is replaced while the others settle gets the usual time to become ready.
		extend = func(by time.Duration) { timeout.Reset(by + opts.Timeout) }
	}

	err = w.wait(limited, extend)
	if ctx.Err() != nil && err != nil {
		return w.results(), ctx.Err()
	}
	if err != nil && !errors.As(err, new(*Failure)) && limited.Err() != nil {
		err = w.timedOut(ctx)
	}
	return w.results(), err
}

// Check reads the targets once and changes nothing. Being unhealthy is not an error.
func Check(ctx context.Context, cfg *rest.Config, httpClient *http.Client, targets []Target, opts Options) ([]Result, error) {
	targets = slices.Clone(targets)
	for i := range targets {
		targets[i].Skip = false
	}
	w, err := newWaiter(cfg, httpClient, targets, opts)
	if err != nil {
		return nil, err
	}
	if err := w.cluster.list(ctx, lister.Load); err != nil {
		return nil, err
	}
	w.cluster.loadDeferred(ctx)
	w.evaluate()
	for _, v := range w.assessments {
		v.problems = append(v.problems, standingProblems(v, w.seen)...)
	}
	results := w.results()
	for i, v := range w.assessments {
		results[i].LastRun, _ = lastRun(v.target, w.seen)
		switch p := v.worst(); {
		case p == nil || p.cause != causeDeleted:
		case v.target.Kind == kindJob:
			// Its TTL removed it, and the events that said how it ended have expired.
			results[i].Healthy, results[i].Detail = true, "removed"
		default:
			results[i].Detail = "missing"
		}
	}
	return results, nil
}

// standingProblems are the problems that do not fail a deploy, and yet make a workload unhealthy.
func standingProblems(v *assessment, s *snapshot) (problems []*problem) {
	_, failedRun := lastRun(v.target, s)
	found := []*problem{failingLiveness(v, s), failedRun}
	for _, pod := range v.kept {
		if p := diagnose(pod, s); !podstream.Ready(pod) {
			p = cmp.Or(p, &problem{grace: untilTimeout, reason: "pod " + pod.Name + " is not ready"})
			p.reason = v.note + "; " + p.reason
			found = append(found, p)
		}
	}
	return slices.DeleteFunc(found, func(p *problem) bool { return p == nil })
}

// waiter is one call of Wait or Check.
type waiter struct {
	targets   []Target
	opts      Options
	cluster   *cluster
	detector  *detector
	uptimes   *uptimes
	liveness  *livenessChecks // nil in Check
	listening *listenChecks   // nil in Check
	settle    *settling
	report    *reporter
	running   sync.WaitGroup

	seen        *snapshot
	assessments []*assessment

	crashLogs    crashLogs
	confirmed    map[types.UID]time.Time // when a failure was last checked with the API server
	blocked      map[types.UID]time.Time
	quotaWasFull map[types.UID]bool // by the object that creates the pods
	deletions    map[string]int
	deleted      map[types.UID]bool
}

func newWaiter(cfg *rest.Config, httpClient *http.Client, targets []Target, opts Options) (*waiter, error) {
	c, err := connect(cfg, httpClient, targets)
	if err != nil {
		return nil, err
	}
	if opts.Report == nil {
		opts.Report = progress.Discard{}
	}
	return &waiter{
		targets: targets, opts: opts, cluster: c,
		detector: newDetector(), uptimes: newUptimes(), report: newReporter(opts.Report, opts.OnChange, targets),
		confirmed: map[types.UID]time.Time{}, blocked: map[types.UID]time.Time{}, deletions: map[string]int{},
		deleted: map[types.UID]bool{}, quotaWasFull: map[types.UID]bool{}, settle: &settling{period: opts.Settle},
	}, nil
}

func (w *waiter) wait(ctx context.Context, extendTimeout func(by time.Duration)) error {
	if err := w.cluster.list(ctx, lister.Sync); err != nil {
		return err
	}
	w.uptimes.ask = func(pod *corev1.Pod, container *corev1.ContainerStatus, at time.Time, answer func(runState)) {
		w.running.Go(func() {
			select {
			case <-ctx.Done():
			case <-time.After(time.Until(at)):
				answer(w.runState(ctx, pod, container))
				w.cluster.notifier.Notify()
			}
		})
	}
	w.liveness = newLivenessChecks(func(pod *corev1.Pod, container *corev1.Container, report func(probeResult)) func() {
		return w.startProbe(ctx, func(ctx context.Context) probeResult { return w.cluster.probe(ctx, pod, container) }, report)
	})
	w.listening = newListenChecks(w.opts, func(pod *corev1.Pod, ports listeningPorts, report func(probeResult)) func() {
		return w.startProbe(ctx, func(ctx context.Context) probeResult {
			return w.cluster.connectToAny(ctx, pod, ports, w.socketsOnNode(ctx, pod))
		}, report)
	})
	w.listening.exposedOnNode = func(pod *corev1.Pod) map[string][]int { return w.exposedOnNode(ctx, pod) }
	// As with Settle, the time that a container is only watched for does not make the rollout time out.
	allowStayUp := sync.OnceFunc(func() { extendTimeout(w.opts.StayUp) })
	follow := sync.OnceFunc(func() { w.cluster.follow(ctx, &w.running) })
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		began := time.Now()
		w.evaluate()
		w.readCrashLogs(ctx)
		w.detector.decide(w.assessments, w.seen)
		lost := w.cluster.stale()
		if w.healthy() && w.settle.begin(w.assessments, w.seen.now) {
			extendTimeout(w.opts.Settle)
		}
		if w.onlyStayingUp() {
			allowStayUp()
		}
		w.settle.check(w.assessments, w.seen, lost != nil)
		w.report.update(w.assessments, w.seen.now, lost)
		if w.healthy() {
			return nil
		}
		busy := time.Since(began)
		follow()
		// A problem that seems to last may have ended while the caches were stale.
		if lost == nil {
			for i, v := range w.assessments {
				if v.failure != nil && w.confirm(ctx, v) {
					return w.fail(ctx, i, w.blamePullRecord(ctx, v.failure))
				}
				if w.opts.DeletePods {
					w.deleteBlockingPod(ctx, v)
					if p := w.replaceOutdatedPod(ctx, v); p != nil {
						return w.fail(ctx, i, p)
					}
				}
			}
		}
		// In a large deploy changes never stop coming; leave most of the processor to others.
		if busy > time.Millisecond {
			time.Sleep(min(2*busy, tick))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.cluster.notifier:
		case <-ticker.C:
		}
	}
}

// startProbe repeats a probe in the background until it passes or is stopped.
func (w *waiter) startProbe(ctx context.Context, probe func(context.Context) probeResult, report func(probeResult)) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	w.running.Go(func() {
		repeatUntilItPasses(ctx, probe, func(result probeResult) {
			report(result)
			w.cluster.notifier.Notify()
		})
	})
	return stop
}

// confirm asks the API server about a failure that rests on an event or status that may be out of date.
func (w *waiter) confirm(ctx context.Context, v *assessment) bool {
	switch v.failure.cause {
	case causeConfig:
		return w.confirmConfig(ctx, v.failure)
	case causeQuota:
		return w.confirmQuota(ctx, v)
	}
	return true
}

func (w *waiter) evaluate() {
	w.seen, w.assessments = w.cluster.snapshot(), nil
	for _, t := range w.targets {
		w.assessments = append(w.assessments, examine(t, w.seen, w.opts.Built))
	}
	w.uptimes.check(w.assessments, w.seen)
	if w.liveness != nil {
		w.listening.check(w.assessments, w.seen, w.uptimes, w.cluster.stale() != nil)
		w.liveness.check(w.assessments, w.seen)
	}
}

func (w *waiter) healthy() bool {
	return !slices.ContainsFunc(w.assessments, func(v *assessment) bool { return !v.healthy() })
}

// onlyStayingUp is true if all that is left to wait for is that some containers stay up.
func (w *waiter) onlyStayingUp() bool {
	return !slices.ContainsFunc(w.assessments, func(v *assessment) bool {
		return !v.healthy() && (!v.stayingUp || len(v.problems) > 0 || v.ready < v.wanted)
	})
}

func (w *waiter) results() []Result {
	results := make([]Result, 0, len(w.targets))
	for i, t := range w.targets {
		r := Result{Kind: t.Kind, Namespace: t.Namespace, Name: t.Name, Skipped: t.Skip}
		if t.Custom != nil {
			r.Group, r.Readiness = t.Custom.Resource.Group, Unknown
		}
		if w.assessments != nil {
			v := w.assessments[i]
			r.Revision, r.ControllerRevision, r.Ready, r.Wanted = v.revision, v.controllerRevision, v.ready, v.wanted
			r.Healthy, r.Detail = v.healthy() && !t.Skip, v.detail()
			if t.Custom != nil {
				r.Readiness = v.readiness()
				r.Healthy = r.Readiness != NotReady && r.Readiness != Unknown
			}
		}
		if !t.background() {
			results = append(results, r)
		}
	}
	return results
}
