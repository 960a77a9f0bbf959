package apply

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// progressCounts are the fields of a workload's status that grow while its rollout gets on.
var progressCounts = []string{"readyReplicas", "updatedReplicas", "numberReady", "updatedNumberScheduled", "succeeded"}

// AwaitStall returns once none of the workloads has had a pod updated, pull an image or become ready for as long as
// patience, or ctx ends.
func (c Client) AwaitStall(ctx context.Context, workloads []manifest.Ref, patience time.Duration) {
	var last map[string]int64
	since := time.Now()
	_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) { // Only ctx can fail it.
		live, err := c.Read(ctx, workloads)
		counts := map[string]int64{}
		for key, workload := range live {
			for _, name := range progressCounts {
				counts[key.ID()+name], _, _ = unstructured.NestedInt64(workload.Object, "status", name)
			}
		}
		pods, _ := c.unreadyPods(ctx, slices.Collect(maps.Values(live))) // The rollout's own wait reports that error.
		pulling := slices.ContainsFunc(pods, func(pod *manifest.Object) bool { return c.isPulling(ctx, pod) })
		if err != nil || pulling || !maps.Equal(counts, last) { // What cannot be read is not known to have stalled.
			last, since = counts, time.Now()
		}
		return time.Since(since) >= patience, nil
	})
}

// LackImages reports whether the workloads have pods that are not ready, and each of those still lacks an image.
// No hook would help such pods. It is false if the pods cannot be listed.
func (c Client) LackImages(ctx context.Context, workloads []*manifest.Object) bool {
	pods, err := c.unreadyPods(ctx, workloads)
	return err == nil && len(pods) > 0 && !slices.ContainsFunc(pods, func(pod *manifest.Object) bool {
		return !anyContainer(pod, func(s corev1.ContainerStatus) bool {
			return s.State.Waiting != nil && strings.Contains(s.State.Waiting.Reason, "Image")
		}) && !c.isPulling(ctx, pod)
	})
}

// isPulling reports whether the kubelet is pulling an image for a pod. Only events say so: its status is the same
// while it waits for a volume or an init container.
func (c Client) isPulling(ctx context.Context, pod *manifest.Object) bool {
	events := sync.OnceValue(func() []corev1.Event {
		selector := "reason=Pulling,involvedObject.uid=" + string(pod.GetUID())
		list, err := c.Cluster.Core.Events(pod.GetNamespace()).List(ctx, metav1.ListOptions{FieldSelector: selector})
		if err != nil {
			return nil // Listing events is an optional right.
		}
		return list.Items
	})
	return anyContainer(pod, func(s corev1.ContainerStatus) bool {
		waiting := s.State.Waiting
		return waiting != nil && (waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing") &&
			slices.ContainsFunc(events(), func(e corev1.Event) bool {
				return strings.HasSuffix(e.InvolvedObject.FieldPath, "{"+s.Name+"}")
			})
	})
}

// RestartBlocked deletes those of the workloads' pods that are not ready, and that have crashed or run no container.
// Their controllers replace them at once, whereas the kubelet would wait for minutes before it tried again.
func (c Client) RestartBlocked(ctx context.Context, workloads []*manifest.Object) error {
	pods, err := c.unreadyPods(ctx, workloads)
	if err != nil {
		return err
	}
	return c.Delete(ctx, slices.DeleteFunc(pods, func(pod *manifest.Object) bool {
		return !anyContainer(pod, func(s corev1.ContainerStatus) bool { return s.RestartCount > 0 }) &&
			anyContainer(pod, func(s corev1.ContainerStatus) bool { return s.State.Running != nil })
	}))
}

// unreadyPods lists the pods of the Deployments, StatefulSets and DaemonSets among the workloads that are not ready.
func (c Client) unreadyPods(ctx context.Context, workloads []*manifest.Object) (unready []*manifest.Object, err error) {
	for _, workload := range workloads {
		selector := manifest.PodSelector(workload)
		if selector == nil || !manifest.KeyOf(workload).HasRevisions() {
			continue
		}
		pods, err := c.List(ctx, manifest.Pod.WithVersion("v1"), workload.GetNamespace(), selector.String())
		if err != nil {
			return nil, fmt.Errorf("looking at the pods of %s: %w", manifest.KeyOf(workload), err)
		}
		for _, object := range pods {
			pod, err := manifest.As[corev1.Pod](object)
			// A hook's pod may have the workload's labels and a name like it, but never restarts.
			replica := err == nil && plan.PodOf(pod, workload) && pod.Spec.RestartPolicy == corev1.RestartPolicyAlways
			if replica && pod.DeletionTimestamp == nil && !manifest.HasCondition(object, "Ready") {
				unready = append(unready, object)
			}
		}
	}
	return unready, nil
}

func anyContainer(object *manifest.Object, match func(corev1.ContainerStatus) bool) bool {
	pod, _ := manifest.As[corev1.Pod](object) // unreadyPods has converted it before.
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), match)
}
