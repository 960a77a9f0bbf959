package deploy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/secrets"
)

// undo is --atomic: after a failure, the last healthy release comes back, or what ran before the first release. failed
// is what the deploy was planned from. It returns the result and the error of that deploy, with what was done about it.
func (r *upRun) undo(
	ctx context.Context, result Result, stopped Stopped, failed plan.Facts, history release.History,
) (*Result, error) {
	if !stopped.Applied {
		return &result, &stopped
	}
	run := rollbackRun{
		session: r.session, holder: r.holder, fleet: r.fleet, clock: r.clock,
		opts: RollbackOptions{Timeout: r.opts.Timeout}, onRollout: r.opts.OnRollout, undoes: &failed, data: r.app.DeclaredBackups(),
	}
	run.data.Skip = true // The failed deploy has just taken the backups, and nothing may block the repair.
	var restored *Result
	var err error
	name, advice := "what ran before it", "`"+stopped.opts.Command("status")+"` shows what runs now"
	finish := advice
	switch wanted := history.HealthyBefore(stopped.Release); {
	case wanted != nil && wanted.Parts > 0:
		name, finish = fmt.Sprint("release ", wanted.Number), "`"+stopped.rollback(wanted.Number)+"` finishes that"
		restored, err = run.restore(ctx, history, wanted)
	case failed.History.Current() == nil && slices.ContainsFunc(failed.LiveManifests(), works):
		restored, err = run.restoreAsFound(ctx, history)
	default:
		stopped.Undone = "and stays applied: there is no healthy release to go back to"
		return &result, &stopped
	}
	switch {
	case err == nil:
		result.UndoneBy, result.NotUndone = restored.Release, restored.NotUndone
		stopped.Undone = fmt.Sprintf("so %s is live again, as release %d", name, restored.Release) + restored.undoneNotes()
		if history.Last().Log != nil { // `shipit logs` now has that of the old pods
			stopped.Undone += fmt.Sprintf("\n  `%s` keeps the end of the log", stopped.opts.Command(fmt.Sprint("show ", stopped.Release)))
		}
	case ctx.Err() != nil:
		stopped.Undone = "and going back was interrupted\n  " + finish
	default:
		stopped.Err = errors.Join(stopped.Err, fmt.Errorf("going back to %s: %w", name, err))
		stopped.Undone = "and so did going back\n  " + advice
	}
	return &result, &stopped
}

// undoneNotes says what an automatic rollback has put back of `secrets:`, and what it has not undone.
func (r *Result) undoneNotes() (notes string) {
	var keys []string
	for _, key := range r.secretKeys {
		keys = append(keys, key.Key+" in secret/"+key.Secret)
	}
	if len(keys) > 0 {
		notes = "\n  put back as before: " + strings.Join(keys, ", ")
	}
	if !r.NotUndone.None() {
		notes += "\n  not undone:" + strings.ReplaceAll(DescribeEffects(*r.NotUndone), "\n", "\n  ")
	}
	return notes
}

// works reports whether a live object is a workload that is worth going back to.
func works(live *manifest.Object) bool {
	replicas, _, _ := unstructured.NestedInt64(live.Object, "status", "readyReplicas")
	daemons, _, _ := unstructured.NestedInt64(live.Object, "status", "numberReady")
	key := manifest.KeyOf(live)
	return replicas+daemons > 0 || key.Is(manifest.CronJob) || key.Is(manifest.Pod) && manifest.HasCondition(live, "Ready")
}

// restoreAsFound goes back to the objects that a failed first deploy took over from another tool.
func (r rollbackRun) restoreAsFound(ctx context.Context, history release.History) (*Result, error) {
	s, failed := r.session, *r.undoes
	live, err := s.ReadLive(ctx, history, slices.Concat(failed.Manifests, failed.Secrets), nil)
	if err != nil {
		return nil, err
	}
	facts := plan.Facts{Owner: s.Owner, Live: failed.Live}
	for _, before := range failed.LiveManifests() {
		if key := manifest.KeyOf(before); !key.Shared() {
			facts.Manifests = append(facts.Manifests, manifest.AsFound(before, live[key]))
		}
	}
	facts.Secrets = replacedSecrets(failed)
	p, err := plan.New(facts)
	if err != nil {
		return nil, err
	}
	// Release 0 is never stored. It tells the plan which configuration the old pods have, so that they can stay.
	found := p.Record()
	found.Number, found.Status, found.Message = 0, release.Healthy, "what ran before the first deploy"
	facts.History, facts.Live = append(release.History{found}, history...), live
	return r.apply(ctx, facts, found)
}

// withSecretsPutBack gives the Secrets of `secrets:` the values that they had before the failed deploy.
func withSecretsPutBack(facts, failed plan.Facts) []*manifest.Object {
	all, inManifests := manifest.SetOf(facts.Secrets), manifest.SetOf(facts.Manifests)
	for _, secret := range replacedSecrets(failed) {
		key := manifest.KeyOf(secret)
		// One that the failed deploy took over is not shipit's to prune.
		if all[key] != nil || inManifests[key] == nil && !facts.Owner.Owns(failed.Live[key]) {
			all[key] = secret
		}
	}
	return slices.SortedFunc(maps.Values(all), func(a, b *manifest.Object) int {
		return manifest.Compare(manifest.KeyOf(a), manifest.KeyOf(b))
	})
}

// replacedSecrets are those Secrets of a deploy's `secrets:` that existed before it, as they were then. The values
// are only in this process's memory.
func replacedSecrets(failed plan.Facts) (replaced []*manifest.Object) {
	for _, written := range failed.Secrets {
		before := failed.Live[manifest.KeyOf(written)]
		if before == nil {
			continue
		}
		values, stated := manifest.Data(before), manifest.Data(written)
		maps.DeleteFunc(values, func(key, _ string) bool {
			_, overwritten := stated[key]
			return !overwritten && !manifest.Manages(before, "data", key)
		})
		secretType, _ := before.Object["type"].(string)
		replaced = append(replaced, secrets.NewSecret(before.GetNamespace(), before.GetName(), secretType, values))
	}
	return replaced
}
