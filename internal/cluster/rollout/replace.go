package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
)

const (
	// slowStart is how long an old pod with nothing visibly wrong gets to become ready.
	slowStart = 10 * time.Second
	// maxDeletions limits how often a StatefulSet's pod is deleted if it keeps coming back with the old template.
	maxDeletions = 2
)

// deleteBlockingPod deletes the old pod that a StatefulSet waits for. The rollout would replace it anyway.
func (w *waiter) deleteBlockingPod(ctx context.Context, v *assessment) {
	pod := v.blocker
	if pod == nil {
		return
	}
	if w.blocked[pod.UID].IsZero() {
		w.blocked[pod.UID] = w.seen.now
	}
	p := inspect(pod, nil)
	name := pod.Namespace + "/" + pod.Name
	if wait := w.seen.now.Sub(w.blocked[pod.UID]); wait < 0 || p == nil && wait < slowStart || w.deletions[name] >= maxDeletions {
		return
	}
	w.deletions[name]++
	w.blocked[pod.UID] = w.seen.now.Add(shortGrace) // do not delete the pod again before the watch shows it terminating
	if err := w.cluster.deletePod(ctx, pod); err != nil {
		w.opts.Report.Warn(fmt.Sprintf("%s: deleting pod %s, which blocks the rollout: %v", v.target, pod.Name, err))
		return
	}
	w.opts.Report.Note(fmt.Sprintf("%s: deleted pod %s of an earlier revision, which was not ready and blocked the rollout", v.target, pod.Name))
}

// replaceOutdatedPod deletes the next outdated pod of a ReplicaSet, so that its controller creates a new one.
func (w *waiter) replaceOutdatedPod(ctx context.Context, v *assessment) *problem {
	if slices.ContainsFunc(v.outdated, func(pod *corev1.Pod) bool { return w.deleted[pod.UID] }) {
		return nil // the watch has not shown the last deletion yet
	}
	pod := nextToReplace(v, w.seen.now)
	if pod == nil {
		return nil
	}
	if w.deletions[string(v.creator)] > int(v.wanted)+maxDeletions {
		return &problem{pod: pod, reason: "its new pods differ from its template in their images or annotations, so replacing them does not help",
			advice: "exempt it from the webhook or policy that changes them, or make it a Deployment; webhooks are listed by " + rewriters}
	}
	switch err := w.cluster.deletePod(ctx, pod); {
	case apierrors.IsForbidden(err):
		return &problem{pod: pod, reason: "its outdated pod " + pod.Name + " cannot be replaced: " + err.Error(),
			advice: "allow this user to delete pods, or make it a Deployment"}
	case err == nil:
		w.deleted[pod.UID] = true
		w.deletions[string(v.creator)]++
		w.opts.Report.Note(fmt.Sprintf("%s: replacing pod %s, which runs an earlier template", v.target, pod.Name))
	}
	return nil // any other error is retried
}

// nextToReplace picks an outdated pod that serves nothing, or else any one if all the other pods are
// available. So a bad template costs one working pod at most.
func nextToReplace(v *assessment, now time.Time) *corev1.Pod {
	if len(v.outdated) == 0 || len(v.pods)+len(v.outdated) > int(v.wanted) {
		return nil // the controller is still scaling down
	}
	if i := slices.IndexFunc(v.outdated, func(pod *corev1.Pod) bool { return !podstream.Ready(pod) }); i >= 0 {
		return v.outdated[i]
	}
	if len(v.pods)+len(v.outdated) < int(v.wanted) || int(v.ready) < len(v.pods) || !v.available || v.held || len(v.problems) > 0 || v.freesCapacity(now) && v.minReadySeconds > 0 {
		return nil
	}
	return v.outdated[0]
}

func (c *cluster) deletePod(ctx context.Context, pod *corev1.Pod) error {
	return c.core.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
}
