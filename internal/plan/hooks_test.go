package plan

import (
	"slices"
	"testing"

	"github.com/opencontainers/go-digest"
	"pgregory.net/rapid"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
)

// A hook is up to date only if, since it was last due, it has succeeded with these very files.
func TestAHookStaysDueUntilItSucceeds(t *testing.T) {
	hooks := config.Hooks{Pre: []config.Hook{{Run: "migrate", WhenPaths: []string{"migrations"}}}}
	rapid.Check(t, func(t *rapid.T) {
		var history release.History
		done := ""
		for range 12 {
			files := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "files")
			step := rapid.SampledFrom([]string{"succeeds", "fails", "skipped", "rollback"}).Draw(t, "step")
			var schedule HookSchedule
			if step != "rollback" {
				schedule = ScheduleHooks(hooks, HookInputs{
					History: history, Paths: map[string]string{"migrations": files}, Skips: func(config.Hook) bool { return step == "skipped" },
				})
				if upToDate := schedule[0].State == HookUpToDate; upToDate != (done == files) {
					t.Fatalf("up to date: %v, with files %q after a success with %q", upToDate, files, done)
				}
				if done != files {
					done = ""
				}
			}
			record := Plan{Facts: Facts{History: history, Hooks: schedule}}.Record()
			if running := schedule.Running(Pre); step == "succeeds" && len(running) > 0 {
				record.HookSums, done = running[0].Succeeded(record.HookSums), files
			}
			history = append(history, record)
		}
	})
}

func TestHooksThatDifferOnlyInEnvAreToldApart(t *testing.T) {
	hook := config.Hook{Run: "migrate", WhenPaths: []string{"migrations"}}
	hooks, in := config.Hooks{Pre: []config.Hook{hook, hook}, Post: []config.Hook{hook}}, HookInputs{Skips: func(config.Hook) bool { return false }}
	in.History = release.History{{HookSums: ScheduleHooks(hooks, in)[0].Succeeded(nil)}}
	var states []HookState
	for _, h := range ScheduleHooks(hooks, in) {
		states = append(states, h.State)
	}
	if want := []HookState{HookUpToDate, HookRuns, HookRuns}; !slices.Equal(states, want) {
		t.Errorf("got %v, want %v", states, want)
	}
}

func TestWhenGoesByTheContentOfEachPulledVersion(t *testing.T) {
	pulled := func(name, content string) release.Image {
		return release.Image{Name: name, Variants: map[string]release.Variant{"linux/amd64": {ID: digest.FromString(content)}}}
	}
	sum := func(images ...release.Image) string {
		return HookInputs{Images: images}.sumOf(config.Hook{WhenImages: []string{"postgres"}})
	}
	first := sum(pulled("postgres:15", "a"))
	if sum(pulled("postgres:15.1", "a"), pulled("redis:7", "b")) != first {
		t.Error("another tag of the same content, or another image, makes the hook due")
	}
	if sum(pulled("postgres:15", "a"), pulled("postgres:16", "b")) == first {
		t.Error("a second version does not make the hook due")
	}
}
