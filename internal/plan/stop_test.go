package plan

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
)

func TestStepsAroundHooksThatStopWorkloads(t *testing.T) {
	const callsDB = "env: [{name: URL, value: 'postgres://db/shop'}]"
	db, service, web := pods("db", "db", "postgres:16", "", ""), serviceTo("db", "db", ""), pods("web", "web", "nginx", "", "")
	live := []string{ready(pods("api", "api", "shop/api:0", callsDB, "")), ready(db), service, ready(web)}
	wanted := []string{pods("api", "api", builtImage, callsDB, ""), db, service, web}
	migrate := func(stop ...string) config.Hook { return config.Hook{From: "deployment/api", Stop: stop} }
	const rest = "record that the pre hooks have passed; apply api; await the whole app"
	for want, hooks := range map[string]config.Hooks{
		"stop api; run the pre hooks; " + rest:                      {Pre: []config.Hook{migrate("api")}},
		"stop api, web; run the pre hooks; start web; " + rest:      {Pre: []config.Hook{migrate("deploy/api", "web")}},
		"stop api; run the pre hook 1; run the pre hook 2; " + rest: {Pre: []config.Hook{migrate("api"), migrate()}},
		"stop db; run the pre hook 1; start db; await db; stop api; run the pre hook 2; " + rest: {
			Pre: []config.Hook{{Run: "tar", Stop: []string{"db"}}, migrate("api")},
		},
		"apply api; await the whole app; stop api; run the post hooks; start api; await api": {Post: []config.Hook{migrate("api")}},
	} {
		p := upgrade(t, live, wanted)
		p.Facts.Hooks = ScheduleHooks(hooks, HookInputs{Skips: func(config.Hook) bool { return false }})
		if got := strings.ReplaceAll(strings.Join(Describe(p.Steps()), "; "), "deployment/", ""); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	p := upgrade(t, live, wanted)
	if got := p.Facts.Backends(); len(got) != 1 || !got[manifest.KeyOf(object(db))] {
		t.Errorf("the backends are %v", got)
	}
	if err := p.CheckStops([]config.Hook{migrate("service/db")}); err == nil || !strings.Contains(err.Error(), "they have: deployment/api") {
		t.Errorf("stopping a Service gives %v", err)
	}
}

func TestMissingReplicas(t *testing.T) {
	workload := func(spec string) *manifest.Object {
		return object(named("apps/v1", "Deployment", "api", "spec: {"+spec+"}"))
	}
	const target = "spec: {scaleTargetRef: {name: api}"
	for _, test := range []struct {
		declared, live, scaler string
		want                   int64
	}{
		{"replicas: 3", "replicas: 0", "", 3},
		{"", "replicas: 0", "", 1},
		{"replicas: 0", "replicas: 0", "", 0},
		{"replicas: 3", "replicas: 1", "", 0},
		{"", "replicas: 0", named("autoscaling/v2", "HorizontalPodAutoscaler", "s", target+", minReplicas: 1}"), 1},
		{"", "replicas: 0", named("autoscaling/v2", "HorizontalPodAutoscaler", "s", target+", minReplicas: 0}"), 0},
		{"", "replicas: 0", named("keda.sh/v1alpha1", "ScaledObject", "s", target+"}"), 0},
	} {
		facts := Facts{Manifests: []*manifest.Object{workload(test.declared)}}
		if test.scaler != "" {
			facts.Live = manifest.SetOf([]*manifest.Object{object(test.scaler)})
		}
		if got := facts.MissingReplicas(workload(test.live)); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}
