package hook

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// errStillRunning means that an earlier run of a hook has not ended, and so must not be deleted.
var errStillRunning = errors.New("its last run has not ended")

// AwaitOrphans waits for the hooks that outlived an earlier deploy: the pods of deploy.yaml's hooks in
// the namespaces, and the Jobs and Pods among that release's Helm hooks.
func (r Runner) AwaitOrphans(ctx context.Context, namespaces []string, helm []release.Hook) error {
	found, err := r.Pods.leftovers(ctx, namespaces)
	if err != nil {
		return err
	}
	r.Pods.earlier = manifest.SetOf(found)
	refs := manifest.RefsOf(found)
	for _, hook := range helm {
		refs = append(refs, hook.Ref)
	}
	for _, ref := range refs {
		if !ref.Is(manifest.Job, manifest.Pod) {
			continue
		}
		limit := r.Timeout
		if template := manifest.Template(r.Pods.earlier[ref.Key]); template != nil && template.Spec.ActiveDeadlineSeconds != nil {
			limit = time.Duration(*template.Spec.ActiveDeadlineSeconds)*time.Second + goneTimeout // The kubelet ends it by then.
		}
		if _, err := r.awaitEarlier(ctx, ref, limit); err != nil {
			return fmt.Errorf("waiting for the hook %s: %w", ref.Key, err)
		}
	}
	return nil
}

// awaitEarlier waits for a run that an earlier command left, and returns the object as it is then, or nil.
// A run that cannot start or keeps failing is not waited for: it would hold up the deploy that fixes it.
func (r Runner) awaitEarlier(ctx context.Context, ref manifest.Ref, limit time.Duration) (*manifest.Object, error) {
	live, err := r.Pods.Client.Get(ctx, ref)
	if err != nil || live == nil || !ref.Is(manifest.Job, manifest.Pod) {
		return live, err
	}
	if ended, _ := outcomeOf(live); ended || live.GetDeletionTimestamp() != nil {
		return live, nil
	}
	r.Report.Note(fmt.Sprintf("waiting for %s, a hook of an earlier deploy", ref.Key))
	run := r.newRun(live)
	run.earlier = true
	err = run.followFor(ctx, limit)
	_, failed := errors.AsType[*runError](err)
	switch timedOut := errors.Is(err, errTimeout); {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case timedOut && run.busy:
		return nil, fmt.Errorf("%w after %s\n  wait for it, or stop it halfway: %s",
			errStillRunning, limit, r.Pods.Client.Cluster.Kubectl(ref.Namespace, "delete "+ref.String()))
	case err != nil && !failed && !timedOut:
		return nil, err
	}
	return r.Pods.Client.Get(ctx, ref)
}

func (r Runner) newRun(live *manifest.Object) *run {
	return r.Pods.newRun(manifest.RefOf(live), live.GetUID(), func(line string) { r.Report.Output(live.GetName(), line) })
}
