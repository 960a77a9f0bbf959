package hook

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/prune"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// runHelm creates the Helm hooks of one phase in turn, and waits for each Job and Pod. As in Helm, the deletion policies
// apply once the phase is over, since a Job needs the ServiceAccount that came before it.
// What the same attempt has already created is not created again.
func (r Runner) runHelm(ctx context.Context, hooks []plan.HelmHook, attempt string) error {
	var done []manifest.Ref
	var failure error
	for _, hook := range hooks {
		err := r.runOne(ctx, hook, attempt+" "+string(hook.Event))
		if ctx.Err() != nil { // The hook is left running, since an interrupted migration can do harm.
			return ctx.Err()
		}
		if err == nil && hook.OnSuccess || err != nil && hook.OnFailure && !errors.Is(err, errStillRunning) {
			done = append(done, hook.Ref)
		}
		if err != nil {
			failure = fmt.Errorf("the %s hook %s failed: %w", hook.Event, hook.Key, err)
			break
		}
	}
	if err := r.Remove(ctx, done); err != nil && ctx.Err() == nil {
		r.Report.Warn("the hooks' objects stay for now: " + err.Error())
	}
	return failure
}

func (r Runner) runOne(ctx context.Context, hook plan.HelmHook, mark string) (err error) {
	client := r.Pods.Client
	if hook.Live, err = r.awaitEarlier(ctx, hook.Ref, r.Timeout); err != nil {
		return err
	}
	if live := hook.Live; live != nil && live.GetDeletionTimestamp() == nil && live.GetAnnotations()[manifest.HookAnnotation] == mark {
		if !hook.Runs() {
			return nil
		}
		if ended, failure := outcomeOf(live); ended && failure == nil {
			r.Report.Note(fmt.Sprintf("not run again: the %s hook %s passed before the interruption", hook.Event, hook.Key))
			return nil
		}
	}
	if hook.Runs() {
		r.Report.Note(fmt.Sprintf("running the %s hook %s", hook.Event, hook.Key))
	} else {
		r.Report.Note(fmt.Sprintf("applying the %s hook %s", hook.Event, hook.Key))
	}
	if hook.Live, err = r.makeRoom(ctx, hook); err != nil {
		return err
	}
	changes, err := r.changesFor(hook, mark)
	if err != nil {
		return err
	}
	if !hook.Runs() {
		_, err = client.Apply(ctx, changes, "")
		return err
	}
	return r.observed(ctx, string(hook.Event), hook.String(), func(r Runner) error {
		written, err := client.Apply(ctx, changes, "")
		if err != nil {
			return err
		}
		return r.await(ctx, written[hook.Key])
	})
}

// makeRoom deletes the existing object if the hook is to be created anew, and returns what exists afterwards.
func (r Runner) makeRoom(ctx context.Context, hook plan.HelmHook) (*manifest.Object, error) {
	client, old := r.Pods.Client, []*manifest.Object{hook.Live}
	if hook.Live == nil {
		return nil, nil
	}
	if other, owned := manifest.OwnerOf(hook.Live.GetLabels()); owned && other != client.Owner {
		return nil, fmt.Errorf("it belongs to %s", other)
	}
	switch {
	case hook.Live.GetDeletionTimestamp() != nil:
	case hook.Runs():
		if err := (prune.Pruner{Objects: client}).CheckReplacements(ctx, []plan.Change{{Ref: hook.Ref, Live: hook.Live, Action: plan.Replace}}); err != nil {
			return nil, err
		}
		if err := client.Delete(ctx, old); err != nil {
			return nil, err
		}
	case hook.Recreated():
		if err := r.Remove(ctx, []manifest.Ref{hook.Ref}); err != nil {
			return nil, err
		}
		return client.Get(ctx, hook.Ref)
	default:
		return hook.Live, nil
	}
	return nil, client.AwaitGone(ctx, old, goneTimeout)
}

// changesFor gives the hook's object, and the copies through which its pod sees configuration that is not applied yet.
func (r Runner) changesFor(hook plan.HelmHook, mark string) (changes []plan.Change, err error) {
	object := hook.Wanted.DeepCopy()
	if !hook.Shared() {
		manifest.SetAnnotation(object, manifest.HookAnnotation, mark)
	}
	if template := manifest.Template(object); template != nil && hook.Runs() {
		pod := &corev1.Pod{Spec: template.Spec}
		pod.Namespace = hook.Namespace
		for _, copied := range r.Pods.useConfigCopies(pod) {
			changes = append(changes, plan.Change{Ref: manifest.RefOf(copied), Wanted: copied, Action: plan.Create})
		}
		if len(changes) > 0 {
			spec, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&pod.Spec)
			if err == nil {
				err = unstructured.SetNestedMap(object.Object, spec, slices.Concat(hook.Traits().Template, []string{"spec"})...)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	// A Pod is refused for a moment after its ServiceAccount, or its namespace, was created.
	change := plan.Change{Ref: hook.Ref, Wanted: object, Live: hook.Live, Action: plan.Create, Unchecked: hook.Is(manifest.Pod)}
	if hook.Live != nil {
		change.Action = plan.Configure
	}
	return append(changes, change), nil
}

// Remove deletes hook objects, except those that hold data or that a running pod uses.
func (r Runner) Remove(ctx context.Context, refs []manifest.Ref) error {
	if len(refs) == 0 {
		return nil
	}
	pruner := prune.Pruner{Objects: r.Pods.Client}
	decisions, err := pruner.Leftovers(ctx, refs, nil)
	if err == nil {
		err = pruner.Delete(ctx, decisions)
	}
	if err != nil {
		return err
	}
	return pruner.Objects.AwaitGone(ctx, decisions.With(plan.Delete).Objects(), goneTimeout)
}

func (r Runner) await(ctx context.Context, object *manifest.Object) error {
	run := r.newRun(object)
	err := run.followFor(ctx, r.Timeout)
	if errors.Is(ctx.Err(), context.Canceled) {
		r.Pods.Abandoned = run.lastPod
	}
	if errors.Is(err, errTimeout) {
		return fmt.Errorf("%w of %s%s\n  if it needs longer, raise `timeout` in deploy.yaml", err, r.Timeout, run.detail())
	}
	return err
}
