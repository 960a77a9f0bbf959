// Package logs reads the output of all of an app's containers.
package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/listwatch"
)

// Source is the pods of one workload.
type Source struct {
	Namespace string
	Workload  string // as kubectl writes it; for messages
	Selector  labels.Selector
	// Pod narrows the source to the pod of that name, for a pod that no selector singles out.
	Pod string
}

// Options says which lines are wanted.
type Options struct {
	// Follow continues with new lines, new pods and restarted containers until the context ends.
	Follow bool
	// Previous selects the run before the present one, of each container that has been restarted.
	Previous bool
	// Tail is how many earlier lines of each container to begin with; -1 is all.
	Tail int64
	// Since leaves out lines from before that time, by the nodes' clocks.
	Since time.Time
	// Warn is told, once, of each container whose log cannot be followed for now. It may be nil.
	Warn func(text string)
	// SkippedProbe, if set, is called with Follow in place of each line that only repeats that a probe has succeeded.
	SkippedProbe func()
}

// Stream calls line for each line of each container, never for two at once. source is the pod's name,
// with "/container" if it has several. Without Follow, the lines come in order of time, and a
// container that cannot be read is reported after all the others. With Follow, Stream returns the
// context's error, unless the user may not read logs.
func Stream(ctx context.Context, core coreclient.CoreV1Interface, sources []Source, opts Options, line func(source, text string)) error {
	s := &session{core: core, sources: sources, opts: opts, line: line}
	caches := map[string]*listwatch.Cache[*corev1.Pod]{}
	var pods []*corev1.Pod
	for _, source := range sources {
		if caches[source.Namespace] != nil {
			continue
		}
		m := listwatch.New[*corev1.Pod](core.Pods(source.Namespace), metav1.ListOptions{})
		if err := m.Load(ctx); err != nil {
			return fmt.Errorf("listing the pods of %s: %w", source.Workload, err)
		}
		caches[source.Namespace] = m
		pods = append(pods, slices.DeleteFunc(m.Items(), func(pod *corev1.Pod) bool { return !s.wants(pod) })...)
	}
	if opts.Follow {
		return s.follow(ctx, caches, pods)
	}
	if len(pods) == 0 {
		return errors.New("reading logs: no pods\n  `shipit status` shows what is running")
	}
	return s.merge(ctx, pods)
}

// session is one call of Stream.
type session struct {
	core    coreclient.CoreV1Interface
	sources []Source
	opts    Options

	mu   sync.Mutex
	line func(source, text string)
}

func (s *session) wants(pod *corev1.Pod) bool {
	return slices.ContainsFunc(s.sources, func(source Source) bool {
		if source.Namespace != pod.Namespace {
			return false
		}
		if source.Pod != "" {
			return source.Pod == pod.Name
		}
		return source.Selector != nil && source.Selector.Matches(labels.Set(pod.Labels))
	})
}

func (s *session) emit(source, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.line(source, text)
}

// request asks for the lines that the options select.
func (s *session) request(container string) *corev1.PodLogOptions {
	request := &corev1.PodLogOptions{Container: container, Timestamps: true, Previous: s.opts.Previous}
	if s.opts.Tail >= 0 {
		request.TailLines = &s.opts.Tail
	}
	if !s.opts.Since.IsZero() {
		request.SinceTime = &metav1.Time{Time: s.opts.Since}
	}
	return request
}

func (s *session) open(ctx context.Context, pod *corev1.Pod, request *corev1.PodLogOptions) (*reader, error) {
	body, err := s.core.Pods(pod.Namespace).GetLogs(pod.Name, request).Stream(ctx)
	if err != nil {
		return nil, err
	}
	return newReader(body, s.opts.Since), nil
}

// merge reads every container's log at once, and passes on the earliest line each time.
func (s *session) merge(ctx context.Context, pods []*corev1.Pod) error {
	type head struct {
		source string
		log    *reader
		next   entry
		err    error
	}
	var heads []*head
	var opening sync.WaitGroup
	for _, pod := range pods {
		for _, status := range statuses(pod) {
			if !hasRun(status) || s.opts.Previous && status.LastTerminationState.Terminated == nil {
				continue
			}
			h := &head{source: prefix(pod, status.Name)}
			heads = append(heads, h)
			opening.Go(func() {
				if h.log, h.err = s.open(ctx, pod, s.request(status.Name)); h.err == nil {
					h.next, h.err = h.log.read()
				}
			})
		}
	}
	opening.Wait()
	if len(heads) == 0 && s.opts.Previous {
		return errors.New("none of these containers has been restarted, so there is no previous log")
	}
	for {
		var first *head
		for _, h := range heads {
			if h.err == nil && (first == nil || h.next.at.Before(first.next.at)) {
				first = h
			}
		}
		if first == nil {
			break
		}
		s.emit(first.source, first.next.text)
		first.next, first.err = first.log.read()
	}
	var errs []error
	for _, h := range heads {
		if h.log != nil {
			h.log.close()
		}
		// If one log is forbidden they all are, so that error is reported once.
		if !errors.Is(h.err, io.EOF) && !apierrors.IsNotFound(h.err) && (len(errs) == 0 || !apierrors.IsForbidden(h.err)) {
			errs = append(errs, unreadable(h.source, h.err))
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return errors.Join(errs...)
}

func unreadable(source string, err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("reading the log of %s: %w\n  allow this user to get pods/log", source, err)
	}
	return fmt.Errorf("reading the log of %s: %w", source, err)
}

func statuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

func hasRun(status corev1.ContainerStatus) bool {
	return status.State.Running != nil || status.State.Terminated != nil || status.LastTerminationState.Terminated != nil
}

func prefix(pod *corev1.Pod, container string) string {
	if len(pod.Spec.Containers) == 1 && pod.Spec.Containers[0].Name == container {
		return pod.Name
	}
	return pod.Name + "/" + container
}
