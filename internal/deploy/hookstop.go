package deploy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

func (r *stepRun) Stop(ctx context.Context, changes []plan.Change) error {
	refs := plan.RefsOf(changes)
	r.console.Note("stopping " + listRefs(refs) + " for the hook")
	for _, ref := range refs {
		if !slices.Contains(r.stopped, ref) {
			r.stopped = append(r.stopped, ref)
		}
	}
	written, err := r.pauser.Stop(ctx, refs, manifest.StoppedForHook)
	maps.Copy(r.written, manifest.SetOf(written))
	if err == nil {
		err = r.pauser.AwaitStopped(ctx, refs, r.opts.timeout)
	}
	if err != nil {
		return fmt.Errorf("the hook did not run, because what it lists under `stop` did not stop: %w", err)
	}
	return nil
}

func (r *stepRun) Start(ctx context.Context, changes []plan.Change) error {
	_, err := r.start(ctx, plan.RefsOf(changes))
	return err
}

// start leaves alone what the user had stopped before the deploy. Only its apply starts that.
func (r *stepRun) start(ctx context.Context, refs []manifest.Ref) ([]*manifest.Object, error) {
	if len(refs) == 0 {
		return nil, nil
	}
	started, err := r.pauser.Start(ctx, refs, manifest.StoppedForHook)
	maps.Copy(r.written, manifest.SetOf(started))
	if len(started) > 0 {
		r.console.Note("starting " + listRefs(manifest.RefsOf(started)) + " again")
	}
	return started, err
}

// startAfterFailure brings back the pods that were stopped for a hook. After Ctrl-C it does not, since the hook may
// still be running.
func (r *stepRun) startAfterFailure(ctx context.Context, failure error) error {
	if failure == nil || ctx.Err() != nil {
		return failure
	}
	started, err := r.start(ctx, r.stopped)
	if err == nil && len(started) > 0 {
		_, err = r.rollouts.WaitAsTheyAre(ctx, started)
	}
	if err != nil {
		return errors.Join(failure, fmt.Errorf("bringing back the pods that were stopped for the hook: %w", err))
	}
	return failure
}

// stateWhileStopped is State for a deploy that has left workloads stopped.
func (e *Stopped) stateWhileStopped(interrupted bool) string {
	outcome, pod := "failed", ""
	if interrupted {
		outcome = "was interrupted"
	}
	if e.HookPod != "" {
		pod = fmt.Sprintf("\n  its hook is still running in pod/%s, and both commands wait for that", e.HookPod)
	}
	return fmt.Sprintf("release %d %s, and has left %s stopped\n  `%s` continues it; `%s` brings back the pods as they were%s",
		e.Release, outcome, listRefs(e.LeftStopped), e.opts.Command("up"), e.opts.Command("start"), pod)
}

// leftStopped picks the objects that are stopped for a hook.
func leftStopped(objects []*manifest.Object) (refs []manifest.Ref) {
	for _, object := range objects {
		if stop, _ := manifest.StopOf(object); stop.Reason == manifest.StoppedForHook && manifest.KeyOf(object).CanStop() {
			refs = append(refs, manifest.RefOf(object))
		}
	}
	return refs
}

func listRefs[T fmt.Stringer](refs []T) string {
	var names []string
	for _, ref := range refs {
		names = append(names, ref.String())
	}
	return strings.Join(names, ", ")
}
