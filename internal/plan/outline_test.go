package plan

import (
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// outline lists what the executor does with a plan. It leaves out unchanged objects, and the wait for the whole app.
func outline(p Plan) string {
	var parts []string
	add := func(verb string, keys []manifest.Key) {
		if len(keys) > 0 {
			parts = append(parts, verb+" "+names(keys))
		}
	}
	changed := func(changes []Change) []manifest.Key {
		return keysOf(slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return c.Action == Keep }))
	}
	hooks := func(name string, early Early) {
		add("add keys to", keysOf(p.Outdated(early.Changes)))
		add("apply", changed(early.Changes))
		add("await", slices.DeleteFunc(keysOf(early.Changes), func(key manifest.Key) bool { return !key.Awaited() && !IsCustomResource(key) }))
		parts = append(parts, name+" hooks")
		written := manifest.Set{}
		for _, c := range early.Changes {
			if c.Action != Keep {
				written[c.Key] = c.After
			}
		}
		p = p.AfterEarly(written)
	}
	if due := p.PreHooks(); len(due) > 0 {
		hooks(string(due[0].Event), p.EarlyForHelm())
	}
	if due := p.Facts.Hooks.Running(Pre); len(due) > 0 {
		hooks(Pre, p.Early(due.Hooks()))
	}
	var awaited []manifest.Key
	for _, step := range p.Steps() {
		add("await", slices.DeleteFunc(keysOf(step.Await), func(key manifest.Key) bool { return slices.Contains(awaited, key) }))
		awaited = append(awaited, keysOf(step.Await)...)
		for _, ref := range step.Remove {
			add("delete", []manifest.Key{ref.Key})
		}
		add("apply", changed(step.Changes))
	}
	if due := p.PostHooks(); len(due) > 0 {
		parts = append(parts, string(due[0].Event)+" hooks")
	}
	return strings.Join(parts, " | ")
}
