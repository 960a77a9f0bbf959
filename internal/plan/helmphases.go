package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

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
		// An object that is being deleted is no obstacle: the hook waits until it is gone.
		h.Live = p.Facts.Live[h.Key]
		if h.Live != nil && h.Live.GetDeletionTimestamp() == nil && !h.unknown {
			if err := checkOwner(p.Facts.Owner, h.Change); err != nil {
				return Plan{}, err
			}
		}
		h.release = p.releaseOfHook(h.Wanted, objects)
		h.upgrade = p.isInstalled(h)
		p.hooks = append(p.hooks, h)
	}
	return p, nil
}

// recordedIn reports whether a record has an entry that matches, for this hook or for another of its release.
func (h HelmHook) recordedIn(record *release.Record, match func(release.Hook) bool) bool {
	return record != nil && slices.ContainsFunc(record.Hooks, func(e release.Hook) bool {
		return match(e) && (e.Key == h.Key || e.Release == h.release && h.release != "")
	})
}

// wasSkipped reports whether the last deploy left the hook due.
func (p Plan) wasSkipped(h HelmHook) bool {
	return h.recordedIn(p.Facts.History.Last(), func(e release.Hook) bool { return e.Skipped })
}

// staysDue reports whether the hook is still due after this deploy.
func (p Plan) staysDue(h HelmHook) bool {
	if !p.covers(h) {
		return p.wasSkipped(h)
	}
	return p.Facts.SkipHelmHooks && len(h.eventsOfDeploy()) > 0
}

// covers reports whether this deploy includes the hook. A rollback includes none, and --only includes the hooks that
// it takes or whose release has a workload that it takes. A hook whose release is unknown is included, to be safe.
func (p Plan) covers(h HelmHook) bool {
	taken := p.Facts.Taken
	isTakenWorkload := func(o *manifest.Object) bool {
		return taken[manifest.KeyOf(o)] && len(manifest.Images(o)) > 0 && p.releaseOf(o) == h.release
	}
	return p.Facts.RunHelmHooks &&
		(taken == nil || h.release == "" || taken[h.Key] || slices.ContainsFunc(p.Facts.Manifests, isTakenWorkload))
}

// SkippedHelmHooks are the Jobs and Pods that would run without --skip-hooks.
func (p Plan) SkippedHelmHooks() (keys []manifest.Key) {
	for _, h := range p.hooks {
		if p.Facts.SkipHelmHooks && p.staysDue(h) && h.Runs() {
			keys = append(keys, h.Key)
		}
	}
	return keys
}

// releaseOf names the chart's release that an object belongs to, or returns "". For an object that shipit
// did not render from a chart, it goes by the labels that charts usually set.
func (p Plan) releaseOf(object *manifest.Object) string {
	annotated, labels := object.GetAnnotations()[helmReleaseAnnotation], object.GetLabels()
	return cmp.Or(p.Facts.Releases.Of(object), annotated, labels["app.kubernetes.io/instance"], labels["release"])
}

// releaseOfHook is releaseOf, or else the longest release name with which the hook's name starts.
func (p Plan) releaseOfHook(hook *manifest.Object, objects []*manifest.Object) (longest string) {
	for _, object := range objects {
		if name := p.releaseOf(object); len(name) > len(longest) && strings.HasPrefix(hook.GetName(), name+"-") {
			longest = name
		}
	}
	return cmp.Or(p.releaseOf(hook), longest)
}

// isInstalled reports whether the hook's release was part of the last healthy deploy, or was installed by Helm.
// A release whose install hooks were skipped does not count as installed.
func (p Plan) isInstalled(h HelmHook) bool {
	history := p.Facts.History
	healthy := history.HealthyBefore(history.Next())
	if h.recordedIn(healthy, func(e release.Hook) bool { return e.Skipped && !e.Upgrade }) {
		return false
	}
	if upgrade, rendered := p.Facts.Upgrades[h.release]; rendered {
		return upgrade
	}
	// The hook is in a plain manifest, so only the records and the live objects can tell.
	for _, record := range history {
		recent := healthy == nil || record.Number >= healthy.Number
		if recent && h.recordedIn(record, func(e release.Hook) bool { return e.Upgrade || record == healthy }) {
			return true
		}
	}
	addsWorkload := false
	for _, object := range p.Facts.Manifests {
		key := manifest.KeyOf(object)
		had := healthy != nil && slices.ContainsFunc(healthy.Objects, func(e release.Entry) bool { return e.Key == key })
		ofRelease := key == h.Key || h.release != "" && p.releaseOf(object) == h.release
		if !key.Shared() && (had && ofRelease || p.installedByHelm(key, h.release)) {
			return true
		}
		addsWorkload = addsWorkload || !had && key.RunsPods() && !manifest.IsHelmHook(object)
	}
	// A new hook that names no release counts as a new chart's only if a new workload comes with it.
	return h.release == "" && healthy != nil && !addsWorkload
}

