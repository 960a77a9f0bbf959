package hook

import (
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// replicaClaims are the claims of a StatefulSet's only replica, by the names of their volumes. A hook that stops the
// StatefulSet mounts them in that replica's place. There are none for any other hook.
func replicaClaims(workload *manifest.Object, hook config.Hook) map[string]corev1.PersistentVolumeClaim {
	if !plan.MakesClaims(workload) || !plan.StopsSource(hook, manifest.KeyOf(workload)) {
		return nil
	}
	set, err := manifest.As[appsv1.StatefulSet](workload)
	if err != nil || ptr.Deref(set.Spec.Replicas, 1) > 1 {
		return nil
	}
	ordinal, claims := ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start, map[string]corev1.PersistentVolumeClaim{}
	for _, claim := range set.Spec.VolumeClaimTemplates {
		volume := claim.Name
		claim.Name, claim.Namespace = fmt.Sprintf("%s-%s-%d", volume, set.Name, ordinal), set.Namespace
		claim.Labels = labels.Merge(claim.Labels, ptr.Deref(set.Spec.Selector, metav1.LabelSelector{}).MatchLabels)
		claims[volume] = claim
	}
	return claims
}

// mountClaims gives a template the volumes that the StatefulSet's controller gives the replica.
func mountClaims(template *corev1.PodTemplateSpec, claims map[string]corev1.PersistentVolumeClaim) {
	volumes := slices.DeleteFunc(template.Spec.Volumes, func(v corev1.Volume) bool { return claims[v.Name].Name != "" })
	for _, name := range slices.Sorted(maps.Keys(claims)) {
		source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claims[name].Name}
		volumes = append(volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}})
	}
	template.Spec.Volumes = volumes
}

// createClaims makes the replica's claims if the StatefulSet has not run yet. Its controller then finds them by name.
func (p *Pods) createClaims(ctx context.Context, hook config.Hook) error {
	workload, err := p.source(hook.From)
	if err != nil {
		return err
	}
	for _, claim := range replicaClaims(workload, hook) {
		client := p.Client.Cluster.Core.PersistentVolumeClaims(claim.Namespace)
		_, err := client.Get(ctx, claim.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			claim.Labels = labels.Merge(claim.Labels, p.Client.Owner.Labels()) // so that `down --volumes` finds it
			_, err = client.Create(ctx, &claim, metav1.CreateOptions{})
		}
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("getting persistentvolumeclaim/%s for its pod: %w", claim.Name, err)
		}
	}
	return nil
}
