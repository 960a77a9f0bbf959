// Package pause stops an app's workloads and starts them again. What each was like is stored on the workload itself, in
// the write that stops it, so any later command can start it.
//
// A HorizontalPodAutoscaler needs no write: it leaves a workload with no replicas alone.
package pause

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// conflicts has many steps, since each write of a workload's status makes an attempt fail.
var conflicts = wait.Backoff{Steps: 200, Duration: retry.DefaultRetry.Duration, Jitter: 1}

// Client stops and starts the workloads of one app. The caller holds the app's lock. Its methods skip the objects that
// do not exist, that are another app's, or whose kind cannot be stopped.
type Client struct {
	Objects apply.Client
	// App has all of the app's objects, among which a workload's ScaledObject is looked for.
	App []manifest.Ref
}

// Stop scales the workloads to zero, takes DaemonSets off their nodes, and suspends CronJobs. It returns the workloads
// that it has changed, with an error too. AwaitStopped waits for their pods.
func (c Client) Stop(ctx context.Context, workloads []manifest.Ref, reason manifest.StopReason) ([]*manifest.Object, error) {
	stop := func(live *manifest.Object) *manifest.Object {
		if IsLent(live) {
			return manifest.Stopped(live, manifest.StoppedByUser)
		}
		return manifest.Stopped(live, reason)
	}
	if err := c.editScalers(ctx, workloads, stop); err != nil {
		return nil, err
	}
	return c.editAll(ctx, stoppable(workloads), stop)
}

// IsLent reports whether Lend has started the object, which may be nil, and nothing has stopped or started it since.
func IsLent(live *manifest.Object) bool {
	stop, _ := manifest.StopOf(live)
	return stop.Reason == manifest.Lent
}

// Lend is Start for the workloads that the user has stopped, and that are to be stopped again. The write that starts
// one also says so, for the next command if this one is killed. Their ScaledObjects stay paused.
func (c Client) Lend(ctx context.Context, workloads []manifest.Ref) ([]*manifest.Object, error) {
	return c.editAll(ctx, stoppable(workloads), manifest.StartedOnLoan)
}

// TakeBack stops those of the workloads that are lent, and returns them.
func (c Client) TakeBack(ctx context.Context, workloads []manifest.Ref) ([]*manifest.Object, error) {
	return c.editAll(ctx, stoppable(workloads), func(live *manifest.Object) *manifest.Object {
		if !IsLent(live) {
			return live
		}
		return manifest.Stopped(live, manifest.StoppedByUser)
	})
}

// Start undoes Stop for the workloads that were stopped for one of the reasons, or with none given for any reason.
// It returns the workloads that it has changed, with an error too, and does not wait for their pods.
func (c Client) Start(ctx context.Context, workloads []manifest.Ref, reasons ...manifest.StopReason) ([]*manifest.Object, error) {
	start := func(live *manifest.Object) *manifest.Object {
		if stop, _ := manifest.StopOf(live); len(reasons) > 0 && !slices.Contains(reasons, stop.Reason) {
			return live
		}
		return manifest.Started(live)
	}
	started, err := c.editAll(ctx, stoppable(workloads), start)
	return started, cmp.Or(err, c.editScalers(ctx, workloads, start))
}

// Scale sets a workload's replica count, and returns the workload. That is nil if there was nothing to write.
func (c Client) Scale(ctx context.Context, workload manifest.Ref, count int64) (*manifest.Object, error) {
	written, err := c.editAll(ctx, []manifest.Ref{workload}, func(live *manifest.Object) *manifest.Object {
		scaled := live.DeepCopy()
		_ = unstructured.SetNestedField(scaled.Object, count, "spec", "replicas") // A live workload has a spec.
		return scaled
	})
	return cmp.Or(written...), err
}

func stoppable(refs []manifest.Ref) []manifest.Ref {
	return slices.DeleteFunc(slices.Clone(refs), func(ref manifest.Ref) bool { return !ref.CanStop() })
}

// edit returns a changed copy of a live object, or the object itself.
type edit func(live *manifest.Object) *manifest.Object

// editScalers edits the app's ScaledObjects that target one of the workloads.
func (c Client) editScalers(ctx context.Context, workloads []manifest.Ref, change edit) error {
	scalers := slices.DeleteFunc(slices.Clone(c.App), func(ref manifest.Ref) bool { return !ref.Is(manifest.ScaledObject) })
	_, err := c.editAll(ctx, scalers, func(scaler *manifest.Object) *manifest.Object {
		if slices.ContainsFunc(workloads, func(ref manifest.Ref) bool { return manifest.ScalesWorkload(scaler, ref.Key) }) {
			return change(scaler)
		}
		return scaler
	})
	return err
}

// editAll tries every object, so that one refusal does not leave the others stopped.
func (c Client) editAll(ctx context.Context, refs []manifest.Ref, change edit) ([]*manifest.Object, error) {
	written, failures := make([]*manifest.Object, len(refs)), make([]error, len(refs))
	err := kube.Each(ctx, refs, func(ctx context.Context, i int, ref manifest.Ref) error {
		failures[i] = retry.RetryOnConflict(conflicts, func() (err error) {
			written[i], err = c.editOnce(ctx, ref, change)
			return err
		})
		return nil
	})
	return slices.DeleteFunc(written, func(o *manifest.Object) bool { return o == nil }), cmp.Or(append(failures, err)...)
}

// editOnce returns nil if there is nothing to write. It fails with a conflict if the object changes meanwhile, since
// the count that it stores could then be out of date.
func (c Client) editOnce(ctx context.Context, ref manifest.Ref, change edit) (*manifest.Object, error) {
	live, err := c.Objects.Get(ctx, ref)
	if err != nil || live == nil || !c.Objects.Owner.Owns(live) {
		return nil, err
	}
	if err := manifest.CheckStop(live); err != nil {
		return nil, err
	}
	patch, err := patchFor(live, change(live))
	if err != nil || patch == nil {
		return nil, err
	}
	resource, err := c.Objects.Cluster.Resource(ctx, live.GroupVersionKind(), ref.Namespace)
	if err != nil {
		return nil, err
	}
	options := metav1.PatchOptions{FieldManager: manifest.StopManager}
	written, err := resource.Patch(ctx, ref.Name, types.MergePatchType, patch, options)
	if err != nil {
		return nil, fmt.Errorf("updating %s: %w", ref.Key, err)
	}
	return written, nil
}

// patchFor returns a merge patch that has the live object's resourceVersion, or nil if the two are equal.
func patchFor(live, wanted *manifest.Object) ([]byte, error) {
	if equality.Semantic.DeepEqual(live, wanted) {
		return nil, nil
	}
	unversioned := live.DeepCopy()
	unstructured.RemoveNestedField(unversioned.Object, "metadata", "resourceVersion")
	before, err := unversioned.MarshalJSON()
	if err != nil {
		return nil, err
	}
	after, err := wanted.MarshalJSON()
	if err != nil {
		return nil, err
	}
	return jsonmergepatch.CreateThreeWayJSONMergePatch(before, after, before)
}
