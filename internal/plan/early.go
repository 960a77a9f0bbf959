package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
)

// Early is what is applied, and has to be ready, before the pre hooks.
type Early struct {
	Changes []Change
	// Held are the changes that wait for the hooks, and that a hook may turn out to need.
	Held []Held
}

// Held is a change that waits for the pre hooks.
type Held struct {
	manifest.Key
	Reason string
}

// Early chooses what precedes the pre hooks: what is new, or is not working, and is known to do nothing to the running pods.
func (p Plan) Early(hooks []config.Hook) (early Early) {
	rules := p.earlyRules(hooks)
	reasons := map[manifest.Key]string{}
	for _, c := range p.Changes {
		if rules.concerns(c) {
			reasons[c.Key] = rules.reasonToHold(c)
		}
	}
	for _, c := range p.Changes {
		reason, concerned := reasons[c.Key]
		if reason == "" && concerned && c.timing() != beforeHooks {
			reason = p.lacks(c, reasons)
		}
		switch {
		case !concerned:
		case reason == "":
			early.Changes = append(early.Changes, c)
		case c.Action != Keep && rules.hookMayNeed(c):
			early.Held = append(early.Held, Held{c.Key, reason})
		}
	}
	return early
}

// lacks gives the reason if a workload could not start, because something that it needs is held back.
func (p Plan) lacks(workload Change, reasons map[manifest.Key]string) string {
	for _, key := range podRefs(workload.Wanted) {
		if c, _ := p.find(key); reasons[key] != "" && c.Live == nil {
			return "it needs " + key.String()
		}
	}
	return ""
}

// HookFailed adds to a hook's failure what was held back, and how to change that.
func (e Early) HookFailed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w%s", err, e.describeHeld("the hook"))
}

// NotReady adds to the failure of an early workload how to get past it.
func (e Early) NotReady(err error) error {
	return fmt.Errorf("%w\n\n  the pre hooks did not run, because they may need this object\n  if they do not, annotate it with %s%s",
		err, withWorkloads.annotation(), e.describeHeld("it"))
}

func (e Early) describeHeld(failed string) string {
	if len(e.Held) == 0 {
		return ""
	}
	var list strings.Builder
	for _, held := range e.Held {
		fmt.Fprintf(&list, "\n    %s: %s", held.Key, held.Reason)
	}
	return fmt.Sprintf("\n  these changes are held back until the pre hooks pass:%s\n  if %s needs one, annotate that with %s", list.String(), failed, beforeHooks.annotation())
}

// Pending marks the objects that are not yet as wanted. A hook's pod reads copies of those that are configuration.
func (p Plan) Pending() map[manifest.Key]bool {
	pending := map[manifest.Key]bool{}
	for _, c := range p.Changes {
		pending[c.Key] = c.Action != Keep
	}
	return pending
}

// Outdated lists the live ConfigMaps and Secrets that the early workloads read, and that change only after the hooks.
func (p Plan) Outdated(early []Change) (outdated []Change) {
	read := map[manifest.Key]bool{}
	for _, c := range early {
		for key := range readsOf(c.Wanted) {
			read[key] = true
		}
	}
	for _, c := range early {
		delete(read, c.Key)
	}
	return slices.DeleteFunc(slices.Clone(p.Changes), func(c Change) bool { return !read[c.Key] || c.Action != Configure })
}

// AfterEarly returns what is left to do once the early objects have been written. A workload that
// started with a value which is still to change rolls again.
func (p Plan) AfterEarly(written manifest.Set) Plan {
	rest := p.WithChanges(slices.Clone(p.Changes))
	rest.Configs = maps.Clone(p.Configs)
	for i, c := range rest.Changes {
		if live := written[c.Key]; live != nil {
			rest.Changes[i] = Change{Ref: c.Ref, Wanted: c.Wanted, Live: live, After: live, Action: Keep, Autoscaled: c.Autoscaled}
		}
	}
	for i, c := range rest.Changes {
		if written[c.Key] == nil || !c.rollsPods() && !c.Is(manifest.Pod) || !rest.readsOldValue(c) {
			continue
		}
		config := rest.Configs[c.ID()]
		config.Stamp = p.nextStamp("", nil, config.Stamp)
		rest.Configs[c.ID()] = config
		c.Wanted, c.Action, c.Rolls = c.Wanted.DeepCopy(), Configure, []string{ForConfiguration}
		manifest.SetTemplateAnnotation(c.Wanted, manifest.ConfigAnnotation, config.Stamp)
		if c.Is(manifest.Pod) {
			c.Action = Replace
		}
		rest.Changes[i] = c
	}
	return rest
}

func (p Plan) readsOldValue(workload Change) bool {
	reads := readsOf(workload.Wanted)
	for _, c := range p.Outdated([]Change{workload}) {
		after := manifest.Data(c.Request(""))
		for key, value := range visible(manifest.Data(c.Live), reads[c.Key]) {
			if now, stated := after[key]; stated && now != value {
				return true
			}
		}
	}
	return false
}
