package inspect

import (
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/target"
)

// ClaimStatus is a PersistentVolumeClaim that the app declares or mounts.
type ClaimStatus struct {
	manifest.Key
	// Phase is Bound, Pending, Lost or Missing.
	Phase   string `json:"phase"`
	Healthy bool   `json:"healthy"`
	Detail  string `json:"detail,omitempty"`
}

func readClaims(ctx context.Context, s *target.Session, live, workloads []*manifest.Object) (claims []ClaimStatus, unchecked []string) {
	known, mustExist := manifest.SetOf(live), claimsOf(workloads)
	for key := range known {
		if key.Is(manifest.Claim) {
			mustExist[key] = true
		}
	}
	listed := map[string]error{}
	for _, key := range slices.SortedFunc(maps.Keys(mustExist), manifest.Compare) {
		if _, asked := listed[key.Namespace]; !asked && known[key] == nil {
			var found []*manifest.Object
			found, listed[key.Namespace] = s.Objects.List(ctx, manifest.Claim.WithVersion("v1"), key.Namespace, "")
			maps.Copy(known, manifest.SetOf(found))
		}
		switch err := listed[key.Namespace]; {
		case known[key] != nil:
			claims = append(claims, claimStatus(ctx, s, known[key]))
		case err != nil:
			unchecked = append(unchecked, fmt.Sprintf("%s: %v", key, err))
		case mustExist[key]:
			claims = append(claims, ClaimStatus{Key: key, Phase: "Missing", Detail: "pods mount it, and it does not exist"})
		}
	}
	return claims, unchecked
}

// claimsOf names the claims that the workloads mount. The value is false for a claim that a StatefulSet creates on
// demand.
func claimsOf(workloads []*manifest.Object) map[manifest.Key]bool {
	keys := map[manifest.Key]bool{}
	for _, o := range workloads {
		key := func(name string) manifest.Key {
			return manifest.Key{Kind: manifest.Claim.Kind, Namespace: o.GetNamespace(), Name: name}
		}
		set := &appsv1.StatefulSet{}
		if manifest.KeyOf(o).Is(manifest.StatefulSet) {
			if typed, err := manifest.As[appsv1.StatefulSet](o); err == nil {
				set = typed
			}
		}
		templated := map[string]bool{}
		replicas, _ := manifest.Replicas(o)
		first, _, _ := unstructured.NestedInt64(o.Object, "spec", "ordinals", "start")
		for _, template := range set.Spec.VolumeClaimTemplates {
			templated[template.Name] = true
			for i := range replicas {
				keys[key(fmt.Sprintf("%s-%s-%d", template.Name, set.Name, first+i))] = false
			}
		}
		for _, volume := range manifest.Template(o).Spec.Volumes {
			if claim := volume.PersistentVolumeClaim; claim != nil && !templated[volume.Name] {
				keys[key(claim.ClaimName)] = true
			}
		}
	}
	return keys
}

func claimStatus(ctx context.Context, s *target.Session, claim *manifest.Object) ClaimStatus {
	c := ClaimStatus{Key: manifest.KeyOf(claim)}
	c.Phase, _, _ = unstructured.NestedString(claim.Object, "status", "phase")
	volume, _, _ := unstructured.NestedString(claim.Object, "spec", "volumeName")
	switch {
	case claim.GetDeletionTimestamp() != nil:
		c.Detail = "it is being deleted, and goes when its last pod does"
	case c.Phase == string(corev1.ClaimBound):
		c.Healthy = true
	case c.Phase == string(corev1.ClaimLost):
		c.Detail = "its volume " + volume + " is gone"
	case volume == "" && awaitsFirstPod(ctx, s, claim):
		c.Healthy, c.Detail = true, "it gets a volume when a pod first uses it"
	default:
		c.Detail = fmt.Sprintf("it has no volume; see `kubectl describe pvc %s -n %s`", c.Name, c.Namespace)
	}
	return c
}

func awaitsFirstPod(ctx context.Context, s *target.Session, claim *manifest.Object) bool {
	name, _, _ := unstructured.NestedString(claim.Object, "spec", "storageClassName")
	if name == "" || claim.GetAnnotations()["volume.kubernetes.io/selected-node"] != "" {
		return false
	}
	key := manifest.Key{Group: manifest.StorageClass.Group, Kind: manifest.StorageClass.Kind, Name: name}
	// If the class cannot be read, a pending claim counts as a problem.
	class, _ := s.Objects.Get(ctx, manifest.Ref{Key: key, Version: "v1"})
	return class != nil && class.Object["volumeBindingMode"] == "WaitForFirstConsumer"
}
