package plan

import (
	"fmt"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// The statuses have the shapes that sealed-secrets, external-secrets and CloudNativePG write.
func TestEvidenceThatAnOperatorHasDealtWithAChange(t *testing.T) {
	const (
		ready    = `conditions: [{type: Ready, status: "True"}]`
		unsealed = `conditions: [{type: Synced, status: "True"}]`
		synced   = ready + ", syncedResourceVersion: "
	)
	manager := func(name, operation, field string, second int) string {
		return fmt.Sprintf(`{manager: %s, operation: %s, time: "2026-01-01T00:00:%02dZ", fieldsType: FieldsV1, fieldsV1: {"f:%s": {"f:a": {}}}}`,
			name, operation, second, field)
	}
	for _, c := range []struct {
		name, kind, spec, status, annotation string
		// The deploy changes the spec in second 5, unless an earlier one did, or only the annotation is new.
		earlier, sameSpec, reported, newData, byHand, settled bool
	}{
		{name: "unsealed to the same data", kind: "SealedSecret", status: unsealed + ", observedGeneration: 2", settled: true},
		{name: "not yet unsealed", kind: "SealedSecret", status: unsealed + ", observedGeneration: 1"},
		{name: "with --update-status=false", kind: "SealedSecret"},
		{name: "with --update-status=false, and new data", kind: "SealedSecret", newData: true, settled: true},
		{name: "taking a Secret over", kind: "SealedSecret", byHand: true},
		{name: "with an annotation that it ignores", kind: "SealedSecret", sameSpec: true, annotation: "team: a", settled: true},
		{name: "synced", kind: "ExternalSecret", status: synced + "2-b", settled: true},
		{name: "not yet synced", kind: "ExternalSecret", status: synced + "1-a"},
		{name: "never synced again", kind: "ExternalSecret", spec: "refreshPolicy: CreatedOnce", status: synced + "1-a", settled: true},
		{name: "annotated", kind: "ExternalSecret", sameSpec: true, annotation: "team: a", status: synced + "2-a"},
		{name: "annotated and synced", kind: "ExternalSecret", sameSpec: true, annotation: "team: a", status: synced + "2-b", reported: true, settled: true},
		{name: "asked to sync by an earlier deploy", kind: "ExternalSecret", earlier: true, annotation: "force-sync: a", status: synced + "2-a"},
		{name: "silent", kind: "Cluster", status: ready},
		{name: "silent since an earlier deploy", kind: "Cluster", earlier: true, status: ready},
		{name: "with a new status", kind: "Cluster", status: ready, reported: true, settled: true},
		{name: "with a new status since an earlier deploy", kind: "Cluster", earlier: true, status: ready, reported: true, settled: true},
		{name: "at work", kind: "Cluster", status: "phase: Updating", reported: true},
		{name: "trusted", kind: "Cluster", annotation: manifest.WaitAnnotation + ": status", status: ready, settled: true},
		{name: "that only reads the Secret", kind: "Cluster", status: ready, byHand: true, settled: true},
	} {
		resource := func(generation int, annotation string, reportedAt int) *manifest.Object {
			return object(fmt.Sprintf(`{apiVersion: example.com/v1, kind: %s, spec: {%s}, status: {%s}, metadata: {name: db,
  generation: %d, resourceVersion: "%d", annotations: {%s}, managedFields: [%s, %s]}}`, c.kind, c.spec, c.status, generation,
				reportedAt, annotation, manager("shipit", "Apply", "spec", 5), manager("operator", "Update", "status", reportedAt)))
		}
		secret := func(changed bool) *manifest.Object {
			return object(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: db, managedFields: [%s]}, data: {a: %s}}",
				manager(map[bool]string{true: "kubectl-create", false: "operator"}[c.byHand], "Update", "data", 1),
				map[bool]string{true: "bmV3", false: "b2xk"}[changed]))
		}
		applied := resource(2, c.annotation, 1)
		now := applied
		if c.reported {
			now = resource(2, c.annotation, 5)
		}
		w := Written{Object: secret(false), For: manifest.RefOf(now), before: resource(1, "", 1), unfinished: c.earlier}
		if c.earlier {
			w.before, applied = now, nil
		} else if c.sameSpec {
			w.before = resource(2, "", 1)
		}
		if got := w.Settled(applied, manifest.SetOf([]*manifest.Object{now, secret(c.newData)})); got != c.settled {
			t.Errorf("a %s %s: settled is %t", c.kind, c.name, got)
		}
	}
}
