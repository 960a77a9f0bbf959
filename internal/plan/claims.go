package plan

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// KeepVolumes adapts the manifests of an earlier release so that a rollback is not refused. A claim that has grown
// keeps its live size, and a StatefulSet that CheckScaleDown would refuse keeps its replicas and is listed in unscaled.
func KeepVolumes(manifests []*manifest.Object, live manifest.Set) (adapted []*manifest.Object, unscaled []manifest.Key) {
	for _, object := range manifests {
		key := manifest.KeyOf(object)
		if replicas, _, loses := losesClaims(object, live[key]); loses {
			object, unscaled = withField(object, replicas, "spec", "replicas"), append(unscaled, key)
		}
		if key.Is(manifest.Claim) && live[key] != nil {
			was, wasErr := manifest.As[corev1.PersistentVolumeClaim](object)
			is, isErr := manifest.As[corev1.PersistentVolumeClaim](live[key])
			size := is.Spec.Resources.Requests.Storage()
			if wasErr == nil && isErr == nil && size.Cmp(*was.Spec.Resources.Requests.Storage()) > 0 {
				object = withField(object, size.String(), "spec", "resources", "requests", "storage")
			}
		}
		adapted = append(adapted, object)
	}
	return adapted, unscaled
}

// withField returns a copy with one field set. A path that is not made of maps is left for the dry run to refuse.
func withField(object *manifest.Object, value any, path ...string) *manifest.Object {
	object = object.DeepCopy()
	_ = unstructured.SetNestedField(object.Object, value, path...)
	return object
}

// losesClaims reports whether a manifest would scale a live StatefulSet down, so that its controller deletes claims.
func losesClaims(wanted, live *manifest.Object) (from, to int64, loses bool) {
	if live == nil || !manifest.KeyOf(wanted).Is(manifest.StatefulSet) {
		return 0, 0, false
	}
	from, _ = manifest.Replicas(manifest.Started(live))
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
			first := "scale it first"
			if manifest.IsStopped(c.Live) {
				first = "run `shipit start`, and then scale it"
			}
			return fmt.Errorf("%[1]s would go from %[2]d replicas to %[3]d, and with whenScaled: Delete that deletes their volumes\n"+
				"  if that is what you want, %[5]s: kubectl -n %[4]s scale %[1]s --replicas %[3]d", c.Key, from, to, c.Namespace, first)
		}
	}
	return nil
}

// LeavesBehind says what becomes of a claim of a StatefulSet that leaves the manifests. It is "" if a workload mounts it.
func (p Plan) LeavesBehind(set, claim manifest.Key) string {
	if slices.ContainsFunc(p.Changes, func(c Change) bool { return slices.Contains(podRefs(c.Wanted), claim) }) {
		return ""
	}
	reason := fmt.Sprintf("%s leaves the manifests, and leaves this claim behind with its data", set)
	successors := p.where(func(c Change) bool { return c.Live == nil && c.Namespace == set.Namespace && MakesClaims(c.Wanted) })
	if len(successors) == 0 {
		return reason
	}
	return fmt.Sprintf("%s; %s gets claims of its own. To go on with this data, keep the name %s, "+
		"or mount the claim by its name in place of the volumeClaimTemplate", reason, join(keysOf(successors)), set.Name)
}
