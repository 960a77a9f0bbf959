package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

var dryRun = []string{metav1.DryRunAll}

// Check returns the changes with the actions that a server-side dry run gives them. It writes nothing.
func (c Client) Check(ctx context.Context, p plan.Plan) ([]plan.Change, error) {
	changes := p.Changes
	checked, failures := slices.Clone(changes), make([]error, len(changes))
	err := kube.Each(ctx, changes, func(ctx context.Context, i int, change plan.Change) error {
		if change.Action == "" {
			checked[i], failures[i] = c.check(ctx, change)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return c.judgeRefusals(ctx, p.WithChanges(checked), failures)
}

// check dry-runs one change. It returns the change with an error too, since it may have read a newer live object.
func (c Client) check(ctx context.Context, change plan.Change) (plan.Change, error) {
	change.Rolls = nil
	if change.Retry {
		return c.checkReplacement(ctx, change)
	}
	checked, err := c.checkUpdate(ctx, change)
	if change.Is(manifest.Pod) {
		return c.checkPod(ctx, checked, err)
	}
	return checked, err
}

func (c Client) checkUpdate(ctx context.Context, change plan.Change) (plan.Change, error) {
	for attempt := 0; ; attempt++ {
		after, err := c.preview(ctx, change)
		if immutableJob(change, err) {
			return c.checkReplacement(ctx, change)
		}
		if err != nil {
			return change, err
		}
		// The difference may come from another writer's change since the object was read, so read it again, at most
		// twice.
		if checked := change.WithDryRun(after); checked.Action != plan.Configure || after.GetResourceVersion() == change.Live.GetResourceVersion() || attempt == 2 {
			return checked, nil
		}
		if change.Live, err = c.Get(ctx, change.Ref); err != nil {
			return change, err
		}
	}
}

func (c Client) dryRunCreate(ctx context.Context, object *manifest.Object, validation string) error {
	resource, err := c.resource(ctx, manifest.RefOf(object))
	if err == nil {
		_, err = resource.Create(ctx, object, metav1.CreateOptions{DryRun: dryRun, FieldValidation: validation})
	}
	return err
}

// awaitsAnother reports whether a refusal is only due to another object of this deploy that has not been applied yet.
func (c Client) awaitsAnother(change plan.Change, all []plan.Change, err error) bool {
	return slices.ContainsFunc(all, func(other plan.Change) bool {
		switch {
		case other.Key == change.Key || other.Action == plan.Keep || other.Action == "":
			return false
		case other.Is(manifest.CRD) && !other.Prerequisite:
			return definedKind(other.Wanted) == change.GroupKind()
		default:
			missing := apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
			return other.Live == nil && missing && (strings.Contains(err.Error(), fmt.Sprintf("%q not found", other.Name)) ||
				strings.Contains(err.Error(), "no "+other.Kind+" with name "+other.Name))
		}
	}) || (apierrors.IsNotFound(err) && strings.Contains(err.Error(), fmt.Sprintf("namespaces %q not found", c.Owner.Namespace)))
}
