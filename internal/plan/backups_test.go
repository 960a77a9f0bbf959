package plan

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

func TestWhenABackupIsAStep(t *testing.T) {
	const backUp, whole = "back up rows in deployment/db; ", "record that the backups are whole; "
	source := release.Source{Name: "rows", In: "deploy/db"}
	load := Load{Holder{source, manifest.RefOf(deployment("db", "", ""))}, release.Backup{Path: "/file"}}
	for name, test := range map[string]struct {
		api, db, dbFields string
		hook, first       bool
		backups           Backups
		want              string
	}{
		"another workload's image": {api: "2", db: "1", want: "apply deployment/api"},
		"the holder's arguments":   {api: "1", db: "1", dbFields: "args: [x]", want: "apply deployment/db"},
		"the holder's image":       {api: "1", db: "2", want: backUp + whole + "apply deployment/db"},
		"the way back of --atomic": {api: "1", db: "2", backups: Backups{Skip: true}, want: "apply deployment/db"},
		"a first deploy":           {api: "1", db: "1", first: true, want: "apply deployment/api, deployment/db"},
		"a hook": {
			api: "2", db: "1", hook: true,
			want: backUp + "run the pre hooks; record that the pre hooks have passed; apply deployment/api",
		},
		"a hook on a first deploy": {
			api: "1", db: "1", first: true, hook: true,
			want: "apply deployment/api, deployment/db; await deployment/api, deployment/db; " +
				"run the pre hooks; record that the pre hooks have passed",
		},
		"a hook on the volume that down kept": {
			api: "1", db: "1", first: true, hook: true, backups: Backups{Inheriting: []manifest.Key{load.Into.Workload.Key}},
			want: "apply deployment/api, deployment/db; await deployment/api, deployment/db; " + backUp +
				"run the pre hooks; record that the pre hooks have passed",
		},
		"a restore": {
			api: "2", db: "2", backups: Backups{Loads: []Load{load}},
			want: "stop the other workloads, and " + backUp + whole +
				"apply deployment/db; restore rows from /file; apply deployment/api; start the other workloads",
		},
	} {
		facts := Facts{Live: manifest.Set{}, Backups: test.backups}
		facts.Backups.Sources = []release.Source{source}
		facts.Manifests = []*manifest.Object{deployment("api", test.api, ""), deployment("db", test.db, test.dbFields)}
		if !test.first {
			earlier := checked(t,
				Facts{Manifests: []*manifest.Object{deployment("api", "1", ""), deployment("db", "1", "")}})
			facts.Live = earlier.Wanted()
			for _, live := range facts.Live {
				live.Object["status"] = map[string]any{"readyReplicas": int64(1)}
			}
		}
		if test.hook {
			facts.Hooks = HookSchedule{{Hook: *localHook, Phase: Pre}}
		}
		if got := strings.Join(Describe(checked(t, facts).Steps()), "; "); got != test.want+"; await the whole app" {
			t.Errorf("%s:\n   got %s\n  want %s", name, got, test.want)
		}
	}
}
