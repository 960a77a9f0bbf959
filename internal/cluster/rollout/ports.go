package rollout

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Services returns the Services that will select the targets' pods once the deploy is over: those in the
// manifests, which may not be applied yet, and the live ones that are not the app's own. The live ones
// are left out if the user may not list them, or if no target has changed.
func Services(
	ctx context.Context, core coreclient.ServicesGetter, owner manifest.Owner, manifests []*manifest.Object, targets []Target,
) []*corev1.Service {
	services, declared, listed := servicesAmong(manifests), manifest.SetOf(manifests), map[string]bool{}
	for _, t := range targets {
		if !t.Changed || t.Custom != nil || listed[t.Namespace] {
			continue
		}
		listed[t.Namespace] = true
		live, err := core.Services(t.Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			continue
		}
		for i, service := range live.Items {
			other, owned := manifest.OwnerOf(service.Labels)
			key := manifest.Key{Kind: manifest.Service.Kind, Namespace: service.Namespace, Name: service.Name}
			if (!owned || other != owner) && declared[key] == nil {
				services = append(services, &live.Items[i])
			}
		}
	}
	return services
}

// MustListen reports whether a Service targets a container of the template that has no readiness or startup probe.
func MustListen(namespace string, template *corev1.PodTemplateSpec, manifests []*manifest.Object) bool {
	return mustListen(namespace, template, servicesAmong(manifests))
}

func mustListen(namespace string, template *corev1.PodTemplateSpec, services []*corev1.Service) bool {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Labels: template.Labels}, Spec: template.Spec}
	return slices.ContainsFunc(longRunning(&pod.Spec), func(c corev1.Container) bool {
		return !hasStartProbe(&c) && portsOf(pod, c.Name, services, nil).service != ""
	})
}

func servicesAmong(manifests []*manifest.Object) (services []*corev1.Service) {
	for _, o := range manifests {
		if !manifest.KeyOf(o).Is(manifest.Service) {
			continue
		}
		if service, err := manifest.As[corev1.Service](o); err == nil { // the dry run refuses an invalid one
			services = append(services, service)
		}
	}
	return services
}

// longRunning lists a pod's containers and sidecars.
func longRunning(spec *corev1.PodSpec) []corev1.Container {
	sidecars := slices.DeleteFunc(slices.Clone(spec.InitContainers), func(c corev1.Container) bool { return !isSidecar(&c) })
	return append(sidecars, spec.Containers...)
}

// listeningPorts are the TCP ports on which a container is expected to listen. Any one of them will do.
type listeningPorts struct {
	numbers []int
	// service names a Service that targets them. With one, the container must listen.
	service string
	// shared is true if another container may be the one that listens on them.
	shared bool
}

// portsOf finds the ports of a container that has no probe. A pod's containers share one network, so a port
// is a container's own only if that container declares it, or its image alone exposes it.
func portsOf(pod *corev1.Pod, name string, services []*corev1.Service, exposed map[string][]int) listeningPorts {
	running := longRunning(&pod.Spec)
	owners := map[int][]string{}
	for _, c := range running {
		for _, port := range declaredPorts(&c) {
			owners[port] = append(owners[port], c.Name)
		}
	}
	exposedBy := map[int][]string{}
	for _, c := range running {
		for _, port := range exposed[c.Image] {
			exposedBy[port] = append(exposedBy[port], c.Name)
		}
	}
	for port, names := range exposedBy {
		if owners[port] == nil && len(names) == 1 {
			owners[port] = names
		}
	}

	// On the node's network an old pod may still hold the port, unless it is declared and so reserved for one pod.
	reserved := slices.ContainsFunc(running, func(c corev1.Container) bool { return c.Name == name && len(c.Ports) > 0 })
	own, unowned := listeningPorts{shared: pod.Spec.HostNetwork && !reserved}, listeningPorts{}
	anyOwned := false
	var hints []int
	for _, target := range serviceTargets(pod, running, services) {
		switch names := owners[target.port]; {
		case target.headless && names == nil:
			// A headless Service only gives out the pod's address, so its port is often a placeholder.
			hints = append(hints, target.port)
		case slices.Contains(names, name), len(running) == 1:
			own.add(target.port, target.service)
		case names == nil:
			unowned.add(target.port, target.service)
		default:
			anyOwned = true
		}
	}
	switch {
	case own.service != "":
		return own
	case unowned.service != "" && !anyOwned:
		unowned.shared = true
		return unowned
	}
	for port, names := range owners {
		if slices.Equal(names, []string{name}) {
			own.add(port, "")
		}
	}
	if len(running) == 1 {
		for _, port := range hints {
			own.add(port, "")
		}
	}
	return own
}

func (p *listeningPorts) add(port int, service string) {
	p.numbers = slices.Compact(slices.Sorted(slices.Values(append(p.numbers, port))))
	if p.service == "" {
		p.service = service
	}
}

// declaredPorts lists the TCP ports that a container names under `ports:` or in a probe.
func declaredPorts(c *corev1.Container) []int {
	var ports []int
	for _, port := range c.Ports {
		if isTCP(port.Protocol) {
			ports = append(ports, int(port.ContainerPort))
		}
	}
	for _, probe := range []*corev1.Probe{c.ReadinessProbe, c.StartupProbe, c.LivenessProbe} {
		if port := probePort(c, probe); port != 0 {
			ports = append(ports, port)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(ports)))
}

// probePort is the port that a probe connects to, or 0 if it has none.
func probePort(c *corev1.Container, probe *corev1.Probe) int {
	switch {
	case probe == nil:
	case probe.HTTPGet != nil:
		return portNumber(c, probe.HTTPGet.Port)
	case probe.TCPSocket != nil:
		return portNumber(c, probe.TCPSocket.Port)
	case probe.GRPC != nil:
		return int(probe.GRPC.Port)
	}
	return 0
}

type serviceTarget struct {
	service  string
	port     int
	headless bool
}

// serviceTargets lists the pod's TCP ports to which a Service sends traffic. As in Kubernetes, a named
// port that the pod does not declare gets none.
func serviceTargets(pod *corev1.Pod, running []corev1.Container, services []*corev1.Service) []serviceTarget {
	var targets []serviceTarget
	for _, service := range services {
		spec := service.Spec
		if service.Namespace != pod.Namespace || spec.Type == corev1.ServiceTypeExternalName || len(spec.Selector) == 0 ||
			!labels.SelectorFromValidatedSet(spec.Selector).Matches(labels.Set(pod.Labels)) {
			continue
		}
		for _, port := range spec.Ports {
			if number := targetPort(port, running); number != 0 && isTCP(port.Protocol) {
				targets = append(targets, serviceTarget{service.Name, number, spec.ClusterIP == corev1.ClusterIPNone})
			}
		}
	}
	return targets
}

func targetPort(port corev1.ServicePort, running []corev1.Container) int {
	switch target := port.TargetPort; {
	case target.IntVal == 0 && target.StrVal == "":
		return int(port.Port)
	case target.Type == intstr.Int:
		return int(target.IntVal)
	}
	for _, c := range running {
		if number := portNumber(&c, port.TargetPort); number != 0 {
			return number
		}
	}
	return 0
}

func isTCP(protocol corev1.Protocol) bool { return protocol == "" || protocol == corev1.ProtocolTCP }
