package readiness

import (
	"cmp"
	"slices"
	"strings"
)

// withoutSuperseded returns the conditions that still hold. Some operators, such as Percona's, add a condition for each
// state that they enter, and never clear one. Then the phase says which state holds or, without one, the newest entries.
func withoutSuperseded(conditions []condition, phase string) (current []condition) {
	if !isLog(conditions) {
		return conditions
	}
	log := slices.Clone(conditions)
	if !slices.ContainsFunc(log, func(c condition) bool { return c.since == "" }) {
		slices.SortStableFunc(log, func(a, b condition) int { return cmp.Compare(a.since, b.since) })
	}
	for _, c := range slices.Backward(log) {
		if c.status == "True" && strings.EqualFold(c.kind, phase) {
			return []condition{c}
		}
	}
	for _, c := range log {
		if c.status == "True" && phaseState(c.kind) != Unreported {
			current = nil
		}
		current = append(slices.DeleteFunc(current, func(old condition) bool { return old.kind == c.kind }), c)
	}
	return current
}

// isLog looks for what an operator that updates its conditions would not leave behind: a type that comes back, or a
// start that is still said to be under way after the resource has become ready.
func isLog(conditions []condition) bool {
	for i, c := range conditions {
		starting := c.status == "True" && slices.Contains(startingPhases, strings.ToLower(c.kind))
		for j, later := range conditions[i+1:] {
			// A run of equal entries is a list, as of several warnings.
			returns := later.kind == c.kind && (conditions[i+j].kind != c.kind || later.status != c.status)
			if returns || starting && later.status == "True" && phaseState(later.kind) == Ready {
				return true
			}
		}
	}
	return false
}
