package plan

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
)

// Query is what to read from the cluster for Facts.Nearby.
type Query struct {
	Refs []manifest.Ref
	// Namespaces are those whose pods and Services are wanted.
	Namespaces []string
}

// Nearby is the answer to a Query.
type Nearby struct {
	Objects manifest.Set
	// Unlisted has a key with no name for each kind and namespace that the user may not list.
	Unlisted []manifest.Key
}

func (n Nearby) unlisted(kind schema.GroupKind, namespace string) bool {
	return slices.Contains(n.Unlisted, manifest.Key{Group: kind.Group, Kind: kind.Kind, Namespace: namespace})
}

// NearbyQuery says what the order of the changes depends on besides Facts.Live. It is empty for a deploy
// that follows a healthy one, changes no Service's selector, and has no new object to apply before a hook.
func (p Plan) NearbyQuery(pre []config.Hook) (q Query) {
	helm := len(p.PreHooks()) > 0
	hooks := len(pre) > 0 || helm
	last := p.Facts.History.Last()
	failed := last != nil && last.Status != release.Healthy
	if failed { // it pruned nothing, so what it replaced may still be serving
		q.Refs = slices.DeleteFunc(leftoversOf(p.Facts.History, p.declared()), func(ref manifest.Ref) bool {
			return p.Facts.Live[ref.Key] != nil || ref.Is(manifest.ConfigMap, manifest.Secret)
		})
	}
	for _, c := range p.Changes {
		// A generated ConfigMap or Secret is new at each edit, and the app's own workloads tell who reads it.
		isNew := c.Live == nil && !c.Is(manifest.ConfigMap, manifest.Secret) && c.Action != Keep
		repointed := c.Is(manifest.Service) && c.Live != nil && !maps.Equal(selectorOf(c.Live), selectorOf(c.Wanted))
		if c.Namespace != "" && !slices.Contains(q.Namespaces, c.Namespace) && (repointed || (hooks && (isNew || failed))) {
			q.Namespaces = append(q.Namespaces, c.Namespace)
		}
	}
	if !hooks || !slices.ContainsFunc(p.Changes, func(c Change) bool {
		return c.Live == nil && mayMakeObjects(c.Key) || helm && c.RunsPods() && (c.Live == nil || failed)
	}) {
		return q
	}
	// An object that a pod needs and that exists already is not one that a new custom resource makes.
	wanted := p.Wanted()
	for _, c := range p.Changes {
		for _, key := range podRefs(c.Wanted) {
			if ref := (manifest.Ref{Key: key, Version: "v1"}); wanted[key] == nil && !slices.Contains(q.Refs, ref) {
				q.Refs = append(q.Refs, ref)
			}
		}
	}
	return q
}

// WithNearby returns the plan with the answer to its NearbyQuery.
func (p Plan) WithNearby(nearby Nearby) Plan {
	p.Facts.Nearby = nearby
	return p
}

// existing is every object that is known to be in the cluster, in a fixed order.
func (p Plan) existing() (objects []*manifest.Object) {
	all := manifest.Set{}
	maps.Copy(all, p.Facts.Nearby.Objects)
	maps.Copy(all, p.Facts.Live)
	for _, key := range slices.SortedFunc(maps.Keys(all), manifest.Compare) {
		objects = append(objects, all[key])
	}
	return objects
}

// obsolete is the live objects of the app that the manifests no longer have.
func (p Plan) obsolete() []*manifest.Object {
	leftovers := slices.Concat(leftoversOf(p.Facts.History, p.declared()), Dropped(p.Facts.History, p.declared()))
	return slices.DeleteFunc(p.existing(), func(o *manifest.Object) bool {
		key := manifest.KeyOf(o)
		return !p.Facts.Owner.Owns(o) || !slices.ContainsFunc(leftovers, func(ref manifest.Ref) bool { return ref.Key == key })
	})
}

