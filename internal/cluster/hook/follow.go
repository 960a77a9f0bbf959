package hook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
)

const (
	pollInterval = 200 * time.Millisecond
	// stuckTimeout lets the kubelet notice an object or image that has only just arrived.
	stuckTimeout = 15 * time.Second
)

var errTimeout = errors.New("it did not finish within the timeout")

// runError is the failure of a hook's Job or Pod, as opposed to a failure to observe it.
type runError struct{ reason string }

func (e *runError) Error() string { return e.reason }

// run follows the Job or Pod of a hook or a task.
type run struct {
	client apply.Client
	ref    manifest.Ref
	uid    types.UID
	output func(line string)
	// earlier is set for another command's run, which is followed only for as long as it makes progress.
	earlier bool

	// printed counts the lines shown of each container, by its ID. complete marks those that are shown whole.
	printed  map[string]int
	complete map[string]bool
	// busy says that a container was running at the last look.
	busy bool
	// problem is the last thing that went wrong with a pod.
	problem    string
	stuckSince time.Time
	lastPod    string
}

func (p *Pods) newRun(ref manifest.Ref, uid types.UID, output func(string)) *run {
	return &run{client: p.Client, ref: ref, uid: uid, output: output, printed: map[string]int{}, complete: map[string]bool{}}
}

// follow shows a pod's output until it ends, and returns how it ended.
func (p *Pods) follow(ctx context.Context, pod *corev1.Pod, output func(string)) error {
	return wait.PollUntilContextCancel(ctx, pollInterval, true, p.newRun(podRef(pod), pod.UID, output).look)
}

func podRef(pod *corev1.Pod) manifest.Ref {
	return manifest.Ref{Key: manifest.Key{Kind: manifest.Pod.Kind, Namespace: pod.Namespace, Name: pod.Name}, Version: "v1"}
}

// followFor is follow with a time limit, after which it returns errTimeout.
func (r *run) followFor(ctx context.Context, limit time.Duration) error {
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := wait.PollUntilContextCancel(bounded, pollInterval, true, r.look)
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		return errTimeout
	}
	return err
}

func (r *run) look(ctx context.Context) (done bool, err error) {
	// The outcome is read before the pods, so that no output is missed.
	live, err := r.client.Get(ctx, r.ref)
	if err != nil {
		return false, err
	}
	if live == nil || live.GetUID() != r.uid {
		return false, &runError{"it was deleted before it ended"}
	}
	pods, err := r.podsOf(ctx, live)
	if err != nil {
		return false, err
	}
	r.busy = false
	stuck, starting := "", len(pods) == 0
	for _, pod := range pods {
		r.lastPod = pod.Name
		r.show(ctx, &pod)
		reason, certain := rollout.Stuck(&pod)
		if pod.Status.Phase == corev1.PodPending && reason != "" {
			r.problem = reason
			if certain {
				stuck = reason
			}
		}
		// Kubernetes takes a moment to note that a pod, and then its Job, has ended.
		starting = starting || reason == "" && pod.Status.Phase != corev1.PodFailed
	}
	if ended, failure := outcomeOf(live); ended {
		switch {
		case failure == nil:
			return true, nil
		case madeByShipit(live):
			return true, &runError{failure.Error()}
		}
		return true, &runError{failure.Error() + r.detail()}
	}
	if len(pods) == 0 {
		stuck = r.creationFailure(ctx, live)
	}
	switch {
	case r.earlier && !r.busy && (stuck != "" || !starting):
		return true, nil
	case stuck == "":
		r.stuckSince = time.Time{}
	case r.stuckSince.IsZero():
		r.stuckSince = time.Now()
	case time.Since(r.stuckSince) > stuckTimeout:
		return false, &runError{"its pod cannot start: " + stuck}
	}
	return false, nil
}

func (r *run) detail() string {
	if r.problem == "" {
		return ""
	}
	return ": " + r.problem
}

// podsOf lists a Job's pods, oldest first, or gives the Pod itself.
func (r *run) podsOf(ctx context.Context, live *manifest.Object) ([]corev1.Pod, error) {
	if manifest.KeyOf(live).Is(manifest.Pod) {
		pod, err := manifest.As[corev1.Pod](live)
		if err != nil {
			return nil, err
		}
		return []corev1.Pod{*pod}, nil
	}
	job, err := manifest.As[batchv1.Job](live)
	if err != nil {
		return nil, err
	}
	list, err := r.client.Cluster.Core.Pods(job.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(job.Spec.Selector)})
	if err != nil {
		return nil, err
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !metav1.IsControlledBy(&pod, job) })
	slices.SortStableFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return pods, nil
}

