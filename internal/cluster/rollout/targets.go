package rollout

import (
	"cmp"
	"context"
	"slices"

	"github.com/opencontainers/go-digest"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// WorkloadTargets returns a target for each live object that runs pods. The manifests say which images the
// workloads should have, and changed marks the workloads that have new pods.
func WorkloadTargets(objects, manifests []*manifest.Object, changed map[manifest.Key]bool) (targets []Target) {
	declared := manifest.SetOf(manifests)
	for _, o := range objects {
		key := manifest.KeyOf(o)
		if !key.RunsPods() {
			continue
		}
		target := Target{
			Kind: key.Kind, Namespace: key.Namespace, Name: key.Name,
			UID: o.GetUID(), Generation: o.GetGeneration(), Template: manifest.Template(o), Changed: changed[key],
			Skip: manifest.SkipsWait(declared[key]),
		}
		// An image that was edited by hand is drift, and not the work of a webhook.
		if changed[key] || manifest.ImageEditor(o) == "" {
			target.Images = manifest.ContainerImages(declared[key])
		}
		targets = append(targets, target)
	}
	return targets
}

// ResourceTargets returns the custom resources among the live objects. The pending ones are waited for.
// A pending resource that is not among the objects is watched in the background, since pods may need what it makes.
func ResourceTargets(
	ctx context.Context, cluster *kube.Cluster, objects, manifests []*manifest.Object, pending, changed map[manifest.Key]bool,
) (targets []Target, err error) {
	live := manifest.SetOf(objects)
	schemas := map[schema.GroupVersionResource]bool{}
	for _, declared := range manifests {
		key := manifest.KeyOf(declared)
		o := live[key]
		if !plan.IsCustomResource(key) || o == nil && (!pending[key] || !plan.MayMakeConfig(key)) {
			continue
		}
		kind, err := cluster.Kind(ctx, cmp.Or(o, declared).GroupVersionKind())
		if o == nil && err != nil {
			continue // its CRD comes later
		} else if err != nil {
			return nil, err
		}
		if _, asked := schemas[kind.Resource]; !asked && pending[key] && !kind.HasStatus {
			schemas[kind.Resource] = schemaHasStatus(ctx, cluster, kind.Resource)
		}
		target := Target{
			Kind: key.Kind, Namespace: key.Namespace, Name: key.Name, Changed: changed[key], Skip: manifest.SkipsWait(declared),
			Custom: &Custom{
				Resource: kind.Resource, Object: o, Pending: pending[key], Background: o == nil, MakesConfig: plan.MayMakeConfig(key),
				HasStatus: kind.HasStatus || schemas[kind.Resource] || o != nil && o.Object["status"] != nil,
			},
		}
		if o != nil {
			target.UID, target.Generation = o.GetUID(), o.GetGeneration()
		}
		if !kind.HasStatus && target.Generation > 1 {
			target.Generation-- // without the subresource, writing the status makes a new generation
		}
		targets = append(targets, target)
	}
	return targets, nil
}

// schemaHasStatus reports whether a CRD's schema has a status field. It is false if the user may not read the CRD.
func schemaHasStatus(ctx context.Context, cluster *kube.Cluster, resource schema.GroupVersionResource) bool {
	crds := schema.GroupVersionResource{Group: manifest.CRD.Group, Version: "v1", Resource: "customresourcedefinitions"}
	crd, err := cluster.Dynamic.Resource(crds).Get(ctx, resource.GroupResource().String(), metav1.GetOptions{})
	if err != nil {
		return false
	}
	versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
	return slices.ContainsFunc(versions, func(item any) bool {
		version, _ := item.(map[string]any)
		_, found, _ := unstructured.NestedFieldNoCopy(version, "schema", "openAPIV3Schema", "properties", "status")
		return found && version["name"] == resource.Version
	})
}

// BuiltDigests has, for each image's reference, the digests by which a pod's status may name it.
func BuiltDigests(images []release.Image) map[string][]digest.Digest {
	built := map[string][]digest.Digest{}
	for _, image := range images {
		// A node that has also pulled the image reports the digest of any upstream index that has had it. The import
		// has checked the content behind the name.
		if image.Pulled == nil || image.Pushed || mirrorname.Is(image.Ref) {
			built[image.Ref] = image.Digests()
		}
	}
	return built
}

// ExposedPorts has, for each image's reference, the TCP ports that it exposes.
func ExposedPorts(images []release.Image) map[string][]int {
	exposed := map[string][]int{}
	for _, image := range images {
		exposed[image.Ref] = image.Ports
	}
	return exposed
}
