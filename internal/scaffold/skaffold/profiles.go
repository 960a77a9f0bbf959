package skaffold

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// applyProfiles returns a config as it is with those of the wanted profiles that it has, and their names.
func (r *reader) applyProfiles(config *node, wanted []string) (_ *node, active []string) {
	profiles := config.get("profiles").items()
	for _, profile := range profiles {
		if name := profile.get("name").text(); name != "" && len(r.profiles) == 0 {
			if r.project.profiles[name] == nil {
				r.project.profileNames = append(r.project.profileNames, name)
			}
			r.project.profiles[name] = append(r.project.profiles[name], profile)
		}
	}
	for _, name := range wanted {
		at := slices.IndexFunc(profiles, func(profile *node) bool { return profile.get("name").text() == name })
		if name == "" || at < 0 || slices.Contains(active, name) {
			continue
		}
		config, active = overlaid(config, profiles[at]), append(active, name)
		for _, patch := range profiles[at].get("patches").items() {
			if changed := patched(config, patch); changed != nil {
				config = changed
			} else {
				patch.drop("the patch does not apply to this config")
			}
		}
	}
	return config, active
}

// activates reports whether a command activates a profile with no other condition. It only looks at the activation,
// which stays a Gap.
func activates(command string, profile *node) bool {
	conditions := cmp.Or(profile.peek("activation"), &node{}).children
	holds := func(condition *node) bool {
		if condition.peek("command") == nil || len(condition.children) > 1 {
			return false
		}
		pattern, negated := strings.CutPrefix(condition.peek("command").value, "!")
		matches, _ := regexp.MatchString(pattern, command) // a bad pattern matches nothing
		return matches != negated
	}
	all := cmp.Or(profile.peek("requiresAllActivations"), &node{}).value == "true"
	return slices.ContainsFunc(conditions, holds) &&
		(!all || !slices.ContainsFunc(conditions, func(condition *node) bool { return !holds(condition) }))
}

// overlaid puts a profile's fields in the place of a config's. Skaffold merges the three large sections key by key,
// and replaces all else.
func overlaid(config, profile *node) *node {
	for name, value := range profile.entries {
		switch name {
		case "name", "activation", "requiresAllActivations", "patches":
		case "build", "manifests", "deploy":
			section := config.peek(name)
			if name == "deploy" && hasOneDeployer(config) && value.get(deployers...) != nil {
				section = section.without(deployers...)
			}
			config = config.with(name, merged(section, value))
		default:
			config = config.with(name, value)
		}
	}
	return config
}

var deployers = []string{"kubectl", "kustomize", "helm"}

// hasOneDeployer reports whether a config is of a version in which a profile's deployer replaces any other.
func hasOneDeployer(config *node) bool {
	version := strings.TrimPrefix(config.get("apiVersion").text(), "skaffold/")
	return strings.HasPrefix(version, "v1") || version == "v2alpha1"
}

func merged(base, over *node) *node {
	if !base.take(yaml.MappingNode) {
		return over
	}
	for name, value := range over.entries {
		switch inherited := base.peek(name).peek("manifests"); {
		case value.isNull() || value.kind == yaml.SequenceNode && len(value.children) == 0:
			value.useAll() // an empty field overrides nothing
		case name == "hooks":
			base = base.with(name, merged(base.peek(name), value))
		case inherited != nil && value.kind == yaml.MappingNode && value.get("manifests") == nil:
			// Skaffold moves deploy.kubectl.manifests to manifests.rawYaml before it applies a profile.
			base = base.with(name, value.with("manifests", inherited))
		default:
			base = base.with(name, value)
		}
	}
	return base
}

// patched applies one JSON patch to a copy of a config. It returns nil if the patch does not apply.
func patched(config, patch *node) *node {
	path := pointer(patch.get("path").text())
	operation := cmp.Or(patch.get("op").text(), "replace")
	switch operation {
	case "remove":
		return config.edited(path, nil, false)
	case "add", "replace":
		value := patch.peek("value")
		if value == nil || len(path) == 0 {
			return nil
		}
		value.origin.name = path[len(path)-1]
		return config.edited(path, value, operation == "add")
	case "copy", "move":
		from, value := pointer(patch.get("from").text()), config
		for _, step := range from {
			value = value.peek(step)
		}
		if value == nil {
			return nil
		}
		if operation == "move" {
			config = config.edited(from, nil, false)
		}
		return config.edited(path, value, true)
	}
	return nil
}

func pointer(text string) (steps []string) {
	for _, step := range strings.Split(text, "/")[1:] {
		steps = append(steps, strings.NewReplacer("~1", "/", "~0", "~").Replace(step))
	}
	return steps
}

// peek returns a mapping's value or a list's item, and counts nothing as used.
func (n *node) peek(step string) *node {
	if at := n.index(step); at >= 0 && at < len(n.children) {
		return n.children[at]
	}
	return nil
}

// index returns the position that a step names, which in a list may be past the end, or else -1.
func (n *node) index(step string) int {
	switch {
	case n == nil:
		return -1
	case n.kind != yaml.SequenceNode:
		return slices.Index(n.names, step)
	case step == "-":
		return len(n.children)
	}
	if at, err := strconv.Atoi(step); err == nil {
		return at
	}
	return -1
}

// edited returns a copy with a value at a path, or with nil without what is there. It returns nil for a bad path.
func (n *node) edited(path []string, value *node, insert bool) *node {
	if n == nil || len(path) == 0 {
		return nil
	}
	step, old := path[0], n.peek(path[0])
	if len(path) > 1 {
		if old.isNull() && value != nil && n.kind == yaml.MappingNode { // Skaffold's defaults fill in such parents
			old = &node{origin: &Key{file: value.origin.file}, kind: yaml.MappingNode}
			if path[1] == "-" || path[1] == "0" {
				old.kind = yaml.SequenceNode
			}
		}
		if value = old.edited(path[1:], value, insert); value == nil {
			return nil
		}
		insert = false
	}
	at, changed := n.index(step), *n
	changed.children = slices.Clone(n.children)
	switch isList := n.kind == yaml.SequenceNode; {
	case n.kind == yaml.MappingNode && value != nil:
		return n.with(step, value)
	case n.kind == yaml.MappingNode && old != nil:
		return n.without(step)
	case isList && insert && at >= 0 && at <= len(n.children):
		changed.children = slices.Insert(changed.children, at, value)
	case isList && old != nil && value != nil:
		changed.children[at] = value
	case isList && old != nil:
		changed.children = slices.Delete(changed.children, at, at+1)
	default:
		return nil
	}
	return &changed
}

// with returns a copy of a mapping in which a key has a value.
func (n *node) with(name string, value *node) *node {
	changed := n.without(name)
	changed.names, changed.children = append(changed.names, name), append(changed.children, value)
	return changed
}

func (n *node) without(names ...string) *node {
	if n == nil || n.kind != yaml.MappingNode {
		return n
	}
	changed := &node{origin: n.origin, kind: n.kind}
	for i, name := range n.names {
		if !slices.Contains(names, name) {
			changed.names, changed.children = append(changed.names, name), append(changed.children, n.children[i])
		}
	}
	return changed
}
