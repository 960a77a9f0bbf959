package plan

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Action is what happens to an object.
type Action string

// The actions. Only a Job or a bare Pod is ever replaced.
const (
	Keep      Action = "unchanged"
	Create    Action = "created"
	Configure Action = "configured"
	Replace   Action = "replaced"
	Prune     Action = "pruned"
)

// The reasons for which a workload rolls.
const (
	ForImage         = "image"
	ForConfiguration = "configuration"
	ForManifest      = "manifest"
)

// Change is one object of a deploy, and what applying it will do. Its objects are never modified.
type Change struct {
	manifest.Ref
	Wanted *manifest.Object
	Live   *manifest.Object // nil if it does not exist
	// After is the object that the dry run returned.
	After  *manifest.Object
	Action Action // empty until the dry run
	Rolls  []string

	Autoscaled bool
	Unchecked  bool // no dry run was possible before another object of the plan is applied
	Retry      bool // a failed Job or Pod, which is to run again
	// Obstacle is set if the dry run was refused for a reason that this deploy removes.
	Obstacle *Obstacle
	// Replaces are the objects that have to be deleted first. Only the changes of a Step have any.
	Replaces []*manifest.Object
	// SwitchesTraffic marks a Service or route whose old pods must not be pruned until the proxies have followed it.
	SwitchesTraffic bool
	// Again marks an object that an earlier step of the same deploy has written, so that Live is out of date.
	Again bool
	// Prerequisite marks a namespace or CRD that was created for the dry run. After is the real object.
	Prerequisite bool

	// formerly is Facts.Formerly.
	formerly string
}

// Request is the object to apply. The change-cause is used only if the change makes a revision.
func (c Change) Request(cause string) *manifest.Object {
	request := manifest.WithoutPlaceholders(c.Wanted, c.Live)
	if c.HasRevisions() {
		// If the template stays the same, a new change-cause would overwrite that of the running revision.
		if c.Live != nil && len(c.Rolls) == 0 {
			cause = c.Live.GetAnnotations()[manifest.CauseAnnotation]
			unstructured.RemoveNestedField(request.Object, "metadata", "annotations", manifest.CauseAnnotation)
		}
		manifest.SetAnnotation(request, manifest.CauseAnnotation, cause)
	}
	manifest.SetTemplateAnnotation(request, manifest.TemplateStampAnnotation, c.templateStamp())
	if c.Live == nil {
		return request
	}
	if manifest.Manages(c.Live, "spec", "template", "metadata", "annotations", manifest.RestartedAnnotation) {
		manifest.SetTemplateAnnotation(request, manifest.RestartedAnnotation, manifest.TemplateAnnotation(c.Live, manifest.RestartedAnnotation))
	}
	if c.LeavesReplicas() {
		unstructured.RemoveNestedField(request.Object, "spec", "replicas")
		// If shipit owns the field, leaving it out would reset it to 1. A stopped workload gets its earlier count in
		// this same write, which also ends the stop: with none, whenScaled: Delete would delete its claims.
		count, ok := manifest.Replicas(manifest.Started(c.Live))
		if ok && (manifest.IsStopped(c.Live) || manifest.Manages(c.Live, "spec", "replicas")) {
			_ = unstructured.SetNestedField(request.Object, count, "spec", "replicas") // A malformed spec fails the dry run.
		}
	}
	return request
}

// Takeover is the change of field ownership that must precede the request.
func (c Change) Takeover() manifest.Takeover { return manifest.NewTakeover(c.Live, c.Request("")) }

// LeavesReplicas reports whether the live replica count is kept, whatever the manifest says.
func (c Change) LeavesReplicas() bool {
	stated, _, _ := unstructured.NestedFieldNoCopy(c.Wanted.Object, "spec", "replicas")
	return c.Autoscaled || (stated == nil && c.Is(manifest.Deployment, manifest.StatefulSet, manifest.ReplicaSet, manifest.ReplicationController))
}

// WithDryRun returns the change with its action, given the object that the dry run returned.
func (c Change) WithDryRun(after *manifest.Object) Change {
	c.After, c.Rolls = after, nil
	switch {
	case c.Live == nil:
		c.Action = Create
	case equality.Semantic.DeepEqual(c.comparable(c.Live), c.comparable(after)):
		c.Action = Keep
	default:
		c.Action = Configure
		if c.rollsPods() {
			c.Rolls = rollReasons(manifest.Template(c.Live), manifest.Template(after))
		}
	}
	return c
}

// comparable leaves out the fields that others may write between the read and the dry run.
func (c Change) comparable(o *manifest.Object) map[string]any {
	o = manifest.Declared(o)
	unstructured.RemoveNestedField(o.Object, "metadata", "annotations", manifest.LastAppliedAnnotation) // A change to it is no reason for a release.
	for field, values := range map[string]map[string]string{"labels": o.GetLabels(), "annotations": o.GetAnnotations()} {
		wanted, _, _ := unstructured.NestedFieldNoCopy(c.Wanted.Object, "metadata", field)
		stated, _ := wanted.(map[string]any)
		maps.DeleteFunc(values, func(name, _ string) bool {
			_, isStated := stated[name]
			return !isStated && c.Live.GetResourceVersion() != c.After.GetResourceVersion() && !manifest.Manages(c.Live, "metadata", field, name)
		})
		unstructured.RemoveNestedField(o.Object, "metadata", field)
		if len(values) > 0 {
			_ = unstructured.SetNestedStringMap(o.Object, values, "metadata", field) // The object has a name, so metadata is a map.
		}
	}
	if c.LeavesReplicas() {
		unstructured.RemoveNestedField(o.Object, "spec", "replicas")
	}
	return o.Object
}

// rollReasons says how two templates differ; nothing if they are equal.
func rollReasons(before, after *corev1.PodTemplateSpec) (reasons []string) {
	if before == nil || after == nil || equality.Semantic.DeepEqual(before, after) {
		return nil
	}
	was, wasImages, wasConfig := splitTemplate(before)
	is, isImages, isConfig := splitTemplate(after)
	if !slices.Equal(wasImages, isImages) {
		reasons = append(reasons, ForImage)
	}
	if !slices.Equal(wasConfig, isConfig) {
		reasons = append(reasons, ForConfiguration)
	}
	if reasons == nil || !equality.Semantic.DeepEqual(was, is) {
		reasons = append(reasons, ForManifest)
	}
	return reasons
}

func splitTemplate(template *corev1.PodTemplateSpec) (rest *corev1.PodTemplateSpec, images, config []string) {
	rest = template.DeepCopy()
	for _, containers := range [][]corev1.Container{rest.Spec.InitContainers, rest.Spec.Containers} {
		for i := range containers {
			images = append(images, containers[i].Image)
			containers[i].Image, containers[i].ImagePullPolicy = "", ""
		}
	}
	config = append(config, rest.Annotations[manifest.ConfigAnnotation])
	delete(rest.Annotations, manifest.ConfigAnnotation)
	for _, use := range manifest.ConfigUses(&rest.Spec) {
		config = append(config, *use.Name)
		*use.Name = ""
	}
	return rest, images, config
}
