package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
)

// HookSources finds the workloads that a hook's `from` names: one, unless several namespaces have that name.
func HookSources(from string, wanted manifest.Set) (found []*manifest.Object) {
	for key, object := range wanted {
		if key.String() == manifest.LongName(from) && manifest.Template(object) != nil {
			found = append(found, object)
		}
	}
	return found
}

// The phases of deploy.yaml's hooks that belong to a release.
const (
	Pre  = "pre"
	Post = "post"
)

// stillDue is the state of a hook with no `when` that was skipped.
const stillDue = "due"

// HookState is what becomes of a hook in one deploy.
type HookState int

// The states of a hook.
const (
	HookRuns HookState = iota
	// HookUpToDate has succeeded since the last change to what its `when` names.
	HookUpToDate
	// HookSkipped is due, and stays so.
	HookSkipped
)

// ScheduledHook is one pre or post hook of deploy.yaml.
type ScheduledHook struct {
	config.Hook
	Phase string
	State HookState

	id, sum string
	// overdue says that the hook is a reason for a release even if no object changes.
	overdue bool
}

// HookSchedule has the pre and post hooks of a deploy, in their order.
type HookSchedule []ScheduledHook

// HookInputs are what decides whether a hook runs.
type HookInputs struct {
	History release.History
	Images  []release.Image
	// Paths has a hash of each path that a `when` names.
	Paths map[string]string
	// Skips reports whether this deploy may not run a hook.
	Skips func(config.Hook) bool
	// Partly reports whether a hook may act on what this deploy leaves out, so that a whole one has to run it again.
	Partly func(config.Hook) bool
}

// ScheduleHooks decides which hooks run. The result is never nil.
func ScheduleHooks(hooks config.Hooks, in HookInputs) HookSchedule {
	schedule, earlier := HookSchedule{}, hookSums(in.History)
	add := func(phase string, hook config.Hook) {
		h := ScheduledHook{Hook: hook, Phase: phase, sum: in.sumOf(hook)}
		// The hook's identity leaves out its env, which may differ in every deploy.
		h.id = shortSum(phase, hook.Run, hook.From, hook.Container, hook.Command)
		for slices.ContainsFunc(schedule, func(other ScheduledHook) bool { return other.id == h.id }) {
			h.id += "+"
		}
		if len(hook.WhenPaths) > 0 && earlier[h.id] != h.sum && in.Partly != nil && in.Partly(hook) {
			h.sum = shortSum(h.sum, ImagesSum(in.Images))
		}
		switch {
		case h.sum != "" && earlier[h.id] == h.sum:
			h.State = HookUpToDate
		case in.Skips(hook):
			h.State = HookSkipped
		default:
			h.overdue = h.sum != "" || earlier[h.id] == stillDue
		}
		schedule = append(schedule, h)
	}
	for _, hook := range hooks.Pre {
		add(Pre, hook)
	}
	for _, hook := range hooks.Post {
		add(Post, hook)
	}
	return schedule
}

func hookSums(history release.History) map[string]string {
	if last := history.Last(); last != nil {
		return last.HookSums
	}
	return nil
}

// sumOf hashes the images and paths that a hook's `when` names. It is empty for a hook with no `when`.
func (in HookInputs) sumOf(hook config.Hook) string {
	inputs := map[string]string{}
	for _, name := range hook.WhenImages {
		contents := map[string]bool{} // A pulled image may have several versions.
		for _, image := range in.Images {
			if config.ImageKey(image.Name) == name {
				contents[contentOf(image).String()] = true
			}
		}
		inputs["image "+name] = strings.Join(slices.Sorted(maps.Keys(contents)), " ")
	}
	for _, path := range hook.WhenPaths {
		inputs["path "+path] = in.Paths[path]
	}
	if len(inputs) == 0 {
		return ""
	}
	return shortSum(inputs)
}

// ImagesSum hashes the content of some images.
func ImagesSum(images []release.Image) string {
	contents := map[string]digest.Digest{}
	for _, image := range images {
		contents[image.Name] = contentOf(image)
	}
	return shortSum(contents)
}

func shortSum(values ...any) string { return stampOf(values) }

// Running picks the hooks of a phase that run.
func (s HookSchedule) Running(phase string) HookSchedule {
	return slices.DeleteFunc(slices.Clone(s), func(h ScheduledHook) bool { return h.Phase != phase || h.State != HookRuns })
}

// Hooks returns the scheduled hooks as deploy.yaml declares them.
func (s HookSchedule) Hooks() (hooks []config.Hook) {
	for _, h := range s {
		hooks = append(hooks, h.Hook)
	}
	return hooks
}

// Succeeded returns a record's sums as they are once the hook has succeeded.
func (h ScheduledHook) Succeeded(sums map[string]string) map[string]string {
	after := map[string]string{}
	maps.Copy(after, sums)
	after[h.id] = h.sum
	if h.sum == "" {
		delete(after, h.id)
	}
	return after
}

// sums are recorded before any hook runs. A pending hook's hash is cleared, so that it runs again
// after a failure or a kill, even if the edit is undone.
func (s HookSchedule) sums(history release.History) map[string]string {
	if s == nil { // A rollback runs no hooks, and undoes none.
		return hookSums(history)
	}
	sums := map[string]string{}
	for _, h := range s {
		switch {
		case h.State == HookUpToDate:
			sums[h.id] = h.sum
		case h.sum == "" && (h.State == HookSkipped || h.overdue && h.OnFailure != "ignore"):
			sums[h.id] = stillDue
		}
	}
	return sums
}

// hooksOverdue reports whether a hook has to run although no object may change.
func (p Plan) hooksOverdue() bool {
	return slices.ContainsFunc(p.Facts.Hooks, func(h ScheduledHook) bool { return h.overdue }) ||
		slices.ContainsFunc(p.due(deployEvents...), p.wasSkipped)
}

// skipsHooks reports whether any hook is due and does not run.
func (p Plan) skipsHooks() bool {
	return slices.ContainsFunc(p.Facts.Hooks, func(h ScheduledHook) bool { return h.State == HookSkipped }) ||
		p.Facts.SkipHelmHooks && slices.ContainsFunc(p.hooks, p.staysDue)
}
