package readiness

import (
	"cmp"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// Operators agree on little, but they do agree on words. These tables are all that is known of them.
var (
	// failureWords name something that went wrong, and weakWords something that often passes by itself.
	failureWords = []string{
		"failed", "failure", "error", "errors", "errored", "err", "stalled", "invalid", "rejected", "denied",
		"conflict", "conflicted", "unrecoverable", "fatal", "broken",
	}
	weakWords = []string{
		"degraded", "unhealthy", "unavailable", "unready", "failing", "cannot", "unable", "crash", "red", "aborted", "exceeded",
	}
	// healthFlags are the boolean fields that say that a resource works.
	healthFlags = []string{"ready", "applied", "healthy", "synced", "reconciled", "accepted", "valid", "succeeded"}
	// stateFields end the name of a field with a word or a phrase for the state of a resource, or of a part of it.
	stateFields = []string{"phase", "state", "status", "health"}
	// errorFields are empty unless something went wrong.
	errorFields = []string{"error", "errors", "errorMessage", "failureMessage", "failureReason"}
	// pastWords mark the fields and conditions of a status that are about earlier attempts.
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
	for _, found := range append(signs, s.signsBelow(s.fields, "", generation)...) {
		if found.state > worst.state {
			worst = found
		}
	}
	return worst
}

func signsAmong(conditions []condition, generation int64) (signs []sign) {
	for _, c := range conditions {
		// A condition such as LastBackupSucceeded stays false until the next backup, whatever a deploy has mended.
		past := c.observed.before(generation) || !c.observed.known && hasWord(c.kind, pastWords)
		if state := c.failure(); state != Unreported && !past {
			signs = append(signs, sign{state, c.String(), c.observed})
		}
	}
	return signs
}

// signsBelow searches a status, or a part of one, at every depth. The place names that part, and is "" at the top.
func (s status) signsBelow(fields map[string]any, place string, generation int64) (signs []sign) {
	if place != "" {
		if fields["enabled"] == false || holds(s.spec, fields) { // a feature that is off, or a copy of the user's settings
			return nil
		}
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
			signs = append(signs, s.signsBelow(part, path, generation)...)
		}
		for _, item := range objects(fields, name) {
			signs = append(signs, s.signsBelow(item, strings.TrimSuffix(path+"."+text(item, "name"), "."), generation)...)
		}
	}
	return signs
}

// holds reports whether a value has the part at any depth.
func holds(value any, part map[string]any) bool {
	var children []any
	switch value := value.(type) {
	case map[string]any:
		if reflect.DeepEqual(value, part) {
			return true
		}
		children = slices.Collect(maps.Values(value))
	case []any:
		children = value
	}
	return slices.ContainsFunc(children, func(child any) bool { return holds(child, part) })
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
		if parts := words(name); len(parts) > 0 && slices.Contains(stateFields, parts[len(parts)-1]) {
			return severity(value), value
		}
	case []any:
		// A list such as failedNamespaces or instancesStatus.failed names what has failed.
		if len(content) > 0 && slices.Contains(errorFields, name) {
			return Rejected, "not empty"
		} else if len(content) > 0 && strings.HasPrefix(name, "failed") {
			return Pending, "not empty"
		}
	case map[string]any:
		if value = text(content, "message"); slices.Contains(errorFields, name) && value != "" {
			return Rejected, `"` + value + `"`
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
	for _, word := range words(zeroCount.ReplaceAllString(phrase, "")) {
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

var (
	wordPattern = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+`)
	// zeroCount matches "0 failed" and "errors: 0".
	zeroCount = regexp.MustCompile(`(^|[ (])0 \w+|\w+[:=] ?0($|[ ,;)])`)
)

// words splits CamelCase, snake_case and sentences alike.
func words(phrase string) []string {
	return strings.Fields(strings.ToLower(strings.Join(wordPattern.FindAllString(phrase, -1), " ")))
}

func hasWord(phrase string, wanted []string) bool {
	return slices.ContainsFunc(words(phrase), func(word string) bool { return slices.Contains(wanted, word) })
}
