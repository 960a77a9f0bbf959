package plan

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// serviceSpec is empty for a Service so malformed that the dry run refuses it.
func serviceSpec(service *manifest.Object) corev1.ServiceSpec {
	typed, err := manifest.As[corev1.Service](service)
	if err != nil {
		return corev1.ServiceSpec{}
	}
	return typed.Spec
}

// exposed reports whether a Service can be reached from outside the cluster.
func exposed(service *manifest.Object) bool {
	spec := serviceSpec(service)
	return spec.Type == corev1.ServiceTypeNodePort || spec.Type == corev1.ServiceTypeLoadBalancer || len(spec.ExternalIPs) > 0
}

func targetOf(port corev1.ServicePort) intstr.IntOrString {
	if port.TargetPort == (intstr.IntOrString{}) {
		return intstr.FromInt32(port.Port)
	}
	return port.TargetPort
}

// formerPort finds the port of the live Service that has a wanted port's number, or else its name.
func formerPort(port corev1.ServicePort, live []corev1.ServicePort) (corev1.ServicePort, bool) {
	i := slices.IndexFunc(live, func(old corev1.ServicePort) bool {
		return old.Port == port.Port && sameProtocol(old.Protocol, port.Protocol)
	})
	if i < 0 {
		i = slices.IndexFunc(live, func(old corev1.ServicePort) bool { return old.Name == port.Name })
	}
	if i < 0 {
		return corev1.ServicePort{}, false
	}
	return live[i], true
}

// resolve finds the container port that a target means in a workload's pods. A number need not be declared.
func resolve(target intstr.IntOrString, workload *manifest.Object) (port corev1.ContainerPort, declared bool) {
	for _, port := range containerPorts(manifest.Template(workload)) {
		if target == intstr.FromString(port.Name) || target == intstr.FromInt32(port.ContainerPort) {
			return port, true
		}
	}
	return corev1.ContainerPort{ContainerPort: target.IntVal}, false
}

func sameProtocol(a, b corev1.Protocol) bool {
	return cmp.Or(a, corev1.ProtocolTCP) == cmp.Or(b, corev1.ProtocolTCP)
}

// serving are the live workloads and pods that answer a Service's requests.
func (p Plan) serving(service *manifest.Object) []*manifest.Object {
	return slices.DeleteFunc(p.existing(), func(o *manifest.Object) bool { return !hasReadyPod(o) || !selects(service, o) })
}

// reachesNothing reports whether a live Service is of no use as it is: it selects no ready pod, or
// each of its ports goes to one that the pods do not declare, though they do declare the wanted ones.
func (p Plan) reachesNothing(service Change) bool {
	declares := func(o, of *manifest.Object) bool {
		return slices.ContainsFunc(serviceSpec(of).Ports, func(port corev1.ServicePort) bool {
			_, declared := resolve(targetOf(port), o)
			return declared
		})
	}
	return !slices.ContainsFunc(p.serving(service.Live), func(o *manifest.Object) bool {
		return declares(o, service.Live) || !declares(o, service.Wanted)
	})
}

// duringRollout returns the Service to apply until its new workloads are ready: the wanted one, with a selector
// and target ports that still reach the pods that answer now. It is nil if there is no need to wait.
// gap reports that no single port number or name reaches both the old and the new pods of a rolling workload.
func (p Plan) duringRollout(service Change) (interim *manifest.Object, gap bool) {
	if service.Live == nil || service.Action == Keep {
		return nil, false
	}
	was, is := serviceSpec(service.Live), serviceSpec(service.Wanted)
	interim = service.Wanted.DeepCopy()
	backends := p.backends(service.Wanted)
	// A workload that the Service selects before and after has old and new pods side by side.
	rolling := slices.DeleteFunc(slices.Clone(backends), func(c Change) bool {
		return c.Live == nil || !slices.ContainsFunc(p.serving(service.Live), func(o *manifest.Object) bool { return controls(c.Live, o) })
	})
	switches := !maps.Equal(was.Selector, is.Selector)
	if switches {
		selector := was.Selector
		if len(rolling) == 1 && !selects(service.Live, rolling[0].Wanted) {
			if both, _, _ := unstructured.NestedStringMap(rolling[0].Live.Object, "spec", "selector", "matchLabels"); len(both) > 0 {
				selector = both
			}
		}
		_ = unstructured.SetNestedStringMap(interim.Object, selector, "spec", "selector") // The Service has passed the dry run.
	}
	editPorts(interim, func(i int, fields map[string]any) {
		if i >= len(is.Ports) {
			return
		}
		old, found := formerPort(is.Ports[i], was.Ports)
		if !found || targetOf(old) == targetOf(is.Ports[i]) {
			return
		}
		target := targetOf(old)
		if len(rolling) > 0 {
			before, _ := resolve(target, rolling[0].Live)
			after, _ := resolve(targetOf(is.Ports[i]), rolling[0].Wanted)
			switch {
			case before.ContainerPort != 0 && before.ContainerPort == after.ContainerPort:
				target = intstr.FromInt32(after.ContainerPort)
			case before.Name != "" && before.Name == after.Name:
				target = intstr.FromString(after.Name)
			default:
				gap = gap || len(rolling[0].Rolls) > 0
			}
		}
		switches, fields["targetPort"] = true, int64(target.IntVal)
		if target.Type == intstr.String {
			fields["targetPort"] = target.StrVal
		}
	})
	if !switches || len(backends) == 0 || p.reachesNothing(service) || findsPeers(service, backends) {
		return nil, false
	}
	return interim, gap
}

