package readiness

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// requestWords mark the annotations that ask an operator to act, such as force-sync.
var requestWords = []string{"force", "refresh", "resync", "reconcile", "rotate", "regenerate", "renew"}

// Idle reports whether a resource's spec tells its operator not to act on a change.
func Idle(o *unstructured.Unstructured) bool {
	s := statusOf(o, o.GetGeneration())
	return suspension(o) != "" || text(s.fields, "syncedResourceVersion") != "" && syncsOnce(s.spec)
}

// Observed reports whether a resource's status shows that it is about the present spec.
func Observed(o *unstructured.Unstructured) bool {
	generation := o.GetGeneration()
	s := statusOf(o, generation)
	current := func(seen observation) bool { return seen.known && !seen.before(generation) }
	return generation == 1 && len(s.fields) > 0 || current(s.observed) || current(s.synced) ||
		slices.ContainsFunc(s.conditions, func(c condition) bool { return current(c.observed) })
}

// Requested reports whether a resource's annotations, compared with earlier ones, ask its operator to act. That makes
// no new generation, so the old status looks current. An ExternalSecret syncs again for any annotation.
func Requested(o *unstructured.Unstructured, earlier map[string]string) bool {
	followsAll := statusOf(o, o.GetGeneration()).synced.known
	for name, value := range o.GetAnnotations() {
		if value != earlier[name] && (followsAll || hasWord(name, requestWords)) {
			return true
		}
	}
	return false
}
