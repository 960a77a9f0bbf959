package plan

import (
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
)

// HookSources finds the workloads that a hook's `from` names: one, unless several namespaces have that name.
func HookSources(from string, wanted manifest.Set) (found []*manifest.Object) {
	for key, object := range wanted {
		if key.String() == manifest.LongName(from) && manifest.Template(object) != nil {
			found = append(found, object)
		}
	}
	return found
}

var (
	// hostPatterns find a host name where it cannot be any other word: in a URL, before a port or
	// .svc, and after a key or flag that says so.
	hostPatterns = []*regexp.Regexp{
		regexp.MustCompile(`(?:://(?:\S*@)?|@(?:tcp\()?)([a-z][a-z0-9.-]*)`),
		regexp.MustCompile(`(?:^|[\s"'=,])([a-z][a-z0-9.-]*):\d+(?:$|[\s"',/])`),
		regexp.MustCompile(`([a-z][a-z0-9.-]*)\.svc\b`),
		regexp.MustCompile(`(?:(?i:host|hostname|server|addr|address|endpoint)["']?[ \t]*[=: ]|\s-h )[ \t]*["']?([a-z][a-z0-9.-]*)`),
		regexp.MustCompile(`\b(?:service|svc)/([a-z][a-z0-9-]*)`),
	}
	// referenceField matches the path of a field in which a custom resource names another object.
	referenceField = regexp.MustCompile(`(?i)(ref|secret|target|metadata)\.name$|secret(name)?$`)
	hostField      = regexp.MustCompile(`\.(host|hosts|hostnames|fqdn|match)$`)
)

// hostsIn finds the Services that text may be the address of, for a pod in the namespace.
func hostsIn(namespace string, texts []string) (services []manifest.Key) {
	for _, pattern := range hostPatterns {
		for _, match := range pattern.FindAllStringSubmatch(strings.Join(texts, "\n"), -1) {
			parts := append(strings.Split(match[1], "."), namespace)
			services = append(services, serviceKey(parts[1], parts[0]))
			if len(parts) > 2 { // POD.SERVICE, of a StatefulSet
				services = append(services, serviceKey(parts[2], parts[1]))
			}
		}
	}
	return services
}

func serviceKey(namespace, name string) manifest.Key {
	return manifest.Key{Kind: manifest.Service.Kind, Namespace: namespace, Name: name}
}

// hostsOf finds the Services that a workload's commands, environment and configuration have the address of.
func hostsOf(workload *manifest.Object, wanted manifest.Set) []manifest.Key {
	template := manifest.Template(workload)
	if template == nil {
		return nil
	}
	var texts []string
	for _, container := range slices.Concat(template.Spec.InitContainers, template.Spec.Containers) {
		texts = append(texts, strings.Join(slices.Concat(container.Command, container.Args), " "))
		for _, env := range container.Env {
			texts = append(texts, env.Name+"="+env.Value)
		}
	}
	for key, uses := range readsOf(workload) {
		texts = append(texts, assignments(visible(manifest.Data(wanted[key]), uses))...)
	}
	return hostsIn(workload.GetNamespace(), texts)
}

func assignments(values map[string]string) (texts []string) {
	for name, value := range values {
		texts = append(texts, name+"="+value)
	}
	return texts
}

// referencesOf lists what an object names: what its pods need and connect to, or what its spec refers to.
// A key has no kind where the object does not say which it is.
func referencesOf(object *manifest.Object, wanted manifest.Set) []manifest.Key {
	keys := slices.Concat(podRefs(object), hostsOf(object, wanted))
	for path, value := range specStrings(object) {
		if strings.HasSuffix(path, ".volumeAttributes.secretProviderClass") || (mayMakeObjects(manifest.KeyOf(object)) && referenceField.MatchString(path)) {
			keys = append(keys, manifest.Key{Namespace: object.GetNamespace(), Name: value})
		}
	}
	return keys
}

