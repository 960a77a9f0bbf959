package prune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// CheckReplacements refuses to replace an object, such as a changed Job, that owns a volume: replacing deletes it.
func (p Pruner) CheckReplacements(ctx context.Context, changes []plan.Change) error {
	var replaced []*manifest.Object
	for _, change := range changes {
		if change.Action == plan.Replace && change.Live != nil {
			replaced = append(replaced, change.Live)
		}
	}
	storage, err := p.storage(ctx, replaced, nil) // This makes no request if nothing is replaced.
	for _, object := range replaced {
		if owned := storage.Owned[object.GetUID()]; len(owned) > 0 {
			d := plan.Decision{Ref: manifest.RefOf(object), Kubectl: p.Objects.Cluster.KubectlPrefix()}
			return fmt.Errorf("%s has to be replaced, and deleting it would delete %s\n  to keep the data, first run: %s --cascade=orphan",
				d, plan.Locate(manifest.KeyOf(owned[0])), d.DeleteCommand())
		}
	}
	return err
}

// storage finds the volumes that deleting the candidates could reach. It goes up from each volume along
// the owner references, since going down from a candidate would mean listing every kind.
func (p Pruner) storage(ctx context.Context, candidates []*manifest.Object, declared []manifest.Ref) (plan.Storage, error) {
	refs := manifest.RefsOf(candidates)
	// The garbage collector lets an object in a namespace own only what is in that namespace.
	clusterWide := slices.ContainsFunc(refs, func(ref manifest.Ref) bool { return ref.Namespace == "" })
	volumes, gaps, err := p.volumes(ctx, apply.Namespaces(refs), clusterWide)
	if err != nil {
		return plan.Storage{}, err
	}
	storage := plan.Storage{Owned: map[types.UID][]*manifest.Object{}}
	search := ownerSearch{objects: p.Objects, clusterWide: clusterWide, read: manifest.SetOf(candidates)}
	for _, volume := range volumes {
		owners, err := search.ownersOf(ctx, volume)
		if err != nil {
			return plan.Storage{}, err
		}
		for uid := range owners {
			storage.Owned[uid] = append(storage.Owned[uid], volume)
		}
		_, labelled := manifest.OwnerOf(volume.GetLabels())
		if manifest.KeyOf(volume).Is(manifest.Claim) && !labelled && !isDeclared(volume, declared) {
			storage.Foreign = append(storage.Foreign, volume)
		}
	}
	storage.Gaps = append(gaps, search.gaps...)
	return storage, nil
}

// volumes lists the claims of the namespaces or, if clusterWide, all claims and PersistentVolumes.
func (p Pruner) volumes(ctx context.Context, namespaces []string, clusterWide bool) (volumes []*manifest.Object, gaps []plan.Gap, err error) {
	list := func(kind schema.GroupKind, namespace string) bool {
		found, listErr := p.Objects.List(ctx, kind.WithVersion("v1"), namespace, "")
		volumes = append(volumes, found...)
		if apierrors.IsForbidden(listErr) {
			gaps = append(gaps, plan.Gap{Namespace: namespace, Claims: kind == manifest.Claim, Reason: mayNotList(kind, namespace)})
		} else if err == nil {
			err = listErr
		}
		return listErr == nil
	}
	if !clusterWide || !list(manifest.Claim, "") {
		for _, namespace := range namespaces {
			list(manifest.Claim, namespace)
		}
	}
	if clusterWide {
		list(manifest.Volume, "")
	}
	return volumes, gaps, err
}

func mayNotList(kind schema.GroupKind, namespace string) string {
	text := "you may not list " + strings.ToLower(kind.Kind) + "s"
	switch {
	case namespace != "":
		return text + " in namespace " + namespace
	case kind == manifest.Claim:
		return text + " in all namespaces"
	}
	return text
}

// isDeclared reports whether the claim is one of the objects, or was made by a StatefulSet among them.
func isDeclared(claim *manifest.Object, declared []manifest.Ref) bool {
	key := manifest.KeyOf(claim)
	return slices.ContainsFunc(declared, func(ref manifest.Ref) bool {
		return ref.Key == key || (ref.Is(manifest.StatefulSet) && ref.Namespace == key.Namespace &&
			regexp.MustCompile("-"+regexp.QuoteMeta(ref.Name)+`-\d+$`).MatchString(key.Name))
	})
}

