package pause

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

const pollInterval = 200 * time.Millisecond

// AwaitStopped waits until the workloads have no pod that runs or is terminating. A CronJob's run is left to finish.
func (c Client) AwaitStopped(ctx context.Context, workloads []manifest.Ref, timeout time.Duration) error {
	workloads = stoppable(workloads)
	var awaited error
	err := wait.PollUntilContextTimeout(ctx, pollInterval, timeout, true, func(context.Context) (bool, error) {
		live, err := c.Objects.Read(ctx, workloads)
		if err != nil {
			return false, err
		}
		pods, err := c.Objects.Pods(ctx, apply.Namespaces(workloads))
		if err != nil {
			return false, err
		}
		for _, ref := range workloads {
			workload := live[ref.Key]
			if workload == nil || !c.Objects.Owner.Owns(workload) {
				continue
			}
			if !manifest.IsStopped(workload) {
				return false, fmt.Errorf("%s was started again while it was being stopped\n"+
					"  pause what scales it, such as an operator or an autoscaler that is not in the manifests", ref.Key)
			}
			if awaited = stillRuns(workload, pods); awaited != nil {
				return false, nil
			}
		}
		return true, nil
	})
	if ctx.Err() == nil && wait.Interrupted(err) && awaited != nil {
		return fmt.Errorf("after %s, %w", timeout, awaited)
	}
	return err
}

// stillRuns says what is left of a stopped workload, or returns nil.
func stillRuns(workload *manifest.Object, pods []corev1.Pod) error {
	key := manifest.KeyOf(workload)
	if key.Is(manifest.CronJob) {
		if active, _, _ := unstructured.NestedSlice(workload.Object, "status", "active"); len(active) > 0 {
			return fmt.Errorf("a run of %s has not finished\n  wait for it, pass a longer --timeout, or delete its Job", key)
		}
		return nil
	}
	for _, pod := range pods {
		if ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed; !ended && plan.PodOf(&pod, workload) {
			return fmt.Errorf("pod/%s of %s has not ended\n  its node may be down, or it needs a longer --timeout", pod.Name, key)
		}
	}
	// Until its controller has seen the stop, it may still create a pod.
	observed, _, _ := unstructured.NestedInt64(workload.Object, "status", "observedGeneration")
	replicas, _, _ := unstructured.NestedInt64(workload.Object, "status", "replicas")
	if observed < workload.GetGeneration() || replicas > 0 {
		return fmt.Errorf("the controller of %s has not stopped it\n  check that kube-controller-manager runs", key)
	}
	return nil
}
