package chart

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Kind is a kind that the cluster serves, or will once a CRD is applied.
type Kind struct {
	schema.GroupVersionKind
	Plural     string
	Namespaced bool
}

// KindsDefinedBy lists the kinds of the CRDs among the objects.
func KindsDefinedBy(objects []*manifest.Object) (kinds []Kind) {
	for _, object := range objects {
		if !manifest.KeyOf(object).Is(manifest.CRD) {
			continue
		}
		text := func(path ...string) string {
			value, _, _ := unstructured.NestedString(object.Object, append([]string{"spec"}, path...)...)
			return value
		}
		versions, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "versions")
		list, _ := versions.([]any)
		for _, item := range list {
			if fields, _ := item.(map[string]any); fields["served"] == true {
				gvk := schema.GroupVersionKind{Group: text("group"), Version: fmt.Sprint(fields["name"]), Kind: text("names", "kind")}
				kinds = append(kinds, Kind{gvk, text("names", "plural"), text("scope") != "Cluster"})
			}
		}
	}
	return kinds
}

// apis is what a chart sees as .Capabilities.
type apis struct {
	version version.Info
	kinds   map[schema.GroupVersionKind]Kind
}

func discover(ctx context.Context, cluster *kube.Cluster) (apis, error) {
	found := apis{kinds: map[schema.GroupVersionKind]Kind{}}
	client, err := discovery.NewDiscoveryClientForConfigAndClient(cluster.Config, cluster.HTTP)
	if err != nil {
		return found, err
	}
	var group errgroup.Group
	group.Go(func() error {
		body, err := get(ctx, cluster, "/version", "application/json")
		if err != nil {
			return err
		}
		return json.Unmarshal(body, &found.version)
	})
	group.Go(func() error {
		_, lists, err := client.ServerGroupsAndResourcesWithContext(ctx)
		for _, list := range lists {
			for _, r := range list.APIResources {
				if gvk := schema.FromAPIVersionAndKind(list.GroupVersion, r.Kind); !strings.Contains(r.Name, "/") {
					found.kinds[gvk] = Kind{gvk, r.Name, r.Namespaced}
				}
			}
		}
		if discovery.IsGroupDiscoveryFailedError(err) {
			return nil // helm, too, goes on without an aggregated API that is down
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return found, fmt.Errorf("asking the cluster for its APIs: %w", err)
	}
	return found, nil
}

// Serves reports whether the cluster has all of the kinds already. Without a cluster, there is nothing to add them to.
func (r *Renderer) Serves(kinds []Kind) bool {
	if r.cluster == nil || len(kinds) == 0 {
		return true
	}
	served, _ := r.apis() // Render returns the error
	return len(served.with(kinds).kinds) == len(served.kinds)
}

func (a apis) with(kinds []Kind) apis {
	all := map[schema.GroupVersionKind]Kind{}
	for _, kind := range kinds {
		all[kind.GroupVersionKind] = kind
	}
	maps.Copy(all, a.kinds)
	return apis{a.version, all}
}

// names spells the APIs as .Capabilities.APIVersions does.
func (a apis) names() (names []string) {
	for gvk := range a.kinds {
		names = append(names, gvk.GroupVersion().String(), gvk.GroupVersion().String()+"/"+gvk.Kind)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (a apis) sum() digest.Digest {
	return digest.FromString(a.version.GitVersion + " " + strings.Join(a.names(), " "))
}

// documents are the API server's answers to discovery, by path.
func (a apis) documents() map[string]any {
	documents := map[string]any{"/version": a.version, "/api": metav1.APIVersions{Versions: []string{"v1"}}}
	groups := map[string]metav1.APIGroup{}
	for gvk, kind := range a.kinds {
		gv, path := gvk.GroupVersion().String(), "/apis/"+gvk.GroupVersion().String()
		if gvk.Group == "" {
			path = "/api/" + gv
		}
		list, known := documents[path].(metav1.APIResourceList)
		list.GroupVersion = gv
		list.APIResources = append(list.APIResources, metav1.APIResource{
			Name: kind.Plural, SingularName: strings.ToLower(gvk.Kind), Kind: gvk.Kind, Namespaced: kind.Namespaced, Verbs: []string{"get", "list"},
		})
		documents[path] = list
		if !known && gvk.Group != "" {
			group, served := groups[gvk.Group], metav1.GroupVersionForDiscovery{GroupVersion: gv, Version: gvk.Version}
			group.Name, group.Versions, group.PreferredVersion = gvk.Group, append(group.Versions, served), served
			groups[gvk.Group] = group
		}
	}
	documents["/apis"] = metav1.APIGroupList{Groups: slices.Collect(maps.Values(groups))}
	return documents
}
