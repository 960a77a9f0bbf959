package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// via decides how the node is reached. Auto never picks pod, which needs wide rights in the cluster.
func (r *connector) via(ctx context.Context) (string, error) {
	via := cmp.Or(r.override.Via, r.fleet.opts.Via, "auto")
	switch {
	case via == "local" && r.override.Socket == "" && !thisMachine().is(r.node):
		return "", fmt.Errorf("`via: local` is set, but this machine is not that node\n"+
			"  use `via: auto`, or set nodes.%s.socket if its containerd really is reachable here", r.node.Name)
	case via != "auto":
		return via, nil
	case r.override.SSH != "":
		return "ssh", nil
	case thisMachine().is(r.node):
		return "local", nil
	case inDocker(r.node), isMinikube(r.node) && hasContainer(ctx, r.node):
		return "docker", nil
	}
	return "ssh", nil
}

// inDocker recognises the nodes of kind and k3d, which are containers of the same name.
func inDocker(node *corev1.Node) bool {
	return strings.HasPrefix(node.Spec.ProviderID, "kind://") || strings.HasPrefix(node.Spec.ProviderID, "k3s://k3d-")
}

func isMinikube(node *corev1.Node) bool { return node.Labels["minikube.k8s.io/name"] != "" }

// hasContainer reports whether Docker runs the node under its name. Nothing in a minikube Node says
// which driver made it, and a minikube on another machine has the same name as one here.
func hasContainer(ctx context.Context, node *corev1.Node) bool {
	container, err := transport.NewDocker(node.Name)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	// Containers of one image may share their machine ID, so the host's boot ID has to match too.
	ids, err := transport.Run(ctx, container, nil, "sh", "-c", "cat /etc/machine-id; echo; cat /proc/sys/kernel/random/boot_id")
	return err == nil && slices.Equal(strings.Fields(string(ids)), []string{node.Status.NodeInfo.MachineID, node.Status.NodeInfo.BootID})
}

func (r *connector) chooseHost(ctx context.Context, via string) (err error) {
	opts := r.fleet.opts
	switch via {
	case "local":
		r.host = transport.Local{}
	case "docker":
		r.host, err = transport.NewDocker(r.node.Name)
	case "pod":
		if opts.REST == nil {
			return errors.New("`via: pod` needs a connection to the cluster")
		}
		var pod *transport.Pod
		if pod, err = transport.NewPod(opts.REST, opts.HTTP, r.node.Name, opts.HelperImage, transport.CleanSocket(r.override.Socket)); err == nil {
			r.host, r.prefix = pod, transport.PodPrefix
			_, err = pod.Prepare(ctx)
		}
	default:
		err = fmt.Errorf("`via: %s` is none of auto, local, ssh, docker and pod", via)
	}
	return err
}

func (r *connector) closeHost() {
	if pod, ok := r.host.(*transport.Pod); ok {
		pod.Close()
	}
}

// machine is what tells one machine from another.
type machine struct {
	bootID, machineID, hostname string
	addresses                   []string
}

func thisMachine() machine {
	read := func(file string) string {
		data, _ := os.ReadFile(file)
		return strings.TrimSpace(string(data))
	}
	m := machine{bootID: read("/proc/sys/kernel/random/boot_id"), machineID: read("/etc/machine-id")}
	m.hostname, _ = os.Hostname()
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && !network.IP.IsLoopback() {
			m.addresses = append(m.addresses, network.IP.String())
		}
	}
	return m
}

// IsThisMachine reports whether a host name or an address leads to this machine.
func IsThisMachine(ctx context.Context, host string) bool { return thisMachine().answersAt(ctx, host) }

// answersAt reports whether a host name or an address leads to this machine.
func (m machine) answersAt(ctx context.Context, host string) bool {
	if kube.IsThisMachine(host) || strings.EqualFold(host, m.hostname) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	// A name that does not resolve may still be an alias in the user's ssh configuration.
	addresses, _ := net.DefaultResolver.LookupIP(ctx, "ip", host)
	return slices.ContainsFunc(addresses, func(ip net.IP) bool { return ip.IsLoopback() || slices.Contains(m.addresses, ip.String()) })
}

// is reports whether this machine is the node. Several signs have to agree, since each alone can mislead: containers
// share a boot ID, cloned disks share a machine ID, and separate networks can share an address or a host name.
func (m machine) is(node *corev1.Node) bool {
	info := node.Status.NodeInfo
	if m.bootID == "" || m.bootID != info.BootID || m.machineID != info.MachineID {
		return false
	}
	return slices.ContainsFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool {
		if a.Type == corev1.NodeHostName {
			return m.machineID != "" && strings.EqualFold(a.Address, m.hostname)
		}
		return slices.Contains(m.addresses, a.Address)
	})
}
