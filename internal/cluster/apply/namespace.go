package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// CreateNamespace creates the owner's namespace. It is an error if that exists.
func (c Client) CreateNamespace(ctx context.Context) error { return c.createNamespace(ctx, nil) }

func (c Client) createNamespace(ctx context.Context, dryRun []string) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.Owner.Namespace}}
	_, err := c.Cluster.Core.Namespaces().Create(ctx, namespace, metav1.CreateOptions{FieldManager: manifest.FieldManager, DryRun: dryRun})
	if err != nil {
		return fmt.Errorf("creating namespace %s: %w", c.Owner.Namespace, err)
	}
	return nil
}

// CheckWithoutNamespace makes the checks that are possible while the owner's namespace does not exist. It writes nothing.
func (c Client) CheckWithoutNamespace(ctx context.Context, p plan.Plan) error {
	if err := c.createNamespace(ctx, dryRun); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	return c.checkAhead(ctx, p, c.Owner.Namespace)
}

// checkAhead finds the refusals that do not depend on the namespaces and CRDs that have yet to be
// created: those among the changes, and the namespaces in missing.
func (c Client) checkAhead(ctx context.Context, p plan.Plan, missing ...string) error {
	checked, err := c.Check(ctx, p)
	if err != nil {
		return err
	}
	// What admission adds to a Pod depends on its namespace, and a CRD of this deploy may bring a new schema.
	skipped := []schema.GroupKind{manifest.Pod}
	for _, change := range p.Changes {
		if change.Is(manifest.Namespace) && change.Live == nil {
			missing = append(slices.Clip(missing), change.Name)
		} else if change.Is(manifest.CRD) {
			skipped = append(skipped, definedKind(change.Wanted))
		}
	}
	refused := make([]error, len(checked))
	err = kube.Each(ctx, checked, func(ctx context.Context, i int, change plan.Change) error {
		if slices.Contains(missing, change.Namespace) && !change.Is(skipped...) {
			refused[i] = c.validate(ctx, change)
		}
		return nil
	})
	return errors.Join(append(refused, err)...)
}

// validate dry-runs the object in the default namespace, since the API server validates none in a missing one.
// Only invalid fields count: any other refusal may be due to that namespace's policies, or to the user's rights there.
func (c Client) validate(ctx context.Context, change plan.Change) error {
	trial := change.Wanted.DeepCopy()
	trial.SetNamespace(metav1.NamespaceDefault)
	err := c.dryRunCreate(ctx, trial, metav1.FieldValidationWarn)
	invalid := slices.ContainsFunc(causesOf(err), func(cause metav1.StatusCause) bool { return cause.Field != "" })
	// A node port may be held by a Service that this deploy replaces.
	if !invalid || strings.Contains(err.Error(), "admission webhook") || strings.Contains(err.Error(), "already allocated") {
		return nil
	}
	return c.refusal(change, err)
}

// NamespaceTerminating reports whether the owner's namespace is being deleted, or is gone. It is false if that cannot
// be told, as for a user who may not read namespaces.
func (c Client) NamespaceTerminating(ctx context.Context) bool {
	namespace, err := c.Cluster.Core.Namespaces().Get(ctx, c.Owner.Namespace, metav1.GetOptions{})
	return apierrors.IsNotFound(err) || (err == nil && namespace.DeletionTimestamp != nil)
}
