package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

func immutableJob(change plan.Change, err error) bool {
	return change.Is(manifest.Job) && change.Live != nil && apierrors.IsInvalid(err) && strings.Contains(err.Error(), "field is immutable")
}

// checkReplacement dry-runs the manifest under another name, as if there were no live object.
func (c Client) checkReplacement(ctx context.Context, change plan.Change) (plan.Change, error) {
	trial := change.Wanted.DeepCopy()
	trial.SetName("")
	trial.SetGenerateName("shipit-dry-run-")
	if err := c.dryRunCreate(ctx, trial, metav1.FieldValidationStrict); err != nil {
		return change, err
	}
	change.Action, change.After = plan.Replace, change.Wanted
	return change, nil
}

// removeLive deletes the object that is to be replaced, and returns the change that is left.
func (c Client) removeLive(ctx context.Context, change plan.Change) (plan.Change, error) {
	old := []*manifest.Object{change.Live}
	if err := c.Delete(ctx, old); err != nil {
		return change, err
	}
	change.Live = nil
	return change, c.AwaitGone(ctx, old, serverTimeout+terminationGrace(old[0]))
}

// AwaitJobs waits for the Jobs that are to be replaced: one that is running is never deleted.
func (c Client) AwaitJobs(ctx context.Context, changes []plan.Change, timeout time.Duration, waiting func(manifest.Key)) error {
	for _, change := range changes {
		if change.Action != plan.Replace || !change.Is(manifest.Job) || manifest.Finished(change.Live) {
			continue
		}
		told := false
		err := wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, timeout, true, func(ctx context.Context) (bool, error) {
			busy, err := c.isRunning(ctx, change.Ref)
			if busy && !told {
				told = true
				waiting(change.Key)
			}
			return err == nil && !busy, err
		})
		if ctx.Err() == nil && wait.Interrupted(err) {
			return fmt.Errorf("%s has changed, but its last run has not finished after %s\n  "+
				"wait for it, or stop that run midway: %s", change.Key, timeout, c.Cluster.Kubectl(change.Namespace, "delete "+change.String()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isRunning reports whether a Job is making progress. A Job that is suspended, cannot start or keeps failing does not
// count: it may never finish, and would hold up the deploy that fixes it.
func (c Client) isRunning(ctx context.Context, ref manifest.Ref) (bool, error) {
	live, err := c.Get(ctx, ref)
	if err != nil || live == nil || manifest.Finished(live) {
		return false, err
	}
	job, err := manifest.As[batchv1.Job](live)
	if err != nil {
		return false, err
	}
	pods, err := c.Cluster.Core.Pods(ref.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(job.Spec.Selector)})
	if err != nil {
		return false, fmt.Errorf("listing the pods of %s: %w", ref.Key, err)
	}
	for _, pod := range pods.Items {
		statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
		if slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Running != nil }) {
			return true, nil
		}
	}
	betweenPods := job.Status.Succeeded > 0 && job.Status.Failed == 0
	return betweenPods && !ptr.Deref(job.Spec.Suspend, false), nil
}
