package synced

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// markedPods answers every list with the same pods.
type markedPods struct {
	coreclient.PodInterface
	items []corev1.Pod
}

func (m markedPods) Pods(string) coreclient.PodInterface { return m }

func (m markedPods) List(context.Context, metav1.ListOptions) (*corev1.PodList, error) {
	return &corev1.PodList{Items: m.items}, nil
}

func TestListTakesOnlyPodsThatAWorkloadWouldReplace(t *testing.T) {
	var objects []*manifest.Object
	var pods markedPods
	for text, into := range map[string]any{
		`[{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}, template: {}}},
		  {apiVersion: batch/v1, kind: Job, metadata: {name: job}, spec: {selector: {matchLabels: {app: job}}, template: {}}}]`: &objects,
		`[{metadata: {name: owned, labels: {app: web}, ownerReferences: [{controller: true}]}},
		  {metadata: {name: bare, labels: {app: web}}},
		  {metadata: {name: going, labels: {app: web}, ownerReferences: [{controller: true}], deletionTimestamp: "2026-01-01T00:00:00Z"}},
		  {metadata: {name: job, labels: {app: job}, ownerReferences: [{controller: true}]}}]`: &pods.items,
	} {
		if err := yaml.Unmarshal([]byte(text), into); err != nil {
			t.Fatal(err)
		}
	}
	got, err := List(t.Context(), pods, objects)
	if err != nil || len(got) != 1 || got[0].Name != "owned" || got[0].Workload.Name != "web" {
		t.Errorf("got %v, %v", got, err)
	}
}
