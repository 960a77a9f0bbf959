package readiness

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Operators agree on little, but they do agree on words. These tables are all that is known of them.
var (
	// failureWords name something that went wrong, and weakWords something that often passes by itself.
	failureWords = []string{
		"failed", "failure", "failing", "error", "errors", "errored", "stalled", "invalid", "rejected", "denied",
		"conflict", "conflicted", "unrecoverable",
	}
	weakWords = []string{"degraded", "unhealthy", "unavailable", "unready"}
	// healthFlags are the boolean fields that say that a resource works.
	healthFlags = []string{"ready", "applied", "healthy", "synced", "reconciled", "accepted", "valid", "succeeded"}
	// stateFields have a word or a phrase for the state of a resource, or of a part of it.
	stateFields = []string{"phase", "state", "status", "health"}
	// errorFields are empty unless something went wrong.
	errorFields = []string{"error", "errors", "errorMessage", "failureMessage", "failureReason"}
	// pastWords mark the fields of a status that are about earlier attempts.
	pastWords = []string{"history", "last", "previous"}
)

// sign is one thing in a status that says that the resource does not work.
type sign struct {
	state    State
	message  string
	observed observation
}

// worstSign returns the most severe sign of failure in a status. Its state is Unreported if there is none.
func (s status) worstSign(generation int64) (worst sign) {
	signs := signsAmong(s.conditions, generation)
	for _, found := range append(signs, signsBelow(s.fields, "", generation)...) {
		if found.state > worst.state {
			worst = found
		}
	}
	return worst
}

func signsAmong(conditions []condition, generation int64) (signs []sign) {
	for _, c := range conditions {
		if state := c.failure(); state != Unreported && !c.observed.before(generation) {
			signs = append(signs, sign{state, c.String(), c.observed})
		}
	}
	return signs
}

// signsBelow searches a status, or a part of one, at every depth. The place names that part, and is "" at the top.
func signsBelow(fields map[string]any, place string, generation int64) (signs []sign) {
	if place != "" {
		signs = signsAmong(conditionsOf(fields, place), generation)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		// A route's parents are read by statusOf, which knows the former ones from the present ones.
		if name == "conditions" || name == "parents" || name == "ancestors" || hasWord(name, pastWords) {
			continue
		}
		path := strings.TrimPrefix(place+"."+name, ".")
		if state, value := fieldFailure(fields, name); state != Unreported {
			why := cmp.Or(text(fields, "phaseReason"), text(fields, "message"), text(fields, "reason"))
			signs = append(signs, sign{state: state, message: strings.TrimSuffix("its "+path+" is "+value+": "+why, ": ")})
		}
		if part, ok := fields[name].(map[string]any); ok {
			signs = append(signs, signsBelow(part, path, generation)...)
		}
		for _, item := range objects(fields, name) {
			signs = append(signs, signsBelow(item, strings.TrimSuffix(path+"."+text(item, "name"), "."), generation)...)
		}
	}
	return signs
}

// fieldFailure judges a field that is not a condition. It returns Unreported if that shows no failure.
func fieldFailure(fields map[string]any, name string) (state State, value string) {
	switch content := fields[name].(type) {
	case bool:
		if content && len(words(name)) == 1 {
			return severity(name), "true"
		}
		if !content && slices.Contains(healthFlags, name) {
			return Pending, "false"
		}
	case string:
		value = text(fields, name)
		if slices.Contains(errorFields, name) && value != "" {
			return Rejected, `"` + value + `"`
		}
		if slices.Contains(stateFields, name) {
			return severity(value), value
		}
	case []any:
		if slices.Contains(errorFields, name) && len(content) > 0 {
			return Rejected, "not empty"
		}
	}
	return Unreported, ""
}

// failure judges a condition by its type, which names either something good or something bad. It returns
// Unreported if the condition shows no failure.
func (c condition) failure() State {
	if bad := severity(c.kind); bad != Unreported {
		switch {
		case c.status != "True":
			return Unreported
		case c.kind == "Stalled": // kstatus defines it as an operator that has given up
			return Failed
		}
		return bad
	}
	standard := c.kind == "Ready" || slices.Contains(inPlaceOfReady, c.kind)
	switch {
	case c.status != "False", c.optional:
		return Unreported
	case c.kind == "Issuing" && c.reason == "Failed": // cert-manager next tries in an hour
		return Failed
	case slices.Contains(refusals, c.kind) && !slices.Contains(passingReasons, c.reason):
		return Rejected
	case standard, strings.HasSuffix(c.kind, "Ready"), strings.HasSuffix(c.kind, "Healthy"), severity(c.reason) != Unreported:
		return Pending
	}
	return Unreported
}

var (
	// refusals are the conditions that stay false until something else changes.
	refusals = []string{"Accepted", "ResolvedRefs", "Succeeded"}
	// passingReasons are the exceptions. A Gateway's certificate may be issued only because the Gateway asks for it.
	passingReasons = []string{"Pending", "InvalidCertificateRef"}
)

// severity reads a name or a phrase such as ReconcileError, NotReady or NoErrors. It returns Unreported for no failure.
func severity(phrase string) State {
	state, negated := Unreported, false
	for _, word := range words(phrase) {
		switch {
		case !negated && slices.Contains(failureWords, word):
			return Rejected
		case !negated && slices.Contains(weakWords, word), negated && slices.Contains(healthFlags, word):
			state = Pending
		}
		negated = negated || word == "no" || word == "not" || word == "without"
	}
	return state
}

var wordPattern = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+`)

// words splits CamelCase, snake_case and sentences alike.
func words(phrase string) []string {
	return strings.Fields(strings.ToLower(strings.Join(wordPattern.FindAllString(phrase, -1), " ")))
}

func hasWord(phrase string, wanted []string) bool {
	return slices.ContainsFunc(words(phrase), func(word string) bool { return slices.Contains(wanted, word) })
}
