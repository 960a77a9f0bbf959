package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// outcome is the result of executing a plan.
type outcome struct {
	// record is the new release or, if nothing changed, the current one. It is nil if none could be recorded.
	record  *release.Record
	changed bool
	status  release.Status
	// history includes the new release.
	history   release.History
	objects   []*manifest.Object
	workloads []rollout.Result
	// stopped has the workloads that were stopped for a hook at some time.
	stopped []manifest.Ref
}

// errOutcomeUnknown means that the API server went away before a release's outcome was recorded.
var errOutcomeUnknown = errors.New("is unknown")

// execute is the one way in which the app's objects change, for `up` and `rollback` alike.
func (e executor) execute(ctx context.Context, p plan.Plan) (outcome, error) {
	if p.Idle() {
		return e.confirm(ctx, p)
	}
	history, err := e.begin(ctx, p)
	if err != nil {
		return outcome{}, err
	}
	done, err := e.runSteps(ctx, p, history)
	return e.finish(ctx, p, done, err)
}

// confirm is a deploy that has nothing to change: it still checks that every workload is healthy.
func (e executor) confirm(ctx context.Context, p plan.Plan) (done outcome, err error) {
	defer e.clock.lap("rollout")
	done = outcome{history: p.Facts.History.Clone(), objects: plan.Objects(p.Changes, nil), status: release.Failed}
	done.record = done.history.Current()
	if done.workloads, err = e.rollouts.Wait(ctx, done.objects); err != nil {
		return done, err
	}
	done.status = done.record.Status
	// A workload that does not roll by itself may still run an earlier image, which a new node needs too.
	if slices.ContainsFunc(done.workloads, func(w rollout.Result) bool { return w.Detail != "" && w.Kind != manifest.CronJob.Kind && w.Group == "" }) {
		_, err := e.storage.FillInUse(ctx, done.history)
		postpone(e.console, "looking for earlier images that still run", err)
	}
	// This restore was given up before it overwrote anything. Its record may be of a rollback that was never applied.
	if last := done.history.Last(); last.Restoring != nil && !last.Restoring.Loading {
		last.Restoring = nil
		if err := e.records.Save(ctx, last); err != nil {
			return done, err
		}
	}
	before := *done.record
	if p.Prunes() && done.record == done.history.Last() && pruningUnfinished(done.record) {
		*done.record = e.prune(ctx, p, before, done.history)
	}
	// The same images from other inputs, or on another node, are noted so that the next deploy need not build.
	if len(p.Facts.Images) > 0 {
		done.record.Images = p.Facts.Images
		done.record.Nodes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(before.Nodes, e.storage.Nodes()))))
	}
	*done.record = confirmed(*done.record, p, e.opts)
	if reflect.DeepEqual(before, *done.record) {
		return done, nil
	}
	if err := e.records.Save(ctx, done.record); err != nil {
		return done, err
	}
	e.storage.KeepLocally(ctx, done.history.Kept())
	return done, nil
}

// confirmed notes in a record that a later clean commit matches the release. Without that, a checkout from
// before the commit that has a dirty release's edits, or that set protect, would not count as stale.
func confirmed(record release.Record, p plan.Plan, opts applyOptions) release.Record {
	now, was := opts.origin, record.Effective()
	whole := opts.rollbackOf == 0 && !now.Dirty && now.Only == nil && now.Promoted == nil
	if whole && (was.Dirty || was.Only != nil || p.Protected() != record.Protected) {
		record.Matches = now.Commit
	}
	record.Protected = p.Protected()
	if failed := p.Facts.History.Unresolved(); failed != nil {
		record.Resolves = failed.Number
	}
	if p.Facts.Formerly != "" { // The hash of a Job that has run covers the app's name, and must outlast that key.
		record.Objects = p.Record().Objects
	}
	record.Sources, record.BackupDir = p.Facts.Backups.Sources, p.Facts.Backups.Dir
	if opts.rollbackOf == 0 {
		record.Encrypted = opts.encrypted // a file may have been encrypted again with the same values
	}
	return record
}

// awaitJobs waits for the running Jobs that the changes replace.
func (e executor) awaitJobs(ctx context.Context, changes []plan.Change) error {
	return e.objects.AwaitJobs(ctx, changes, e.opts.timeout, func(job manifest.Key) {
		e.console.Note(fmt.Sprintf("waiting for %s to finish before it is replaced", job))
	})
}

