package manifest

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"k8s.io/apimachinery/pkg/labels"
)

// Labels and annotations that shipit stores. docs/formats.md describes them.
const (
	prefix = "shipit-k8s.github.io/"

	FormatLabel      = prefix + "format"
	AppLabel         = prefix + "app"
	EnvironmentLabel = prefix + "environment"
	HomeLabel        = prefix + "namespace"
	RoleLabel        = prefix + "role"
	ReleaseLabel     = prefix + "release"
	SyncedLabel      = prefix + "synced" // on a pod whose files differ from its image

	ConfigAnnotation = prefix + "configuration"
	HolderAnnotation = prefix + "holder"
	ApplyAnnotation  = prefix + "apply" // written by users
	RenameAnnotation = prefix + "rename"
	HookAnnotation   = prefix + "hook"

	CauseAnnotation       = "kubernetes.io/change-cause"
	RestartedAnnotation   = "kubectl.kubernetes.io/restartedAt"
	LastAppliedAnnotation = "kubectl.kubernetes.io/last-applied-configuration"

	format = "1"
)

// Owner is one environment of one app, with the namespace that holds its records.
type Owner struct {
	App, Environment, Namespace string
}

// OwnerOf reads the owner from an object's labels.
func OwnerOf(labels map[string]string) (Owner, bool) {
	return Owner{labels[AppLabel], labels[EnvironmentLabel], labels[HomeLabel]}, labels[AppLabel] != ""
}

// Labels mark an object as the owner's.
func (o Owner) Labels() map[string]string {
	return map[string]string{FormatLabel: format, AppLabel: o.App, EnvironmentLabel: o.Environment, HomeLabel: o.Namespace}
}

// RoleLabels mark one of shipit's own objects: a record, a lock or part of a hook.
func (o Owner) RoleLabels(role string) map[string]string {
	return labels.Merge(o.Labels(), labels.Set{RoleLabel: role})
}

// Selector finds the owner's objects that have a role, or with "" those that have none.
func (o Owner) Selector(role string) string {
	selector := fmt.Sprintf("%s=%s,%s=%s,%s=%s,", AppLabel, o.App, EnvironmentLabel, o.Environment, HomeLabel, o.Namespace)
	if role == "" {
		return selector + "!" + RoleLabel
	}
	return selector + RoleLabel + "=" + role
}

// Mark adds the owner's labels to an object. They stay out of the pod template, so they roll nothing.
func (o Owner) Mark(object *Object) { object.SetLabels(labels.Merge(object.GetLabels(), o.Labels())) }

// Owns reports whether the object has the owner's labels.
func (o Owner) Owns(object *Object) bool {
	found, _ := OwnerOf(object.GetLabels())
	return found == o
}

// Earlier lists the owners whose objects become this one's: the app under its former name, if it has one, and for the
// default environment either name with no environment.
func (o Owner) Earlier(formerly string, isDefault bool) (owners []Owner) {
	if formerly != "" {
		owners = append(owners, Owner{formerly, o.Environment, o.Namespace})
	}
	if !isDefault || o.Environment == "" {
		return owners
	}
	if formerly != "" {
		owners = append(owners, Owner{formerly, "", o.Namespace})
	}
	return append(owners, Owner{o.App, "", o.Namespace})
}

// Name is the suffix of the names of the owner's records and lock. Neither an app's nor an environment's name can
// contain a dot.
func (o Owner) Name() string {
	if o.Environment == "" {
		return o.App
	}
	return o.App + "." + o.Environment
}

// ID is a hash that identifies the owner where only a short name of letters and digits will do.
func (o Owner) ID() string {
	sum := sha256.Sum256([]byte(o.Namespace + "/" + o.Name()))
	return hex.EncodeToString(sum[:8])
}

func (o Owner) String() string {
	if o.Environment == "" {
		return fmt.Sprintf("app %s in namespace %s", o.App, o.Namespace)
	}
	return fmt.Sprintf("app %s (environment %s) in namespace %s", o.App, o.Environment, o.Namespace)
}
