package manifest

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
)

// Template is a copy of the pod template of one of Kubernetes' own workloads. It is nil for
// other objects, and for one so malformed that the API server will refuse it.
func Template(o *Object) *corev1.PodTemplateSpec {
	if o == nil {
		return nil
	}
	path := KeyOf(o).Traits().Template
	if path == nil {
		return nil
	}
	field, _, _ := unstructured.NestedFieldNoCopy(o.Object, path...)
	fields, ok := field.(map[string]any)
	var template corev1.PodTemplateSpec
	if !ok || runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &template) != nil {
		return nil
	}
	if KeyOf(o).Is(Pod) {
		template.ObjectMeta = metav1.ObjectMeta{Labels: template.Labels}
	}
	return &template
}

// TemplateAnnotation reads an annotation of the pod template, or of a bare Pod.
func TemplateAnnotation(o *Object, name string) string {
	if o == nil {
		return ""
	}
	value, _, _ := unstructured.NestedString(o.Object, templateAnnotationPath(o, name)...)
	return value
}

// SetTemplateAnnotation sets an annotation of the pod template, or of a bare Pod; an empty value sets nothing.
func SetTemplateAnnotation(o *Object, name, value string) {
	if value != "" {
		set(o.Object, value, templateAnnotationPath(o, name)...)
	}
}

func templateAnnotationPath(o *Object, name string) []string {
	return slices.Concat(KeyOf(o).Traits().Template, []string{"metadata", "annotations", name})
}

// SetAnnotation sets an annotation; an empty value sets nothing.
func SetAnnotation(o *Object, name, value string) {
	if value != "" {
		set(o.Object, value, "metadata", "annotations", name)
	}
}

// set sets a nested field. Unlike unstructured.SetNestedField, it treats a null on the way, which is what a bare
// `annotations:` gives, as an empty map.
func set(fields map[string]any, value any, path ...string) {
	for _, name := range path[:len(path)-1] {
		if fields[name] == nil {
			fields[name] = map[string]any{}
		}
		next, ok := fields[name].(map[string]any)
		if !ok {
			return // the object is malformed, which the dry run reports
		}
		fields = next
	}
	fields[path[len(path)-1]] = value
}

// Replicas reads spec.replicas.
func Replicas(o *Object) (int64, bool) {
	n, found, err := unstructured.NestedInt64(o.Object, "spec", "replicas")
	return n, found && err == nil
}

// PodSelector matches the pods of a live workload. It is nil when the object has no pods of its own.
func PodSelector(o *Object) labels.Selector {
	if KeyOf(o).Is(ReplicationController) {
		// The API server gives the selector a default.
		set, _, _ := unstructured.NestedStringMap(o.Object, "spec", "selector")
		return labels.SelectorFromSet(set)
	}
	fields, found, _ := unstructured.NestedMap(o.Object, "spec", "selector")
	var selector metav1.LabelSelector
	if !found || Template(o) == nil || runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &selector) != nil {
		if template := Template(o); template != nil && len(template.Labels) > 0 {
			return labels.SelectorFromSet(template.Labels)
		}
		return nil
	}
	parsed, err := metav1.LabelSelectorAsSelector(&selector)
	if err != nil {
		return nil
	}
	return parsed
}

// As converts an object to its Go type.
func As[T any](o *Object) (*T, error) {
	var typed T
	return &typed, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &typed)
}

// Finished reports whether a Job has completed or failed.
func Finished(job *Object) bool { return HasCondition(job, "Complete") || HasCondition(job, "Failed") }

// HasEnded reports whether a live pod or workload has run to its end, or is being deleted.
func HasEnded(o *Object) bool {
	phase, _, _ := unstructured.NestedString(o.Object, "status", "phase")
	ended := phase == string(corev1.PodSucceeded) || phase == string(corev1.PodFailed) || Finished(o)
	return ended || o.GetDeletionTimestamp() != nil
}

// HasCondition reports whether a status condition is true.
func HasCondition(o *Object, kind string) bool {
	conditions, _, _ := unstructured.NestedSlice(o.Object, "status", "conditions")
	for _, item := range conditions {
		if condition, _ := item.(map[string]any); condition["type"] == kind && condition["status"] == "True" {
			return true
		}
	}
	return false
}
