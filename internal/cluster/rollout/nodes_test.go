package rollout

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"
)

func TestUnschedulablePodsAreExplainedByTheNodes(t *testing.T) {
	const (
		ready    = `status: {allocatable: {cpu: "4"}, conditions: [{type: Ready, status: "True"}]}` + "\n"
		notReady = `spec: {taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule}]}` + "\n"
	)
	for name, c := range map[string]struct {
		node, later string // the only node, and from the 30th second on
		says        string
		failsAt     int
	}{
		"NotReady":             {node: notReady, says: "pi is NotReady and has the taint node.kubernetes.io/not-ready:NoSchedule"},
		"not tainted yet":      {node: `spec: {}`, says: "pi is NotReady"},
		"disk pressure":        {node: ready + `spec: {taints: [{key: node.kubernetes.io/disk-pressure, effect: NoSchedule}]}`, says: "pi has the taint node.kubernetes.io/disk-pressure"},
		"dedicated":            {node: ready + `spec: {taints: [{key: gpu, value: "yes", effect: NoSchedule}]}`, says: "pi has the taint gpu=yes:NoSchedule", failsAt: 5},
		"cordoned":             {node: ready + `spec: {unschedulable: true}`, says: "pi is cordoned", failsAt: 5},
		"NotReady, too small":  {node: notReady + `status: {allocatable: {cpu: "1"}}`, says: "cannot be scheduled", failsAt: 5},
		"back, but still full": {node: notReady, later: ready, says: "cannot be scheduled", failsAt: 50},
		"may not be listed":    {says: "untolerated taint(s)"},
	} {
		d, failedAt, detail := newDetector(), 0, ""
		for second := 0; second < 120 && failedAt == 0; second++ {
			a := newApp("api")
			a.unschedulable("0/1 nodes are available: 1 node(s) had untolerated taint(s).")
			a.pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}
			s := snapshotOf(epoch.Add(time.Duration(second)*time.Second), a)
			if second == 30 && c.later != "" {
				c.node = c.later
			}
			if c.node != "" {
				node := &corev1.Node{ObjectMeta: named("pi")}
				if err := yaml.Unmarshal([]byte(c.node), node); err != nil {
					t.Fatal(err)
				}
				s.add(node)
			}
			v := examine(a.target, s, nil)
			d.decide([]*assessment{v}, s)
			if v.failure != nil {
				failedAt = second
			}
			detail = v.detail()
		}
		contains(t, detail, c.says)
		if failedAt != c.failsAt {
			t.Errorf("%s: failed at %d s, want %d", name, failedAt, c.failsAt)
		}
	}
}
