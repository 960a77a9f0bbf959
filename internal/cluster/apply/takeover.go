package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// takeoverAttempts is high because any other write to the object makes an attempt fail, and an attempt costs only two
// requests.
const takeoverAttempts = 200

// takeOver makes shipit the owner of the fields that the next apply must be able to remove, and returns
// the live object. It changes managedFields alone, which rolls nothing.
func (c Client) takeOver(ctx context.Context, change plan.Change) (*manifest.Object, error) {
	for attempt := 0; change.Takeover().Needed(); attempt++ {
		entries, err := change.Takeover().ManagedFields()
		if err != nil {
			return nil, fmt.Errorf("taking over its fields: %w", err)
		}
		patch := map[string]managersPatch{"metadata": {change.Live.GetResourceVersion(), entries}}
		patched, err := c.patch(ctx, change.Ref, patch, metav1.PatchOptions{FieldManager: sideManager})
		if err == nil {
			return patched, nil
		}
		if !apierrors.IsConflict(err) || attempt == takeoverAttempts {
			return nil, fmt.Errorf("taking over its fields: %w", err)
		}
		if change.Live, err = c.Get(ctx, change.Ref); err != nil {
			return nil, err
		}
	}
	return change.Live, nil
}

// preview gives the object as the takeover and the apply will leave it. It writes nothing.
func (c Client) preview(ctx context.Context, change plan.Change) (*manifest.Object, error) {
	request := change.Request("")
	merged, err := c.send(ctx, request, dryRun)
	takeover := manifest.NewTakeover(change.Live, request)
	// The cause of a refusal may be a field that the takeover removes.
	refused := apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
	if !takeover.Needed() || err != nil && !refused {
		return merged, err
	}
	if refused {
		merged = takeover.Merged()
	}
	pruned := takeover.Pruned(merged)
	if reflect.DeepEqual(pruned, merged) && !refused {
		return merged, nil
	}
	return c.dryRunUpdate(ctx, change, pruned)
}

// dryRunUpdate has the server default and validate a whole object. Unlike a PUT, a patch needs no
// further permission, and does not conflict with a controller's write.
func (c Client) dryRunUpdate(ctx context.Context, change plan.Change, object *manifest.Object) (*manifest.Object, error) {
	before, err := manifest.Declared(change.Live).MarshalJSON()
	if err != nil {
		return nil, err
	}
	after, err := manifest.Declared(object).MarshalJSON()
	if err != nil {
		return nil, err
	}
	patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(before, after, before)
	if err != nil {
		return nil, err
	}
	options := metav1.PatchOptions{DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict}
	return c.patch(ctx, change.Ref, json.RawMessage(patch), options)
}
