package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
)

// ErrUnknownKind means that the cluster does not serve a kind in that version.
var ErrUnknownKind = errors.New("the cluster has no such kind")

// Kind is how the API serves one kind.
type Kind struct {
	Resource   schema.GroupVersionResource
	Namespaced bool
	// HasStatus reports whether it has the status subresource.
	HasStatus bool
}

// servedKinds are those of one version of an API group. Only the groups in use are asked about, which costs far less
// than full discovery and is not held up by a broken aggregated API.
type servedKinds struct {
	mu    sync.Mutex
	kinds map[string]Kind
}

// Kind looks a kind up. A miss is not remembered, since a CRD may be on its way.
func (c *Cluster) Kind(ctx context.Context, gvk schema.GroupVersionKind) (Kind, error) {
	cached, _ := c.kinds.LoadOrStore(gvk.GroupVersion(), &servedKinds{})
	served := cached.(*servedKinds)
	served.mu.Lock()
	defer served.mu.Unlock()
	if kind, ok := served.kinds[gvk.Kind]; ok {
		return kind, nil
	}
	path := "/apis/" + gvk.GroupVersion().String()
	if gvk.Group == "" {
		path = "/api/" + gvk.Version
	}
	var list metav1.APIResourceList
	if err := c.getJSON(ctx, path, &list); err != nil {
		return Kind{}, err
	}
	served.kinds = map[string]Kind{}
	for _, r := range list.APIResources {
		if !strings.Contains(r.Name, "/") {
			hasStatus := slices.ContainsFunc(list.APIResources, func(sub metav1.APIResource) bool { return sub.Name == r.Name+"/status" })
			served.kinds[r.Kind] = Kind{gvk.GroupVersion().WithResource(r.Name), r.Namespaced, hasStatus}
		}
	}
	if kind, ok := served.kinds[gvk.Kind]; ok {
		return kind, nil
	}
	return Kind{}, fmt.Errorf("%s in %s: %w", gvk.Kind, gvk.GroupVersion(), ErrUnknownKind)
}

// Resource is the client for objects of a kind in a namespace.
func (c *Cluster) Resource(ctx context.Context, gvk schema.GroupVersionKind, namespace string) (dynamic.ResourceInterface, error) {
	return c.resourceOf(ctx, c.Dynamic, gvk, namespace)
}

func (c *Cluster) resourceOf(
	ctx context.Context, client dynamic.Interface, gvk schema.GroupVersionKind, namespace string,
) (dynamic.ResourceInterface, error) {
	kind, err := c.Kind(ctx, gvk)
	if err != nil {
		return nil, err
	}
	if !kind.Namespaced {
		return client.Resource(kind.Resource), nil
	}
	return client.Resource(kind.Resource).Namespace(namespace), nil
}

// AnyVersion finds a version in which a kind is served, for an object whose own version has been retired.
func (c *Cluster) AnyVersion(ctx context.Context, gk schema.GroupKind) (schema.GroupVersionKind, error) {
	var group metav1.APIGroup
	if gk.Group != "" {
		if err := c.getJSON(ctx, "/apis/"+gk.Group, &group); err != nil {
			return schema.GroupVersionKind{}, err
		}
	}
	for _, v := range group.Versions {
		gvk := gk.WithVersion(v.Version)
		if _, err := c.Kind(ctx, gvk); !errors.Is(err, ErrUnknownKind) {
			return gvk, err
		}
	}
	return schema.GroupVersionKind{}, fmt.Errorf("%s: %w", gk, ErrUnknownKind)
}

// OpenAPI decodes the OpenAPI v3 document that has a kind, if there is one. Every user may read it. The server adds
// the kind of a new CRD only a second or two after it begins to serve it.
func (c *Cluster) OpenAPI(ctx context.Context, gvk schema.GroupVersionKind, into any) error {
	if _, err := c.Kind(ctx, gvk); errors.Is(err, ErrUnknownKind) {
		return nil
	}
	var document json.RawMessage
	err := wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, 10*time.Second, true, func(context.Context) (bool, error) {
		err := c.getJSON(ctx, "/openapi/v3/apis/"+gvk.GroupVersion().String(), &document)
		return bytes.Contains(document, fmt.Appendf(nil, `"kind":%q`, gvk.Kind)), err
	})
	switch {
	case err == nil:
		return json.Unmarshal(document, into)
	case wait.Interrupted(err):
		return ctx.Err()
	}
	return err
}

// getJSON leaves into empty when the path does not exist.
func (c *Cluster) getJSON(ctx context.Context, path string, into any) error {
	body, err := c.Core.RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("asking the cluster about %s: %w", path, err)
	}
	return json.Unmarshal(body, into)
}