// findsPeers recognises a Service through which pods find each other, and without which they may never be ready.
func findsPeers(service Change, backends []Change) bool {
	spec := serviceSpec(service.Wanted)
	return spec.PublishNotReadyAddresses || (spec.ClusterIP == corev1.ClusterIPNone && slices.ContainsFunc(backends, func(c Change) bool {
		return field(c.Wanted, "spec", "serviceName") == service.Name
	}))
}

func editPorts(service *manifest.Object, edit func(i int, fields map[string]any)) {
	field, _, _ := unstructured.NestedFieldNoCopy(service.Object, "spec", "ports")
	ports, _ := field.([]any)
	for i, port := range ports {
		if fields, ok := port.(map[string]any); ok {
			edit(i, fields)
		}
	}
}

// losesPort reports whether a change takes a port number or name from a Service.
func losesPort(service Change) bool {
	return service.Live != nil && slices.ContainsFunc(serviceSpec(service.Live).Ports, func(old corev1.ServicePort) bool {
		return !slices.ContainsFunc(serviceSpec(service.Wanted).Ports, func(port corev1.ServicePort) bool { return port.Port == old.Port && port.Name == old.Name })
	})
}

func nodePorts(service *manifest.Object) []int32 {
	spec := serviceSpec(service)
	ports := []int32{spec.HealthCheckNodePort}
	for _, port := range spec.Ports {
		ports = append(ports, port.NodePort)
	}
	return slices.DeleteFunc(ports, func(port int32) bool { return port == 0 })
}

func clusterIPs(service *manifest.Object) []string {
	spec := serviceSpec(service)
	return slices.DeleteFunc(append(spec.ClusterIPs, spec.ClusterIP), func(ip string) bool { return ip == "" || ip == corev1.ClusterIPNone })
}

// addressHolders are the app's Services that have a node port or cluster IP which this one asks for, and that give it up in this deploy.
func (p Plan) addressHolders(service Change) (holders []*manifest.Object) {
	ports, ips := nodePorts(service.Wanted), clusterIPs(service.Wanted)
	if len(ports)+len(ips) == 0 {
		return nil
	}
	for _, old := range p.obsolete() {
		if manifest.KeyOf(old).Is(manifest.Service) && (overlap(ports, nodePorts(old)) || overlap(ips, clusterIPs(old))) {
			holders = append(holders, old)
		}
	}
	for _, c := range p.Changes {
		if !c.Is(manifest.Service) || c.Key == service.Key || c.Live == nil || !overlap(ports, nodePorts(c.Live)) {
			continue
		}
		next := nodePorts(c.Wanted)
		keeps := overlap(ports, next) || (exposed(c.Wanted) && len(next) == 0 && !losesPort(c)) // A node port that the manifest does not state stays allocated.
		swaps := service.Live != nil && overlap(next, nodePorts(service.Live))
		if !keeps && !swaps {
			holders = append(holders, c.Live)
		}
	}
	return holders
}

// withoutFixedAddresses leaves the choice of node ports and cluster IPs to the API server.
func withoutFixedAddresses(service *manifest.Object) *manifest.Object {
	free := service.DeepCopy()
	editPorts(free, func(_ int, fields map[string]any) { delete(fields, "nodePort") })
	unstructured.RemoveNestedField(free.Object, "spec", "healthCheckNodePort")
	if len(clusterIPs(service)) > 0 {
		unstructured.RemoveNestedField(free.Object, "spec", "clusterIP")
		unstructured.RemoveNestedField(free.Object, "spec", "clusterIPs")
	}
	return free
}
