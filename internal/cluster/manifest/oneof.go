package manifest

import (
	"slices"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// A server-side apply does not know that some fields exclude each other. It leaves the old one
// beside the new, if that is a default or another manager's, and the server refuses the result.

// excludedBy finds the live fields that cannot stay beside those of the request.
// owned has the fields of all managers, and managed has the fields that follow the manifest.
func excludedBy(request, live *Object, owned, managed *fieldpath.Set) *fieldpath.Set {
	excluded := fieldpath.NewSet()
	var walk func(path fieldpath.Path, stated, node any, owned *fieldpath.Set)
	walk = func(path fieldpath.Path, stated, node any, owned *fieldpath.Set) {
		switch node := node.(type) {
		case map[string]any:
			fields, _ := stated.(map[string]any)
			for name, below := range node {
				step := fieldpath.FieldNameElement(name)
				switch {
				case fields[name] != nil:
					walk(extend(path, step), fields[name], below, owned.WithPrefix(step))
				case excludes(KeyOf(live), namesOf(path), fields, name),
					// The server copies serviceAccountName to this deprecated field, and back if it is removed.
					name == "serviceAccount" && fields["serviceAccountName"] == nil && KeyOf(live).RunsPods() &&
						managed.Has(extend(path, fieldpath.FieldNameElement("serviceAccountName"))):
					excluded.Insert(extend(path, step))
				}
			}
		case []any:
			items, _ := stated.([]any)
			for _, item := range node {
				step, keyed := stepTo(item, owned)
				if !keyed {
					return
				}
				if i := indexOf(items, step); i >= 0 {
					walk(extend(path, step), items[i], item, owned.WithPrefix(step))
				} else if endsWith(namesOf(path), "ports") && hasPortNamedLike(items, item) {
					excluded.Insert(extend(path, step))
				}
			}
		}
	}
	spec := fieldpath.FieldNameElement("spec")
	walk(fieldpath.Path{spec}, request.Object["spec"], live.Object["spec"], owned.WithPrefix(spec))
	return excluded
}

var (
	handlers       = []string{"exec", "httpGet", "tcpSocket", "grpc", "sleep"}
	handlerHolders = []string{"livenessProbe", "readinessProbe", "startupProbe", "postStart", "preStop"}
)

// excludes reports whether the fields that the request states in the struct at parent rule out another of its fields.
func excludes(key Key, parent []string, stated map[string]any, field string) bool {
	statesOneOf := func(names ...string) bool {
		return slices.Contains(names, field) && slices.ContainsFunc(names, func(name string) bool { return stated[name] != nil })
	}
	typeIsNot := func(name string) bool { return stated["type"] != nil && stated["type"] != name }
	switch last := parent[len(parent)-1]; {
	case key.Is(Service):
		return len(parent) == 1 && (field == "loadBalancerSourceRanges" && typeIsNot("LoadBalancer") || field == "externalName" && typeIsNot("ExternalName"))
	case endsWith(parent, "env", "[]"):
		return statesOneOf("value", "valueFrom")
	case slices.Contains(handlerHolders, last):
		return statesOneOf(handlers...)
	case !key.RunsPods(): // the same names may mean something else in a custom resource
		return false
	case endsWith(parent, "volumes", "[]"), last == "valueFrom":
		for source, value := range stated {
			if source != "name" && value != nil {
				return true
			}
		}
	case last == "strategy", last == "updateStrategy":
		return field == "rollingUpdate" && typeIsNot("RollingUpdate")
	case last == "seccompProfile", last == "appArmorProfile":
		return field == "localhostProfile" && typeIsNot("Localhost")
	}
	return false
}

// hasPortNamedLike finds a port whose number was changed. The number is the list's key, but names must be unique too.
func hasPortNamedLike(ports []any, port any) bool {
	nameOf := func(port any) string {
		fields, _ := port.(map[string]any)
		name, _ := fields["name"].(string)
		return name
	}
	return nameOf(port) != "" && slices.ContainsFunc(ports, func(other any) bool { return nameOf(other) == nameOf(port) })
}