// begin waits for what an earlier deploy left running, and records the release. It returns the history with that in it.
func (e executor) begin(ctx context.Context, p plan.Plan) (release.History, error) {
	history := p.Facts.History.Clone()
	if last := history.Last(); last != nil && last.Status != release.Healthy {
		if err := e.hooks.AwaitOrphans(ctx, namespacesOf(p), last.Hooks); err != nil {
			return nil, err
		}
		if last.Status == release.Deploying {
			last.Status = release.Interrupted
			if err := e.records.Save(ctx, last); err != nil {
				return nil, err
			}
		}
	}
	err := e.awaitJobs(ctx, p.Changes)
	if err != nil {
		return nil, err
	}
	for _, c := range p.Changes {
		if c.Action != plan.Configure {
			continue
		}
		if editors := manifest.Editors(c.Live, c.After); len(editors) > 0 {
			e.console.Note(fmt.Sprintf("%s was changed by %s, and follows the manifest again", c.Key, strings.Join(editors, ", ")))
		}
	}
	e.noteIdleHooks(p)
	r := p.Record()
	r.Missed = e.noteBackupsNotTaken(p)
	e.describe(r, p)
	r.Encrypted = e.opts.encrypted
	r.Holder, r.Started, r.Origin, r.Cause, r.RollbackOf = e.opts.holder, time.Now().UTC(), e.opts.origin, e.opts.cause, e.opts.rollbackOf
	r.Nodes, r.Keep, r.Applied = e.storage.Nodes(), e.opts.keep, !p.HasPreHooks() && !p.BacksUp()
	var keeping sync.WaitGroup
	keeping.Go(func() {
		// A rollback's snapshot may be on another machine.
		if err := e.storage.KeepSnapshot(ctx, p.Facts.History.Next(), e.opts.origin.Snapshot); err != nil && e.opts.rollbackOf == 0 && ctx.Err() == nil {
			e.console.Warn("the snapshot of the uncommitted changes was not kept: " + err.Error())
		}
	})
	err = e.records.Create(ctx, r, p.Facts.Manifests)
	keeping.Wait()
	e.clock.lap("record")
	return append(history, r), err
}

// describeRevisions gives each StatefulSet's and DaemonSet's current revision its workload's cause.
// It covers the unchanged ones too, since the deploy that changed them may have been interrupted.
func (e executor) describeRevisions(ctx context.Context, objects []*manifest.Object, results []rollout.Result) (err error) {
	live := manifest.SetOf(objects)
	for _, result := range results {
		workload := live[manifest.Key{Group: manifest.StatefulSet.Group, Kind: result.Kind, Namespace: result.Namespace, Name: result.Name}]
		if result.ControllerRevision != "" && workload != nil && ctx.Err() == nil {
			cause := workload.GetAnnotations()[manifest.CauseAnnotation]
			err = cmp.Or(err, e.objects.DescribeRevision(ctx, result.Namespace, result.ControllerRevision, cause))
		}
	}
	return err
}

// finish records the outcome, and cleans up unless the user has pressed Ctrl-C.
func (e executor) finish(ctx context.Context, p plan.Plan, applied outcome, failure error) (outcome, error) {
	done := applied
	done.history = applied.history.Clone()
	r := done.history.Last()
	r.Finished, done.record = time.Now().UTC(), r
	switch {
	case failure == nil:
		r.Status = release.Healthy
	case ctx.Err() == nil:
		r.Status = release.Failed
		e.recordFailure(r, failure)
	}
	if ctx.Err() != nil { // This may have cut pruning short, which the next deploy must then finish.
		r.Status, failure = release.Interrupted, ctx.Err()
	}
	saving, cancel := kube.Afterwards(ctx)
	defer cancel()
	unsaved := e.records.Save(saving, r)
	if away, ok := errors.AsType[*kube.UnreachableError](unsaved); ok && ctx.Err() == nil {
		done.status = release.Interrupted // What the wait last saw may be long out of date.
		// The outage is not wrapped, since it would then be shown in place of this message.
		return done, fmt.Errorf("how release %d ended %w: %v", r.Number, errOutcomeUnknown, away)
	}
	done.status = r.Status
	// What is kept follows from the outcome, so nothing is removed until that is recorded.
	if ctx.Err() == nil && unsaved == nil {
		done.history = e.cleanUp(ctx, p, done.history)
		e.clock.lap("tidy")
	}
	return done, cmp.Or(failure, unsaved)
}

// namespacesOf lists the namespaces of the plan's objects, and of those of the release before it.
func namespacesOf(p plan.Plan) []string {
	var refs []manifest.Ref
	if last := p.Facts.History.Last(); last != nil {
		refs = last.Inventory()
	}
	return apply.Namespaces(append(refs, plan.RefsOf(p.Changes)...))
}
