package preflight

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// claimsOf returns the claims that a workload mounts. The value is the template of one that a StatefulSet creates,
// of which only the first pod's counts, or of an ephemeral one, which is named after the workload. Otherwise it is nil.
func claimsOf(object *manifest.Object, spec *corev1.PodSpec) map[manifest.Key]*corev1.PersistentVolumeClaim {
	claims, templated := map[manifest.Key]*corev1.PersistentVolumeClaim{}, map[string]bool{}
	if object != nil && manifest.KeyOf(object).Is(manifest.StatefulSet) {
		if set, err := manifest.As[appsv1.StatefulSet](object); err == nil {
			first := cmp.Or(set.Spec.Ordinals, &appsv1.StatefulSetOrdinals{}).Start
			for _, template := range set.Spec.VolumeClaimTemplates {
				name := fmt.Sprintf("%s-%s-%d", template.Name, set.Name, first)
				claims[keyOf(manifest.Claim, set.Namespace, name)], templated[template.Name] = &template, true
			}
		}
	}
	for _, volume := range spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil && !templated[volume.Name] {
			claims[keyOf(manifest.Claim, object.GetNamespace(), claim.ClaimName)] = nil
		} else if e := volume.Ephemeral; e != nil && e.VolumeClaimTemplate != nil {
			key := keyOf(manifest.Claim, object.GetNamespace(), object.GetName()+"-"+volume.Name)
			claims[key] = &corev1.PersistentVolumeClaim{ObjectMeta: e.VolumeClaimTemplate.ObjectMeta, Spec: e.VolumeClaimTemplate.Spec}
		}
	}
	return claims
}

// checkStorage looks for claims that are missing, and for those that neither a class nor a volume can serve.
func (c *checker) checkStorage(ctx context.Context) {
	users, templates := map[manifest.Key][]workload{}, map[manifest.Key]*corev1.PersistentVolumeClaim{}
	for _, w := range c.workloads {
		mounted := claimsOf(w.running, w.runningSpec)
		for key, template := range claimsOf(w.object, w.spec) {
			if _, already := mounted[key]; !already {
				users[key], templates[key] = append(users[key], w), template
			}
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(users), manifest.Compare) {
		live, known := c.get(ctx, "storage", key)
		claim := templates[key]
		if object := cmp.Or(live, c.declared[key]); object != nil {
			claim, _ = manifest.As[corev1.PersistentVolumeClaim](object) // the dry run reports a malformed one
		} else if claim == nil && known && !c.hasMaker(key) && !c.isTemplated(key) {
			b := Blocker{Check: "storage", Detail: key.String() + " does not exist", Fix: "add it to the manifests, or create it"}
			c.report(b, key, users[key])
		}
		// With a live claim that has no volume, the manifest may be what is about to give it one.
		if wanted := c.declared[key]; live != nil && wanted != nil && claim != nil && claim.Spec.VolumeName == "" {
			claim, _ = manifest.As[corev1.PersistentVolumeClaim](wanted)
		}
		switch {
		case claim == nil, !known, claim.Status.Phase == corev1.ClaimBound:
		case claim.Spec.VolumeName == "":
			c.checkClass(ctx, key, claim, users[key])
		default:
			c.checkVolume(ctx, key, keyOf(manifest.Volume, "", claim.Spec.VolumeName), users[key])
		}
	}
}

// checkVolume looks for the volume that a claim names.
func (c *checker) checkVolume(ctx context.Context, claim, volume manifest.Key, users []workload) {
	if c.declared[volume] != nil {
		return
	}
	if live, known := c.get(ctx, "storage", volume); live == nil && known {
		c.report(Blocker{
			Check: "storage", Detail: fmt.Sprintf("%s can get no volume: %s does not exist", claim, volume),
			Fix: "add that volume to the manifests, or correct the claim's volumeName",
		}, volume, users)
	}
}

// isTemplated reports whether a StatefulSet of the app creates a claim of that name.
func (c *checker) isTemplated(claim manifest.Key) bool {
	return slices.ContainsFunc(c.objects, func(o *manifest.Object) bool {
		return manifest.KeyOf(o).Is(manifest.StatefulSet) && strings.Contains(claim.Name, "-"+o.GetName()+"-")
	})
}

func (c *checker) checkClass(ctx context.Context, key manifest.Key, claim *corev1.PersistentVolumeClaim, users []workload) {
	classes, known := c.all(ctx, manifest.StorageClass)
	class, stated := claim.Annotations[corev1.BetaStorageClassAnnotation]
	if name := claim.Spec.StorageClassName; name != nil && !stated {
		class, stated = *name, true
	}
	var names []string
	for _, candidate := range classes {
		if stated && candidate.GetName() == class || !stated && isDefault(candidate) {
			return
		}
		names = append(names, candidate.GetName())
	}
	if !known {
		return
	}
	volumes, known := c.all(ctx, manifest.Volume)
	if !known || slices.ContainsFunc(volumes, func(volume *manifest.Object) bool { return mayServe(volume, key, class) }) {
		return
	}
	b := Blocker{Check: "storage", Fix: "install a provisioner, or add a PersistentVolume that matches the claim"}
	switch {
	case class != "":
		b.Detail = fmt.Sprintf("%s can get no volume: the StorageClass %s does not exist", key, class)
	case stated:
		b.Detail = fmt.Sprintf("%s can get no volume: it asks for no StorageClass, and no such volume is free", key)
	default:
		b.Detail = fmt.Sprintf("%s can get no volume: the cluster has no default StorageClass", key)
	}
	if len(names) > 0 {
		b.Fix = "set its storageClassName to one of " + strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", ") +
			", or add a PersistentVolume that matches the claim"
	}
	missing := keyOf(manifest.StorageClass, "", class)
	if c.possibleMaker(missing, users) == "" {
		missing = keyOf(manifest.Volume, "", "")
	}
	c.report(b, missing, users)
}

// all lists the objects of a cluster-scoped kind that the app declares or the cluster has.
func (c *checker) all(ctx context.Context, kind schema.GroupKind) (objects []*manifest.Object, known bool) {
	objects, err := c.Session.Objects.List(ctx, kind.WithVersion("v1"), "", "")
	c.noteUnchecked("storage", err)
	for key, object := range c.declared {
		if key.Is(kind) {
			objects = append(objects, object)
		}
	}
	return objects, err == nil
}

func isDefault(class *manifest.Object) bool {
	annotations := class.GetAnnotations()
	return annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
		annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
}

// mayServe reports whether a volume is reserved for a claim, or is free and of its class. It ignores sizes and modes.
func mayServe(volume *manifest.Object, claim manifest.Key, class string) bool {
	field := func(path ...string) string {
		text, _, _ := unstructured.NestedString(volume.Object, append([]string{"spec"}, path...)...)
		return text
	}
	if name := field("claimRef", "name"); name != "" {
		return name == claim.Name && field("claimRef", "namespace") == claim.Namespace
	}
	return cmp.Or(volume.GetAnnotations()[corev1.BetaStorageClassAnnotation], field("storageClassName")) == class
}
