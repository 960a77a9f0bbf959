package preflight

import (
	"slices"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/target"
)

func object(t *testing.T, text string) *manifest.Object {
	t.Helper()
	o := &manifest.Object{}
	if err := yaml.Unmarshal([]byte("{metadata: {name: a}, "+text+"}"), o); err != nil {
		t.Fatal(err)
	}
	return o
}

func TestWhatMayMakeASecret(t *testing.T) {
	const rbac, ingress = "apiVersion: rbac.authorization.k8s.io/v1, ", "apiVersion: networking.k8s.io/v1, kind: Ingress, "
	for text, want := range map[string]bool{
		"apiVersion: batch/v1, kind: Job":                                      true,
		"apiVersion: test.example/v1, kind: Database":                          true,
		"apiVersion: bitnami.com/v1alpha1, kind: SealedSecret":                 false,
		"apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor":           false,
		ingress + "spec: {tls: [{secretName: token}]}":                         true,
		ingress + "spec: {tls: [{secretName: other}]}":                         false,
		rbac + "kind: Role, rules: [{resources: [secrets], verbs: [create]}]":  true,
		rbac + "kind: Role, rules: [{resources: [secrets], verbs: [get]}]":     false,
		rbac + "kind: ClusterRole, rules: [{resources: [pods], verbs: ['*']}]": false,
		rbac + "kind: RoleBinding, roleRef: {kind: ClusterRole, name: admin}":  true,
	} {
		session := &target.Session{App: &target.App{Config: &config.Config{}}}
		c := checker{App: App{Session: session}, objects: []*manifest.Object{object(t, text)}}
		if maker := c.possibleMaker(keyOf(manifest.Secret, "", "token"), nil); (maker != "") != want {
			t.Errorf("%s gives %q", text, maker)
		}
	}
}

func TestWhichWorkloadsRun(t *testing.T) {
	const deployment = "apiVersion: apps/v1, kind: Deployment, "
	for text, want := range map[string]bool{
		deployment + "status: {replicas: 2, readyReplicas: 2, updatedReplicas: 2}": true,
		deployment + "status: {replicas: 2, readyReplicas: 1, updatedReplicas: 1}": false,
		deployment + "status: {}":                                                                   false,
		"apiVersion: v1, kind: Pod, status: {phase: Succeeded}":                                     true,
		"apiVersion: v1, kind: Pod, status: {phase: Pending}":                                       false,
		"apiVersion: batch/v1, kind: Job, status: {conditions: [{type: Complete, status: 'True'}]}": true,
	} {
		if runs(object(t, text)) != want {
			t.Errorf("%s: want %t", text, want)
		}
	}
}

func TestMalformedWorkloadIsNotPassedOver(t *testing.T) {
	for command, want := range map[string]int{"[echo, 'a: b']": 0, "[echo, a: b]": 1} {
		spec := "spec: {template: {spec: {containers: [{command: " + command + "}]}}}"
		objects := []*manifest.Object{object(t, "apiVersion: apps/v1, kind: Deployment, "+spec)}
		c := checker{App: App{Thorough: true}, objects: objects}
		c.findWorkloads()
		if len(c.found) != want {
			t.Errorf("%s gives %v", command, c.found)
		}
	}
}

func TestOnlyMountedVolumesAreNeeded(t *testing.T) {
	pod := object(t, `apiVersion: v1, kind: Pod, spec: {
  initContainers: [{name: first, volumeMounts: [{name: early, mountPath: /a}]}],
  containers: [{name: main, volumeMounts: [{name: late, mountPath: /a}]}],
  volumes: [{name: early, configMap: {name: seed}}, {name: spare, secret: {secretName: tls}},
    {name: late, secret: {secretName: token}}]}`)
	want := []need{{object: keyOf(manifest.ConfigMap, "shop", "seed")}, {object: keyOf(manifest.Secret, "shop", "token")}}
	if got := needsOf("shop", &manifest.Template(pod).Spec); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
