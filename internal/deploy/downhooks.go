package deploy

import (
	"context"
	"fmt"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
)

// readDeleteHooks finds the charts' delete hooks in the current release.
func readDeleteHooks(ctx context.Context, s *target.Session, history release.History, decisions plan.Decisions, volumes bool) (plan.DeleteHooks, error) {
	current := history.Current()
	if current == nil {
		return plan.DeleteHooks{}, nil
	}
	manifests, err := s.Records.Manifests(ctx, current)
	if err != nil && len(current.Hooks) > 0 {
		return plan.DeleteHooks{}, fmt.Errorf("%w\n  to remove the app without its delete hooks: %s", err, s.App.Options.Command("down --no-hooks"))
	}
	facts := plan.Facts{Owner: s.Owner, History: history, Manifests: manifests, Images: current.Images}
	return plan.NewDeleteHooks(facts, decisions, volumes), nil
}

func deleteHookRunner(s *target.Session) hook.Runner {
	return hook.Runner{Pods: &hook.Pods{Client: s.Objects}, Report: s.App.Console, Timeout: s.App.Config.Timeout}
}

// runDeleteHooks runs the pre-delete or the post-delete hooks. If one fails, state says what has been removed.
func runDeleteHooks(ctx context.Context, s *target.Session, history release.History, step plan.RunHooks, state string) error {
	runner, current := deleteHookRunner(s), history.Current()
	_, err := s.FactsOf(ctx, release.History{current}, current) // This masks the release's Secrets.
	if err == nil {
		err = runner.AwaitOrphans(ctx, nil, history.Last().Hooks)
	}
	if err == nil {
		err = runner.RunStep(ctx, step, nil, nil)
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w\n  %s: run the command again, or skip the hooks with `%s`", err, state, s.App.Options.Command("down --no-hooks"))
	}
	return err
}

// warnOfRemovedCharts names the delete hooks that do not run, because their chart is pruned and not removed by `down`.
func warnOfRemovedCharts(ctx context.Context, s *target.Session, p plan.Plan) {
	hooks := p.RemovedChartHooks()
	if len(hooks) == 0 {
		return
	}
	manifests, err := s.Records.Manifests(ctx, p.Facts.History.Current())
	if err != nil {
		s.App.Console.Warn("a chart has left the manifests, and its delete hooks, if it has any, do not run: only `down` runs them")
	}
	stored := manifest.SetOf(manifests)
	for _, h := range hooks {
		if plan.IsDeleteHook(stored[h.Key]) {
			s.App.Console.Warn(fmt.Sprintf("the delete hook %s has left the manifests with its chart, and does not run: only `down` runs delete hooks", h.Key))
		}
	}
}
