package release

import (
	"fmt"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// eventfulHistory has a release by an earlier shipit, a rotation, and a failed deploy that --atomic has undone.
func eventfulHistory() History {
	password, token := []SecretKey{{"db", "PASSWORD"}}, []SecretKey{{"db", "TOKEN"}, {"new", "KEY"}}
	migrated := []HookRun{{"pre", "migrate", HookSucceeded}}
	history := History{
		{Holder: "a", Status: Healthy},
		{Holder: "b", Status: Healthy},
		{Holder: "c", Status: Healthy, HooksRun: migrated, SecretKeys: token},
		{Holder: "d", Status: Failed, HooksRun: migrated, SecretKeys: password},
		{Holder: "d", Status: Healthy, RollbackOf: 3, SecretKeys: password},
	}
	for i, record := range history {
		record.Number, record.Applied, record.Secrets = i+1, true, []string{"db"}
	}
	return history
}

func TestEffectsSince(t *testing.T) {
	history := eventfulHistory()
	for span, want := range map[[2]int]string{
		{1, 5}: "{[{3 {pre migrate succeeded}} {4 {pre migrate succeeded}}] [{{db TOKEN} [3] }] [2]}",
		{3, 5}: "{[{4 {pre migrate succeeded}}] [] []}",
		{3, 4}: "{[{4 {pre migrate succeeded}}] [{{db PASSWORD} [4] }] []}",
		{4, 5}: "{[] [{{db PASSWORD} [5] }] []}",
		{5, 5}: "{[] [] []}",
	} {
		if got := fmt.Sprint(history.EffectsSince(history.Find(span[0]), span[1])); got != want {
			t.Errorf("from %d to %d: %s, want %s", span[0], span[1], got, want)
		}
	}
	history.Last().Status = Interrupted
	if got := fmt.Sprint(history.EffectsSince(history.Find(3), 5).Secrets); got != "[{{db PASSWORD} [4 5] }]" {
		t.Errorf("a value that may not have been put back: %s", got)
	}
}

func TestAFailureStaysUntilADeploySucceeds(t *testing.T) {
	history := eventfulHistory()
	if history.Unresolved() != history.Find(4) || history.UndoOf(history.Find(4)) != history.Last() {
		t.Error("the automatic rollback hides the failure")
	}
	history.Last().Resolves = 4
	if history.Unresolved() != nil {
		t.Error("the failure outlasts a deploy that found nothing to change")
	}
	history.Last().Resolves, history.Last().Holder = 0, "somebody"
	if history.Unresolved() != nil || history.Automatic(history.Last()) {
		t.Error("a rollback by hand counts as automatic")
	}
}

func TestARecordSaysThatNoHookRan(t *testing.T) {
	for _, runs := range [][]HookRun{nil, {}} {
		packed, err := encode(Record{Number: 1, HooksRun: runs})
		if err != nil {
			t.Fatal(err)
		}
		if record, err := decodeRecord(packed); err != nil || (record.HooksRun == nil) != (runs == nil) {
			t.Errorf("%#v was read back as %#v: %v", runs, record, err)
		}
	}
}

func TestImageChanges(t *testing.T) {
	containers := func(spec string) []Container {
		var object manifest.Object
		if err := object.UnmarshalJSON([]byte(`{"kind": "Cluster", "metadata": {"name": "db"}, "spec": ` + spec + `}`)); err != nil {
			t.Fatal(err)
		}
		return ContainersOf([]*manifest.Object{&object})
	}
	before := containers(`{"image": "postgres:16", "logo": {"image": "a picture"},
		"sidecars": [{"name": "pool", "image": "pgbouncer:1"}, {"name": "old", "image": "busybox"}]}`)
	after := containers(`{"image": "postgres:17", "sidecars": [{"name": "pool", "image": "pgbouncer:1"}]}`)
	const want = `[old: "busybox" to "" spec: "postgres:16" to "postgres:17"]`
	var got []string
	for _, c := range ImageChanges(before, after) {
		got = append(got, fmt.Sprintf("%s: %q to %q", c.Container, c.Before, c.After))
	}
	if fmt.Sprint(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
