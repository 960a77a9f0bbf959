package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// helmReleaseAnnotation is on every ordinary object that Helm has installed.
const helmReleaseAnnotation = "meta.helm.sh/release-name"

// withHooks returns the plan with its hooks, each marked as part of an install or of an upgrade.
func (p Plan) withHooks(hooks []HelmHook, objects []*manifest.Object) (Plan, error) {
	for _, h := range hooks {
		p.Warnings = append(p.Warnings, h.warnings...)
		if h.ordinary || h.ignored() {
			continue
		}
		h = h.prepared(p.Facts.Owner, p.ImportedRefs(), objects)
		// One that is being deleted is waited for when its turn comes.
		h.Live = p.Facts.Live[h.Key]
		if h.Live != nil && h.Live.GetDeletionTimestamp() == nil && !h.unknown {
			if err := checkOwner(p.Facts.Owner, h.Change); err != nil {
				return Plan{}, err
			}
		}
		h.release = p.Facts.Releases.Of(h.Wanted)
		if h.release == "" {
			h.release = releaseOfHook(h.Wanted, objects)
		}
		h.upgrade, h.leftOut = p.isInstalled(h), p.leavesOut(h)
		h.wasSkipped = wasSkipped(p.Facts.History.Last(), h, false)
		if p.Facts.RunHelmHooks && !h.leftOut {
			h.skipped = p.Facts.SkipHelmHooks && (h.upgrade && h.on(PreUpgrade, PostUpgrade) || !h.upgrade && h.on(PreInstall, PostInstall))
		} else {
			h.skipped = h.wasSkipped
		}
		p.hooks = append(p.hooks, h)
	}
	return p, nil
}

// wasSkipped reports whether a release left the hook due, and with install whether that was for its chart's installation.
func wasSkipped(record *release.Record, h HelmHook, install bool) bool {
	return record != nil && slices.ContainsFunc(record.Hooks, func(e release.Hook) bool {
		return e.Skipped && (!install || !e.Upgrade) && (e.Key == h.Key || e.Release == h.release && h.release != "")
	})
}

// leavesOut is false for a hook whose release is unknown, since the part may need it.
func (p Plan) leavesOut(h HelmHook) bool {
	return p.Facts.Taken != nil && h.release != "" && !p.Facts.Taken[h.Key] && !slices.ContainsFunc(p.Facts.Manifests, func(o *manifest.Object) bool {
		return p.Facts.Taken[manifest.KeyOf(o)] && len(manifest.Images(o)) > 0 && cmp.Or(p.Facts.Releases.Of(o), releaseOf(o)) == h.release
	})
}

// SkippedHelmHooks are those that would run without --skip-hooks.
func (p Plan) SkippedHelmHooks() (keys []manifest.Key) {
	for _, h := range p.hooks {
		if p.Facts.SkipHelmHooks && h.skipped && h.Runs() {
			keys = append(keys, h.Key)
		}
	}
	return keys
}

// releaseOf goes by what charts usually put on their objects.
func releaseOf(object *manifest.Object) string {
	if name := object.GetAnnotations()[helmReleaseAnnotation]; name != "" {
		return name
	}
	labels := object.GetLabels()
	if name := labels["app.kubernetes.io/instance"]; name != "" {
		return name
	}
	return labels["release"]
}

// releaseOfHook falls back on the longest release name with which the hook's name starts.
func releaseOfHook(hook *manifest.Object, objects []*manifest.Object) (name string) {
	name = releaseOf(hook)
	if name != "" {
		return name
	}
	for _, object := range objects {
		if other := releaseOf(object); len(other) > len(name) && strings.HasPrefix(hook.GetName(), other+"-") {
			name = other
		}
	}
	return name
}

// isInstalled reports whether the hook's release was part of the last healthy deploy, or was installed by Helm.
func (p Plan) isInstalled(h HelmHook) bool {
	history := p.Facts.History
	healthy, had := history.HealthyBefore(history.Next()), map[manifest.Key]bool{}
	if wasSkipped(healthy, h, true) {
		return false
	}
	if upgrade, rendered := p.Facts.Upgrades[h.release]; rendered {
		return upgrade
	}
	for _, record := range slices.Backward(history) {
		if slices.ContainsFunc(record.Hooks, func(e release.Hook) bool {
			return (e.Key == h.Key || e.Release == h.release && h.release != "") && (e.Upgrade || record == healthy)
		}) {
			return true
		}
		if record == healthy {
			for _, entry := range record.Objects {
				had[entry.Key] = true
			}
			break
		}
	}
	known, added, releaseOf := had[h.Key], false, releaseOf
	if p.Facts.Releases.Of(h.Wanted) != "" {
		releaseOf = p.Facts.Releases.Of
	}
	for _, object := range p.Facts.Manifests {
		key := manifest.KeyOf(object)
		if key.Shared() {
			continue
		}
		if live := p.Facts.Live[key]; live != nil && !p.Facts.Owner.Owns(live) {
			if name := live.GetAnnotations()[helmReleaseAnnotation]; name != "" && (name == h.release || h.release == "") {
				return true
			}
		}
		known = known || had[key] && h.release != "" && releaseOf(object) == h.release
		added = added || !had[key] && key.RunsPods() && !manifest.IsHelmHook(object)
	}
	// A new hook that names no release is taken for a new chart's only if a new workload comes with it.
	return known || h.release == "" && healthy != nil && !added
}

