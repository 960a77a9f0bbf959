// Package apply reads, dry-runs, applies and deletes an app's objects.
package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Client acts on the objects of one owner.
type Client struct {
	Cluster *kube.Cluster
	Owner   manifest.Owner
	// Warn, if set, shows the API server's warnings about the objects that are applied.
	Warn func(string)
}

func (c Client) resource(ctx context.Context, ref manifest.Ref) (dynamic.ResourceInterface, error) {
	return c.Cluster.Resource(ctx, ref.GroupVersionKind(), ref.Namespace)
}

// UnknownKindError is an object of a kind that the cluster does not serve.
type UnknownKindError struct {
	manifest.Ref
	cause error
}

func (e *UnknownKindError) Error() string {
	return fmt.Sprintf("%s: %v\n  check its kind and apiVersion, or install its CRD", e.Key, e.cause)
}

func (e *UnknownKindError) Unwrap() error { return e.cause }

// Normalize returns copies of the objects with the namespace that each will have: the owner's if it
// names none, and none if its kind has none. A Secret's stringData is moved into its data.
func (c Client) Normalize(ctx context.Context, objects []*manifest.Object) ([]*manifest.Object, error) {
	defined, normal := definedKinds(objects), make([]*manifest.Object, len(objects))
	return normal, kube.Each(ctx, objects, func(ctx context.Context, i int, object *manifest.Object) error {
		key := manifest.KeyOf(object)
		namespaced, isDefined := defined[key.GroupKind()]
		if !isDefined {
			kind, err := c.Cluster.Kind(ctx, object.GroupVersionKind())
			if errors.Is(err, kube.ErrUnknownKind) {
				return &UnknownKindError{manifest.RefOf(object), err}
			}
			if err != nil {
				return err
			}
			namespaced = kind.Namespaced
		}
		normal[i] = object.DeepCopy()
		if key.Name == "" {
			normal[i].SetName(manifest.HelmHookName(object))
		}
		if !namespaced {
			normal[i].SetNamespace("")
		} else if key.Namespace == "" {
			normal[i].SetNamespace(c.Owner.Namespace)
		}
		if key.Is(manifest.Secret) {
			if bad := manifest.FoldStringData(normal[i]); bad != "" {
				return fmt.Errorf("%s: the value of %s is not a string\n  put it in quotes", key, bad)
			}
		}
		return nil
	})
}

// definedKinds says, for each kind that a CRD among the objects defines, whether it is namespaced.
func definedKinds(objects []*manifest.Object) map[schema.GroupKind]bool {
	kinds := map[schema.GroupKind]bool{}
	for _, object := range objects {
		if manifest.KeyOf(object).Is(manifest.CRD) {
			scope, _, _ := unstructured.NestedString(object.Object, "spec", "scope")
			kinds[definedKind(object)] = scope != "Cluster"
		}
	}
	return kinds
}

func definedKind(crd *manifest.Object) (kind schema.GroupKind) {
	kind.Group, _, _ = unstructured.NestedString(crd.Object, "spec", "group")
	kind.Kind, _, _ = unstructured.NestedString(crd.Object, "spec", "names", "kind")
	return kind
}

// Read fetches those of the objects that exist.
func (c Client) Read(ctx context.Context, refs []manifest.Ref) (manifest.Set, error) {
	live, forbidden, err := c.ReadPermitted(ctx, refs)
	for _, ref := range refs {
		err = cmp.Or(err, forbidden[ref])
	}
	return live, err
}

// ReadPermitted is Read, but returns the refusals separately for the objects that the user may not read.
func (c Client) ReadPermitted(ctx context.Context, refs []manifest.Ref) (manifest.Set, map[manifest.Ref]error, error) {
	live, forbidden := manifest.Set{}, map[manifest.Ref]error{}
	var mu sync.Mutex
	err := kube.Each(ctx, refs, func(ctx context.Context, _ int, ref manifest.Ref) error {
		object, err := c.Get(ctx, ref)
		mu.Lock()
		defer mu.Unlock()
		if apierrors.IsForbidden(err) {
			forbidden[ref] = err
			return nil
		}
		if object != nil {
			live[ref.Key] = object
		}
		return err
	})
	return live, forbidden, err
}

// Get fetches one object, or nil if it does not exist.
func (c Client) Get(ctx context.Context, ref manifest.Ref) (*manifest.Object, error) {
	resource, err := c.resource(ctx, ref)
	if errors.Is(err, kube.ErrUnknownKind) {
		var served schema.GroupVersionKind
		if served, err = c.Cluster.AnyVersion(ctx, ref.GroupKind()); err == nil {
			resource, err = c.Cluster.Resource(ctx, served, ref.Namespace)
		}
	}
	var object *manifest.Object
	if err == nil {
		object, err = resource.Get(ctx, ref.Name, metav1.GetOptions{})
	}
	if apierrors.IsNotFound(err) || errors.Is(err, kube.ErrUnknownKind) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", ref.Key, err)
	}
	return object, nil
}

// List fetches the objects of a kind. A kind that the cluster does not serve has none.
func (c Client) List(ctx context.Context, gvk schema.GroupVersionKind, namespace, selector string) ([]*manifest.Object, error) {
	resource, err := c.Cluster.Resource(ctx, gvk, namespace)
	var list *unstructured.UnstructuredList
	if err == nil {
		list, err = resource.List(ctx, metav1.ListOptions{LabelSelector: selector})
	}
	if errors.Is(err, kube.ErrUnknownKind) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("listing %s objects: %w", gvk.Kind, err)
	}
	objects := make([]*manifest.Object, len(list.Items))
	for i := range list.Items {
		objects[i] = &list.Items[i]
	}
	return objects, nil
}

// Autoscalers fetches the autoscalers of the namespaces in which the objects are. Listing them is an
// optional right, which `doctor` names: without it, the manifests' replica counts apply.
func (c Client) Autoscalers(ctx context.Context, refs []manifest.Ref) (found []*manifest.Object, err error) {
	for _, namespace := range Namespaces(refs) {
		scalers, err := c.List(ctx, manifest.Autoscaler.WithVersion("v2"), namespace, "")
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		found = append(found, scalers...)
	}
	return found, nil
}

// Namespaces lists the namespaces in which the objects are.
func Namespaces(refs []manifest.Ref) (names []string) {
	for _, ref := range refs {
		if ref.Namespace != "" && !slices.Contains(names, ref.Namespace) {
			names = append(names, ref.Namespace)
		}
	}
	return names
}
