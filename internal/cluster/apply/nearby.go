package apply

import (
	"context"
	"maps"
	"slices"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

const (
	// proxyDelay is the time that kube-proxy and ingress controllers get to follow a change. They do not report it.
	proxyDelay = 2 * time.Second
	// hostPortTimeout bounds the wait for a deleted workload's pods. After it, the rollout says what is in the way.
	hostPortTimeout = 2 * time.Minute
)

// Nearby answers a plan's query, as far as the user may read. An empty query makes no request.
func (c Client) Nearby(ctx context.Context, query plan.Query) (plan.Nearby, error) {
	objects, _, err := c.ReadPermitted(ctx, query.Refs)
	nearby := plan.Nearby{Objects: objects}
	if err != nil {
		return nearby, err
	}
	for _, namespace := range query.Namespaces {
		for _, kind := range []schema.GroupKind{manifest.Pod, manifest.Service} {
			found, err := c.List(ctx, kind.WithVersion("v1"), namespace, "")
			if apierrors.IsForbidden(err) {
				nearby.Unlisted = append(nearby.Unlisted, manifest.Key{Kind: kind.Kind, Namespace: namespace})
			} else if err != nil {
				return nearby, err
			}
			maps.Copy(nearby.Objects, manifest.SetOf(found))
		}
	}
	return nearby, nil
}

// awaitReplaced waits until the deleted objects that a change replaces have released their addresses and host ports.
func (c Client) awaitReplaced(ctx context.Context, change plan.Change) error {
	var pods []*manifest.Object
	for _, old := range change.Replaces {
		if selector := manifest.PodSelector(old); selector != nil {
			found, err := c.List(ctx, manifest.Pod.WithVersion("v1"), old.GetNamespace(), selector.String())
			if err != nil {
				return err
			}
			pods = append(pods, found...)
		}
	}
	if change.Live == nil { // otherwise the selector may match its own pods, which stay
		_ = c.AwaitGone(ctx, pods, hostPortTimeout)
	}
	return c.AwaitGone(ctx, change.Replaces, serverTimeout)
}

// awaitSwitch waits until a Service or route no longer sends requests to pods that are about to be pruned.
// It is no failure if that cannot be seen: the switch has been made.
func (c Client) awaitSwitch(ctx context.Context, written *manifest.Object) {
	selector, _, _ := unstructured.NestedStringMap(written.Object, "spec", "selector")
	if manifest.KeyOf(written).Is(manifest.Service) {
		_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, serverTimeout, true, func(ctx context.Context) (bool, error) {
			return c.sendsOnlyTo(ctx, manifest.KeyOf(written), labels.Set(selector).String())
		})
	}
	select {
	case <-ctx.Done():
	case <-time.After(proxyDelay):
	}
}

// sendsOnlyTo reports whether every endpoint of a Service is a pod that matches the selector.
func (c Client) sendsOnlyTo(ctx context.Context, service manifest.Key, selector string) (bool, error) {
	pods, err := c.Cluster.Core.Pods(service.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return false, err
	}
	selected := map[string]bool{}
	for _, pod := range pods.Items {
		selected[pod.Name] = true
	}
	found, err := c.List(ctx, manifest.EndpointSlice.WithVersion("v1"), service.Namespace, discoveryv1.LabelServiceName+"="+service.Name)
	return !slices.ContainsFunc(found, func(o *manifest.Object) bool {
		slice, err := manifest.As[discoveryv1.EndpointSlice](o)
		return err == nil && slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return e.TargetRef != nil && !selected[e.TargetRef.Name] })
	}), err
}