// neededBy finds the objects that the hooks plainly need, directly or through one another.
func (p Plan) neededBy(hooks []config.Hook) map[manifest.Key]bool {
	wanted, needed := p.Wanted(), map[manifest.Key]bool{}
	queue := slices.Clone(p.helmNeeds)
	for _, hook := range hooks {
		namespace := p.Facts.Owner.Namespace
		for _, source := range HookSources(hook.From, wanted) {
			namespace, queue = source.GetNamespace(), append(queue, referencesOf(source, wanted)...)
		}
		queue = append(queue, hostsIn(namespace, append(assignments(hook.Env), hook.Run, strings.Join(hook.Command, " ")))...)
	}
	for ; len(queue) > 0; queue = queue[1:] {
		key := queue[0]
		if needed[key] {
			continue
		}
		needed[key] = true
		switch object := wanted[key]; {
		case object == nil:
			queue = append(queue, p.makerOf(key)...)
		case key.Is(manifest.Service):
			queue = append(queue, keysOf(p.backends(object))...)
		default:
			queue = append(queue, referencesOf(object, wanted)...)
		}
	}
	return needed
}

// makerOf finds the custom resource that will make a missing object, if only one fits. Operators name
// what they make after the resource, as in db-app or db-rw, or as its spec says.
func (p Plan) makerOf(missing manifest.Key) []manifest.Key {
	if p.Facts.Nearby.Objects[missing] != nil || p.Facts.Live[missing] != nil {
		return nil
	}
	best, makers := 0, []manifest.Key(nil)
	for _, c := range p.where(func(c Change) bool { return mayMakeObjects(c.Key) && c.Namespace == missing.Namespace }) {
		score := 0
		switch {
		case c.Name == missing.Name, missing.Is(manifest.Secret) && namesSecret(c.Wanted, missing.Name):
			score = 2 * len(missing.Name)
		case missing.Kind != "" && strings.HasPrefix(missing.Name, c.Name+"-"):
			score = 2 * len(c.Name)
		default:
			continue
		}
		if c.Traits().Effect == manifest.Provides {
			score++
		}
		if score > best {
			best, makers = score, nil
		}
		if score == best {
			makers = append(makers, c.Key)
		}
	}
	return slices.DeleteFunc(slices.Clone(makers), func(key manifest.Key) bool {
		return len(makers) > 1 && key.Traits().Effect != manifest.Provides
	})
}

// namesSecret recognises the fields in which a custom resource says what to call the Secret that it makes.
func namesSecret(resource *manifest.Object, name string) bool {
	for path, value := range specStrings(resource) {
		if value == name && slices.Contains([]string{".secretName", ".target.name", ".destination.name", ".writeConnectionSecretToRef.name"}, path) {
			return true
		}
	}
	return false
}

// specStrings yields each string under spec, with a path such as .rules.host that leaves out list indices.
func specStrings(object *manifest.Object) iter.Seq2[string, string] {
	return func(yield func(path, value string) bool) {
		if object != nil {
			walkStrings("", object.Object["spec"], yield)
		}
	}
}

func walkStrings(path string, value any, yield func(path, value string) bool) (more bool) {
	switch value := value.(type) {
	case string:
		return yield(path, value)
	case []any:
		return !slices.ContainsFunc(value, func(item any) bool { return !walkStrings(path, item, yield) })
	case map[string]any:
		return !slices.ContainsFunc(slices.Sorted(maps.Keys(value)), func(name string) bool { return !walkStrings(path+"."+name, value[name], yield) })
	}
	return true
}

// routeHosts are the host names, or rules, for which a route answers.
func routeHosts(route *manifest.Object) (hosts []string) {
	for path, value := range specStrings(route) {
		if hostField.MatchString(path) {
			hosts = append(hosts, value)
		}
	}
	return hosts
}

// servicesOf finds the wanted Services that a route names.
func (p Plan) servicesOf(route *manifest.Object) []Change {
	names := map[string]bool{}
	for path, value := range specStrings(route) {
		if (strings.HasSuffix(path, ".name") && !strings.Contains(path, "parentRefs") && !strings.HasSuffix(path, ".port.name")) || strings.HasSuffix(path, ".destination.host") {
			name, _, _ := strings.Cut(value, ".")
			names[name] = true
		}
	}
	return p.where(func(c Change) bool { return c.Is(manifest.Service) && names[c.Name] })
}

func overlap[T comparable](a, b []T) bool {
	return slices.ContainsFunc(a, func(item T) bool { return slices.Contains(b, item) })
}
