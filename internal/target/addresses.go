package target

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/ship"
)

// Addresses lists where the app answers from outside the cluster.
func Addresses(objects []*manifest.Object, nodes ship.NodeList) []string {
	found := []string{}
	for _, object := range objects {
		switch key := manifest.KeyOf(object); {
		case key.Is(manifest.Ingress):
			if ingress, err := manifest.As[networkingv1.Ingress](object); err == nil {
				found = append(found, ingressAddresses(ingress)...)
			}
		case key.Is(manifest.Service):
			if service, err := manifest.As[corev1.Service](object); err == nil {
				found = append(found, serviceAddresses(service, nodes)...)
			}
		}
	}
	return slices.Compact(found)
}

func ingressAddresses(ingress *networkingv1.Ingress) (found []string) {
	for _, rule := range ingress.Spec.Rules {
		host, scheme := rule.Host, "http"
		if balancers := ingress.Status.LoadBalancer.Ingress; host == "" && len(balancers) > 0 {
			host = cmp.Or(balancers[0].Hostname, balancers[0].IP)
		}
		if slices.ContainsFunc(ingress.Spec.TLS, func(tls networkingv1.IngressTLS) bool { return slices.Contains(tls.Hosts, host) }) {
			scheme = "https"
		}
		if host != "" {
			found = append(found, scheme+"://"+host)
		}
	}
	return found
}

func serviceAddresses(service *corev1.Service, nodes ship.NodeList) (found []string) {
	for _, port := range service.Spec.Ports {
		host, number := anyAddress(nodes), port.NodePort
		if balancers := service.Status.LoadBalancer.Ingress; len(balancers) > 0 {
			host, number = cmp.Or(balancers[0].Hostname, balancers[0].IP), port.Port
		}
		if host != "" && number != 0 {
			found = append(found, fmt.Sprintf("%s (service/%s)", net.JoinHostPort(host, strconv.Itoa(int(number))), service.Name))
		}
	}
	return found
}

func anyAddress(nodes ship.NodeList) string {
	for _, node := range nodes.Ready() {
		for _, address := range node.Status.Addresses {
			if address.Type == corev1.NodeInternalIP || address.Type == corev1.NodeExternalIP {
				return address.Address
			}
		}
	}
	return ""
}