// show prints what the pod's containers have not shown yet. It returns once those that run have ended.
func (r *run) show(ctx context.Context, pod *corev1.Pod) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		sidecar := slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == status.Name && c.RestartPolicy != nil })
		id, ended := status.ContainerID, status.State.Terminated
		if status.State.Waiting != nil {
			ended = status.LastTerminationState.Terminated
		}
		if ended != nil {
			id = ended.ContainerID
		}
		if sidecar || ended == nil && status.State.Running == nil {
			continue
		}
		r.busy = r.busy || ended == nil
		if ended != nil && ended.ExitCode != 0 {
			r.problem = exit(ended)
		} else if ended == nil && status.RestartCount == 0 {
			r.problem = ""
		}
		id = pod.Name + status.Name + id
		if !r.complete[id] && (!madeByShipit(pod) || status.Name == containerToShow(pod)) {
			r.printed[id] = r.print(ctx, pod, status.Name, r.printed[id])
			r.complete[id] = ended != nil
		}
	}
}

// creationFailure says why a Job has no pod, such as a missing ServiceAccount. Only its events tell.
func (r *run) creationFailure(ctx context.Context, job *manifest.Object) string {
	events, err := r.client.Cluster.Core.Events(job.GetNamespace()).List(ctx, metav1.ListOptions{
		FieldSelector: "reason=FailedCreate,involvedObject.uid=" + string(job.GetUID()),
	})
	if err != nil || len(events.Items) == 0 {
		return "" // With no event to go by, the timeout ends the wait.
	}
	return events.Items[len(events.Items)-1].Message
}

// outcomeOf reports whether a Job or Pod has ended, and how.
func outcomeOf(live *manifest.Object) (ended bool, failure error) {
	if pod, err := manifest.As[corev1.Pod](live); err == nil && manifest.KeyOf(live).Is(manifest.Pod) {
		if madeByShipit(pod) {
			return hasEnded(pod)
		}
		if pod.Status.Phase == corev1.PodFailed {
			return true, errors.New(strings.TrimSpace("its pod failed " + pod.Status.Message))
		}
		return pod.Status.Phase == corev1.PodSucceeded, nil
	}
	job, err := manifest.As[batchv1.Job](live)
	if err != nil {
		return true, err
	}
	for _, condition := range job.Status.Conditions {
		if condition.Type == batchv1.JobFailed && condition.Status == corev1.ConditionTrue {
			return true, errors.New(condition.Message)
		}
	}
	return manifest.Finished(live), nil
}

// madeByShipit tells a pod that shipit made from a workload, which ends with its one container, from a chart's.
func madeByShipit(pod metav1.Object) bool { return pod.GetLabels()[manifest.RoleLabel] != "" }

// hookStatus is the status of the hook's container. The cluster may have injected others, which never end.
func hookStatus(pod *corev1.Pod) corev1.ContainerStatus {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == pod.Annotations[defaultContainer] {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// hasEnded reports whether a hook has ended, and how.
func hasEnded(pod *corev1.Pod) (bool, error) {
	switch ended := hookStatus(pod).State.Terminated; {
	case ended != nil && ended.ExitCode == 0:
		return true, nil
	case ended != nil || pod.Status.Phase == corev1.PodFailed:
		return true, failure(pod)
	}
	return false, nil
}

// containerToShow is the container whose output is worth showing: the hook's own, or an init container that failed.
func containerToShow(pod *corev1.Pod) string {
	if status := hookStatus(pod); status.State.Running != nil || status.State.Terminated != nil {
		return status.Name
	}
	for _, status := range pod.Status.InitContainerStatuses {
		if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 && pod.Status.Phase == corev1.PodFailed {
			return status.Name
		}
	}
	return ""
}

// print skips the lines that are shown already, since the stream may break before the container ends.
func (r *run) print(ctx context.Context, pod *corev1.Pod, container string, printed int) int {
	options := &corev1.PodLogOptions{Container: container, Follow: true}
	stream, err := r.client.Cluster.Core.Pods(pod.Namespace).GetLogs(pod.Name, options).Stream(ctx)
	if err != nil {
		return printed // A missing log is no failure: the exit status decides.
	}
	defer func() { _ = stream.Close() }()
	seen := 0
	eachLine(stream, func(line string) {
		seen++
		if seen > printed {
			r.output(line)
		}
	})
	return max(seen, printed)
}

func failure(pod *corev1.Pod) error {
	if pod.Status.Reason != "" {
		return fmt.Errorf("%s: %s", pod.Status.Reason, pod.Status.Message)
	}
	for _, status := range append([]corev1.ContainerStatus{hookStatus(pod)}, pod.Status.InitContainerStatuses...) {
		switch ended := status.State.Terminated; {
		case ended == nil || ended.ExitCode == 0:
		case status.Name != hookStatus(pod).Name:
			return fmt.Errorf("init container %s: %s", status.Name, exit(ended))
		default:
			return errors.New(exit(ended))
		}
	}
	return errors.New("its pod failed")
}

func exit(ended *corev1.ContainerStateTerminated) string {
	text := fmt.Sprintf("exit status %d", ended.ExitCode)
	if ended.Reason != "Error" {
		text = strings.TrimSpace(fmt.Sprintf("%s (%s) %s", text, ended.Reason, ended.Message))
	}
	return text
}
