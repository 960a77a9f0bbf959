package logs

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/internal/cluster/listwatch"
)

const (
	firstPause   = 250 * time.Millisecond
	longestPause = 4 * time.Second
	// drain is how long the log of a deleted pod is still read, so that its last lines arrive.
	drain = 5 * time.Second
)

func (s *session) follow(ctx context.Context, caches map[string]*listwatch.Cache[*corev1.Pod], present []*corev1.Pod) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var running sync.WaitGroup
	var mu sync.Mutex
	followers := map[types.UID]map[string]*follower{}

	update := func(change listwatch.Change[*corev1.Pod], initial bool) {
		mu.Lock()
		defer mu.Unlock()
		pod := change.Object
		if change.Removed {
			for _, f := range followers[pod.UID] {
				time.AfterFunc(drain, f.stop)
			}
			delete(followers, pod.UID)
			return
		}
		for _, status := range statuses(pod) {
			f := followers[pod.UID][status.Name]
			if f == nil {
				if !hasRun(status) || !s.wants(pod) {
					continue
				}
				own, stop := context.WithCancel(ctx)
				f = &follower{session: s, pod: pod, container: status.Name, notifier: listwatch.NewNotifier(), stop: stop}
				f.isNew, f.tail = !initial, initial
				f.status.Store(&status)
				if s.opts.SkippedProbe != nil {
					f.probes = newProbeLines(pod)
				}
				if followers[pod.UID] == nil {
					followers[pod.UID] = map[string]*follower{}
				}
				followers[pod.UID][status.Name] = f
				running.Go(func() {
					if err := f.run(own); err != nil {
						fail(err)
					}
				})
				continue
			}
			f.status.Store(&status)
			f.notifier.Notify()
		}
	}
	for _, pod := range present {
		update(listwatch.Change[*corev1.Pod]{Object: pod}, true)
	}
	for _, m := range caches {
		running.Go(func() { m.Follow(ctx, func(change listwatch.Change[*corev1.Pod]) { update(change, false) }) })
	}
	<-ctx.Done()
	running.Wait()
	return context.Cause(ctx)
}

// follower reads one container of one pod through all of its runs.
type follower struct {
	*session
	pod       *corev1.Pod
	container string
	status    atomic.Pointer[corev1.ContainerStatus]
	notifier  listwatch.Notifier
	stop      func()
	probes    *probeLines // nil if all lines are wanted

	isNew bool // it has started since Stream was called, so all of its runs are wanted
	tail  bool // it was running before Stream was called, and Tail has yet to be applied
	read  position
}

func (f *follower) run(ctx context.Context) error {
	var restarts int32
	if f.tail {
		restarts = f.status.Load().RestartCount
	}
	pause, failures := firstPause, 0
	for {
		status := f.status.Load()
		if status.RestartCount > restarts {
			// A short run can start and end between two updates. Its log may be gone too.
			_ = f.copy(ctx, true)
			restarts = status.RestartCount
		}
		before := f.read
		err := f.copy(ctx, false)
		if f.read != before {
			pause = firstPause
		}
		failures++
		if err == nil {
			failures = 0
		}
		// An API server that has just started refuses every request for a moment.
		if apierrors.IsForbidden(err) && failures >= 3 {
			return unreadable(prefix(f.pod, f.container), err)
		}
		if failures == 4 && f.opts.Warn != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) && !apierrors.IsBadRequest(err) {
			f.opts.Warn(unreadable(prefix(f.pod, f.container), err).Error() + "; still trying")
		}

		var again <-chan time.Time
		if err != nil || status.State.Running != nil {
			again, pause = time.After(pause), min(2*pause, longestPause)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-f.notifier:
		case <-again:
		}
	}
}

// copy passes on what is new in the log of the container's current or previous run.
func (f *follower) copy(ctx context.Context, previous bool) error {
	request := f.request(f.container)
	if f.tail && f.opts.Tail == 0 {
		// Read the last line without showing it, to know where to resume if the connection breaks.
		request.TailLines = new(int64(1))
		log, err := f.open(ctx, f.pod, request)
		if err != nil {
			return err
		}
		if err := log.each(func(e entry) { f.read = position{e.at, 1} }); err != nil {
			return err
		}
		f.tail = false
	}
	if !f.tail || !f.read.at.IsZero() {
		request.TailLines = nil
	}
	if !f.read.at.IsZero() {
		request.SinceTime = &metav1.Time{Time: f.read.at.Add(-maxSkew)}
	}
	request.Follow, request.Previous = !previous, previous
	log, err := f.open(ctx, f.pod, request)
	if err != nil {
		return err
	}
	if !previous && f.isNew && f.read.at.IsZero() {
		// The kubelet may be a run ahead of the pod's status. It refuses this request if there has been only one run.
		_ = f.copy(ctx, true)
	}
	source := prefix(f.pod, f.container)
	filter, flush := f.read.unseen(func(e entry) {
		f.read.advance(e.at)
		if f.probes != nil && f.probes.has(e) {
			f.opts.SkippedProbe()
		} else {
			f.emit(source, e.text)
		}
	})
	if err = log.each(filter); err == nil {
		flush()
	}
	return err
}
