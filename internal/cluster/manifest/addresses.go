package manifest

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
)

// Addresses lists where the app answers from outside the cluster. A node port is shown on the first of the nodes.
func Addresses(objects []*Object, nodes []*corev1.Node) []string {
	found := []string{}
	for _, object := range objects {
		switch key := KeyOf(object); {
		case key.Is(Ingress):
			if ingress, err := As[networkingv1.Ingress](object); err == nil {
				found = append(found, ingressAddresses(ingress)...)
			}
		case key.Is(Service):
			if service, err := As[corev1.Service](object); err == nil {
				found = append(found, serviceAddresses(service, nodes)...)
			}
		}
	}
	return slices.Compact(found)
}

func ingressAddresses(ingress *networkingv1.Ingress) (found []string) {
	rules := ingress.Spec.Rules
	if len(rules) == 0 && ingress.Spec.DefaultBackend != nil {
		rules = []networkingv1.IngressRule{{}}
	}
	for _, rule := range rules {
		host, scheme := rule.Host, "http"
		if balancers := ingress.Status.LoadBalancer.Ingress; host == "" && len(balancers) > 0 {
			host = cmp.Or(balancers[0].Hostname, balancers[0].IP)
		}
		_, parent, _ := strings.Cut(host, ".")
		if slices.ContainsFunc(ingress.Spec.TLS, func(tls networkingv1.IngressTLS) bool {
			return slices.Contains(tls.Hosts, host) || slices.Contains(tls.Hosts, "*."+parent)
		}) {
			scheme = "https"
		}
		for _, path := range pathsOf(rule) {
			address := scheme + "://" + host + path
			if host == "" {
				address = fmt.Sprintf("%s at the ingress controller's address (ingress/%s)", cmp.Or(path, "/"), ingress.Name)
			}
			if !slices.Contains(found, address) {
				found = append(found, address)
			}
		}
	}
	return found
}

// pattern matches the end of a path from where it is a regular expression, as in /api(/|$)(.*).
var pattern = regexp.MustCompile(`(\.?[*+]|[(\[{?$|\\]).*`)

// pathsOf gives "" for the root.
func pathsOf(rule networkingv1.IngressRule) (paths []string) {
	if rule.HTTP == nil {
		return []string{""}
	}
	for _, entry := range rule.HTTP.Paths {
		path := pattern.ReplaceAllString(entry.Path, "")
		if path == "/" {
			path = ""
		}
		paths = append(paths, path)
	}
	return paths
}

func serviceAddresses(service *corev1.Service, nodes []*corev1.Node) (found []string) {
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

func anyAddress(nodes []*corev1.Node) string {
	for _, node := range nodes {
		for _, address := range node.Status.Addresses {
			if address.Type == corev1.NodeInternalIP || address.Type == corev1.NodeExternalIP {
				return address.Address
			}
		}
	}
	return ""
}
