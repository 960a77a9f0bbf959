package apply

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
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
// ControllerRevisions from which more may be made. It fails if the user may not list one of those kinds.
func (c Client) Running(ctx context.Context, workloads []manifest.Ref) ([]*manifest.Object, error) {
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
	found := make([][]*manifest.Object, len(listings))
	err := kube.Each(ctx, listings, func(ctx context.Context, i int, l listing) (err error) {
		found[i], err = c.listRunning(ctx, l.kind, l.namespace)
		return err
	})
	return slices.Concat(found...), err
}

// listRunning does not use List, which would take a kind that discovery has missed for one without objects.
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
		if object != nil && !isStopped(object) {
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
	return c.Get(ctx, manifest.NewRef(manifest.ControllerRevision.WithVersion("v1"), set.Namespace, set.Status.CurrentRevision))
}

func isStopped(object *manifest.Object) bool {
	replicas, scaled := manifest.Replicas(object)
	return manifest.HasEnded(object) || scaled && replicas == 0
}
