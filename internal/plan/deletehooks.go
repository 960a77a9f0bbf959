package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// DeleteHooks are the steps that `down` runs before and after it deletes the app.
type DeleteHooks struct {
	Pre, Post RunHooks
	// Skipped are the hooks that do not run.
	Skipped []ListedHook
	// Objects are all the hook objects, of any event.
	Objects []manifest.Ref
}

// ListedHook is a delete hook as a command's result has it.
type ListedHook struct {
	manifest.Key
	Event Event `json:"event"`
	// Reason says why the hook does not run.
	Reason string `json:"reason,omitempty"`
	// NeedsVolumes says that `down --volumes` would run it.
	NeedsVolumes bool `json:"-"`
}

// NewDeleteHooks finds the hooks of the current release, given its manifests and what `down` is to delete and keep.
func NewDeleteHooks(facts Facts, decisions Decisions, volumes bool) (d DeleteHooks) {
	objects, hooks := splitHooks(facts.Manifests)
	var pre, post []HelmHook
	for _, h := range hooks {
		if h.on(deleteEvents...) {
			h = h.prepared(facts.Owner, Plan{Facts: facts}.ImportedRefs(), objects)
		}
		h.Event = PreDelete
		if h.on(PreDelete) && !h.ordinary && !alreadyRemoved(objects, decisions) {
			pre = append(pre, h)
		}
		h.Event = PostDelete
		if h.on(PostDelete) {
			post = append(post, h)
		}
		if !h.ordinary || h.on(PostDelete) {
			d.Objects = append(d.Objects, h.Ref)
		}
	}
	skip := func(hooks []HelmHook, reason string, needsVolumes bool) {
		for _, h := range hooks {
			d.Skipped = append(d.Skipped, ListedHook{h.Key, h.Event, reason, needsVolumes})
		}
	}
	if reason, needsVolumes := dangerToData(facts.Manifests, decisions, volumes); reason != "" {
		skip(slices.Concat(pre, post), reason, needsVolumes)
		return d
	}
	if decisions.Partial() {
		skip(post, "it may count on the whole app being gone", false)
		post = nil
	}
	attempt := fmt.Sprint("release ", facts.History.Current().Number)
	d.Pre, d.Post = helmStep(pre, attempt), helmStep(post, attempt)
	return d
}

// alreadyRemoved reports that an earlier `down` has got past the pre-delete hooks, and has removed what they work with.
func alreadyRemoved(objects []*manifest.Object, decisions Decisions) bool {
	var keys []manifest.Key
	for _, object := range objects {
		if key := manifest.KeyOf(object); !key.Shared() && !isVolume(key) {
			keys = append(keys, key)
		}
	}
	return len(keys) > 0 && !overlap(keys, decisions.With(Delete).Keys())
}

// dangerToData says which data that outlives `down` a hook could erase, and whether `down --volumes` would
// run the hook. The reason is "" if no data stays.
func dangerToData(manifests []*manifest.Object, decisions Decisions, volumes bool) (reason string, needsVolumes bool) {
	const erases = "it could erase the data of "
	for _, d := range decisions.Kept() {
		if isVolume(d.Key) && (volumes || d.Verdict == KeptByPolicy) {
			return erases + d.String() + ", which stays even with --volumes", false
		}
		if isVolume(d.Key) || d.Verdict == Unchecked || d.Verdict == HoldsData && !holdsGenerated(d.Live) {
			reason = cmp.Or(reason, erases+d.String())
		}
	}
	for _, object := range manifests { // A pod may mount a claim that is not the app's, and so has no decision.
		for _, key := range podRefs(object) {
			if key.Is(manifest.Claim) {
				reason = cmp.Or(reason, erases+key.String())
			}
		}
	}
	for _, object := range Ordinary(manifests) {
		if name := writtenFolder(manifest.Template(object)); name != "" {
			reason = cmp.Or(reason, fmt.Sprintf("%sthe volume %s of %s", erases, name, manifest.KeyOf(object)))
		}
	}
	if volumes {
		return "", false
	}
	return reason, reason != ""
}

// writtenFolder names a volume that a pod may write to, and that is a folder on a node or an NFS server. Its data
// outlives the app although it has no claim.
func writtenFolder(template *corev1.PodTemplateSpec) string {
	if template == nil {
		return ""
	}
	for _, volume := range template.Spec.Volumes {
		writes := func(mount corev1.VolumeMount) bool { return mount.Name == volume.Name && !mount.ReadOnly }
		for _, container := range slices.Concat(template.Spec.InitContainers, template.Spec.Containers) {
			if (volume.HostPath != nil || volume.NFS != nil) && slices.ContainsFunc(container.VolumeMounts, writes) {
				return volume.Name
			}
		}
	}
	return ""
}

// List names the hooks that run, in their order.
func (d DeleteHooks) List() (listed []ListedHook) {
	for _, h := range slices.Concat(d.Pre.Helm, d.Post.Helm) {
		listed = append(listed, ListedHook{Key: h.Key, Event: h.Event})
	}
	return listed
}

// WithoutHooks leaves out the decisions on hook objects that hold no data, which the pre-delete hooks may have created anew.
func (d DeleteHooks) WithoutHooks(decisions Decisions) Decisions {
	return slices.DeleteFunc(slices.Clone(decisions), func(decision Decision) bool {
		return slices.Contains(d.Objects, decision.Ref) && !decision.LosesData()
	})
}

// BeforePost leaves out the hook objects that a post-delete hook may count on, since Helm never deletes them.
func (d DeleteHooks) BeforePost(decisions Decisions) Decisions {
	return slices.DeleteFunc(slices.Clone(decisions), func(decision Decision) bool {
		inert := !decision.LosesData() && !decision.RunsPods() && !IsCustom(decision.Key)
		return len(d.Post.Helm) > 0 && slices.Contains(d.Objects, decision.Ref) && inert
	})
}

// RemovedChartHooks lists the current release's Helm hooks whose charts have left the manifests.
func (p Plan) RemovedChartHooks() []release.Hook {
	current := p.Facts.History.Current()
	if current == nil || len(current.Hooks) == 0 || !p.Prunes() {
		return nil
	}
	declared, stays := p.declared(), map[string]bool{}
	for _, object := range p.Facts.Manifests {
		stays[p.releaseOf(object)] = true
	}
	return slices.DeleteFunc(slices.Clone(current.Hooks), func(h release.Hook) bool {
		return declared[h.Key] != nil || h.Release != "" && stays[h.Release]
	})
}

// IsDeleteHook reports whether `down` would create the object.
func IsDeleteHook(object *manifest.Object) bool {
	return object != nil && manifest.IsHelmHook(object) && parseHook(object).on(deleteEvents...)
}
