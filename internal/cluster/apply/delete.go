package apply

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// Delete removes the objects, in the reverse of the order in which they are applied. It matches UIDs, so
// a newer object of the same name stays.
func (c Client) Delete(ctx context.Context, objects []*manifest.Object) error {
	return c.DeleteOrphaning(ctx, objects, nil)
}

// DeleteOrphaning is Delete, but the garbage collector leaves whatever the objects in orphan own.
func (c Client) DeleteOrphaning(ctx context.Context, objects []*manifest.Object, orphan map[types.UID]bool) error {
	for _, stage := range slices.Backward(plan.Stages(objects, manifest.KeyOf)) {
		err := kube.Each(ctx, stage, func(ctx context.Context, _ int, object *manifest.Object) error {
			policy := metav1.DeletePropagationBackground // by default, a Job would orphan its pods
			if orphan[object.GetUID()] {
				policy = metav1.DeletePropagationOrphan
			}
			return c.delete(ctx, object, metav1.DeleteOptions{PropagationPolicy: &policy})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// CheckDelete dry-runs the deletion of an object.
func (c Client) CheckDelete(ctx context.Context, object *manifest.Object) error {
	return c.delete(ctx, object, metav1.DeleteOptions{DryRun: dryRun})
}

func (c Client) delete(ctx context.Context, object *manifest.Object, options metav1.DeleteOptions) error {
	options.Preconditions = metav1.NewUIDPreconditions(string(object.GetUID()))
	resource, err := c.resource(ctx, manifest.RefOf(object))
	if err == nil {
		err = resource.Delete(ctx, object.GetName(), options)
	}
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("deleting %s: %w", manifest.KeyOf(object), err)
	}
	return nil
}

// AwaitGone waits until no object has the UID of one of these.
func (c Client) AwaitGone(ctx context.Context, objects []*manifest.Object, timeout time.Duration) error {
	err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, timeout, true, func(ctx context.Context) (bool, error) {
		for ; len(objects) > 0; objects = objects[1:] {
			live, err := c.Get(ctx, manifest.RefOf(objects[0]))
			if err != nil || (live != nil && live.GetUID() == objects[0].GetUID()) {
				return false, err
			}
		}
		return true, nil
	})
	if ctx.Err() == nil && wait.Interrupted(err) {
		return fmt.Errorf("%s is still being deleted after %s\n  check its finalizers, and whether its node is down; then run the command again", manifest.KeyOf(objects[0]), timeout)
	}
	return err
}

// Pods lists the pods of the namespaces.
func (c Client) Pods(ctx context.Context, namespaces []string) (pods []corev1.Pod, err error) {
	for _, namespace := range namespaces {
		list, err := c.Cluster.Core.Pods(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("listing the pods of namespace %s: %w", namespace, err)
		}
		pods = append(pods, list.Items...)
	}
	return pods, nil
}
