package prune

import (
	"context"
	"regexp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// replicaClaims picks the claims that the owner's StatefulSets have made, also for replicas that were
// scaled away, and that have no app's labels yet.
func replicaClaims(objects, claims []*manifest.Object, owner manifest.Owner) (found []*manifest.Object) {
	for _, object := range objects {
		if !manifest.KeyOf(object).Is(manifest.StatefulSet) || !owner.Owns(object) {
			continue
		}
		set, err := manifest.As[appsv1.StatefulSet](object)
		if err != nil {
			continue
		}
		for _, template := range set.Spec.VolumeClaimTemplates {
			name := claimNames(set, template.Name)
			for _, claim := range claims {
				if _, marked := manifest.OwnerOf(claim.GetLabels()); !marked && claim.GetNamespace() == set.Namespace && name.MatchString(claim.GetName()) {
					found = append(found, claim)
				}
			}
		}
	}
	return found
}

// claimNames matches the names of the claims that a StatefulSet makes from one template.
func claimNames(set *appsv1.StatefulSet, template string) *regexp.Regexp {
	return regexp.MustCompile("^" + regexp.QuoteMeta(template+"-"+set.Name) + `-\d+$`)
}

// ClaimsOf lists the claims that a StatefulSet has made. Any other object has none.
func (p Pruner) ClaimsOf(ctx context.Context, object *manifest.Object) ([]*manifest.Object, error) {
	if !plan.MakesClaims(object) {
		return nil, nil
	}
	set, err := manifest.As[appsv1.StatefulSet](object)
	if err != nil {
		return nil, err
	}
	claims, err := p.Objects.List(ctx, manifest.Claim.WithVersion("v1"), set.Namespace, "")
	return slices.DeleteFunc(claims, func(claim *manifest.Object) bool {
		return !slices.ContainsFunc(set.Spec.VolumeClaimTemplates, func(template corev1.PersistentVolumeClaim) bool {
			return claimNames(set, template.Name).MatchString(claim.GetName())
		})
	}), err
}

// mayLabelClaims asks with a dry run. Rights are checked before the claim is looked up, so it need not exist.
func (p Pruner) mayLabelClaims(ctx context.Context, namespace string) bool {
	options := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
	_, err := p.Objects.Cluster.Core.PersistentVolumeClaims(namespace).Patch(ctx, "shipit-dry-run", types.MergePatchType, []byte("{}"), options)
	return !apierrors.IsForbidden(err)
}

// labelClaims labels the claims of StatefulSets that are about to be deleted, so that `down --volumes` finds them later.
func (p Pruner) labelClaims(ctx context.Context, objects []*manifest.Object) error {
	sets := slices.DeleteFunc(slices.Clone(objects), func(o *manifest.Object) bool { return !plan.MakesClaims(o) })
	for _, namespace := range apply.Namespaces(manifest.RefsOf(sets)) {
		claims, err := p.Objects.List(ctx, manifest.Claim.WithVersion("v1"), namespace, "")
		if err != nil {
			return err
		}
		for _, claim := range replicaClaims(sets, claims, p.Objects.Owner) {
			if err := p.Objects.Adopt(ctx, claim); err != nil {
				return err
			}
		}
	}
	return nil
}
