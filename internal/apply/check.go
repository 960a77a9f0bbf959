package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/kube"
	"github.com/shipit-k8s/shipit/internal/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

var dryRun = []string{metav1.DryRunAll}

// Check judges every change by a server-side dry run. With readOnly it writes nothing at all;
// without, it may hand an object's fields from kubectl to shipit when the dry run needs that.
func (c Client) Check(ctx context.Context, changes []*plan.Change, readOnly bool) error {
	failures := make([]error, len(changes))
	err := kube.Each(ctx, changes, func(ctx context.Context, i int, change *plan.Change) error {
		if change.Action == "" {
			failures[i] = c.check(ctx, change, readOnly)
		}
		return nil
	})
	if err != nil {
		return err
	}
	var refused []error
	for i, change := range changes {
		switch err := failures[i]; {
		case err == nil:
		case ctx.Err() != nil:
			return ctx.Err()
		case c.awaitsAnother(change, changes, err), readOnly && inheritedClash(change, err):
			change.Judge(change.Request(""))
			change.Unchecked = true
		default:
			refused = append(refused, refusal(change, err))
		}
	}
	return errors.Join(refused...)
}

func (c Client) check(ctx context.Context, change *plan.Change, readOnly bool) error {
	change.Rolls = nil
	for attempt := 0; ; attempt++ {
		after, err := c.preview(ctx, change)
		if inheritedClash(change, err) && !readOnly && !immutableJob(change, err) {
			if err = c.takeOver(ctx, change); err == nil {
				after, err = c.preview(ctx, change)
			}
		}
		if immutableJob(change, err) {
			return c.checkReplacement(ctx, change)
		}
		if err != nil {
			return err
		}
		change.Judge(after)
		// A difference may be someone's write since the read. Look again, but not for ever.
		if change.Action != plan.Configure || after.GetResourceVersion() == change.Live.GetResourceVersion() || attempt == 2 {
			return nil
		}
		if change.Live, err = c.get(ctx, change.Ref); err != nil {
			return err
		}
		change.Rolls = nil
	}
}

// preview is the object as the takeover and the apply will leave it.
func (c Client) preview(ctx context.Context, change *plan.Change) (*manifest.Object, error) {
	after, err := c.send(ctx, change.Request(""), dryRun)
	if err != nil || !manifest.NeedsTakeover(change.Live) {
		return after, err
	}
	resource, err := c.resource(ctx, change.Ref)
	if err != nil {
		return nil, err
	}
	// A second dry run fills in the defaults that kubectl happened to own.
	trimmed := after.DeepCopy()
	manifest.DropInherited(trimmed)
	if defaulted, err := resource.Update(ctx, trimmed, metav1.UpdateOptions{DryRun: dryRun}); err == nil {
		return defaulted, nil
	}
	return after, nil // only the preview is the poorer: the change is judged again after the takeover
}

// inheritedClash reports a refusal that may come from fields which kubectl left, and the takeover drops.
func inheritedClash(change *plan.Change, err error) bool {
	return apierrors.IsInvalid(err) && manifest.NeedsTakeover(change.Live) && !strings.Contains(err.Error(), "immutable")
}

func immutableJob(change *plan.Change, err error) bool {
	return change.Is(manifest.Job) && change.Live != nil && apierrors.IsInvalid(err) && strings.Contains(err.Error(), "field is immutable")
}

func (c Client) checkReplacement(ctx context.Context, change *plan.Change) error {
	resource, err := c.resource(ctx, change.Ref)
	if err != nil {
		return err
	}
	trial := change.Wanted.DeepCopy()
	trial.SetName("")
	trial.SetGenerateName("shipit-dry-run-")
	if _, err := resource.Create(ctx, trial, metav1.CreateOptions{DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict}); err != nil {
		return err
	}
	change.Action, change.After = plan.Replace, change.Wanted
	return nil
}

// awaitsAnother reports a refusal that is due to another object of this deploy not being applied yet.
func (c Client) awaitsAnother(change *plan.Change, all []*plan.Change, err error) bool {
	return slices.ContainsFunc(all, func(other *plan.Change) bool {
		switch {
		case other == change || other.Action == plan.Keep || other.Action == "":
			return false
		case other.Is(manifest.CRD) && !other.Written:
			return definedKind(other.Wanted) == change.GroupKind()
		default:
			missing := apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
			return other.Live == nil && missing && (strings.Contains(err.Error(), fmt.Sprintf("%q not found", other.Name)) ||
				strings.Contains(err.Error(), "no "+other.Kind+" with name "+other.Name))
		}
	}) || (apierrors.IsNotFound(err) && strings.Contains(err.Error(), fmt.Sprintf("namespaces %q not found", c.Owner.Namespace)))
}

// refusal words the server's answer. Its text for an immutable field quotes the whole field.
func refusal(change *plan.Change, err error) error {
	var status apierrors.APIStatus
	if !apierrors.IsInvalid(err) || !errors.As(err, &status) || status.Status().Details == nil || len(status.Status().Details.Causes) == 0 {
		return fmt.Errorf("the cluster refuses %s: %w", change.Key, err)
	}
	var text strings.Builder
	advice := ""
	for _, cause := range status.Status().Details.Causes {
		message := cause.Message
		if strings.Contains(message, "immutable") || strings.Contains(message, "may not change") || strings.Contains(message, "updates to statefulset spec") {
			advice = fmt.Sprintf("\n  change it back, or delete the object first: kubectl -n %s delete %s", change.Namespace, change.Key)
			if strings.HasSuffix(message, "field is immutable") {
				message = "cannot be changed (field is immutable)"
			}
		}
		fmt.Fprintf(&text, "\n  %s: %s", cause.Field, message)
	}
	return fmt.Errorf("the cluster refuses %s:%s%s", change.Key, text.String(), advice)
}
