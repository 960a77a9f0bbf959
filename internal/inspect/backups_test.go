package inspect

import (
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
)

func TestAWorkloadWithTwoUnfinishedRestoresIsOneProblem(t *testing.T) {
	db := &manifest.Object{Object: map[string]any{"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": map[string]any{"name": "db"}}}
	unfinished := &release.Restore{Loading: true}
	for name, in := range map[string]string{"rows": "statefulset/db", "files": "sts/db", "old": "deployment/gone"} {
		unfinished.Backups = append(unfinished.Backups, release.Backup{Source: release.Source{Name: name, In: in}})
	}
	history := release.History{{Data: release.Data{Restoring: unfinished}}}
	var h Health
	h.noteHalfRestored(plan.Facts{History: history, Manifests: []*manifest.Object{db}})
	if len(h.Problems) != 1 || h.Problems[0].Key != manifest.KeyOf(db) {
		t.Errorf("the problems are %v", h.Problems)
	}
}
