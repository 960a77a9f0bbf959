package manifest

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// This file decides which fields of other managers follow the manifest. docs/releases.md has the rule.

// bookkeeping lists the labels and annotations that record what was done to an object, and do not configure it.
// Removing one would roll the pods, lose a revision number, or lift another tool's protection against deletion.
var bookkeeping = []string{
	RestartedAnnotation, "deployment.kubernetes.io/*", "deprecated.daemonset.template.generation",
	"pv.kubernetes.io/*", "volume.kubernetes.io/*", "volume.beta.kubernetes.io/*", "kubernetes.io/service-account.uid",
	"app.kubernetes.io/managed-by", "helm.sh/*", "meta.helm.sh/*", "kustomize.toolkit.fluxcd.io/*", "helm.toolkit.fluxcd.io/*",
	"argocd.argoproj.io/*", "kapp.k14s.io/*", "skaffold.dev/*", "tilt.dev/*", "pulumi.com/*", "objectset.rio.cattle.io/*", "cattle.io/*",
}

// Manages reports whether a field of a live object goes away if shipit leaves it out of an apply.
func Manages(live *Object, path ...any) bool {
	managers, field := managersOf(live), fieldpath.MakePathOrDie(path...)
	own := fieldsOf(managers, self)
	return own.Has(field) || slices.ContainsFunc(managers, func(m manager) bool { return m.fields.Has(field) && inherited(live, m, own).Has(field) })
}

// inherited returns those fields of another manager that are removed when the manifest lacks them.
func inherited(live *Object, m manager, own *fieldpath.Set) *fieldpath.Set {
	if m.role == self || m.role == controller || KeyOf(live).Shared() {
		return fieldpath.NewSet()
	}
	defaults := defaultedPullPolicies(live, m)
	return filter(m.fields, func(path fieldpath.Path) bool {
		// A field that shipit also owns came from a manifest, and must be removed when the manifest drops it.
		return own.Has(path) || !defaults.Has(path) && !stays(live, m, namesOf(path))
	})
}

// stays reports whether a field that a tool or a person wrote is kept although the manifest lacks it.
func stays(live *Object, m manager, names []string) bool {
	key, last := KeyOf(live), names[len(names)-1]
	parent := names[:len(names)-1]
	isLabel := endsWith(parent, "metadata", "labels") || endsWith(parent, "metadata", "annotations")
	switch {
	case isLabel && matchesAny(bookkeeping, last):
		return true
	case endsWith(names, "metadata", "labels"), endsWith(names, "metadata", "annotations"):
		return hasUnownedKey(live, names) // removing the map would remove what an admission webhook put into it
	case names[0] == "metadata":
		return !isLabel || m.role == editor
	case names[0] == "status", last == "caBundle", key.Is(Claim, Volume):
		return true
	case key.Is(Secret) && !slices.Contains(kubectlManagers, m.Manager):
		return true // a chart may have generated the value, which is then stored nowhere else
	case key.Is(ConfigMap, Secret):
		return m.role != deployTool || len(names) == 1
	}
	return slices.Contains([]string{"spec.replicas", "spec.paused", "spec.suspend"}, strings.Join(names, ".")) &&
		(last == "replicas" || m.role == editor)
}

func hasUnownedKey(live *Object, names []string) bool {
	var path fieldpath.Path
	for _, name := range names {
		path = append(path, fieldpath.FieldNameElement(name))
	}
	node, _ := valueAt(live.Object, path)
	values, _ := node.(map[string]any)
	owned := fieldsOf(managersOf(live))
	for name := range values {
		if !owned.Has(extend(path, fieldpath.FieldNameElement(name))) {
			return true
		}
	}
	return false
}

// defaultedPullPolicies finds the pull policies that a client-side tool may own only as the server's default.
// That default depends on the tag that a container first had, so removing it could change it, and roll the pods.
func defaultedPullPolicies(live *Object, m manager) *fieldpath.Set {
	if m.role == editor || m.Operation != metav1.ManagedFieldsOperationUpdate {
		return fieldpath.NewSet()
	}
	var lastApplied Object
	recorded := lastApplied.UnmarshalJSON([]byte(live.GetAnnotations()[LastAppliedAnnotation])) == nil
	return filter(m.fields, func(path fieldpath.Path) bool {
		if !endsWith(namesOf(path), "[]", "imagePullPolicy") {
			return false
		}
		if recorded {
			_, stated := valueAt(lastApplied.Object, path)
			return !stated
		}
		policy, _ := valueAt(live.Object, path)
		// This manager added the container.
		return policy != string(corev1.PullNever) && m.fields.Has(path[:len(path)-1])
	})
}
