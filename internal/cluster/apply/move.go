package apply

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// TakeOverFrom makes another owner's objects the client's: those in refs, and its volumes. Only metadata changes.
func (c Client) TakeOverFrom(ctx context.Context, from manifest.Owner, refs []manifest.Ref) error {
	live, err := c.Read(ctx, refs)
	if err != nil {
		return err
	}
	volumes, err := c.volumesOf(ctx, from, refs)
	if err != nil {
		return err
	}
	for _, object := range live {
		volumes = append(volumes, object)
	}
	return kube.Each(ctx, volumes, func(ctx context.Context, _ int, object *manifest.Object) (err error) {
		if manifest.KeyOf(object).Shared() {
			err = c.renameManager(ctx, object, manifest.FieldManager+"-"+from.ID(), manifest.FieldManager+"-"+c.Owner.ID())
		} else if from.Owns(object) {
			err = c.Adopt(ctx, object)
		}
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}

// HasVolumes reports whether a claim or PersistentVolume has the owner's labels, as those do that `down` has kept.
func (c Client) HasVolumes(ctx context.Context, refs []manifest.Ref) (bool, error) {
	volumes, err := c.volumesOf(ctx, c.Owner, refs)
	return len(volumes) > 0, err
}

// volumesOf finds an owner's volumes by their labels, since volumes outlive the release records. Volumes that the user
// may not list keep their old owner.
func (c Client) volumesOf(ctx context.Context, owner manifest.Owner, refs []manifest.Ref) ([]*manifest.Object, error) {
	volumes, err := c.List(ctx, manifest.Volume.WithVersion("v1"), "", owner.Selector(""))
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	for _, namespace := range append(Namespaces(refs), owner.Namespace, "") {
		claims, err := c.List(ctx, manifest.Claim.WithVersion("v1"), namespace, owner.Selector(""))
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		volumes = append(volumes, claims...)
	}
	return volumes, nil
}

// renameManager lets a later apply remove the fields that the old manager has set.
func (c Client) renameManager(ctx context.Context, object *manifest.Object, from, to string) error {
	entries := object.GetManagedFields()
	named := func(name string) int {
		return slices.IndexFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == name })
	}
	i := named(from)
	if i < 0 || named(to) >= 0 {
		return nil
	}
	entries[i].Manager = to
	return c.merge(ctx, manifest.RefOf(object), sideManager, map[string]managersPatch{"metadata": {object.GetResourceVersion(), entries}})
}
