package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Stages groups items by the order in which their objects are applied. Within a stage, order does not matter.
func Stages[T any](items []T, key func(T) manifest.Key) [][]T {
	groups := map[manifest.Stage][]T{}
	for _, item := range items {
		stage := key(item).Traits().Stage
		groups[stage] = append(groups[stage], item)
	}
	var stages [][]T
	for _, stage := range slices.Sorted(maps.Keys(groups)) {
		stages = append(stages, groups[stage])
	}
	return stages
}

// timing is a value of manifest.ApplyAnnotation, by which a manifest overrides the usual order.
type timing string

const (
	beforeHooks    timing = "before-hooks"
	withWorkloads  timing = "with-workloads"
	afterWorkloads timing = "after-workloads"
)

func (c Change) timing() timing { return timing(c.Wanted.GetAnnotations()[manifest.ApplyAnnotation]) }

// annotation is the line to put into a manifest.
func (t timing) annotation() string { return fmt.Sprintf("`%s: %s`", manifest.ApplyAnnotation, t) }

func checkTiming(c Change) error {
	if t := c.timing(); !slices.Contains([]timing{"", beforeHooks, withWorkloads, afterWorkloads}, t) {
		return fmt.Errorf("%s: the annotation %s cannot be %q\n  use %s, %s or %s", c.Key, manifest.ApplyAnnotation, t, beforeHooks, withWorkloads, afterWorkloads)
	}
	return nil
}

// RefsOf lists the objects of the changes.
func RefsOf(changes []Change) (refs []manifest.Ref) {
	for _, c := range changes {
		refs = append(refs, c.Ref)
	}
	return refs
}

func keysOf(changes []Change) (keys []manifest.Key) {
	for _, c := range changes {
		keys = append(keys, c.Key)
	}
	return keys
}

func join(keys []manifest.Key) string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = key.String()
	}
	return strings.Join(names, ", ")
}

// where returns the changes that match.
func (p Plan) where(match func(Change) bool) (found []Change) {
	for _, c := range p.Changes {
		if match(c) {
			found = append(found, c)
		}
	}
	return found
}

func (p Plan) find(key manifest.Key) (Change, bool) {
	if i := slices.IndexFunc(p.Changes, func(c Change) bool { return c.Key == key }); i >= 0 {
		return p.Changes[i], true
	}
	return Change{}, false
}
