package deploy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	chartrender "github.com/shipit-k8s/shipit/internal/render"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// errChartsOutdated means that the charts were rendered, before the lock, from values that are no longer live.
var errChartsOutdated = outdatedError{"the charts' generated values have changed in the cluster meanwhile"}

// repeatOrUpgrade returns the facts with the charts as they were last deployed, if the deploy then changes nothing.
// Otherwise each chart that is installed is upgraded, as with Helm.
func (r *upRun) repeatOrUpgrade(ctx context.Context, found survey, shipped []ship.Result) (plan.Facts, []manifest.Key, error) {
	manifests := r.tree.Manifests
	if manifests.Repeat == nil && manifests.Charts.Blocked == nil {
		return r.factsWith(ctx, found, shipped)
	}
	repeat, tree := *r, *r.tree
	tree.Manifests = cmp.Or(manifests.Repeat, manifests)
	repeat.tree, repeat.selected.tree = &tree, &tree
	// A failure here is either the upgrade's too, which reports it, or is of no account.
	if facts, leftOut, err := repeat.factsWith(ctx, found, shipped); err == nil {
		if p, err := newPlan(ctx, r.session, facts); err == nil {
			if p, err = dryRun(ctx, r.session, p); err == nil && p.Idle() {
				return facts, leftOut, nil
			}
		}
	}
	if manifests.Charts.Blocked != nil {
		return plan.Facts{}, nil, manifests.Charts.Blocked
	}
	return r.factsWith(ctx, found, shipped)
}

func (r *upRun) chartRecord(p plan.Plan) chartrender.Record {
	if p.Idle() {
		return r.tree.Manifests.Charts.Unchanged
	}
	return r.tree.Manifests.Charts.Changed
}

// saveGenerated stores the charts' generated values, under the lock and before any object uses them.
func (r *upRun) saveGenerated(ctx context.Context, p plan.Plan) error {
	store, read := r.session.ChartStore(), r.tree.Stored
	if read == nil && len(droppedLive(p)) == 0 {
		return nil
	} else if read == nil {
		return saveRotated(ctx, r.session, p)
	}
	var outdated bool
	var group errgroup.Group
	group.Go(func() (err error) {
		outdated, err = r.tree.Manifests.Outdated(ctx)
		return err
	})
	now, err := store.Read(ctx)
	if err = cmp.Or(group.Wait(), err); err != nil {
		return err
	}
	if outdated || !now.Equal(*read) {
		return errChartsOutdated
	}
	return store.SaveMemory(ctx, now, r.chartRecord(p).Memory.Refreshed(droppedLive(p)))
}

// droppedLive are the objects that are about to be pruned. One may hold a password that was changed by hand, for a
// volume that stays.
func droppedLive(p plan.Plan) manifest.Set {
	dropped := manifest.Set{}
	for _, ref := range plan.Dropped(p.Facts.History, manifest.SetOf(p.Facts.Manifests)) {
		if live := p.Facts.Live[ref.Key]; live != nil {
			dropped[ref.Key] = live
		}
	}
	return dropped
}

// saveRotated is saveGenerated for a rollback, and for a deploy that has no chart left.
func saveRotated(ctx context.Context, s *target.Session, p plan.Plan) error {
	store := s.ChartStore()
	stored, err := store.Read(ctx)
	if err != nil || stored.Memory.IsZero() {
		return err
	}
	return store.SaveMemory(ctx, stored, stored.Memory.WithRotated(p.Facts.Live).Refreshed(droppedLive(p)))
}

// finishCharts stores what the charts have rendered, once it is live, and shows the notes of those that are new.
func (r *upRun) finishCharts(ctx context.Context, p plan.Plan) {
	notes, console := r.tree.Manifests.Charts.Notes, r.app.Console
	if r.tree.Stored == nil || p.Facts.Taken != nil { // --only has not deployed all that the charts rendered
		return
	}
	postpone(console, "storing the charts' output", r.session.ChartStore().SaveStates(ctx, *r.tree.Stored, r.chartRecord(p).States))
	for _, name := range slices.Sorted(maps.Keys(notes)) {
		console.Note(fmt.Sprintf("the chart %s says:\n%s", name, notes[name]))
	}
}

// preserveGenerated stores the charts' passwords as they are before `down`, since those open the volumes that stay.
func preserveGenerated(ctx context.Context, s *target.Session, decisions plan.Decisions, volumes bool) error {
	key := s.Owner.ChartSecret(manifest.GeneratedRole).Key
	if kept := manifest.SetOf(decisions.Kept().Objects())[key] != nil; volumes && !kept {
		return nil
	}
	store := s.ChartStore()
	store.IsDefault = false // what the app had with no environment is not this removal's to change
	if err := store.Preserve(ctx, manifest.SetOf(decisions.Objects())); err != nil {
		return fmt.Errorf("nothing was removed, because the charts' generated values could not be stored: %w", err)
	}
	return nil
}

// withLiveGenerated gives the manifests of a release the generated values that have been rotated since.
func withLiveGenerated(ctx context.Context, s *target.Session, history release.History, recorded []*manifest.Object) ([]*manifest.Object, error) {
	memory, err := s.ChartStore().Memory(ctx)
	if err != nil || memory.IsZero() {
		return recorded, err
	}
	live, err := s.ReadLive(ctx, history, recorded, nil)
	return memory.KeepLive(recorded, live), err
}
