package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// Verdict is what becomes of an object that pruning or `down` considers.
type Verdict int

// The verdicts.
const (
	// Delete means that shipit deletes the object.
	Delete Verdict = iota
	// Dependent is a volume that is deleted along with another object.
	Dependent
	// StillNeeded is in use by a kept release or a live pod, and is pruned once it is not.
	StillNeeded
	// NeededByKept is in use by an object that is kept for one of the reasons below.
	NeededByKept
	// HoldsData is a volume, or an object whose deletion would or may delete one.
	HoldsData
	// KeptByPolicy has the annotation helm.sh/resource-policy: keep.
	KeptByPolicy
	// Unchecked means that the user may not read or delete the object, or see what it owns.
	Unchecked
)

// Decision is the verdict on one object.
type Decision struct {
	manifest.Ref
	// Live is nil if the object could not be read.
	Live    *manifest.Object
	Verdict Verdict
	// Reason says why the object is kept, or what its deletion may do besides.
	Reason string
	// Orphan asks for a deletion that leaves what the object owns, because that could not be checked.
	Orphan bool
	// Kubectl is the program and flags that select the object's cluster. The default is plain kubectl.
	Kubectl string
}

// LosesData reports whether deleting the object would or may delete data.
func (d Decision) LosesData() bool { return isVolume(d.Key) || d.Reason != "" }

// DeleteAdvice introduces DeleteCommand for a kept object, and says if that may lose data.
func (d Decision) DeleteAdvice() string {
	if isVolume(d.Key) || d.Verdict == HoldsData || d.Verdict == Unchecked {
		return "to delete it anyway, which may lose data"
	}
	return "to delete it anyway"
}

// DeleteCommand is how to delete the object by hand.
func (d Decision) DeleteCommand() string {
	name := d.String()
	if IsCustom(d.Key) { // The kind alone may be ambiguous.
		name = strings.ToLower(d.Kind) + "." + d.Group + "/" + d.Name
	}
	kubectl := cmp.Or(d.Kubectl, "kubectl")
	if d.Namespace == "" {
		return kubectl + " delete " + name
	}
	return fmt.Sprintf("%s -n %s delete %s", kubectl, d.Namespace, name)
}

// Locate names an object with its namespace, if it has one.
func Locate(key manifest.Key) string {
	if key.Namespace == "" {
		return key.String()
	}
	return key.String() + " in namespace " + key.Namespace
}

// Decisions are in the order of their objects' names.
type Decisions []Decision

// With picks the decisions that have one of the verdicts.
func (ds Decisions) With(verdicts ...Verdict) Decisions {
	return slices.DeleteFunc(slices.Clone(ds), func(d Decision) bool { return !slices.Contains(verdicts, d.Verdict) })
}

// Kept picks the objects that stay.
func (ds Decisions) Kept() Decisions {
	return ds.With(StillNeeded, NeededByKept, HoldsData, KeptByPolicy, Unchecked)
}

// Partial reports whether a working part of the app stays. Data does not count, and neither does an object that
// a chart asks to keep and that runs nothing.
func (ds Decisions) Partial() bool {
	return slices.ContainsFunc(ds.Kept(), func(d Decision) bool {
		return !isVolume(d.Key) && !holdsGenerated(d.Live) && (d.Verdict != KeptByPolicy || d.RunsPods() || IsCustom(d.Key))
	})
}

// ToReport picks the kept objects to tell the user about: those that no later deploy will prune by itself.
// What the last healthy release has reported already is left out, unless it is still unchecked.
func (ds Decisions) ToReport(earlier release.History) Decisions {
	previous := earlier.HealthyBefore(earlier.Next())
	return slices.DeleteFunc(ds.With(NeededByKept, HoldsData, KeptByPolicy, Unchecked), func(d Decision) bool {
		return d.Verdict != Unchecked && previous != nil && slices.ContainsFunc(previous.Leftovers, func(ref manifest.Ref) bool { return ref.Key == d.Key })
	})
}

// Refs names the objects.
func (ds Decisions) Refs() (refs []manifest.Ref) {
	for _, d := range ds {
		refs = append(refs, d.Ref)
	}
	return refs
}

// Keys names the objects. It is never nil, so that JSON has a list.
func (ds Decisions) Keys() []manifest.Key {
	keys := []manifest.Key{}
	for _, d := range ds {
		keys = append(keys, d.Key)
	}
	return keys
}

// Objects returns the live objects that could be read.
func (ds Decisions) Objects() (objects []*manifest.Object) {
	for _, d := range ds {
		if d.Live != nil {
			objects = append(objects, d.Live)
		}
	}
	return objects
}

// Explained is a decision as a command's result has it.
type Explained struct {
	manifest.Key
	Reason string `json:"reason"`
	// Command deletes a kept object by hand.
	Command string `json:"command,omitempty"`
	// Advice introduces Command.
	Advice string `json:"-"`
	// ByPolicy says that not even `down --volumes` deletes it.
	ByPolicy bool `json:"-"`
}

// Explain gives each object with its reason. It is never nil.
func (ds Decisions) Explain() []Explained {
	explained := make([]Explained, len(ds))
	for i, d := range ds {
		explained[i] = Explained{Key: d.Key, Reason: d.Reason, ByPolicy: d.Verdict == KeptByPolicy}
		if d.Verdict == HoldsData || d.Verdict == KeptByPolicy || d.Verdict == Unchecked {
			explained[i].Command, explained[i].Advice = d.DeleteCommand(), d.DeleteAdvice()
		}
	}
	return explained
}

// Unlisted names the objects and releases that `down` would remove now, and that its earlier list did not
// have. An object that was recreated under a listed name is not the listed one, and neither is one that
// has since come to put data at risk. It returns "" if there are none.
func Unlisted(now, listed Decisions, releases, listedReleases release.History) string {
	var names []string
	listed = listed.With(Delete, Dependent)
	for _, d := range now.With(Delete, Dependent) {
		if !slices.ContainsFunc(listed, func(l Decision) bool { return l.Live.GetUID() == d.Live.GetUID() && (l.LosesData() || !d.LosesData()) }) {
			names = append(names, Locate(d.Key))
		}
	}
	for _, record := range releases {
		if earlier := listedReleases.Find(record.Number); earlier == nil || !earlier.Started.Equal(record.Started) {
			names = append(names, fmt.Sprint("release ", record.Number))
		}
	}
	return strings.Join(names, ", ")
}
