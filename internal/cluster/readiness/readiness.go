// Package readiness reads what a custom resource's status says about it.
//
// It follows kstatus's conventions, Ready, Reconciling and Stalled. kstatus calls an object current unless it sees one
// of those, so this package also reads other conditions, phases and flags, at any depth of the status.
package readiness

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// State is what a status amounts to.
type State int

// The states. Those from Pending on are in order of severity.
const (
	// Unreported means that there is no status, or nothing in it about readiness.
	Unreported State = iota
	Ready
	// Suspended means that the spec tells the operator to leave it alone.
	Suspended
	// Pending is not ready, and may become so by itself.
	Pending
	// Rejected is not ready, for a reason that passes only if something else changes.
	Rejected
	// Failed means that the operator has given up.
	Failed
)

// Report is a resource's state, in its own words.
type Report struct {
	State   State
	Message string
	// Certain is false if the status may be about an earlier spec, or only the first part of an answer.
	Certain bool
}

// NotReady reports whether the resource says that it is not ready.
func (r Report) NotReady() bool { return r.State >= Pending }

// inPlaceOfReady decide for a resource that has no Ready condition: those of them that it has must all be true.
var inPlaceOfReady = []string{"Accepted", "ResolvedRefs", "Programmed", "Reconciled", "Synced", "Available", "Healthy", "Established", "Succeeded"}

// Read judges an object. A status about a generation before the given one does not count.
func Read(o *unstructured.Unstructured, generation int64) Report {
	s := statusOf(o, generation)
	if o.GetDeletionTimestamp() != nil {
		return Report{Pending, "it is being deleted", true}
	}
	if why := suspension(o); why != "" {
		return Report{Suspended, "suspended by " + why, true}
	}
	deciding := s.only("Ready", "Synced")
	if len(s.only("Ready")) == 0 {
		deciding = s.only(inPlaceOfReady...)
	}
	if s.observed.before(generation) || slices.ContainsFunc(deciding, func(c condition) bool { return c.observed.before(generation) }) {
		return s.unobserved(deciding, generation)
	}
	current := generation <= 1 || s.observed.known || slices.ContainsFunc(deciding, func(c condition) bool { return c.observed.known })
	s.conditions = slices.DeleteFunc(s.conditions, func(c condition) bool { return c.observed.before(generation) })

	report := s.health(o, deciding, current)
	if report.State == Ready && s.synced.known {
		report.Certain = true
		if s.synced.before(generation) {
			report = s.unobserved(nil, generation)
		}
	}
	// Any sign of failure outranks any sign of health.
	if worst := s.worstSign(generation); worst.state > max(report.State, Suspended) {
		return Report{worst.state, worst.message, current || worst.observed.known}
	}
	return report
}

// health reads the conditions that decide whether a resource is ready or, if it has none, its phase.
func (s status) health(o *unstructured.Unstructured, deciding []condition, current bool) Report {
	if i := slices.IndexFunc(deciding, func(c condition) bool { return c.status != "True" }); i >= 0 {
		return s.notReady(o, deciding[i], current)
	}
	reconciling := s.only("Reconciling")
	switch {
	case len(reconciling) > 0 && reconciling[0].status == "True":
		return Report{Pending, reconciling[0].String(), current}
	case len(deciding) > 0:
		// Crossplane sets Synced a moment before Ready, while a SealedSecret only ever has Synced.
		partial := s.partial || len(deciding) == 1 && deciding[0].kind == "Synced" && o.GetKind() != "SealedSecret" ||
			len(deciding) == 1 && deciding[0].kind == "Reconciled"
		return Report{Ready, "", current && !partial}
	}
	return s.byPhase(current)
}

func suspension(o *unstructured.Unstructured) string {
	for _, field := range []string{"suspend", "paused"} {
		if on, _, _ := unstructured.NestedBool(o.Object, "spec", field); on {
			return "spec." + field
		}
	}
	if o.GetAnnotations()["cnpg.io/hibernation"] == "on" {
		return "cnpg.io/hibernation"
	}
	return ""
}

// unobserved prefers a newer condition's message: Flux notes the generation only when it has finished.
func (s status) unobserved(deciding []condition, generation int64) Report {
	for _, c := range deciding {
		if c.status != "True" && c.observed.known && !c.observed.before(generation) {
			return Report{Pending, c.String(), true}
		}
	}
	message := fmt.Sprintf("its operator has not reported on generation %d", generation)
	// Others, such as CloudNativePG, note it only on success, so a failure beside an old generation may be the cause.
	if worst := s.worstSign(generation); worst.state != Unreported {
		message += "; for now, " + worst.message
	}
	return Report{Pending, message, true}
}

func (s status) notReady(o *unstructured.Unstructured, c condition, current bool) Report {
	r := Report{Pending, c.String(), current}
	if s.phase != "" && !strings.Contains(r.Message, s.phase) {
		r.Message += "; " + s.describePhase()
	}
	if o.GetKind() == "SealedSecret" && c.status == "False" { // it stays so until it is sealed again
		r.State = Rejected
	}
	return r
}

var startingPhases = []string{"pending", "creating", "provisioning", "initializing"}

// phaseState knows only the words that mean the same everywhere. It returns Unreported for any other.
func phaseState(phase string) State {
	phase = strings.ToLower(phase)
	switch {
	case slices.Contains([]string{"ready", "running", "healthy", "succeeded", "completed", "bound", "active", "available"}, phase):
		return Ready
	case slices.Contains(startingPhases, phase), phase == "progressing", phase == "updating":
		return Pending
	}
	return Unreported
}

// byPhase is for operators that set no conditions.
func (s status) byPhase(current bool) Report {
	switch phaseState(s.phase) {
	case Ready:
		return Report{Ready, "", current}
	case Pending:
		return Report{Pending, s.describePhase(), current}
	}
	if slices.ContainsFunc(healthFlags, func(flag string) bool { return s.fields[flag] == true }) {
		return Report{Ready, "", current}
	}
	if len(s.fields) == 0 {
		return Report{Message: "reports no status"}
	}
	return Report{Message: "reports no readiness in its status"}
}

func (s status) describePhase() string {
	return strings.TrimSuffix("its phase is "+s.phase+": "+s.phaseReason, ": ")
}

func (c condition) String() string {
	text := c.kind + " is " + cmp.Or(c.status, "Unknown")
	if c.parent != "" {
		text += " for " + c.parent
	}
	if c.reason != "" {
		text += " (" + c.reason + ")"
	}
	return strings.TrimSuffix(text+": "+c.message, ": ")
}
