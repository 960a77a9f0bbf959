package chart

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/go-digest"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Lookups is what a render read from the cluster, by the path in the API.
type Lookups map[string]Lookup

// Lookup is one answer.
type Lookup struct {
	Sum string `json:"sum"` // "" if nothing was found
	// Own says that the chart itself defines the object.
	Own bool `json:"own,omitempty"`
}

func get(ctx context.Context, cluster *kube.Cluster, path, accept string) ([]byte, error) {
	result := cluster.Core.RESTClient().Get().AbsPath(path).SetHeader("Accept", accept).Do(ctx)
	body, _ := result.Raw()
	return body, result.Error()
}

// sumOf leaves out what changes with every write.
func sumOf(body []byte, err error) string {
	var object manifest.Object
	if apierrors.IsNotFound(err) {
		return ""
	} else if err != nil || object.UnmarshalJSON(body) != nil {
		return "unreadable"
	}
	strip := func(item runtime.Object) error {
		if o, ok := item.(*manifest.Object); ok {
			unstructured.RemoveNestedField(o.Object, "metadata", "resourceVersion")
			unstructured.RemoveNestedField(o.Object, "metadata", "managedFields")
		}
		return nil
	}
	_ = errors.Join(strip(&object), object.EachListItem(strip)) // fails for an object that is no list
	text, _ := json.Marshal(object.Object)                      // it came from JSON
	return digest.FromBytes(text).Encoded()
}

// classified marks the chart's own Secrets and ConfigMaps. It drops its other objects, which helm
// reads whether or not the chart does, and whose status keeps changing.
func (l Lookups) classified(output string) Lookups {
	objects, _ := Parse(output) // the caller reports it
	kept := Lookups{}
	for at, lookup := range l {
		resource, name := path.Base(path.Dir(at)), path.Base(at)
		lookup.Own = slices.ContainsFunc(objects, func(o Object) bool {
			// The stem covers plurals such as networkpolicies.
			return o.GetName() == name && strings.HasPrefix(resource, strings.TrimSuffix(strings.ToLower(o.GetKind()), "y")) &&
				(o.GetNamespace() == "" || !strings.Contains(at, "/namespaces/") || strings.Contains(at, "/namespaces/"+o.GetNamespace()+"/"))
		})
		if !lookup.Own || resource == "secrets" || resource == "configmaps" {
			kept[at] = lookup
		}
	}
	return kept
}

func (l Lookups) foundOwn() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(l)), func(lookup Lookup) bool { return lookup.Own && lookup.Sum != "" })
}

// reread returns the lookups with today's answer for those that pick selects.
func (l Lookups) reread(ctx context.Context, cluster *kube.Cluster, pick func(Lookup) bool) Lookups {
	paths := slices.Collect(maps.Keys(l))
	answers := make([]Lookup, len(paths))
	_ = kube.Each(ctx, paths, func(ctx context.Context, i int, path string) error { // a failure is an answer that differs
		answers[i] = l[path]
		if pick(answers[i]) {
			answers[i].Sum = sumOf(get(ctx, cluster, path, "application/json"))
		}
		return nil
	})
	now := Lookups{}
	for i, path := range paths {
		now[path] = answers[i]
	}
	return now
}

func (l Lookups) current(ctx context.Context, cluster *kube.Cluster) bool {
	return maps.Equal(l, l.reread(ctx, cluster, func(Lookup) bool { return true }))
}

func (l Lookups) refreshed(ctx context.Context, cluster *kube.Cluster) Lookups {
	return l.reread(ctx, cluster, func(lookup Lookup) bool { return lookup.Own })
}

// helmRevision is the last revision of a release that Helm has installed, or 0.
func helmRevision(ctx context.Context, cluster *kube.Cluster, req Request) (revision int, err error) {
	body, err := cluster.Core.RESTClient().Get().Namespace(req.Namespace).Resource("secrets").
		Param("labelSelector", "owner=helm,status notin (uninstalled),name="+req.Release).
		SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").DoRaw(ctx)
	if apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) {
		return 0, nil // then this user's helm cannot have stored one there either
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
