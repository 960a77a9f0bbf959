package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

func helmHook(apiVersion, kind, name, events, weight, rest string) string {
	return named(apiVersion, kind, fmt.Sprintf("%s, annotations: {helm.sh/hook: %q, helm.sh/hook-weight: %q}", name, events, weight), rest)
}

func helmJob(name, events, container string) string {
	return helmHook("batch/v1", "Job", name, events, "0", "spec: {template: {spec: {containers: [{name: c, image: tool, "+container+"}]}}}")
}

func helmPlan(t *testing.T, history release.History, texts ...string) Plan {
	t.Helper()
	facts := Facts{Owner: owner, Live: manifest.Set{}, History: history, RunHelmHooks: true}
	for _, text := range texts {
		facts.Manifests = append(facts.Manifests, object(text))
	}
	p, err := New(facts)
	if err != nil {
		t.Fatal(err)
	}
	for i, c := range p.Changes {
		p.Changes[i] = c.WithDryRun(c.Wanted)
	}
	return p
}

func hookNames(hooks []HelmHook) string {
	var names []string
	for _, h := range hooks {
		names = append(names, h.String())
	}
	return strings.Join(names, " ")
}

func ended(p Plan, status release.Status, applied bool) release.History {
	record := p.Record()
	record.Status, record.Applied = status, applied
	return append(slices.Clone(p.Facts.History), record)
}

func TestHelmHooksGoByWeightNameAndKind(t *testing.T) {
	p := helmPlan(t, nil,
		helmHook("v1", "Secret", "a", "pre-install", "10", ""), helmHook("v1", "Secret", "b", " Pre-Install , test", "9", ""),
		helmHook("example.com/v1", "Gadget", "m", "pre-install", "0", ""), helmJob("m", "pre-install", ""), helmHook("v1", "ServiceAccount", "m", "pre-install", "0", ""),
		helmHook("v1", "Secret", "c", "pre-install", "1.5", ""), helmHook("v1", "Secret", "z", "pre-install", "-1", ""),
		helmJob("skipped", "pre-install,crd-install", ""), helmJob("later", "pre-upgrade,pre-delete", ""))
	if got, want := hookNames(p.PreHooks()), "secret/z secret/c serviceaccount/m job/m gadget/m secret/b secret/a"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if len(p.Changes) != 0 || len(p.Warnings) != 2 {
		t.Errorf("changes: %v, warnings: %q", p.Changes, p.Warnings)
	}
}

func TestWhichHelmHooksAreDue(t *testing.T) {
	web := pods("web", "web", "web", "", "")
	chart := []string{web, helmJob("install", "pre-install", ""), helmJob("upgrade", "pre-upgrade", "")}
	first := helmPlan(t, nil, chart...)
	for name, test := range map[string]struct {
		history release.History
		due     string
	}{
		"first deploy":               {nil, "job/install"},
		"after a failed install":     {ended(first, release.Failed, true), "job/install"},
		"after an install":           {ended(first, release.Healthy, true), "job/upgrade"},
		"killed in the hooks":        {ended(first, release.Deploying, false), "job/install"},
		"killed after the hooks":     {ended(first, release.Deploying, true), ""},
		"a chart gets its first":     {ended(helmPlan(t, nil, web), release.Healthy, true), "job/upgrade"},
		"a chart joins the app":      {ended(helmPlan(t, nil, pods("db", "db", "db", "", "")), release.Healthy, true), "job/install"},
		"killed with other manifest": {ended(helmPlan(t, nil, chart[1:]...), release.Interrupted, true), "job/install"},
	} {
		if got := hookNames(helmPlan(t, test.history, chart...).PreHooks()); got != test.due {
			t.Errorf("%s: got %q, want %q", name, got, test.due)
		}
	}
}
