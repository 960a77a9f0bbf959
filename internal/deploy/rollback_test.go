package deploy

import (
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

func TestWhereARollbackWithNoNumberGoes(t *testing.T) {
	hooks := []release.HookRun{{Phase: "pre"}}
	live := release.Record{Status: release.Healthy, Applied: true, HooksRun: hooks}
	failedHook := release.Record{Status: release.Failed, HooksRun: hooks}
	failedBackup := release.Record{Status: release.Failed}
	failedRollout := release.Record{Status: release.Failed, Applied: true}
	confirmed := release.Record{Status: release.Healthy, Applied: true, Resolves: 3}
	for name, test := range map[string]struct {
		records        []release.Record
		plain, restore int
	}{
		"all is well":                  {[]release.Record{live, live}, 1, 1},
		"a hook failed":                {[]release.Record{live, live, failedHook}, 1, 2},
		"and then a backup":            {[]release.Record{live, live, failedHook, failedBackup}, 1, 2},
		"no hook ran":                  {[]release.Record{live, live, failedBackup}, 1, 1},
		"what runs is broken too":      {[]release.Record{live, failedRollout, failedHook}, 1, 1},
		"a deploy has succeeded since": {[]release.Record{live, confirmed, failedHook}, 1, 1},
	} {
		var history release.History
		for i, record := range test.records {
			record.Number = i + 1
			history = append(history, &record)
		}
		plain, restore := defaultTarget(history, false).Number, defaultTarget(history, true).Number
		if plain != test.plain || restore != test.restore {
			t.Errorf("%s: got %d, and %d with --restore", name, plain, restore)
		}
	}
}
