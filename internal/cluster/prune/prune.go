// Package prune reads what plan.Removal needs to decide which of an app's objects may be deleted, and deletes them.
package prune

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// Pruner deletes one owner's objects.
type Pruner struct{ Objects apply.Client }

// Leftovers decides about the objects that the manifests no longer have, given the releases that are kept.
// A caller that passes no releases is not pruning, so a hook's Secret may go too, as its deletion policy asks.
func (p Pruner) Leftovers(ctx context.Context, leftovers []manifest.Ref, kept release.History) (plan.Decisions, error) {
	removal := plan.Removal{
		Owner: p.Objects.Owner, Kubectl: p.Objects.Cluster.KubectlPrefix(), HookSecrets: len(kept) > 0,
		Needed: map[manifest.Key]bool{},
	}
	var declared []manifest.Ref
	for _, record := range kept {
		declared = append(declared, record.Inventory()...)
		for _, key := range record.Needs {
			removal.Needed[key] = true
		}
		for _, name := range record.Secrets { // No record has these Secrets' values, so a rollback could not create them again.
			removal.Needed[manifest.SecretRef(p.Objects.Owner.Namespace, name).Key] = true
		}
	}
	live, unreadable, err := p.read(ctx, leftovers)
	if err != nil {
		return nil, err
	}
	removal.Blocked = unreadable
	// Most deploys have only leftovers that are kept in any case, and make no further request.
	candidates := removal.Decide(live).With(plan.Delete).Objects()
	if len(candidates) == 0 {
		return removal.Decide(live), nil
	}
	pods, unlisted, err := p.livePods(ctx, apply.Namespaces(manifest.RefsOf(candidates)))
	if err != nil {
		return nil, err
	}
	for _, pod := range pods {
		for _, key := range manifest.Needs(pod.Namespace, &pod.Spec) {
			removal.Needed[key] = true
		}
	}
	for _, ref := range manifest.RefsOf(candidates) {
		if slices.Contains(unlisted, ref.Namespace) && ref.Is(manifest.ConfigMap, manifest.Secret, manifest.ServiceAccount) {
			removal.Blocked[ref] = "a pod may use it, and you may not list pods in namespace " + ref.Namespace
		}
	}
	return p.decide(ctx, removal, live, declared)
}

// All decides about every object of the app, for `down`. With volumes, unknown lists the places in which
// the user may not look for volumes.
func (p Pruner) All(ctx context.Context, history release.History, volumes bool) (_ plan.Decisions, unknown []string, err error) {
	var refs []manifest.Ref
	if last := history.Last(); last != nil {
		refs = last.Inventory()
	}
	for _, role := range []string{manifest.RendersRole, manifest.GeneratedRole} {
		owner := p.Objects.Owner
		parts, err := p.Objects.Cluster.Core.Secrets(owner.Namespace).List(ctx, metav1.ListOptions{LabelSelector: owner.Selector(role)})
		if err != nil {
			return nil, nil, fmt.Errorf("listing the charts' Secrets: %w", err)
		}
		for _, secret := range parts.Items {
			refs = append(refs, manifest.SecretRef(owner.Namespace, secret.Name))
		}
	}
	live, unreadable, err := p.read(ctx, refs)
	if err != nil {
		return nil, nil, err
	}
	found, unknown, err := p.ownVolumes(ctx, live, p.Namespaces(refs))
	if err != nil {
		return nil, nil, err
	}
	maps.Copy(live, found)
	if !volumes {
		unknown = []string{} // Without --volumes, volumes stay whether they are found or not.
	}
	removal := plan.Removal{Owner: p.Objects.Owner, Kubectl: p.Objects.Cluster.KubectlPrefix(), Volumes: volumes, Blocked: unreadable}
	if removal.Pods, _, err = p.livePods(ctx, p.Namespaces(refs)); err != nil {
		return nil, nil, err
	}
	decisions, err := p.decide(ctx, removal, live, refs)
	return decisions, unknown, err
}

