package deploy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shipit-k8s/shipit/internal/cluster/chartstore"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/project"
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
		if p, err := dryPlan(ctx, r.session, facts); err == nil && p.Idle() {
			return facts, leftOut, nil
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
		stored, err := store.Read(ctx)
		if err != nil || stored.Memory.IsZero() {
			return err
		}
		return store.SaveMemory(ctx, stored, stored.Memory.WithRotated(p.Facts.Live).Refreshed(droppedLive(p)))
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

// saveRotated is saveGenerated for a rollback.
func saveRotated(ctx context.Context, s *target.Session, p plan.Plan) error {
	store := s.ChartStore()
	stored, err := store.Read(ctx)
	if err == nil && stored.Damaged != nil {
		return checkSecretsStay(s, p, stored.Damaged)
	} else if err != nil || stored.Memory.IsZero() {
		return err
	}
	return store.SaveMemory(ctx, stored, stored.Memory.WithRotated(p.Facts.Live).Refreshed(droppedLive(p)))
}

// checkSecretsStay refuses to replace a value in a Secret while it is not known which values are generated.
func checkSecretsStay(s *target.Session, p plan.Plan, damaged *chartstore.DamagedError) error {
	for _, object := range p.Facts.Manifests {
		key := manifest.KeyOf(object)
		if !key.Is(manifest.Secret) || p.Facts.Live[key] == nil {
			continue
		}
		wanted, live := manifest.Data(object), manifest.Data(p.Facts.Live[key])
		for _, name := range slices.Sorted(maps.Keys(wanted)) {
			if live[name] != "" && live[name] != wanted[name] {
				return fmt.Errorf("%w, and the rollback would replace %s in %s, which may be a rotated password\n"+
					"  `%s` writes it anew, and a rollback then keeps such values. To restore them instead: %s -n %s delete %s",
					damaged, name, key, s.App.Options.Command("up"), s.Cluster.KubectlPrefix(), s.Owner.Namespace, damaged.Secret)
			}
		}
	}
	return nil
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
func withLiveGenerated(
	ctx context.Context, s *target.Session, tree *project.Tree, history release.History, recorded []*manifest.Object,
) ([]*manifest.Object, error) {
	memory, err := s.ChartStore().Memory(ctx)
	if memory.IsZero() { // if it is damaged or gone, the charts have just found their live values again
		memory = tree.Manifests.Charts.Changed.Memory
	}
	if err != nil || memory.IsZero() {
		return recorded, err
	}
	live, err := s.ReadLive(ctx, history, recorded, nil)
	return memory.KeepLive(recorded, live), err
}
