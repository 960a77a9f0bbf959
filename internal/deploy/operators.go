package deploy

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
)

func (r *stepRun) Reread(ctx context.Context, written []plan.Written) (manifest.Set, error) {
	var query plan.Query
	for _, w := range written {
		query.Refs = append(query.Refs, manifest.RefOf(w.Object), w.For)
	}
	for began, announced := time.Now(), false; ; announced = true {
		live, err := r.objects.Nearby(ctx, query)
		if err != nil {
			return nil, err
		}
		// An operator may rewrite one of a resource's objects, and leave the others as they are.
		i := slices.IndexFunc(written, func(awaited plan.Written) bool {
			return !slices.ContainsFunc(written, func(w plan.Written) bool {
				return w.For == awaited.For && w.Settled(r.written[w.For.Key], live.Objects)
			})
		})
		if i < 0 {
			return live.Objects, nil
		}
		object, resource := manifest.KeyOf(written[i].Object), written[i].For.Key
		if time.Since(began) > r.opts.timeout {
			return nil, fmt.Errorf("%[1]s: nothing shows that its operator has dealt with the change after %[2]s, so the "+
				"workloads that read %[3]s were not applied\n  check that operator's log, and deploy again; if the change "+
				"leaves %[3]s as it is, annotate %[1]s with `%[4]s: %[5]s`",
				resource, r.opts.timeout, object, manifest.WaitAnnotation, manifest.WaitForStatus)
		}
		if !announced {
			r.console.Note(fmt.Sprintf("waiting for the operator of %s to write %s or a new status", resource, object))
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(200 * time.Millisecond):
		}
	}
}

func (r *stepRun) Amend(ctx context.Context, changes []plan.Change, configs map[string]release.Config) ([]plan.Change, error) {
	if len(configs) == 0 {
		return changes, nil
	}
	changes, err := r.objects.Check(ctx, r.plan.WithChanges(r.withWritten(changes)))
	if err != nil {
		return nil, err
	}
	if err := r.pruner.CheckReplacements(ctx, changes); err != nil {
		return nil, err
	}
	if err := r.awaitJobs(ctx, changes); err != nil {
		return nil, err
	}
	all := map[string]release.Config{}
	maps.Copy(all, r.record.Configs)
	maps.Copy(all, configs)
	r.record.Configs = all
	for _, c := range changes {
		if _, amended := configs[c.ID()]; amended && c.Action != plan.Keep {
			others := slices.DeleteFunc(slices.Clone(r.record.Changes), func(old release.Change) bool { return old.Key == c.Key })
			r.record.Changes = append(others, release.Change{Key: c.Key, Action: string(c.Action), Rolls: c.Rolls})
		}
	}
	// The record comes first, so that a deploy that is killed now leaves the roll to the next one.
	return changes, r.records.Save(ctx, r.record)
}

// noteFirstData records what operators wrote for the first time in this deploy, so that the next one sees a change.
func (r *stepRun) noteFirstData(ctx context.Context) error {
	missing := slices.DeleteFunc(r.plan.OperatorRefs(), func(ref manifest.Ref) bool { return r.plan.Facts.Nearby.Objects[ref.Key] != nil })
	if len(missing) == 0 {
		return nil
	}
	live, err := r.objects.Nearby(ctx, plan.Query{Refs: missing})
	r.record.Configs = r.plan.WithFirstSums(r.record.Configs, live.Objects)
	return err
}
