package apply

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// serverTimeout bounds the waits for the control plane, such as for a CRD to be served or a Job to be gone.
const serverTimeout = 30 * time.Second

// Apply writes the changes in dependency order. It returns the objects that it wrote, with an error too.
func (c Client) Apply(ctx context.Context, changes []plan.Change, cause string) (manifest.Set, error) {
	due := slices.DeleteFunc(slices.Clone(changes), func(change plan.Change) bool {
		return change.Prerequisite || (change.Action == plan.Keep && !change.Takeover().Needed())
	})
	written := manifest.Set{}
	for _, stage := range plan.Stages(due, func(c plan.Change) manifest.Key { return c.Key }) {
		objects, err := c.writeAll(ctx, stage, cause)
		maps.Copy(written, objects)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (c Client) writeAll(ctx context.Context, changes []plan.Change, cause string) (manifest.Set, error) {
	objects := make([]*manifest.Object, len(changes))
	err := kube.Each(ctx, changes, func(ctx context.Context, i int, change plan.Change) (err error) {
		objects[i], err = c.write(ctx, change, cause)
		return err
	})
	return manifest.SetOf(slices.DeleteFunc(objects, func(o *manifest.Object) bool { return o == nil })), cmp.Or(err, ctx.Err())
}

func (c Client) write(ctx context.Context, change plan.Change, cause string) (*manifest.Object, error) {
	if err := c.awaitReplaced(ctx, change); err != nil {
		return nil, fmt.Errorf("applying %s: %w", change.Key, err)
	}
	for began := time.Now(); ; {
		written, err := c.writeOnce(ctx, change, cause)
		if err == nil && change.SwitchesTraffic {
			c.awaitSwitch(ctx, written)
		}
		if err == nil || time.Since(began) >= retryTime(change, err) {
			return written, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// retryTime is how long a refused write is tried again. What an unchecked change depends on was applied
// a moment ago, and the API server may need a while to notice, or to reach a webhook's new pods.
func retryTime(change plan.Change, err error) time.Duration {
	switch {
	case change.Obstacle != nil && apierrors.IsInternalError(err):
		return serverTimeout
	case change.Unchecked:
		return 10 * time.Second
	}
	return 0
}

func (c Client) writeOnce(ctx context.Context, change plan.Change, cause string) (written *manifest.Object, err error) {
	if change.Action != plan.Replace && change.Live != nil {
		change, err = c.refresh(ctx, change)
	}
	if err == nil && change.Action == plan.Replace {
		change, err = c.removeLive(ctx, change)
	}
	if err != nil {
		return nil, fmt.Errorf("applying %s: %w", change.Key, err)
	}
	if written, err = c.send(ctx, change.Request(cause), nil); err != nil {
		return nil, c.refusal(change, err)
	}
	return written, nil
}

// refresh brings a change up to date just before its write. Hooks may have run for minutes since
// the check, and the replica count and the cause depend on what is live.
func (c Client) refresh(ctx context.Context, change plan.Change) (_ plan.Change, err error) {
	checked := change.Live
	change.Live, err = c.Get(ctx, change.Ref)
	if err != nil || change.Live == nil {
		return change, err
	}
	if !change.Takeover().Needed() && change.Obstacle == nil && change.Live.GetGeneration() == checked.GetGeneration() {
		return change, nil
	}
	if change.Live, err = c.takeOver(ctx, change); err != nil {
		return change, err
	}
	return c.check(ctx, change)
}

func (c Client) send(ctx context.Context, request *manifest.Object, dryRun []string) (*manifest.Object, error) {
	ref := manifest.RefOf(request)
	resource, err := c.Cluster.ResourceWithWarnings(ctx, ref.GroupVersionKind(), ref.Namespace, ref.String(), c.warn)
	if err != nil {
		return nil, err
	}
	body, err := request.MarshalJSON()
	if err != nil {
		return nil, err
	}
	options := metav1.PatchOptions{
		FieldManager:    manifest.FieldManager,
		Force:           ptr.To(true), // the manifest wins over other field managers, such as `kubectl annotate`
		FieldValidation: metav1.FieldValidationStrict,
		DryRun:          dryRun,
	}
	if ref.Shared() { // or two apps that declare it would drop each other's fields
		options.FieldManager += "-" + c.Owner.ID()
	}
	return resource.Patch(ctx, ref.Name, types.ApplyPatchType, body, options)
}

func (c Client) warn(text string) {
	if c.Warn != nil {
		c.Warn(text)
	}
}
