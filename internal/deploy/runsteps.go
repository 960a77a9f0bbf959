package deploy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// stallPatience is how long a chart's rollout may make no progress before it counts as waiting for a post hook.
const stallPatience = 20 * time.Second

// stepRun is the plan.Executor of one release. It has what the steps so far have done.
type stepRun struct {
	executor
	plan plan.Plan
	// history ends with record, which is this release's.
	history release.History
	record  *release.Record

	written   manifest.Set
	workloads []rollout.Result
	// passed has the Helm hooks of the steps that have succeeded.
	passed []plan.HelmHook
	// undo removes the keys that were added for the pre hooks.
	undo []func(context.Context) error
	// stopped has the workloads that have been stopped for a hook, also those that have been started since.
	stopped []manifest.Ref
	// postHooksRan is set while the time of the post hooks has yet to be added to the clock.
	postHooksRan bool
}

// runSteps runs the plan's steps for the last release of the history, and updates that record as they go.
// It returns an outcome even if a step fails.
func (e executor) runSteps(ctx context.Context, p plan.Plan, history release.History) (done outcome, err error) {
	r := &stepRun{executor: e, plan: p, history: history, record: history.Last(), written: manifest.Set{}}
	for _, step := range p.Steps() {
		if err = step.Run(ctx, r); err != nil {
			break
		}
	}
	r.lapPostHooks()
	undoing, cancel := kube.Afterwards(ctx)
	defer cancel()
	for _, undo := range r.undo {
		err = errors.Join(err, undo(undoing))
	}
	err = r.startAfterFailure(ctx, err)
	return outcome{record: r.record, changed: true, stopped: r.stopped, history: history, objects: plan.Objects(p.Changes, r.written), workloads: r.workloads}, err
}

func (r *stepRun) Note(text string) { r.console.Note(text) }

func (r *stepRun) Apply(ctx context.Context, changes []plan.Change) error {
	if err := r.recordSecretKeys(ctx, changes); err != nil {
		return err
	}
	written, err := r.objects.Apply(ctx, r.withWritten(changes), r.opts.cause)
	maps.Copy(r.written, written)
	return err
}

// withWritten brings up to date the changes whose objects an earlier step has written.
func (r *stepRun) withWritten(changes []plan.Change) []plan.Change {
	changes = slices.Clone(changes)
	for i, c := range changes {
		if c.Again && r.written[c.Key] != nil {
			changes[i].Live = r.written[c.Key]
		}
	}
	return changes
}

func (r *stepRun) AddKeys(ctx context.Context, c plan.Change) error {
	remove, err := r.objects.AddMissingKeys(ctx, c.Live, c.Wanted)
	if err == nil {
		r.undo = append(r.undo, remove)
	}
	return err
}

func (r *stepRun) Delete(ctx context.Context, refs []manifest.Ref) error {
	decisions, err := r.pruner.Leftovers(ctx, refs, nil)
	if err != nil {
		return err
	}
	if kept := decisions.Kept(); len(kept) > 0 {
		return fmt.Errorf("%s is in the way, but is kept: %s\n  %s, before you deploy again: %s",
			kept[0], kept[0].Reason, kept[0].DeleteAdvice(), kept[0].DeleteCommand())
	}
	for _, d := range decisions.With(plan.Delete) {
		r.record.Changes = append(slices.Clip(r.record.Changes), release.Change{Key: d.Key, Action: string(plan.Prune)})
	}
	return r.pruner.Delete(ctx, decisions)
}

func (r *stepRun) Await(ctx context.Context, changes []plan.Change) (err error) {
	r.workloads, err = r.rollouts.Wait(ctx, plan.Objects(changes, r.written))
	return err
}

func (r *stepRun) Stalls(ctx context.Context, changes []plan.Change) bool {
	workloads := plan.Objects(changes, r.written)
	waiting, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		defer stop()
		r.objects.AwaitStall(waiting, manifest.RefsOf(workloads), min(stallPatience, r.opts.timeout/2))
	})
	err := r.Await(waiting, changes)
	stop()
	watching.Wait()
	return err != nil && !r.objects.LackImages(ctx, workloads)
}

func (r *stepRun) AwaitApp(ctx context.Context) error {
	r.clock.lap("apply")
	// Applying a workload has started it, but has not resumed its ScaledObject.
	if _, err := r.start(ctx, r.stopped); err != nil {
		return err
	}
	err := r.Await(ctx, r.plan.Changes)
	if err == nil {
		err = r.noteFirstData(ctx)
	}
	r.clock.lap("rollout")
	return errors.Join(err, r.describeRevisions(ctx, plan.Objects(r.plan.Changes, r.written), r.workloads))
}

func (r *stepRun) RestartBlocked(ctx context.Context, changes []plan.Change) error {
	return r.objects.RestartBlocked(ctx, plan.Objects(changes, r.written))
}

func (r *stepRun) RunHooks(ctx context.Context, step plan.RunHooks) error {
	step.Helm = slices.DeleteFunc(slices.Clone(step.Helm), func(h plan.HelmHook) bool {
		return slices.ContainsFunc(r.passed, func(passed plan.HelmHook) bool { return passed.Key == h.Key && passed.Event == h.Event })
	})
	err := r.hooks.RunStep(ctx, step, r.recordHook, func(h plan.ScheduledHook) { r.record.HookSums = h.Succeeded(r.record.HookSums) })
	if err == nil {
		r.passed = append(r.passed, step.Helm...)
	}
	r.postHooksRan = r.record.Applied
	return err
}

func (r *stepRun) lapPostHooks() {
	if r.postHooksRan {
		r.clock.lap("post hooks")
	}
	r.postHooksRan = false
}

func (r *stepRun) MarkApplied(ctx context.Context, configs map[string]release.Config) error {
	defer r.clock.lap("pre hooks")
	r.record.Applied, r.record.Configs, r.undo = true, maps.Clone(configs), nil
	return r.records.Save(ctx, r.record)
}

func (r *stepRun) Prune(ctx context.Context) {
	r.lapPostHooks()
	healthy := r.history.Clone() // Which releases are kept depends on this one having succeeded.
	healthy.Last().Status = release.Healthy
	*r.record = r.prune(ctx, r.plan, *r.record, healthy)
}