// mayMakeObjects is true of the custom resources from which an operator may make a Secret, a claim or a Service.
func mayMakeObjects(key manifest.Key) bool {
	effect := key.Traits().Effect
	return effect == manifest.UnknownEffect || effect == manifest.Provides
}

// serves reports whether the kind runs pods that keep running.
func serves(key manifest.Key) bool { return key.RunsPods() && !key.Is(manifest.Job, manifest.CronJob) }

// hasReadyPod reads the status of a live workload.
func hasReadyPod(workload *manifest.Object) bool {
	replicas, _, _ := unstructured.NestedInt64(workload.Object, "status", "readyReplicas")
	daemons, _, _ := unstructured.NestedInt64(workload.Object, "status", "numberReady")
	return replicas+daemons > 0 || (manifest.KeyOf(workload).Is(manifest.Pod) && manifest.HasCondition(workload, "Ready"))
}

func selectorOf(service *manifest.Object) map[string]string {
	selector, _, _ := unstructured.NestedStringMap(service.Object, "spec", "selector")
	return selector
}

// selects reports whether a Service selects the pods of a workload.
func selects(service, workload *manifest.Object) bool {
	if service.GetNamespace() != workload.GetNamespace() {
		return false
	}
	selector, template := selectorOf(service), manifest.Template(workload)
	return len(selector) > 0 && template != nil && labels.SelectorFromSet(selector).Matches(labels.Set(template.Labels))
}

// backends are the wanted workloads that a Service selects.
func (p Plan) backends(service *manifest.Object) []Change {
	return p.where(func(c Change) bool { return serves(c.Key) && selects(service, c.Wanted) })
}

// serving are the live workloads and pods that answer a Service's requests.
func (p Plan) serving(service *manifest.Object) []*manifest.Object {
	return slices.DeleteFunc(p.existing(), func(o *manifest.Object) bool { return !hasReadyPod(o) || !selects(service, o) })
}

// podRefs lists the objects that a workload's pods refer to by name, in their namespace.
func podRefs(workload *manifest.Object) []manifest.Key {
	template := manifest.Template(workload)
	if template == nil {
		return nil
	}
	keys := manifest.Needs(workload.GetNamespace(), &template.Spec)
	for _, name := range claimsOf(&template.Spec) {
		keys = append(keys, manifest.Key{Kind: manifest.Claim.Kind, Namespace: workload.GetNamespace(), Name: name})
	}
	return keys
}

func claimsOf(spec *corev1.PodSpec) (names []string) {
	for _, volume := range spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			names = append(names, claim.ClaimName)
		}
	}
	return names
}

// shareHostPort reports whether the pods of two workloads cannot run on one node.
func shareHostPort(a, b *manifest.Object) bool {
	theirs := hostPorts(b)
	return slices.ContainsFunc(hostPorts(a), func(x corev1.ContainerPort) bool {
		return slices.ContainsFunc(theirs, func(y corev1.ContainerPort) bool {
			return x.HostPort == y.HostPort && sameProtocol(x.Protocol, y.Protocol) && (x.HostIP == y.HostIP || x.HostIP == "" || y.HostIP == "")
		})
	})
}

func hostPorts(workload *manifest.Object) (ports []corev1.ContainerPort) {
	template := manifest.Template(workload)
	if template == nil {
		return nil
	}
	for _, port := range containerPorts(template) {
		if template.Spec.HostNetwork {
			port.HostPort = port.ContainerPort
		}
		if port.HostPort != 0 {
			ports = append(ports, port)
		}
	}
	return ports
}

func containerPorts(template *corev1.PodTemplateSpec) (ports []corev1.ContainerPort) {
	for _, container := range slices.Concat(template.Spec.InitContainers, template.Spec.Containers) {
		ports = append(ports, container.Ports...)
	}
	return ports
}

func sameProtocol(a, b corev1.Protocol) bool {
	return cmp.Or(a, corev1.ProtocolTCP) == cmp.Or(b, corev1.ProtocolTCP)
}
