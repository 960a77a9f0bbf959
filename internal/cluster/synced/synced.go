// Package synced marks and finds the pods whose files `dev` has changed, so that a deploy can replace them.
package synced

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Pod is a marked pod, with the workload that it belongs to.
type Pod struct {
	*corev1.Pod
	Workload manifest.Key
}

// Mark labels a pod. It fails if another pod has taken the name since.
func Mark(ctx context.Context, core coreclient.PodsGetter, pod *corev1.Pod) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"labels":{%q:"1"}}}`, pod.UID, manifest.SyncedLabel)
	opts := metav1.PatchOptions{FieldManager: "shipit-dev"}
	_, err := core.Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, opts)
	return err
}

// List returns the marked pods of the workloads among objects. It leaves out pods that are being deleted.
func List(ctx context.Context, core coreclient.PodsGetter, objects []*manifest.Object) (synced []Pod, err error) {
	marked := map[string][]corev1.Pod{}
	for _, object := range objects {
		if !manifest.ReplacesPods(object) {
			continue
		}
		namespace, selector := object.GetNamespace(), manifest.PodSelector(object)
		if _, listed := marked[namespace]; !listed {
			list, err := core.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: manifest.SyncedLabel})
			if err != nil {
				return nil, fmt.Errorf("listing the pods in %s: %w", namespace, err)
			}
			marked[namespace] = list.Items
		}
		for _, pod := range marked[namespace] {
			if pod.DeletionTimestamp == nil && metav1.GetControllerOf(&pod) != nil && selector.Matches(labels.Set(pod.Labels)) {
				synced = append(synced, Pod{&pod, manifest.KeyOf(object)})
			}
		}
	}
	return synced, nil
}
