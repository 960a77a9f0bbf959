package release

import (
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// This file has the effects of a release that a rollback cannot undo.

// HookOutcome is how a hook ended.
type HookOutcome string

// The outcomes of a hook. One stays HookStarted if its deploy was interrupted.
const (
	HookStarted   HookOutcome = "started"
	HookSucceeded HookOutcome = "succeeded"
	HookFailed    HookOutcome = "failed"
)

// HookRun is a hook that ran a program: one of deploy.yaml, or a Job or Pod among the Helm hooks.
type HookRun struct {
	// Phase is pre or post, or Helm's event.
	Phase   string      `json:"phase"`
	Name    string      `json:"name"`
	Outcome HookOutcome `json:"outcome"`
}

// SecretKey is one key of a Secret of `secrets:`.
type SecretKey struct {
	Secret string `json:"secret"`
	Key    string `json:"key"`
}

// Effects are what some releases did besides applying manifests and images.
type Effects struct {
	Hooks   []HookEffect   `json:"hooks"`
	Secrets []SecretEffect `json:"secrets"`
	// Unrecorded are the releases of which neither is known.
	Unrecorded []int `json:"unrecorded,omitempty"`
}

// HookEffect is a hook with the release that ran it.
type HookEffect struct {
	Release int `json:"release"`
	HookRun
}

// SecretEffect is a key that was changed, added or removed.
type SecretEffect struct {
	SecretKey
	Releases []int `json:"releases"`
	// ChangedBy is the field manager, such as kubectl-edit, that wrote the live value.
	ChangedBy string `json:"changedBy,omitempty"`
}

// None reports that the releases are known to have had no such effect.
func (e Effects) None() bool { return len(e.Hooks)+len(e.Secrets)+len(e.Unrecorded) == 0 }

// Secret returns the entry of a key, and adds one if there is none.
func (e *Effects) Secret(key SecretKey) *SecretEffect {
	i := slices.IndexFunc(e.Secrets, func(s SecretEffect) bool { return s.SecretKey == key })
	if i < 0 {
		i = len(e.Secrets)
		e.Secrets = append(e.Secrets, SecretEffect{SecretKey: key, Releases: []int{}})
	}
	return &e.Secrets[i]
}

// EffectsSince lists the effects of the releases after one, up to the release with the number last. It leaves out
// the Secrets that the first has no use for, and the values that --atomic has put back.
func (h History) EffectsSince(first *Record, last int) Effects {
	effects := Effects{Hooks: []HookEffect{}, Secrets: []SecretEffect{}}
	for number := first.Number + 1; number <= last; number++ {
		record := h.Find(number)
		if record == nil || record.HooksRun == nil && record.RollbackOf == 0 {
			effects.Unrecorded = append(effects.Unrecorded, number)
			continue
		}
		for _, run := range record.HooksRun {
			effects.Hooks = append(effects.Hooks, HookEffect{number, run})
		}
		for _, key := range record.SecretKeys {
			if first.readsSecret(key.Secret) && !h.cancelsOut(record, key, first.Number, last) {
				effect := effects.Secret(key)
				effect.Releases = append(effect.Releases, number)
			}
		}
	}
	return effects
}

// cancelsOut reports whether a record is one half of a failed deploy and its automatic rollback, which have both
// changed the key, and are both in the range.
func (h History) cancelsOut(record *Record, key SecretKey, after, last int) bool {
	failed, undo := record, h.UndoOf(record)
	if h.Automatic(record) {
		failed, undo = h.Find(record.Number-1), record
	}
	return undo != nil && undo.Status == Healthy && failed.Number > after && undo.Number <= last &&
		slices.Contains(failed.SecretKeys, key) && slices.Contains(undo.SecretKeys, key)
}

// readsSecret reports whether the release depends on a Secret whose values are not among its manifests.
func (r *Record) readsSecret(name string) bool {
	named := func(key manifest.Key) bool { return key.Is(manifest.Secret) && key.Name == name }
	inManifests := slices.ContainsFunc(r.Objects, func(e Entry) bool { return named(e.Key) })
	return slices.Contains(r.Secrets, name) || slices.ContainsFunc(r.Needs, named) && !inManifests
}
