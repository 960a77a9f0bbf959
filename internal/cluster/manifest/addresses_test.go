package manifest

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestAddresses(t *testing.T) {
	node := &corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
		{Type: corev1.NodeHostName, Address: "pi"}, {Type: corev1.NodeInternalIP, Address: "192.0.2.1"},
	}}}
	const service = "apiVersion: v1\nkind: Service\nmetadata: {name: web}\n"
	const ingress = "apiVersion: networking.k8s.io/v1\nkind: Ingress\nmetadata: {name: web}\n"
	const balanced = "\nstatus: {loadBalancer: {ingress: [{ip: 192.0.2.9}]}}"
	for text, want := range map[string][]string{
		service + "spec: {ports: [{port: 80}]}":                                            nil,
		service + "spec: {ports: [{port: 80, nodePort: 30080}]}":                           {"192.0.2.1:30080 (service/web)"},
		service + "spec: {ports: [{port: 80, nodePort: 30080}]}" + balanced:                {"192.0.2.9:80 (service/web)"},
		ingress + "spec: {rules: [{host: a.lan}, {host: b.lan}], tls: [{hosts: [b.lan]}]}": {"http://a.lan", "https://b.lan"},
		ingress + "spec: {rules: [{}]}" + balanced:                                         {"http://192.0.2.9"},
		ingress + "spec: {rules: [{http: {paths: [{path: /a}]}}]}":                         {"/a at the ingress controller's address (ingress/web)"},
		ingress + `spec: {tls: [{hosts: ["*.lan"]}], rules: [{host: a.lan,
  http: {paths: [{path: /}, {path: /v1.2/}, {path: "/api(/|$)(.*)"}, {path: /.*}]}}]}`: {"https://a.lan", "https://a.lan/v1.2/", "https://a.lan/api"},
	} {
		object := &Object{}
		if err := yaml.Unmarshal([]byte(text), object); err != nil {
			t.Fatal(err)
		}
		if got := Addresses([]*Object{object}, []*corev1.Node{node}); !slices.Equal(got, want) {
			t.Errorf("%s\ngives %q, not %q", text, got, want)
		}
	}
}
