package manifest

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// FieldManager is the name under which shipit applies.
const FieldManager = "shipit"

// EarlyManager is the name under which shipit writes a field ahead of the apply that brings it.
const EarlyManager = "shipit-early"

// role is what kind of program a field manager is.
type role int

const (
	// controller is the role of any manager that is not recognised, so that its fields are never removed.
	controller role = iota
	// self is the role of shipit's own apply.
	self
	// A deployTool applied files, so the values that it wrote can still be found in those files.
	deployTool
	// A creator wrote the whole object, perhaps from values that are stored nowhere else.
	creator
	// An editor is a person's kubectl or dashboard.
	editor
)

// kubectlManagers write only the fields that a file contains. "kubectl" is `apply --server-side` and `rollout undo`.
var kubectlManagers = []string{"kubectl-client-side-apply", "kubectl", "before-first-apply", EarlyManager, StopManager}

// managerNames is searched in order, in lower case. A final * matches any ending.
var managerNames = []struct {
	role  role
	names []string
}{
	{deployTool, kubectlManagers},
	{deployTool, []string{
		"helm", "helm-controller", "kustomize-controller", "argocd-controller", "argocd-application-controller",
		"kapp", "skaffold", "tilt", "terraform", "terraform-provider-*", "hashicorp", "pulumi-kubernetes*", "pulumi-resource-kubernetes",
		"deploy@*", // k3s and RKE2, with the node's name
	}},
	{creator, []string{"kubectl-create", "kubectl-replace", "kubectl-run", "kubectl-expose", "kubectl-autoscale"}},
	{editor, []string{
		"kubectl-*", "k9s", "dashboard", "dashboard-api", "headlamp", "argocd-server",
		"node-fetch", // Lens and its forks
		"mozilla",    // a web page that passes the browser's user agent on
	}},
}

// deployAnnotations are written by deploy tools. They identify one that runs under another name, as Helm does as a library.
var deployAnnotations = []string{
	LastAppliedAnnotation, "meta.helm.sh/release-name", "kapp.k14s.io/identity", "argocd.argoproj.io/tracking-id", "objectset.rio.cattle.io/applied",
}

// manager is one entry of managedFields.
type manager struct {
	metav1.ManagedFieldsEntry
	role   role
	fields *fieldpath.Set
}

func managersOf(o *Object) (managers []manager) {
	if o == nil {
		return nil
	}
	for _, entry := range o.GetManagedFields() {
		m := manager{ManagedFieldsEntry: entry, fields: fieldpath.NewSet()}
		if entry.FieldsV1 != nil && m.fields.FromJSON(entry.FieldsV1.GetRawReader()) == nil {
			m.role = roleOf(o, m)
		}
		if m.role == deployTool && KeyOf(o).Is(Secret) {
			m.fields = stringDataAsData(m.fields)
		}
		managers = append(managers, m)
	}
	return managers
}

// stringDataAsData corrects what a server-side apply of a Secret's stringData records: the keys end up in data.
func stringDataAsData(fields *fieldpath.Set) *fieldpath.Set {
	corrected := fields.RecursiveDifference(fieldpath.NewSet(fieldpath.MakePathOrDie("stringData")))
	fields.WithPrefix(fieldpath.FieldNameElement("stringData")).Members.Iterate(func(key fieldpath.PathElement) {
		corrected.Insert(fieldpath.Path{fieldpath.FieldNameElement("data"), key})
	})
	return corrected
}

func roleOf(o *Object, m manager) role {
	if m.Subresource != "" {
		return controller
	}
	if m.Manager == FieldManager && m.Operation == metav1.ManagedFieldsOperationApply {
		return self
	}
	name := strings.TrimSuffix(strings.ToLower(m.Manager), ".exe")
	for _, known := range managerNames {
		if matchesAny(known.names, name) {
			return known.role
		}
	}
	owns := func(path ...any) bool { return reaches(m.fields, fieldpath.MakePathOrDie(path...)) }
	switch key := KeyOf(o); {
	case metav1.GetControllerOfNoCopy(o) != nil: // an operator made the object
		return controller
	case slices.ContainsFunc(deployAnnotations, func(name string) bool { return owns("metadata", "annotations", name) }):
		return deployTool
	// A workload's selector is immutable, so the manager that owns the selector created the object.
	case owns("spec", "selector") && (key.RunsPods() || key.Is(Service) && owns("spec", "ports")):
		return creator
	}
	return controller
}

// Controllers names the managers whose fields under a top-level field are never taken over. live may be nil.
func Controllers(live *Object, field string) (names []string) {
	for _, m := range managersOf(live) {
		if m.role == controller && m.Subresource == "" && !isShipit(m) && reaches(m.fields, fieldpath.MakePathOrDie(field)) {
			names = append(names, m.Manager)
		}
	}
	return names
}

// WrittenSinceApply reports whether a manager of one of an object's top-level fields, other than shipit, has written
// in or after the second in which shipit last changed applied. The object may be nil.
func WrittenSinceApply(o *Object, field string, applied *Object) bool {
	return slices.ContainsFunc(managersOf(applied), func(own manager) bool {
		return own.role == self && slices.ContainsFunc(managersOf(o), func(m manager) bool {
			return !isShipit(m) && m.Time != nil && !m.Time.Before(own.Time) && reaches(m.fields, fieldpath.MakePathOrDie(field))
		})
	})
}

// isShipit is also true for the managers of shipit's other writes, such as an app's manager of a namespace or CRD.
func isShipit(m manager) bool {
	return m.role == self || strings.HasPrefix(m.Manager, FieldManager+"-")
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		start, open := strings.CutSuffix(pattern, "*")
		return name == pattern || open && strings.HasPrefix(name, start)
	})
}

// fieldsOf returns the fields that the managers with these roles own. With no role, it returns the fields of all
// managers.
func fieldsOf(managers []manager, roles ...role) *fieldpath.Set {
	all := fieldpath.NewSet()
	for _, m := range managers {
		if len(roles) == 0 || slices.Contains(roles, m.role) {
			all = all.Union(m.fields)
		}
	}
	return all
}