// ownerSearch follows owner references, and reads each object at most once.
type ownerSearch struct {
	objects     apply.Client
	clusterWide bool
	read        manifest.Set // nil for an object that is missing or unreadable
	gaps        []plan.Gap
}

// ownersOf finds every object whose deletion would delete the volume, directly or not.
func (s *ownerSearch) ownersOf(ctx context.Context, volume *manifest.Object) (map[types.UID]bool, error) {
	owners, seen := map[types.UID]bool{}, map[*manifest.Object]bool{nil: true}
	for queue := []*manifest.Object{volume}; len(queue) > 0; queue = queue[1:] {
		object := queue[0]
		if seen[object] {
			continue
		}
		seen[object] = true
		for _, reference := range object.GetOwnerReferences() {
			if isEphemeral(object, reference) {
				continue
			}
			owners[reference.UID] = true
			owner, err := s.owner(ctx, object, reference, volume)
			if err != nil {
				return nil, err
			}
			queue = append(queue, owner)
		}
		for _, ref := range s.containers(ctx, object) {
			container, err := s.get(ctx, ref, volume)
			if err != nil {
				return nil, err
			}
			queue = append(queue, container)
		}
	}
	return owners, nil
}

// isEphemeral recognises the claim of a generic ephemeral volume, which is deleted with its pod by design.
func isEphemeral(object *manifest.Object, owner metav1.OwnerReference) bool {
	return manifest.KeyOf(object).Is(manifest.Claim) && owner.APIVersion == "v1" && owner.Kind == manifest.Pod.Kind &&
		owner.Controller != nil && *owner.Controller && strings.HasPrefix(object.GetName(), owner.Name+"-")
}

// owner reads the object that a reference names, unless another of the same name has replaced it.
func (s *ownerSearch) owner(ctx context.Context, object *manifest.Object, reference metav1.OwnerReference, volume *manifest.Object) (*manifest.Object, error) {
	gvk := schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind)
	ref := manifest.NewRef(gvk, object.GetNamespace(), reference.Name)
	if kind, err := s.objects.Cluster.Kind(ctx, gvk); err == nil && !kind.Namespaced { // If the lookup fails, get reports the same error.
		ref.Namespace = ""
	}
	owner, err := s.get(ctx, ref, volume)
	if owner == nil || owner.GetUID() != reference.UID {
		return nil, err
	}
	return owner, nil
}

// containers names the object's Namespace and CRD. Deleting either deletes the object, and a
// cluster-scoped resource can own them.
func (s *ownerSearch) containers(ctx context.Context, object *manifest.Object) (refs []manifest.Ref) {
	if !s.clusterWide {
		return nil
	}
	if namespace := object.GetNamespace(); namespace != "" {
		refs = append(refs, manifest.NewRef(manifest.Namespace.WithVersion("v1"), "", namespace))
	}
	if key := manifest.KeyOf(object); plan.IsCustom(key) && !key.Is(manifest.CRD) {
		if kind, err := s.objects.Cluster.Kind(ctx, object.GroupVersionKind()); err == nil { // Reading the object has cached its kind.
			refs = append(refs, manifest.NewRef(manifest.CRD.WithVersion("v1"), "", kind.Resource.GroupResource().String()))
		}
	}
	return refs
}

// get notes a gap for an object that cannot be read, so that another app's broken API does not stop all pruning.
func (s *ownerSearch) get(ctx context.Context, ref manifest.Ref, volume *manifest.Object) (*manifest.Object, error) {
	if object, known := s.read[ref.Key]; known {
		return object, nil
	}
	object, err := s.objects.Get(ctx, ref)
	if _, unreachable := errors.AsType[*kube.UnreachableError](err); unreachable || ctx.Err() != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	s.read[ref.Key] = object
	if err != nil {
		reason := fmt.Sprintf("the owners of %s are unknown: %v", plan.Locate(manifest.KeyOf(volume)), err)
		if apierrors.IsForbidden(err) {
			reason = fmt.Sprintf("you may not read %s, which %s belongs to", ref.Key, plan.Locate(manifest.KeyOf(volume)))
		}
		s.gaps = append(s.gaps, plan.Gap{Namespace: ref.Namespace, Reason: reason})
	}
	return object, nil
}
