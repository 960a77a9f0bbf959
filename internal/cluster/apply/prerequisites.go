package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// CreatePrerequisites creates the missing namespaces and CRDs, without which the other objects cannot be dry-run.
// On a first deploy that includes the namespace which was created without labels, to hold the lock: its labels may set policies.
func (c Client) CreatePrerequisites(ctx context.Context, p plan.Plan) (manifest.Set, error) {
	first := len(p.Facts.History) == 0
	missing := slices.DeleteFunc(slices.Clone(p.Changes), func(change plan.Change) bool {
		return !change.Shared() || (change.Live != nil && (!first || !c.createdForLock(change)))
	})
	if slices.ContainsFunc(missing, func(change plan.Change) bool { return change.Live == nil }) {
		// Check the other objects first: the new namespaces and CRDs would stay if the deploy were then refused.
		if err := c.checkAhead(ctx, p); err != nil {
			return nil, err
		}
	}
	created, err := c.writeAll(ctx, missing, "")
	if err != nil {
		return nil, err
	}
	return created, kube.Each(ctx, missing, func(ctx context.Context, _ int, change plan.Change) error {
		if change.Is(manifest.CRD) {
			return c.awaitServed(ctx, change)
		}
		return nil
	})
}

func (c Client) createdForLock(change plan.Change) bool {
	entries := change.Live.GetManagedFields()
	return change.Is(manifest.Namespace) && change.Name == c.Owner.Namespace && len(entries) == 1 && entries[0].Manager == manifest.FieldManager
}

func (c Client) awaitServed(ctx context.Context, crd plan.Change) error {
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, serverTimeout, true, func(ctx context.Context) (bool, error) {
		_, err := c.Cluster.AnyVersion(ctx, definedKind(crd.Wanted))
		if errors.Is(err, kube.ErrUnknownKind) {
			return false, nil
		}
		return err == nil, err
	})
	if err != nil {
		return fmt.Errorf("waiting for the cluster to serve %s: %w", crd.Key, err)
	}
	return nil
}
