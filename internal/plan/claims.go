package plan

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// KeepClaimSizes returns the manifests of an earlier release with each claim that has grown since
// at its live size, because a volume cannot shrink.
func KeepClaimSizes(manifests []*manifest.Object, live manifest.Set) []*manifest.Object {
	manifests = slices.Clone(manifests)
	for i, object := range manifests {
		if key := manifest.KeyOf(object); key.Is(manifest.Claim) && live[key] != nil {
			was, wasErr := manifest.As[corev1.PersistentVolumeClaim](object)
			is, isErr := manifest.As[corev1.PersistentVolumeClaim](live[key])
			if size := is.Spec.Resources.Requests.Storage(); wasErr == nil && isErr == nil && size.Cmp(*was.Spec.Resources.Requests.Storage()) > 0 {
				manifests[i] = object.DeepCopy()
				_ = unstructured.SetNestedField(manifests[i].Object, size.String(), "spec", "resources", "requests", "storage") // The claim has converted, so the path holds maps.
			}
		}
	}
	return manifests
}

// losesClaims reports whether a manifest would scale a live StatefulSet down, and its controller then delete the claims of those replicas.
func losesClaims(wanted, live *manifest.Object) (from, to int64, loses bool) {
	if live == nil || !manifest.KeyOf(wanted).Is(manifest.StatefulSet) {
		return 0, 0, false
	}
	from, _ = manifest.Replicas(live)
	to, stated := manifest.Replicas(wanted)
	set, err := manifest.As[appsv1.StatefulSet](wanted)
	policy := set.Spec.PersistentVolumeClaimRetentionPolicy
	return from, to, err == nil && stated && to < from && len(set.Spec.VolumeClaimTemplates) > 0 &&
		policy != nil && policy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
}

// CheckScaleDown refuses a plan that would delete claims by lowering a StatefulSet's replicas.
func (p Plan) CheckScaleDown() error {
	for _, c := range p.Changes {
		if from, to, loses := losesClaims(c.Wanted, c.Live); loses && !c.Autoscaled {
			return fmt.Errorf("%[1]s would go from %[2]d replicas to %[3]d, and with whenScaled: Delete that deletes their volumes\n"+
				"  if that is what you want, scale it first: kubectl -n %[4]s scale %[1]s --replicas %[3]d", c.Key, from, to, c.Namespace)
		}
	}
	return nil
}

// KeepReplicasWithClaims returns the manifests of an earlier release with the live replica count for each
// StatefulSet that CheckScaleDown would refuse, so that a rollback is never blocked. It also names those.
func KeepReplicasWithClaims(manifests []*manifest.Object, live manifest.Set) (_ []*manifest.Object, kept []manifest.Key) {
	manifests = slices.Clone(manifests)
	for i, object := range manifests {
		if from, _, loses := losesClaims(object, live[manifest.KeyOf(object)]); loses {
			manifests[i], kept = object.DeepCopy(), append(kept, manifest.KeyOf(object))
			_ = unstructured.SetNestedField(manifests[i].Object, from, "spec", "replicas") // The object has replicas, so spec is a map.
		}
	}
	return manifests, kept
}
