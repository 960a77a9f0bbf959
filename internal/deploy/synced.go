package deploy

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/target"
)

// replacingSyncedPods calls wait, and replaces the pods that `dev` has changed: first those that serve
// nothing and so would fail the wait, then one at a time those that no rollout has replaced.
func (w clusterRollouts) replacingSyncedPods(ctx context.Context, objects []*manifest.Object, wait func() ([]rollout.Result, error)) ([]rollout.Result, error) {
	synced, unlisted := w.session.SyncedPods(ctx, objects)
	for _, pod := range synced {
		if !podstream.Ready(pod.Pod) && !w.newPods[pod.Workload] {
			if err := w.deleteSynced(ctx, pod); err != nil {
				return nil, err
			}
		}
	}
	results, err := wait()
	if err != nil || len(synced) == 0 && unlisted == nil {
		return results, err
	}
	left, err := w.session.SyncedPods(ctx, objects)
	if unlisted == nil { // a `dev` that still runs marks the new pods too
		left = slices.DeleteFunc(left, func(pod target.SyncedPod) bool {
			return !slices.ContainsFunc(synced, func(earlier target.SyncedPod) bool { return earlier.UID == pod.UID })
		})
	}
	for i := 0; i < len(left) && err == nil; i++ {
		if err = w.deleteSynced(ctx, left[i]); err == nil {
			results, err = wait()
		}
	}
	return results, err
}

func (w clusterRollouts) deleteSynced(ctx context.Context, pod target.SyncedPod) error {
	if err := kube.Fence(ctx); err != nil {
		return err
	}
	w.session.App.Console.Note(fmt.Sprintf("%s: replacing pod %s, which has synced files", pod.Workload, pod.Name))
	err := w.session.Cluster.Core.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("replacing pod %s, whose files differ from its image: %w", pod.Name, err)
	}
	return nil
}
