package deploy

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// operatorPatience is how long an operator gets to write new data, if its status does not show that it has finished.
const operatorPatience = 15 * time.Second

func (r *stepRun) Reread(ctx context.Context, written []plan.Written) (manifest.Set, error) {
	var query plan.Query
	for _, w := range written {
		query.Refs = append(query.Refs, manifest.RefOf(w.Object))
		if w.Annotated != nil {
			query.Refs = append(query.Refs, manifest.RefOf(w.Annotated))
		}
	}
	for began, announced := time.Now(), false; ; announced = true {
		live, err := r.objects.Nearby(ctx, query)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(written, func(w plan.Written) bool { return !r.hasActed(w, written, live.Objects) })
		if i < 0 {
			return live.Objects, nil
		}
		object, resource := manifest.KeyOf(written[i].Object), written[i].For
		if time.Since(began) > min(operatorPatience, r.opts.timeout) {
			r.console.Warn(fmt.Sprintf("%s has not changed, so its readers do not roll for it; %s does not report whether its "+
				"operator has finished\n  if the data changes later, `%s` rolls them", object, resource, r.command("up")))
			return live.Objects, nil
		}
		if !announced {
			r.console.Note(fmt.Sprintf("waiting for the operator of %s to write %s", resource, object))
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// hasActed reports whether a resource's operator has dealt with its change: its status says so, or it has written data.
func (r *stepRun) hasActed(on plan.Written, written []plan.Written, live manifest.Set) bool {
	reported := r.reconciled[on.For]
	if on.Annotated != nil {
		reported = live[on.For] != nil && !reflect.DeepEqual(live[on.For].Object["status"], on.Annotated.Object["status"])
	}
	return reported || slices.ContainsFunc(written, func(w plan.Written) bool {
		now := live[manifest.KeyOf(w.Object)]
		return w.For == on.For && now != nil && !maps.Equal(manifest.Data(now), manifest.Data(w.Object))
	})
}

func (r *stepRun) noteReconciled(results []rollout.Result) {
	for _, result := range results {
		key := manifest.Key{Group: result.Group, Kind: result.Kind, Namespace: result.Namespace, Name: result.Name}
		r.reconciled[key] = result.Reconciled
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
