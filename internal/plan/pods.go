package plan

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// rollsPods reports whether a change of the template replaces the pods and keeps the object.
func (c Change) rollsPods() bool {
	return c.HasRevisions() || c.Is(manifest.ReplicaSet, manifest.ReplicationController)
}

// templateStamp is the value of manifest.TemplateStampAnnotation to apply, or "" for none. An object
// that has none gets one only when its pods are replaced anyway, so that taking it over changes nothing.
func (c Change) templateStamp() string {
	live := manifest.TemplateAnnotation(c.Live, manifest.TemplateStampAnnotation)
	hasStamp := func(object *manifest.Object) bool { return stampOf(object.Object) == live }
	switch {
	case c.Is(manifest.Pod) && live != "" && slices.ContainsFunc(c.underEachOwner(), hasStamp):
		return live
	case c.Is(manifest.Pod) && (c.Live == nil || live != ""):
		return stampOf(c.Wanted.Object)
	case !c.Is(manifest.ReplicaSet, manifest.ReplicationController):
		return ""
	case c.Live != nil && len(c.Rolls) == 0:
		return live
	}
	// A template that comes back has its old stamp, so a rollback leaves the pods that still run it.
	template, _, _ := unstructured.NestedFieldNoCopy(c.Wanted.Object, "spec", "template")
	stamp := stampOf(template)
	if stamp == live { // The live template was edited by hand, and pods may have been created from it.
		stamp = fmt.Sprintf("%s-%d", stamp, c.Live.GetGeneration())
	}
	return stamp
}

func stampOf(fields any) string { return jsonHash(fields).Encoded()[:16] }

// PodIsCurrent reports whether a live Pod was created from this very manifest, and has the images that it was
// created with. Where its spec differs all the same, admission changed it, and would change a new one too.
func (c Change) PodIsCurrent() bool {
	stamp := manifest.TemplateAnnotation(c.Live, manifest.TemplateStampAnnotation)
	return stamp != "" && stamp == c.templateStamp() && manifest.ImageEditor(c.Live) == ""
}

// PodIsOutdated reports whether the dry run changed a live Pod's spec, or the configuration that it reads.
// An image could be changed in place, but then neither init containers nor a pod that has ended would run again.
func (c Change) PodIsOutdated() bool {
	return !equality.Semantic.DeepEqual(c.Live.Object["spec"], c.After.Object["spec"]) ||
		manifest.TemplateAnnotation(c.Live, manifest.ConfigAnnotation) != manifest.TemplateAnnotation(c.After, manifest.ConfigAnnotation)
}

// hasFailed is true of a Job or a Pod that has ended in failure.
func hasFailed(live *manifest.Object) bool {
	switch {
	case live == nil:
		return false
	case !manifest.KeyOf(live).Is(manifest.Pod):
		return manifest.KeyOf(live).Is(manifest.Job) && manifest.HasCondition(live, "Failed")
	}
	pod, err := manifest.As[corev1.Pod](live)
	// The phase changes only some time after the last container has ended.
	crashed := slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.State.Terminated != nil && s.State.Terminated.ExitCode != 0
	})
	return err == nil && (pod.Status.Phase == corev1.PodFailed || crashed && pod.Spec.RestartPolicy == corev1.RestartPolicyNever)
}

// WithNewPods lists the workloads that get new pods from this plan, or got some from a release since the
// last healthy one. No successful deploy has checked those pods.
func (p Plan) WithNewPods() map[manifest.Key]bool {
	keys := map[manifest.Key]bool{}
	if p.Idle() {
		return keys
	}
	for _, c := range p.Changes {
		stopped := p.Facts.Hooks.stops(c.Key) || c.CanStop() && len(p.Facts.Backups.Loads) > 0
		keys[c.Key] = c.RunsPods() && c.startsPods() || stopped
	}
	for _, record := range slices.Backward(p.Facts.History) {
		if record.Status == release.Healthy {
			break
		}
		for _, change := range record.Changes {
			if change.RunsPods() && (record.Applied || change.Action == string(Create)) {
				keys[change.Key] = true
			}
		}
	}
	return keys
}

// startsPods also covers more replicas, a resumed Deployment and a lower partition.
func (c Change) startsPods() bool {
	if c.Action != Configure {
		return c.Action != Keep
	}
	before, _ := c.Live.Object["spec"].(map[string]any)
	after, _ := c.After.Object["spec"].(map[string]any)
	had, _ := manifest.Replicas(c.Live)
	if has, _ := manifest.Replicas(c.After); has < had {
		before, after = maps.Clone(before), maps.Clone(after)
		delete(before, "replicas")
		delete(after, "replicas")
	}
	return len(c.Rolls) > 0 || !equality.Semantic.DeepEqual(before, after)
}
