package chart

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Cluster is what a render may read of the cluster.
type Cluster interface {
	APIs(ctx context.Context) (APIs, error)
	// Get returns nil for an object that does not exist, and a list for a Ref without a name.
	Get(ctx context.Context, ref manifest.Ref) (*manifest.Object, error)
	// ClusterScoped is false for a kind that the cluster does not know.
	ClusterScoped(ctx context.Context, gvk schema.GroupVersionKind) bool
	// HelmRevision is the last revision of a release that Helm has installed, or 0.
	HelmRevision(ctx context.Context, namespace, release string) (int, error)
}

// APIs is what a chart sees as .Capabilities.
type APIs struct {
	Version version.Info
	// Names are sorted, and spelt as in apps/v1 and apps/v1/Deployment.
	Names []string
}

// With adds the names of more APIs.
func (a APIs) With(names []string) APIs {
	return APIs{a.Version, slices.Compact(slices.Sorted(slices.Values(slices.Concat(a.Names, names))))}
}

func (a APIs) sum() digest.Digest {
	return digest.FromString(a.Version.GitVersion + " " + strings.Join(a.Names, " "))
}

// APIsDefinedBy lists what the CRDs among the objects add to APIs.Names.
func APIsDefinedBy(objects []*manifest.Object) (names []string) {
	for _, object := range objects {
		if !manifest.KeyOf(object).Is(manifest.CRD) {
			continue
		}
		group, _, _ := unstructured.NestedString(object.Object, "spec", "group")
		kind, _, _ := unstructured.NestedString(object.Object, "spec", "names", "kind")
		versions, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "versions")
		list, _ := versions.([]any)
		for _, item := range list {
			if fields, _ := item.(map[string]any); fields["served"] == true {
				groupVersion := fmt.Sprint(group, "/", fields["name"])
				names = append(names, groupVersion, groupVersion+"/"+kind)
			}
		}
	}
	return names
}

// Connect returns the Cluster of an API server. It asks for the APIs only once.
func Connect(cluster *kube.Cluster) Cluster { return &apiServer{cluster: cluster} }

type apiServer struct {
	cluster *kube.Cluster
	once    sync.Once
	apis    APIs
	err     error
}

func (s *apiServer) APIs(ctx context.Context) (APIs, error) {
	s.once.Do(func() {
		if s.apis, s.err = s.discover(ctx); s.err != nil {
			s.err = fmt.Errorf("asking the cluster for its APIs: %w", s.err)
		}
	})
	return s.apis, s.err
}

func (s *apiServer) discover(ctx context.Context) (APIs, error) {
	client, err := discovery.NewDiscoveryClientForConfigAndClient(s.cluster.Config, s.cluster.HTTP)
	if err != nil {
		return APIs{}, err
	}
	var found APIs
	var group errgroup.Group
	group.Go(func() error {
		body, err := s.cluster.Core.RESTClient().Get().AbsPath("/version").SetHeader("Accept", "application/json").DoRaw(ctx)
		if err != nil {
			return err
		}
		return json.Unmarshal(body, &found.Version)
	})
	_, lists, err := client.ServerGroupsAndResourcesWithContext(ctx)
	if discovery.IsGroupDiscoveryFailedError(err) {
		err = nil // Helm, too, goes on without an aggregated API that is down
	}
	var names []string
	for _, list := range lists {
		for _, resource := range list.APIResources {
			if !strings.Contains(resource.Name, "/") {
				names = append(names, list.GroupVersion, list.GroupVersion+"/"+resource.Kind)
			}
		}
	}
	err = errors.Join(err, group.Wait())
	return found.With(names), err
}

func (s *apiServer) Get(ctx context.Context, ref manifest.Ref) (object *manifest.Object, err error) {
	resource, err := s.cluster.Resource(ctx, ref.GroupVersionKind(), ref.Namespace)
	if err == nil && ref.Name != "" {
		object, err = resource.Get(ctx, ref.Name, metav1.GetOptions{})
	} else if err == nil {
		var list *unstructured.UnstructuredList
		if list, err = resource.List(ctx, metav1.ListOptions{}); err == nil {
			object = &manifest.Object{Object: list.UnstructuredContent()}
		}
	}
	if apierrors.IsNotFound(err) || errors.Is(err, kube.ErrUnknownKind) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading %s: %w", ref.Key, err)
	}
	return object, nil
}

func (s *apiServer) ClusterScoped(ctx context.Context, gvk schema.GroupVersionKind) bool {
	kind, err := s.cluster.Kind(ctx, gvk)
	return err == nil && !kind.Namespaced
}

func (s *apiServer) HelmRevision(ctx context.Context, namespace, release string) (revision int, err error) {
	body, err := s.cluster.Core.RESTClient().Get().Namespace(namespace).Resource("secrets").
		Param("labelSelector", "owner=helm,status notin (uninstalled),name="+release).
		SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").DoRaw(ctx)
	if apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) {
		return 0, nil // then this user's Helm cannot have stored a release there either
	}
	var list metav1.PartialObjectMetadataList
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	if err != nil {
		return 0, fmt.Errorf("looking for Helm's own release: %w", err)
	}
	for _, item := range list.Items {
		number, _ := strconv.Atoi(item.Labels["version"]) // 0 for a Secret that is not Helm's
		revision = max(revision, number)
	}
	return revision, nil
}
