package target

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// SyncedPod is a pod whose files `dev` has changed.
type SyncedPod struct {
	*corev1.Pod
	Workload manifest.Key
}

// ReplacesPods reports whether an object is a workload that makes a new pod for each one that is deleted.
func ReplacesPods(object *manifest.Object) bool {
	key := manifest.KeyOf(object)
	return key.RunsPods() && !key.Is(manifest.Pod, manifest.Job, manifest.CronJob) && manifest.PodSelector(object) != nil
}

// SyncedPods lists the marked pods of the workloads among objects, but for those that are being deleted.
func (s *Session) SyncedPods(ctx context.Context, objects []*manifest.Object) (synced []SyncedPod, err error) {
	marked := map[string][]corev1.Pod{}
	for _, object := range objects {
		if !ReplacesPods(object) {
			continue
		}
		namespace := object.GetNamespace()
		if _, listed := marked[namespace]; !listed {
			list, err := s.Cluster.Core.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: manifest.SyncedLabel})
			if err != nil {
				return nil, fmt.Errorf("listing the pods in %s: %w", namespace, err)
			}
			marked[namespace] = list.Items
		}
		for i, pod := range marked[namespace] {
			if pod.DeletionTimestamp == nil && metav1.GetControllerOf(&pod) != nil && manifest.PodSelector(object).Matches(labels.Set(pod.Labels)) {
				synced = append(synced, SyncedPod{&marked[namespace][i], manifest.KeyOf(object)})
			}
		}
	}
	return synced, nil
}