// decide also keeps the objects that the API server refuses to delete, and those that own a volume. Volumes are
// read last, so that as little time as possible passes before the deletion.
func (p Pruner) decide(ctx context.Context, removal plan.Removal, live manifest.Set, declared []manifest.Ref) (plan.Decisions, error) {
	candidates := removal.Decide(live).With(plan.Delete).Objects()
	refusals := make([]string, len(candidates))
	err := kube.Each(ctx, candidates, func(ctx context.Context, i int, object *manifest.Object) error {
		refusals[i] = p.refusal(ctx, object)
		return nil
	})
	if err != nil {
		return nil, err
	}
	removal.Blocked = maps.Clone(removal.Blocked)
	for i, refusal := range refusals {
		if refusal != "" {
			removal.Blocked[manifest.RefOf(candidates[i])] = refusal
		}
	}
	if removal.Storage, err = p.storage(ctx, candidates, declared); err != nil {
		return nil, err
	}
	return removal.Decide(live), nil
}

// refusal says why the user may not delete the object, or returns "". Only a dry run that is forbidden
// counts: another error may come from the app's own webhook, which is deleted first.
func (p Pruner) refusal(ctx context.Context, object *manifest.Object) string {
	if err := p.Objects.CheckDelete(ctx, object); apierrors.IsForbidden(err) {
		return "you may not delete it: " + errors.Unwrap(err).Error()
	}
	if plan.MakesClaims(object) && !p.mayLabelClaims(ctx, object.GetNamespace()) {
		return "its claims need the app's labels first, and you may not patch persistentvolumeclaims in namespace " + object.GetNamespace()
	}
	return ""
}

// read fetches those of the objects that exist, and gives a reason for each that the user may not read.
func (p Pruner) read(ctx context.Context, refs []manifest.Ref) (manifest.Set, map[manifest.Ref]string, error) {
	live, forbidden, err := p.Objects.ReadPermitted(ctx, slices.DeleteFunc(slices.Clone(refs), manifest.Ref.Shared))
	unreadable := map[manifest.Ref]string{}
	for ref := range forbidden {
		unreadable[ref] = "you may not read it"
	}
	return live, unreadable, err
}

// livePods lists the pods that have not ended, and the namespaces in which the user may not list them.
func (p Pruner) livePods(ctx context.Context, namespaces []string) (live []corev1.Pod, unlisted []string, err error) {
	for _, namespace := range namespaces {
		pods, err := p.Objects.Pods(ctx, []string{namespace})
		if apierrors.IsForbidden(err) {
			unlisted = append(unlisted, namespace)
		} else if err != nil {
			return nil, nil, err
		}
		for _, pod := range pods {
			if pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
				live = append(live, pod)
			}
		}
	}
	return live, unlisted, nil
}

// ownVolumes finds the app's claims and PersistentVolumes by their labels, since they outlive the records.
func (p Pruner) ownVolumes(ctx context.Context, live manifest.Set, namespaces []string) (_ manifest.Set, unknown []string, err error) {
	owner, unknown := p.Objects.Owner, []string{}
	var found []*manifest.Object
	list := func(kind schema.GroupKind, namespace, selector string) {
		objects, listErr := p.Objects.List(ctx, kind.WithVersion("v1"), namespace, selector)
		found = append(found, objects...)
		if apierrors.IsForbidden(listErr) {
			unknown = append(unknown, mayNotList(kind, namespace)+", so any that the app has there stay")
		} else if err == nil {
			err = listErr
		}
	}
	list(manifest.Claim, "", owner.Selector(""))
	list(manifest.Volume, "", owner.Selector(""))
	for _, namespace := range namespaces {
		list(manifest.Claim, namespace, "")
	}
	for _, claim := range replicaClaims(slices.Collect(maps.Values(live)), found, owner) {
		owner.Mark(claim)
	}
	return manifest.SetOf(found), unknown, err
}

// Namespaces lists the owner's namespace, and those of the objects.
func (p Pruner) Namespaces(refs []manifest.Ref) []string {
	return slices.Compact(slices.Sorted(slices.Values(append(apply.Namespaces(refs), p.Objects.Owner.Namespace))))
}

// Delete deletes the objects whose verdict is plan.Delete, by UID.
func (p Pruner) Delete(ctx context.Context, decisions plan.Decisions) error {
	deleted, orphan := decisions.With(plan.Delete), map[types.UID]bool{}
	for _, d := range deleted {
		orphan[d.Live.GetUID()] = d.Orphan
	}
	if err := errors.Join(p.labelClaims(ctx, deleted.Objects()), ctx.Err()); err != nil {
		return err
	}
	return p.Objects.DeleteOrphaning(ctx, deleted.Objects(), orphan)
}
