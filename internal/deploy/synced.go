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
	"github.com/shipit-k8s/shipit/internal/cluster/synced"
)

// replacingSyncedPods calls wait, and replaces the pods whose files `dev` has changed. Those that are not ready
// go first, since they would fail the wait. Those that no rollout has replaced go afterwards, one at a time.
func (w clusterRollouts) replacingSyncedPods(ctx context.Context, objects []*manifest.Object, wait func() ([]rollout.Result, error)) ([]rollout.Result, error) {
	core := w.session.Cluster.Core
	before, listErr := synced.List(ctx, core, objects)
	for _, pod := range before {
		if !podstream.Ready(pod.Pod) && !w.newPods[pod.Workload] {
			if err := w.deleteSynced(ctx, pod); err != nil {
				return nil, err
			}
		}
	}
	results, err := wait()
	if err != nil || len(before) == 0 && listErr == nil {
		return results, err
	}
	left, err := synced.List(ctx, core, objects)
	if listErr == nil { // a `dev` that still runs may mark the new pods too, and those are left alone
		left = slices.DeleteFunc(left, func(pod synced.Pod) bool {
			return !slices.ContainsFunc(before, func(earlier synced.Pod) bool { return earlier.UID == pod.UID })
		})
	}
	for i := 0; i < len(left) && err == nil; i++ {
		if err = w.deleteSynced(ctx, left[i]); err == nil {
			results, err = wait()
		}
	}
	return results, err
}

func (w clusterRollouts) deleteSynced(ctx context.Context, pod synced.Pod) error {
	if err := kube.Fence(ctx); err != nil {
		return err
	}
	w.session.App.Console.Note(fmt.Sprintf("%s: replacing pod %s, which has synced files", pod.Workload, pod.Name))
	thisPod := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	err := w.session.Cluster.Core.Pods(pod.Namespace).Delete(ctx, pod.Name, thisPod)
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("replacing pod %s, whose files differ from its image: %w", pod.Name, err)
	}
	return nil
}
