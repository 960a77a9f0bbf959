package deploy

import (
	"fmt"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// scheduleHooks decides which of deploy.yaml's hooks run.
func (r *upRun) scheduleHooks(found survey, facts plan.Facts) plan.HookSchedule {
	paths := found.whenSums
	// Promoted images may lack the working tree's migrations, so its files say nothing of what a hook has done.
	if from := found.origin.Promoted; from != nil && (from.Commit != found.origin.Commit || from.Dirty || from.Partial || found.origin.Dirty) {
		paths = map[string]string{}
		for path, sum := range found.whenSums {
			paths[path] = sum + plan.ImagesSum(facts.Images)
		}
	}
	return plan.ScheduleHooks(r.app.Config.Hooks, plan.HookInputs{
		History: facts.History, Images: facts.Images, Paths: paths,
		Skips:  func(h config.Hook) bool { return r.opts.SkipHooks || leavesOut(facts, h) },
		Partly: func(h config.Hook) bool { return facts.Taken != nil && h.From == "" },
	})
}

// leavesOut reports whether --only leaves out the workload that a hook is made from. Its old image would lack what the hook is for.
func leavesOut(facts plan.Facts, h config.Hook) bool {
	taken := func(source *manifest.Object) bool { return facts.Taken[manifest.KeyOf(source)] }
	return facts.Taken != nil && h.From != "" && !slices.ContainsFunc(plan.HookSources(h.From, manifest.SetOf(facts.Manifests)), taken)
}

// noteIdleHooks names the hooks that are due, and that do not run in this release.
func (e executor) noteIdleHooks(p plan.Plan) {
	for _, h := range p.Facts.Hooks {
		if h.State == plan.HookSkipped {
			e.console.Note(fmt.Sprintf("the %s hook %s is skipped, and stays due", h.Phase, hook.Describe(h.Hook)))
		}
	}
	for _, key := range p.SkippedHelmHooks() {
		e.console.Note(fmt.Sprintf("the Helm hook %s is skipped, and stays due", key))
	}
}