// installedByHelm reports whether a live object still belongs to this Helm release, or to any if the name is "".
func (p Plan) installedByHelm(key manifest.Key, name string) bool {
	live := p.Facts.Live[key]
	if live == nil || p.Facts.Owner.Owns(live) {
		return false
	}
	installed := live.GetAnnotations()[helmReleaseAnnotation]
	return installed != "" && (installed == name || name == "")
}

// PreHooks are the Helm hooks that run before the apply. There are none if an interrupted deploy of the
// same manifests has passed them.
func (p Plan) PreHooks() []HelmHook {
	if len(p.hooks) == 0 || p.resumed().Current() != nil {
		return nil
	}
	return p.due(PreInstall, PreUpgrade)
}

// PostHooks are the Helm hooks that run after the rollout.
func (p Plan) PostHooks() []HelmHook { return p.due(PostInstall, PostUpgrade) }

// due lists the hooks that this deploy runs for any of these events.
func (p Plan) due(events ...Event) (due []HelmHook) {
	for _, h := range p.hooks {
		for _, h.Event = range h.eventsOfDeploy() {
			if slices.Contains(events, h.Event) && p.covers(h) && !p.Facts.SkipHelmHooks {
				due = append(due, h)
			}
		}
	}
	return due
}

// eventsOfDeploy are the hook's upgrade events if its release is installed, and otherwise its install events.
func (h HelmHook) eventsOfDeploy() []Event {
	events := []Event{PreInstall, PostInstall}
	if h.upgrade {
		events = []Event{PreUpgrade, PostUpgrade}
	}
	return slices.DeleteFunc(events, func(event Event) bool { return !h.on(event) })
}

// resumed lists the interrupted deploys of the same manifests that directly precede this one.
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

// WithHookChanges adds a change for each hook that this deploy or `down` would create. It is for a dry run only.
func (p Plan) WithHookChanges() Plan {
	changes, due := slices.Clone(p.Changes), slices.Concat(p.PreHooks(), p.PostHooks())
	for _, h := range p.hooks {
		isDue := slices.ContainsFunc(due, func(other HelmHook) bool { return other.Key == h.Key })
		if isDue || p.Facts.RunHelmHooks && h.on(deleteEvents...) {
			h.Retry = h.Live != nil && h.Recreated()
			changes = append(changes, h.Change)
		}
	}
	return p.WithChanges(changes)
}

// HasHelmHooks reports whether the manifests have any hook that could run.
func (p Plan) HasHelmHooks() bool { return len(p.hooks) > 0 }

// entryOfHook is what a record says of a hook.
func (p Plan) entryOfHook(h HelmHook) release.Hook {
	return release.Hook{
		Ref: h.Ref, Sum: objectHash(h.Wanted)[:32], Release: h.release, Upgrade: h.upgrade, Skipped: p.staysDue(h),
	}
}

func (h HelmHook) isSameAs(entry release.Hook) bool {
	return entry.Key == h.Key && entry.Sum == objectHash(h.Wanted)[:32]
}

// hooksChanged reports whether the hooks differ from the current release's. It also compares the hashes of all
// the manifests, since a record from an earlier version of shipit may list no hooks.
func (p Plan) hooksChanged(current *release.Record) bool {
	return !slices.EqualFunc(p.hooks, current.Hooks, HelmHook.isSameAs) && current.Sum != p.Sum()
}

// HookPreview is what a deploy does with a hook.
type HookPreview struct {
	release.Change
	// Edited is the hook's object, if it is new or differs from the current release's.
	Edited *manifest.Object
}

// PreviewHooks lists the hooks that would run, in their order, and then the changed hooks that would not.
func (p Plan) PreviewHooks() (previews []HookPreview) {
	current, shown := p.Facts.History.Current(), map[manifest.Key]bool{}
	for _, h := range slices.Concat(p.PreHooks(), p.PostHooks(), p.hooks) {
		preview := HookPreview{Change: release.Change{Key: h.Key, Action: string(h.Event) + " hook"}}
		if !shown[h.Key] && (current == nil || !slices.ContainsFunc(current.Hooks, h.isSameAs)) {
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

// declared has the wanted objects and the hooks, which are all that must not be pruned.
func (p Plan) declared() manifest.Set {
	declared := p.Wanted()
	for _, h := range p.hooks {
		declared[h.Key] = h.Wanted
	}
	return declared
}
