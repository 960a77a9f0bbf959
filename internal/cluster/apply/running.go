package apply

import (
	"context"
	"fmt"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// makesPodsThrough maps each workload kind that keeps earlier pod templates alive to the kind that holds those
// templates.
var makesPodsThrough = map[schema.GroupKind]schema.GroupKind{
	manifest.Deployment:  manifest.ReplicaSet,
	manifest.CronJob:     manifest.Job,
	manifest.StatefulSet: manifest.StatefulSet,
}

// Running returns the live pods in the workloads' namespaces, and the ReplicaSets, Jobs and
// ControllerRevisions from which more may be made. What it may not list is an error.
func (c Client) Running(ctx context.Context, workloads []manifest.Ref) (running []*manifest.Object, err error) {
	type listing struct {
		kind      schema.GroupKind
		namespace string
	}
	var listings []listing
	for _, ref := range workloads {
		for _, kind := range []schema.GroupKind{manifest.Pod, makesPodsThrough[ref.GroupKind()]} {
			if l := (listing{kind, ref.Namespace}); ref.Namespace != "" && !kind.Empty() && !slices.Contains(listings, l) {
				listings = append(listings, l)
			}
		}
	}
	var mu sync.Mutex
	err = kube.Each(ctx, listings, func(ctx context.Context, _ int, l listing) error {
		found, err := c.listRunning(ctx, l.kind, l.namespace)
		mu.Lock()
		defer mu.Unlock()
		running = append(running, found...)
		return err
	})
	return running, err
}

func (c Client) listRunning(ctx context.Context, kind schema.GroupKind, namespace string) (running []*manifest.Object, err error) {
	resource, err := c.Cluster.Resource(ctx, kind.WithVersion("v1"), namespace)
	var list *unstructured.UnstructuredList
	if err == nil {
		list, err = resource.List(ctx, metav1.ListOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("listing each %s in namespace %s: %w", kind.Kind, namespace, err)
	}
	for i := range list.Items {
		object := &list.Items[i]
		if kind == manifest.StatefulSet {
			if object, err = c.previousRevision(ctx, object); err != nil {
				return nil, err
			}
		}
		if object != nil && !hasEnded(object) {
			running = append(running, object)
		}
	}
	return running, nil
}

// previousRevision is the ControllerRevision from which a StatefulSet still makes the pods that it has not updated, or nil.
func (c Client) previousRevision(ctx context.Context, object *manifest.Object) (*manifest.Object, error) {
	set, err := manifest.As[appsv1.StatefulSet](object)
	if err != nil || !c.Owner.Owns(object) || set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType ||
		set.Status.CurrentRevision == "" || set.Status.CurrentRevision == set.Status.UpdateRevision {
		return nil, err
	}
	key := manifest.Key{Group: appsv1.GroupName, Kind: "ControllerRevision", Namespace: set.Namespace, Name: set.Status.CurrentRevision}
	return c.Get(ctx, manifest.Ref{Key: key, Version: "v1"})
}

func hasEnded(object *manifest.Object) bool {
	phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
	replicas, scaled := manifest.Replicas(object)
	return object.GetDeletionTimestamp() != nil || phase == string(corev1.PodSucceeded) || phase == string(corev1.PodFailed) ||
		(scaled && replicas == 0) || manifest.Finished(object)
}
