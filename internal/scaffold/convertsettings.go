package scaffold

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/scaffold/skaffold"
)

// pipelineSettings are the keys that an environment has only from Skaffold.
type pipelineSettings struct {
	KubeContext string              `yaml:"kubeContext,omitempty"`
	Timeout     string              `yaml:",omitempty"`
	Ports       map[string][]string `yaml:",omitempty,flow"`
}

func (e *environment) settings() (s pipelineSettings) {
	if e.pipeline == nil {
		return s
	}
	s.KubeContext, s.Ports = e.pipeline.KubeContext, map[string][]string{}
	if e.pipeline.TimeoutSeconds > 0 {
		s.Timeout = fmt.Sprint(e.pipeline.TimeoutSeconds, "s")
	}
	for _, port := range e.pipeline.Ports {
		target, local := port.Kind+"/"+port.Name, ""
		isTarget := func(o *manifest.Object) bool { return strings.ToLower(kindAndName(o)) == target }
		if e.renders() && !slices.ContainsFunc(objectsOf(e.sources), isTarget) {
			port.Key.Mark("shipit forwards only to the app's own objects, and an environment lacks this one")
			continue
		}
		if port.Local != 0 {
			local = strconv.Itoa(port.Local)
		}
		s.Ports[target] = append(s.Ports[target], local+":"+port.Remote)
	}
	return s
}

func (w *writer) settings(s pipelineSettings) {
	if s.KubeContext+s.Timeout != "" || len(s.Ports) > 0 {
		w.encode(s)
	}
}

// convertedHooks returns the commands of Skaffold's hooks for a stage.
func (e *environment) convertedHooks(stage skaffold.Stage) (commands []string) {
	if e.pipeline == nil {
		return nil
	}
	for _, hook := range filter(e.pipeline.Hooks, func(hook skaffold.Hook) bool { return hook.Stage == stage }) {
		if hook.Pod == "" {
			commands = append(commands, hook.Run)
		} else if command := e.inPod(hook); command != "" {
			commands = append(commands, command)
		}
	}
	return commands
}

// inPod returns the command for a hook that runs in a container, or "" if it has marked the hook.
func (e *environment) inPod(hook skaffold.Hook) string {
	var commands []string
	for _, o := range objectsOf(e.sources) {
		template, kind := manifest.Template(o), strings.ToLower(o.GetKind())
		matches := func(name string) bool {
			matched, _ := path.Match(hook.Pod, name) // a bad pattern matches nothing
			return matched
		}
		// A pod's name is its workload's, followed by a number or by random parts.
		if template == nil || strings.HasSuffix(kind, "job") ||
			!slices.ContainsFunc([]string{o.GetName(), o.GetName() + "-0", o.GetName() + "-x-x"}, matches) {
			continue
		}
		for _, container := range template.Spec.Containers {
			if matched, _ := path.Match(hook.Container, container.Name); matched || hook.Container == "" {
				commands = append(commands,
					fmt.Sprintf("shipit exec %s/%s -c %s -- %s", kind, o.GetName(), container.Name, hook.Run))
			}
		}
	}
	if len(commands) == 0 {
		hook.Key.Mark("no workload of an environment has such a pod and container")
	} else {
		hook.Key.Mark("the hook now runs in one pod of each workload, and not in all of them")
	}
	return strings.Join(commands, "\n")
}

// release returns the entry under charts for a release of Skaffold.
func (w *writer) release(e *environment, r *skaffold.Release) chartEntry {
	entry := chartEntry{
		Chart: r.Remote, Repo: r.Repo, Version: r.Version, Values: mapped(r.Values, w.path), Set: map[string]any{},
	}
	if r.Path != "" {
		entry.Chart = w.path(r.Path)
	}
	if r.Namespace != e.statedNamespace {
		entry.Namespace = r.Namespace
	}
	for path, value := range r.Set {
		entry.Set[path] = value.Text
		if !value.String && typedValue().MatchString(strings.ToLower(value.Text)) {
			entry.Set[path] = &yaml.Node{Kind: yaml.ScalarNode, Value: value.Text} // without quotes
		}
	}
	return entry
}
