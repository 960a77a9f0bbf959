package hook

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
)

var errTimeout = errors.New("it did not finish within the timeout")

// runError is the failure of a hook's Job or Pod, as opposed to a failure to observe it.
type runError struct{ reason string }

func (e *runError) Error() string { return e.reason }

// helmRun follows one Job or Pod.
type helmRun struct {
	Helm
	object *manifest.Object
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

func (h Helm) newRun(object *manifest.Object) *helmRun {
	return &helmRun{Helm: h, object: object, printed: map[string]int{}, complete: map[string]bool{}}
}

// follow shows the output until the Job or Pod ends, and returns how it ended.
func (r *helmRun) follow(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	err := wait.PollUntilContextCancel(bounded, pollInterval, true, r.look)
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		return errTimeout
	}
	return err
}

func (r *helmRun) look(ctx context.Context) (done bool, err error) {
	// The outcome is read before the pods, so that no output is missed.
	live, err := r.Pods.Client.Get(ctx, manifest.RefOf(r.object))
	if err != nil {
		return false, err
	}
	if live == nil || live.GetUID() != r.object.GetUID() {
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
		if failure != nil {
			return true, &runError{failure.Error() + r.detail()}
		}
		return true, nil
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

func (r *helmRun) detail() string {
	if r.problem == "" {
		return ""
	}
	return ": " + r.problem
}

// podsOf lists a Job's pods, oldest first, or gives the Pod itself.
func (r *helmRun) podsOf(ctx context.Context, live *manifest.Object) ([]corev1.Pod, error) {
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
	list, err := r.Pods.Client.Cluster.Core.Pods(job.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(job.Spec.Selector)})
	if err != nil {
		return nil, err
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !metav1.IsControlledBy(&pod, job) })
	slices.SortStableFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return pods, nil
}

// show prints what the pod's containers have not shown yet. It returns once those that run have ended.
func (r *helmRun) show(ctx context.Context, pod *corev1.Pod) {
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
		if !r.complete[id] {
			r.printed[id] = r.Pods.print(ctx, pod, status.Name, r.printed[id], func(line string) { r.Report.Output(r.object.GetName(), line) })
			r.complete[id] = ended != nil
		}
	}
}

// creationFailure says why a Job has no pod, such as a missing ServiceAccount. Only its events tell.
func (r *helmRun) creationFailure(ctx context.Context, job *manifest.Object) string {
	events, err := r.Pods.Client.Cluster.Core.Events(job.GetNamespace()).List(ctx, metav1.ListOptions{
		FieldSelector: "reason=FailedCreate,involvedObject.uid=" + string(job.GetUID()),
	})
	if err != nil || len(events.Items) == 0 {
		return "" // the timeout decides
	}
	return events.Items[len(events.Items)-1].Message
}

// outcomeOf reports whether a Job or Pod has ended, and how.
func outcomeOf(live *manifest.Object) (ended bool, failure error) {
	if pod, err := manifest.As[corev1.Pod](live); err == nil && manifest.KeyOf(live).Is(manifest.Pod) {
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
