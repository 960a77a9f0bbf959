package deploy

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/prune"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Preview is what `up` or `rollback` would do.
type Preview struct {
	target.Where
	// Changed is true when `up` would record a release, prune, or send anything to a node.
	Changed bool `json:"changed"`
	// Release is the number that `up` would record, or 0 for none.
	Release int              `json:"release"`
	Cause   string           `json:"cause"`
	Images  []target.Image   `json:"images"`
	Changes []PreviewChange  `json:"changes"`
	Bytes   map[string]int64 `json:"bytes"` // by node
	// Kept has left the manifests, and would not be pruned.
	Kept []plan.Explained `json:"kept"`
	// Hooks are those of deploy.yaml that would run.
	Hooks []PreviewHook `json:"hooks"`
	// Steps say what the release would do, in order.
	Steps []string `json:"steps"`
	// Restored are the backups that `rollback --restore` would load.
	Restored []release.Backup `json:"restored,omitempty"`
	// NotUndone is set for a rollback.
	NotUndone *release.Effects `json:"notUndone,omitempty"`
}

// PreviewHook is a hook of deploy.yaml.
type PreviewHook struct {
	Phase   string `json:"phase"`
	Command string `json:"command"`
}

// PreviewChange is one object before and after, as YAML with no Secret's value in it.
type PreviewChange struct {
	release.Change
	Before string `json:"before"`
	After  string `json:"after"`
}

// Diff builds, and works out what `up` would do. It writes nothing to the cluster, not even a lock.
func Diff(ctx context.Context, opts target.Options, up UpOptions) (*Preview, error) {
	preview, _, err := withPreparedApp(ctx, opts, up, func(a *target.App) (*Preview, error) {
		rendered, err := render(ctx, a, up)
		if err != nil {
			return nil, err
		}
		m, err := findMove(ctx, rendered.session, rendered.draft)
		if err != nil {
			return nil, err
		}
		if m != nil {
			return m.preview(ctx, rendered, up)
		}
		return previewOf(ctx, rendered, up, previewing)
	})
	return preview, err
}

// previewOf takes a deploy as far as its dry run.
func previewOf(ctx context.Context, rendered rendered, opts UpOptions, mode mode) (*Preview, error) {
	run, err := newUpRun(ctx, rendered, opts, newClock(time.Now()), mode)
	if err != nil {
		return nil, err
	}
	defer run.close()
	staged, err := run.stage(ctx, false)
	if err != nil {
		return nil, err
	}
	facts, err := run.facts(ctx, staged)
	if err != nil {
		return nil, err
	}
	p, err := dryPlan(ctx, run.session, facts)
	if err != nil {
		return nil, adviseOnChartFields(err, facts)
	}
	run.noteManifestSecrets(p)
	err = run.builder.Store().Keep(ctx, run.app.LastBuild(), ship.Descriptors(facts.Images))
	postpone(run.app.Console, "trimming the local store", err)
	origin := run.explained(staged.found.origin, facts)
	preview, err := previewer{run.session, run.nodes, run.draft}.preview(ctx, p, origin, plan.DeployCause(origin), 0)
	if err == nil && mode == previewing {
		preview.Kept = append(preview.Kept, sideEffects(ctx, run.session, p)...)
	}
	return preview, err
}

// previewer describes the plan of a deploy or a rollback.
type previewer struct {
	session *target.Session
	nodes   *ship.Nodes
	draft   []*manifest.Object
}

func (r previewer) preview(ctx context.Context, p plan.Plan, origin release.Origin, cause string, rollbackOf int) (*Preview, error) {
	preview := &Preview{Where: r.session.Where(), Images: target.ImagesOf(p.Facts.Images), Changes: []PreviewChange{}, Kept: []plan.Explained{}, Hooks: []PreviewHook{}, Steps: []string{}, Bytes: r.nodes.Bytes()}
	if p.Idle() {
		preview.Changed = slices.ContainsFunc(slices.Collect(maps.Values(preview.Bytes)), func(bytes int64) bool { return bytes > 0 })
		if history := p.Facts.History; p.Prunes() && history.Current() == history.Last() && pruningUnfinished(history.Last()) {
			return preview, r.previewPruning(ctx, preview, history, keepCount(r.session.App, history))
		}
		return preview, nil
	}
	preview.Steps = plan.Describe(p.Steps())
	record := p.Record()
	record.Origin, record.Status, record.Applied, record.Parts = origin, release.Healthy, true, 1
	record.RollbackOf = rollbackOf
	preview.Changed, preview.Release, preview.Cause = true, record.Number, cause
	for _, c := range p.Changes {
		if c.Action == plan.Keep {
			continue
		}
		after := c.After.DeepCopy()
		if c.Live == nil || c.Action == plan.Replace {
			after = c.Wanted.DeepCopy() // without the server's defaults, which are only noise here
		}
		if c.HasRevisions() && (c.Live == nil || len(c.Rolls) > 0) {
			manifest.SetAnnotation(after, manifest.CauseAnnotation, preview.Cause)
		}
		before, after := r.session.App.Secrets.HideDecrypted(p.Facts.Manifests, c.Live, after)
		preview.add(release.Change{Key: c.Key, Action: string(c.Action), Rolls: c.Rolls}, before, after)
	}
	for _, h := range p.PreviewHooks() {
		_, after := r.session.App.Secrets.HideDecrypted(p.Facts.Manifests, nil, h.Edited)
		preview.add(h.Change, nil, after)
	}
	for _, h := range slices.Concat(p.Facts.Hooks.Running(plan.Pre), p.Facts.Hooks.Running(plan.Post)) {
		preview.Hooks = append(preview.Hooks, PreviewHook{h.Phase, r.session.App.Console.Masked(hook.Describe(h.Hook))})
	}
	if !p.Prunes() {
		return preview, nil
	}
	return preview, r.previewPruning(ctx, preview, append(slices.Clone(p.Facts.History), record), keepCount(r.session.App, p.Facts.History))
}

// previewPruning adds what becomes of the leftovers of the history's last release.
func (r previewer) previewPruning(ctx context.Context, preview *Preview, history release.History, keep int) error {
	decisions, err := prune.Pruner{Objects: r.session.Objects}.Leftovers(ctx, history.Last().Leftovers, plan.Kept(history, keep))
	for _, d := range decisions.With(plan.Delete) {
		preview.Changed = true
		before, _ := r.session.App.Secrets.HideDecrypted(r.draft, d.Live, nil)
		preview.add(release.Change{Key: d.Key, Action: string(plan.Prune)}, before, nil)
	}
	preview.Kept = decisions.ToReport(nil).Explain()
	return err
}

func (p *Preview) add(change release.Change, before, after *manifest.Object) {
	before, after = manifest.MaskedPair(before, after)
	p.Changes = append(p.Changes, PreviewChange{change, manifest.YAML(before), manifest.YAML(after)})
}
