package prune

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// maxOwnerDepth ends a cycle of owner references.
const maxOwnerDepth = 8

// AwaitOrphanedPods waits for the pods that run one of the images and are about to be deleted with an
// owner, however far up that is: a CronJob, or a custom resource. A node removes no image that a pod runs.
func (p Pruner) AwaitOrphanedPods(ctx context.Context, namespaces, images []string, timeout time.Duration) error {
	match := func(pod *corev1.Pod) bool {
		runsImage := func(c corev1.Container) bool { return slices.Contains(images, c.Image) }
		return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), runsImage) && p.orphaned(ctx, pod)
	}
	return p.awaitPods(ctx, namespaces, match, timeout, func() {})
}

// orphaned reports whether the pod or one of its controllers is gone or being deleted. It is false if a controller
// cannot be read.
func (p Pruner) orphaned(ctx context.Context, pod *corev1.Pod) bool {
	var object metav1.Object = pod
	for range maxOwnerDepth {
		owner := metav1.GetControllerOfNoCopy(object)
		if object.GetDeletionTimestamp() != nil || owner == nil {
			break
		}
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
		live, err := p.Objects.Get(ctx, manifest.NewRef(kind, pod.Namespace, owner.Name))
		if err != nil {
			return false
		}
		if live == nil || live.GetUID() != owner.UID {
			return true
		}
		object = live
	}
	return object.GetDeletionTimestamp() != nil
}
