// Package manifest reads and edits Kubernetes objects in memory. It knows where each kind keeps
// its pod template, what a pod refers to, and which labels are shipit's.
package manifest

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Object is a Kubernetes object of any kind.
type Object = unstructured.Unstructured

// Key identifies an object, whatever its API version.
type Key struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// Ref is a Key with the version in which to ask for the object.
type Ref struct {
	Key
	Version string `json:"version"`
}

// Set holds objects by their keys.
type Set map[Key]*Object

// NewRef names an object of a kind.
func NewRef(kind schema.GroupVersionKind, namespace, name string) Ref {
	return Ref{Key{kind.Group, kind.Kind, namespace, name}, kind.Version}
}

// RefOf names an object.
func RefOf(o *Object) Ref { return NewRef(o.GroupVersionKind(), o.GetNamespace(), o.GetName()) }

// RefsOf names objects.
func RefsOf(objects []*Object) (refs []Ref) {
	for _, o := range objects {
		refs = append(refs, RefOf(o))
	}
	return refs
}

// KeyOf names an object without its version.
func KeyOf(o *Object) Key { return RefOf(o).Key }

// SetOf indexes objects.
func SetOf(objects []*Object) Set {
	set := make(Set, len(objects))
	for _, o := range objects {
		set[KeyOf(o)] = o
	}
	return set
}

// GroupKind is the object's kind.
func (k Key) GroupKind() schema.GroupKind { return schema.GroupKind{Group: k.Group, Kind: k.Kind} }

// Is reports whether the object is of one of the kinds.
func (k Key) Is(kinds ...schema.GroupKind) bool { return slices.Contains(kinds, k.GroupKind()) }

// String is the name as kubectl takes it: deployment/api.
func (k Key) String() string { return strings.ToLower(k.Kind) + "/" + k.Name }

// ID is unique among all the objects of a cluster.
func (k Key) ID() string { return strings.Join([]string{k.Group, k.Kind, k.Namespace, k.Name}, "/") }

// Compare orders keys by their names as they are shown.
func Compare(a, b Key) int {
	return cmp.Or(strings.Compare(a.String(), b.String()), strings.Compare(a.ID(), b.ID()))
}

// SecretRef names a Secret.
func SecretRef(namespace, name string) Ref { return NewRef(Secret.WithVersion("v1"), namespace, name) }

// GroupVersionKind is the object's kind with its version.
func (r Ref) GroupVersionKind() schema.GroupVersionKind { return r.GroupKind().WithVersion(r.Version) }

var kindAbbreviations = map[string]string{
	"deploy": "deployment", "sts": "statefulset", "ds": "daemonset", "cj": "cronjob", "po": "pod", "rs": "replicaset",
	"rc": "replicationcontroller", "svc": "service", "cm": "configmap", "ing": "ingress", "ns": "namespace", "sa": "serviceaccount",
	"pvc": "persistentvolumeclaim", "pv": "persistentvolume", "sc": "storageclass", "crd": "customresourcedefinition",
	"hpa": "horizontalpodautoscaler", "pdb": "poddisruptionbudget", "netpol": "networkpolicy",
}

// LongName spells KIND/NAME as Key.String does, given any form that kubectl takes, such as deploy/api or deployments.apps/api.
func LongName(typed string) string {
	kind, name, ok := strings.Cut(typed, "/")
	if !ok {
		return typed
	}
	kind, _, _ = strings.Cut(strings.ToLower(kind), ".")
	if long, ok := kindAbbreviations[kind]; ok {
		kind = long
	}
	return strings.TrimSuffix(kind, "s") + "/" + name
}
