package readiness

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// status is the part of a status that has the same meaning for most operators. Each CRD chooses its own
// types, so a field of an unexpected one is read as absent.
type status struct {
	fields, spec       map[string]any // the whole status, and the whole spec
	observed           observation
	synced             observation // the generation that an ExternalSecret last wrote to its Secret
	conditions         []condition
	partial            bool // a route has parents that have not answered
	phase, phaseReason string
}

type condition struct {
	kind, status, reason, message string
	parent                        string // the Gateway that says so, or the part of the resource that it is about
	since                         string // its lastTransitionTime
	optional                      bool   // it is about a feature that is off, or is only for information
	observed                      observation
}

// observation is an observedGeneration.
type observation struct {
	generation int64
	known      bool
}

func (o observation) before(generation int64) bool { return o.known && o.generation < generation }

func statusOf(o *unstructured.Unstructured, generation int64) status {
	fields, _ := o.Object["status"].(map[string]any)
	spec, _ := o.Object["spec"].(map[string]any)
	s := status{
		fields: fields, spec: spec, synced: syncedGeneration(spec, fields),
		observed: observationOf(fields), conditions: conditionsOf(fields, ""),
		phase: phaseOf(fields), phaseReason: cmp.Or(text(fields, "phaseReason"), text(fields, "message")),
	}
	// The Gateway API has conditions for each parent, and leaves those of a former parent behind.
	var current, outdated []condition
	answers := 0
	for _, parent := range slices.Concat(objects(fields, "parents"), objects(fields, "ancestors")) {
		ref, _ := parent["parentRef"].(map[string]any)
		conditions := conditionsOf(parent, text(ref, "name"))
		if slices.ContainsFunc(conditions, func(c condition) bool { return !c.observed.before(generation) }) {
			current, answers = append(current, conditions...), answers+1
		} else {
			outdated = append(outdated, conditions...)
		}
	}
	if answers == 0 {
		current = outdated
	}
	s.conditions, s.partial = append(s.conditions, current...), answers > 0 && answers < len(objects(spec, "parentRefs"))
	return s
}

// syncedGeneration reads an ExternalSecret's syncedResourceVersion, which is a generation, a dash and a hash.
// One that is synced only once keeps its first value, which then says nothing.
func syncedGeneration(spec, status map[string]any) observation {
	if syncsOnce(spec) {
		return observation{}
	}
	generation, _, _ := strings.Cut(text(status, "syncedResourceVersion"), "-")
	return observationOf(map[string]any{"observedGeneration": generation})
}

func syncsOnce(spec map[string]any) bool {
	interval, err := time.ParseDuration(text(spec, "refreshInterval"))
	policy := text(spec, "refreshPolicy")
	return policy == "CreatedOnce" || policy != "OnChange" && err == nil && interval == 0
}

// only returns the conditions of the given types, in the order of those types.
func (s status) only(kinds ...string) (found []condition) {
	for _, kind := range kinds {
		for _, c := range s.conditions {
			if c.kind == kind {
				found = append(found, c)
			}
		}
	}
	return found
}

// featureIsOff matches the reason of a condition that is false because the user did not ask for its feature.
var featureIsOff = regexp.MustCompile(`(?i)disabled|not ?(enabled|configured|required|requested|applicable)`)

func conditionsOf(fields map[string]any, parent string) (conditions []condition) {
	for _, c := range objects(fields, "conditions") {
		value := text(c, "status")
		if truth, err := strconv.ParseBool(fmt.Sprint(c["status"])); err == nil {
			value = map[bool]string{true: "True", false: "False"}[truth]
		} else if c["status"] == nil && text(c, "message") != "" { // Argo CD lists a condition only while it holds
			value = "True"
		}
		conditions = append(conditions, condition{
			kind: text(c, "type"), status: value, reason: text(c, "reason"), message: text(c, "message"), parent: parent,
			optional: text(c, "severity") == "Info" || featureIsOff.MatchString(text(c, "reason")), observed: observationOf(c),
			since: text(c, "lastTransitionTime"),
		})
	}
	return withoutSuperseded(conditions, phaseOf(fields))
}

func phaseOf(fields map[string]any) string {
	return cmp.Or(text(fields, "phase"), text(fields, "state"))
}

// observationOf reads an observedGeneration, which Argo Rollouts writes as a string, and Vault's operator calls
// lastGeneration. Zero means that the operator does not set the field.
func observationOf(fields map[string]any) observation {
	value, found := fields["observedGeneration"]
	if !found {
		value = fields["lastGeneration"]
	}
	generation, err := strconv.ParseInt(fmt.Sprint(value), 10, 64)
	return observation{generation, err == nil && generation != 0}
}

func text(fields map[string]any, name string) string {
	value, _ := fields[name].(string)
	return strings.Join(strings.Fields(value), " ")
}

func objects(fields map[string]any, name string) (found []map[string]any) {
	items, _ := fields[name].([]any)
	for _, item := range items {
		if object, ok := item.(map[string]any); ok {
			found = append(found, object)
		}
	}
	return found
}
