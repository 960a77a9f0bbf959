package prune

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

const podPollInterval = 250 * time.Millisecond

// DeleteInPhases is Delete for `down`, which may also delete custom resources that have finalizers.
func (p Pruner) DeleteInPhases(ctx context.Context, decisions plan.Decisions, timeout time.Duration) error {
	first, finalized, last := decisions.Phases()
	if err := p.Delete(ctx, first); err != nil || len(last) == 0 {
		return err
	}
	if err := p.Objects.AwaitGone(ctx, finalized.Objects(), timeout); err != nil {
		return err
	}
	return p.Delete(ctx, last)
}

// AwaitGone waits until deleted objects and their pods are gone: only then can their images be
// removed, or the next `up` create them again. It calls waiting once if there are pods to wait for.
func (p Pruner) AwaitGone(ctx context.Context, objects []*manifest.Object, timeout time.Duration, waiting func()) error {
	workloads := slices.DeleteFunc(slices.Clone(objects), func(o *manifest.Object) bool { return !manifest.KeyOf(o).RunsPods() })
	isTheirs := func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(workloads, func(workload *manifest.Object) bool { return plan.PodOf(pod, workload) })
	}
	if err := p.awaitPods(ctx, apply.Namespaces(manifest.RefsOf(workloads)), isTheirs, timeout, waiting); err != nil {
		return err
	}
	return p.Objects.AwaitGone(ctx, objects, timeout)
}

// awaitPods waits until no pod in the namespaces matches.
func (p Pruner) awaitPods(ctx context.Context, namespaces []string, match func(*corev1.Pod) bool, timeout time.Duration, waiting func()) error {
	var left string
	err := wait.PollUntilContextTimeout(ctx, podPollInterval, timeout, true, func(ctx context.Context) (bool, error) {
		pods, err := p.Objects.Pods(ctx, namespaces)
		for _, pod := range pods {
			if match(&pod) {
				if left == "" {
					waiting()
				}
				left = pod.Name
				return false, nil
			}
		}
		return err == nil, err
	})
	if ctx.Err() == nil && wait.Interrupted(err) {
		return fmt.Errorf("pod/%s is still terminating after %s\n  its node may be down; run the command again once it is gone", left, timeout)
	}
	return err
}