// PreHooks are the Helm hooks that run before the apply. Those of an interrupted deploy that had passed them do not.
func (p Plan) PreHooks() []HelmHook {
	if len(p.hooks) == 0 || p.resumed().Current() != nil {
		return nil
	}
	return p.due(PreInstall, PreUpgrade)
}

// PostHooks are the Helm hooks that run after the rollout.
func (p Plan) PostHooks() []HelmHook { return p.due(PostInstall, PostUpgrade) }

func (p Plan) due(install, upgrade Event) (due []HelmHook) {
	for _, h := range p.hooks {
		h.Event = install
		if h.upgrade {
			h.Event = upgrade
		}
		if p.Facts.RunHelmHooks && !p.Facts.SkipHelmHooks && !h.leftOut && h.on(h.Event) {
			due = append(due, h)
		}
	}
	return due
}

// resumed are the interrupted deploys of these very manifests that this one follows.
func (p Plan) resumed() release.History {
	history, sum := p.Facts.History, p.Sum()
	first := len(history)
	for _, r := range slices.Backward(history) {
		if r.Status == release.Healthy || r.Status == release.Failed || r.Sum != sum || r.RollbackOf != 0 || len(r.Hooks) == 0 {
			break
		}
		first--
	}
	return history[first:]
}

// attempt is the same for an interrupted deploy and those that resume it, and marks the hook objects that they create.
func (p Plan) attempt() string {
	number := p.Facts.History.Next()
	if resumed := p.resumed(); len(resumed) > 0 {
		number = resumed[0].Number
	}
	return fmt.Sprint("release ", number)
}

// WithHookChanges returns the plan with a change, for a dry run only, for each hook that this deploy or `down` would create.
func (p Plan) WithHookChanges() Plan {
	changes := slices.Clone(p.Changes)
	due := slices.Concat(p.PreHooks(), p.PostHooks())
	for _, h := range p.hooks {
		if p.Facts.RunHelmHooks && h.on(deleteEvents...) || slices.ContainsFunc(due, func(d HelmHook) bool { return d.Key == h.Key && h.on(d.Event) }) {
			h.Retry = h.Live != nil && h.Recreated()
			changes = append(changes, h.Change)
		}
	}
	return p.WithChanges(changes)
}

// HasHelmHooks reports whether the manifests have any hook that could run.
func (p Plan) HasHelmHooks() bool { return len(p.hooks) > 0 }

func (h HelmHook) entry() release.Hook {
	text, _ := h.Wanted.MarshalJSON() // it came from JSON
	return release.Hook{Ref: h.Ref, Sum: digest.FromBytes(text).Encoded()[:32], Release: h.release, Upgrade: h.upgrade, Skipped: h.skipped}
}

func (p Plan) hookEntries() (entries []release.Hook) {
	for _, h := range p.hooks {
		entries = append(entries, h.entry())
	}
	return entries
}

func sameHook(a, b release.Hook) bool { return a.Key == b.Key && a.Sum == b.Sum }

// hooksChanged goes by the manifests' sum too, since a record may be from before hooks were listed in it.
func (p Plan) hooksChanged(current *release.Record) bool {
	return !slices.EqualFunc(current.Hooks, p.hookEntries(), sameHook) && current.Sum != p.Sum()
}

// HookPreview is what a deploy does with a hook.
type HookPreview struct {
	release.Change
	// Edited is the hook's object, if the current release does not have it so.
	Edited *manifest.Object
}

// PreviewHooks lists the hooks that would run, in their order, and then those that are only stored anew.
func (p Plan) PreviewHooks() (previews []HookPreview) {
	current, shown := p.Facts.History.Current(), map[manifest.Key]bool{}
	for _, h := range slices.Concat(p.PreHooks(), p.PostHooks(), p.hooks) {
		preview := HookPreview{Change: release.Change{Key: h.Key, Action: string(h.Event) + " hook"}}
		if !shown[h.Key] && (current == nil || !slices.ContainsFunc(current.Hooks, func(e release.Hook) bool { return sameHook(e, h.entry()) })) {
			preview.Edited = h.Wanted
		}
		if h.Event == "" {
			preview.Action = "hook, not run now"
		}
		shown[h.Key] = true
		if h.Event != "" || preview.Edited != nil {
			previews = append(previews, preview)
		}
	}
	return previews
}

// declared is the wanted objects and the hooks: all that is not to be pruned.
func (p Plan) declared() manifest.Set {
	declared := p.Wanted()
	for _, h := range p.hooks {
		declared[h.Key] = h.Wanted
	}
	return declared
}
