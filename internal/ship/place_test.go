package ship

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// testNodes is a kubeadm cluster: a tainted control plane, and two workers of which one has a label.
func testNodes(t *testing.T) (nodes NodeList) {
	for _, text := range []string{
		`{metadata: {name: control}, spec: {taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]}}`,
		`{metadata: {name: fast, labels: {disk: ssd}}}`,
		`{metadata: {name: slow}}`,
	} {
		node := &corev1.Node{}
		if err := yaml.Unmarshal([]byte(text), node); err != nil {
			t.Fatal(err)
		}
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		nodes.Items = append(nodes.Items, node)
	}
	return nodes
}

func parseObjects(t *testing.T, texts ...string) (objects []*manifest.Object) {
	for _, text := range texts {
		object := &manifest.Object{}
		if err := yaml.Unmarshal([]byte(text), &object.Object); err != nil {
			t.Fatal(err)
		}
		objects = append(objects, object)
	}
	return objects
}

func deploymentOf(podSpec string) string {
	return `{apiVersion: apps/v1, kind: Deployment, metadata: {name: api}, spec: {template: {spec: {` + podSpec + `}}}}`
}

func TestImageGoesWhereverItsPodsMayRun(t *testing.T) {
	const (
		onFast    = `nodeSelector: {disk: ssd}, `
		configMap = `{apiVersion: v1, kind: ConfigMap, metadata: {name: jobs}, data: {%s}}`
	)
	runs := deploymentOf(onFast + `containers: [{image: "shop/api:1"}]`)
	for name, c := range map[string]struct {
		objects []string
		want    string
	}{
		"a container": {[]string{runs}, "fast"},
		"an image volume": {
			[]string{deploymentOf(onFast + `containers: [{image: nginx}], volumes: [{image: {reference: "shop/api:1"}}]`)}, "fast"},
		"a custom resource": {
			[]string{`{apiVersion: a.io/v1, kind: Db, metadata: {name: db}, spec: {image: "shop/api:1"}}`}, "control fast slow"},
		"a custom resource that splits the reference": {
			[]string{`{apiVersion: a.io/v1, kind: Db, metadata: {name: db}, spec: {repository: shop/api, tag: "1"}}`}, "fast slow"},
		"a ConfigMap's key":  {[]string{fmt.Sprintf(configMap, `image: "shop/api:1"`)}, "fast slow"},
		"a ConfigMap's file": {[]string{runs, fmt.Sprintf(configMap, `job.yaml: "a: b\nimage: shop/api:1\n"`)}, "fast slow"},
		"an argument": {
			[]string{deploymentOf(onFast + `containers: [{image: "shop/api:1", args: ["--worker=shop/api:1"]}]`)}, "fast slow"},
		"other images with similar names": {
			[]string{runs, fmt.Sprintf(configMap, `a: "my/shop/api:1", b: "shop/api:1-dirty"`)}, "fast"},
		"a DaemonSet that fits no node": {
			[]string{strings.NewReplacer("Deployment", "DaemonSet", "ssd", "tape").Replace(runs)}, ""},
	} {
		placed := testNodes(t).Place(parseObjects(t, c.objects...), map[string]string{"shop/api": "shop/api:1"})
		var got []string
		for _, node := range placed.Targets["shop/api"].Nodes {
			got = append(got, node.Name)
		}
		if !slices.Equal(got, strings.Fields(c.want)) || len(placed.Unschedulable) > 0 {
			t.Errorf("%s: the image goes to %q, want %q; refusals: %v", name, got, c.want, placed.Unschedulable)
		}
	}
}

func TestImageVolumeIsNeverPulled(t *testing.T) {
	object := parseObjects(t, deploymentOf(`containers: [], volumes: [{image: {reference: "shop/api:1"}}]`))[0]
	manifest.ForbidPulls(object, []string{"shop/api:1"})
	if got := manifest.Template(object).Spec.Volumes[0].Image.PullPolicy; got != corev1.PullNever {
		t.Errorf("its pullPolicy is %q", got)
	}
}

func TestRefusalNamesWhatKeepsAPodOffEachNode(t *testing.T) {
	const affinity = `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
		{matchExpressions: [{key: disk, operator: Exists}, {key: zone, operator: In, values: [a, b]}]}]}}}, `
	for _, c := range []struct {
		podSpec string
		nodes   int
		cordon  bool
		says    []string
	}{
		{"", 1, false, []string{"control has the taint node-role.kubernetes.io/control-plane:NoSchedule\n  give the pod a toleration"}},
		{"nodeSelector: {disk: tape}, ", 3, false, []string{
			"each of fast, slow lacks the nodeSelector's label disk=tape\n  correct the pod's nodeSelector"}},
		{affinity, 3, false, []string{"fast does not meet the affinity (zone In a,b)", "(disk Exists and zone In a,b)"}},
		{"nodeName: gone, ", 3, false, []string{"is not the pod's nodeName, gone\n  correct the pod's nodeName"}},
		{"nodeSelector: {disk: ssd}, ", 3, true, []string{"fast is cordoned", "\n  lift the cordon"}},
		{"", 0, false, []string{"the cluster has no nodes"}},
	} {
		nodes := testNodes(t)
		nodes.Items[1].Spec.Unschedulable = c.cordon
		nodes.Items = nodes.Items[:c.nodes]
		objects := parseObjects(t, strings.ReplaceAll(deploymentOf(c.podSpec+`containers: [{image: "api:1"}]`), "\t", " "))
		got := fmt.Sprint(nodes.Place(objects, map[string]string{"api": "api:1"}).Unschedulable)
		for _, want := range c.says {
			if !strings.Contains(got, want) {
				t.Errorf("want %q in:\n%s", want, got)
			}
		}
	}
}
