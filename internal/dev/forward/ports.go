// Package forward listens on loopback, and connects each client to a ready pod.
//
// Every connection looks its pod up and opens a port-forward of its own, so there is nothing that a
// rollout, a restart or a lost connection could leave broken.
package forward

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Port is one port of a Service or a workload, and the local port that was asked for.
type Port struct {
	Target manifest.Ref
	Remote int
	Local  int    // 0 means the usual local port for Remote, or the next free one
	Scheme string // http, https, or "" if it is not known
}

// offer is a TCP port that a Service or a container declares.
type offer struct {
	name, protocol string
	number         int
	target         intstr.IntOrString
}

// Resolve finds the wanted ports among the app's objects. If wanted is nil, it takes the ports of
// all Services that select pods.
func Resolve(ctx context.Context, s *target.Session, refs []manifest.Ref, wanted []config.Port) (ports []Port, err error) {
	refs = slices.DeleteFunc(slices.Clone(refs), func(ref manifest.Ref) bool { return !ref.Is(manifest.Service) && !ref.RunsPods() })
	services := slices.DeleteFunc(slices.Clone(refs), func(ref manifest.Ref) bool { return !ref.Is(manifest.Service) })
	if wanted == nil {
		live, err := s.Objects.Read(ctx, services)
		for _, ref := range services {
			if object := live[ref.Key]; object != nil {
				ports = append(ports, portsOf(ref, offers(object))...)
			}
		}
		return ports, err
	}
	for _, want := range wanted {
		if want.Unknown != nil {
			return nil, want.Unknown
		}
		ref, err := inspect.ChooseOne(s, services, "Service", want.Target) // a Service often has its workload's name
		if err != nil {
			if ref, err = inspect.ChooseOne(s, refs, "Service or workload", want.Target); err != nil {
				return nil, err
			}
		}
		object, err := s.Objects.Get(ctx, ref)
		if err != nil || object == nil {
			return nil, cmp.Or(err, fmt.Errorf("%s is missing\n  `%s` creates it again", ref, s.App.Options.Command("up")))
		}
		chosen, err := choose(ref, offers(object), want)
		if err != nil {
			return nil, target.Usage(err)
		}
		ports = append(ports, chosen...)
	}
	return ports, nil
}

func choose(ref manifest.Ref, offered []offer, want config.Port) ([]Port, error) {
	remote := cmp.Or(want.Remote, strconv.Itoa(want.Local))
	number, _ := strconv.Atoi(remote)
	switch i := slices.IndexFunc(offered, func(o offer) bool { return o.name == remote || o.number == number }); {
	case want.Remote == "" && want.Local == 0 && len(offered) > 0:
		return portsOf(ref, offered), nil
	case i >= 0:
		return []Port{offered[i].port(ref, want.Local)}, nil
	case want.Remote == "" && len(offered) > 0:
		return []Port{offered[0].port(ref, want.Local)}, nil
	case number > 0 && !ref.Is(manifest.Service): // a container need not declare its ports
		return []Port{offer{number: number}.port(ref, want.Local)}, nil
	case len(offered) == 0 && ref.Is(manifest.Service):
		return nil, fmt.Errorf("%s has no TCP port that leads to pods", ref)
	case len(offered) == 0:
		return nil, fmt.Errorf("%s declares no port\n  give its number", ref)
	}
	var names []string
	for _, o := range offered {
		names = append(names, strings.TrimSuffix(fmt.Sprintf("%d (%s)", o.number, o.name), " ()"))
	}
	return nil, fmt.Errorf("%s has no port %s\n  it has: %s", ref, remote, strings.Join(names, ", "))
}

func portsOf(ref manifest.Ref, offered []offer) (ports []Port) {
	for _, o := range offered {
		ports = append(ports, o.port(ref, 0))
	}
	return ports
}

func (o offer) port(ref manifest.Ref, local int) Port {
	port := Port{Target: ref, Remote: o.number, Local: local}
	switch hint := strings.ToLower(cmp.Or(o.protocol, o.name)); {
	case strings.HasPrefix(hint, "https") || o.number == 443 || o.number == 8443:
		port.Scheme = "https"
	case strings.HasPrefix(hint, "http") || hint == "web" || slices.Contains([]int{80, 3000, 5000, 8000, 8080}, o.number):
		port.Scheme = "http"
	}
	return port
}

func offers(object *manifest.Object) (offered []offer) {
	if template := manifest.Template(object); template != nil {
		return containerOffers(&template.Spec)
	}
	service, err := manifest.As[corev1.Service](object)
	if err != nil || len(service.Spec.Selector) == 0 {
		return nil
	}
	for _, port := range service.Spec.Ports {
		if cmp.Or(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
			offered = append(offered, offer{port.Name, ptr.Deref(port.AppProtocol, ""), int(port.Port), port.TargetPort})
		}
	}
	return offered
}

func containerOffers(spec *corev1.PodSpec) (offered []offer) {
	for _, container := range slices.Concat(spec.Containers, spec.InitContainers) {
		for _, port := range container.Ports {
			if cmp.Or(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
				offered = append(offered, offer{name: port.Name, number: int(port.ContainerPort)})
			}
		}
	}
	return offered
}

// podPort is where a port of the target leads in one pod, or 0 if nowhere.
func podPort(target *manifest.Object, remote int, pod *corev1.Pod) int {
	if !manifest.KeyOf(target).Is(manifest.Service) {
		return remote
	}
	for _, o := range offers(target) {
		if o.number != remote {
			continue
		}
		if o.target.Type == intstr.Int {
			return cmp.Or(o.target.IntValue(), remote)
		}
		for _, declared := range containerOffers(&pod.Spec) {
			if declared.name == o.target.StrVal {
				return declared.number
			}
		}
	}
	return 0
}
