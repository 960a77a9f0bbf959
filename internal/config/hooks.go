package config

import (
	"cmp"
	"path/filepath"
	"strings"
)

func (r *resolver) hooks(s hooksSpec, images map[string]imageSpec) Hooks {
	for _, h := range s.Prepare {
		if h.From.Value != "" {
			r.fail(h.From.Line, "a prepare hook comes before the build, so it cannot run from a workload\n  use run, or move it to pre")
		}
		if len(h.When) > 0 {
			r.fail(h.When[0].Line, "a prepare hook makes the build's inputs, so it always runs\n  remove when, or move the hook to pre")
		}
		if len(h.Stop) > 0 {
			r.fail(h.Stop[0].Line, "a prepare hook also runs for diff and build, so it cannot stop a workload\n  remove stop, or move the hook to pre")
		}
	}
	for _, h := range s.Failed {
		if h.From.Value != "" {
			r.fail(h.From.Line, "a failed hook cannot run from a workload, which may be what failed\n  use run")
		}
		if len(h.When) > 0 {
			r.fail(h.When[0].Line, "a failed hook runs after every failed deploy\n  remove when")
		}
		if len(h.Stop) > 0 {
			r.fail(h.Stop[0].Line, "a failed hook runs after the deploy has ended, so it cannot stop a workload\n  remove stop")
		}
	}
	return Hooks{
		Prepare: r.hookList(s.Prepare, images), Pre: r.hookList(s.Pre, images), Post: r.hookList(s.Post, images),
		Failed: r.hookList(s.Failed, images),
	}
}

func (r *resolver) hookList(specs []hookSpec, images map[string]imageSpec) []Hook {
	var hooks []Hook
	for _, s := range specs {
		h := Hook{
			Line:      s.Line,
			Run:       s.Run.Value,
			From:      r.word("from", s.From),
			Container: s.Container.Value,
			Command:   arguments(s.Command),
			Env:       r.variables(s.Env),
			OnFailure: cmp.Or(s.OnFailure.Value, "abort"),
			Timeout:   r.duration(s.Timeout, DefaultHookTimeout),
		}
		h.WhenImages, h.WhenPaths = r.when(s.When, images)
		for _, name := range s.Stop {
			if !name.given() {
				r.fail(name.Line, "stop has an empty entry\n  list workloads, as in stop: [deployment/api]")
			}
			h.Stop = append(h.Stop, r.word("stop", name))
		}
		switch {
		case s.Run.given() == s.From.given():
			r.fail(s.Line, "a hook needs either run or from\n  run is a command on this machine; from names a workload to make a pod from")
		case h.Run != "" && (h.Container != "" || h.Command != nil):
			r.fail(s.Line, "container and command go with from, not with run")
		}
		hooks = append(hooks, h)
	}
	return hooks
}

// when reads a hook's `when` list. An item is an image if `images` has that name, and otherwise a path.
func (r *resolver) when(entries paths, known map[string]imageSpec) (images, files []string) {
	for _, t := range entries {
		if _, isImage := known[t.Value]; isImage {
			images = append(images, t.Value)
		} else if t.Value != "" {
			path, _ := filepath.Rel(r.dir, r.absolute(t)) // both are absolute
			files = append(files, filepath.ToSlash(path))
		} else if t.Unknown == nil {
			r.fail(t.Line, "when has an empty entry\n  list images or paths, as in when: [shop/api, migrations/]")
		}
	}
	return images, files
}

func (r *resolver) tasks(specs map[string]taskSpec) map[string]Task {
	tasks := map[string]Task{}
	for name, s := range sorted(specs) {
		task := Task{Run: s.Run.Value, From: r.word("from", s.From), Container: s.Container.Value, Command: arguments(s.Command)}
		switch {
		case !isWord(name):
			r.fail(s.Line, "a task cannot be called %q: its name must have no spaces and not start with a hyphen", name)
		case task.From == "" && (task.Container != "" || task.Command != nil):
			r.fail(s.Line, "container and command go with from, which names a workload to make a pod from")
		case task.From != "" && task.Run != "":
			r.fail(s.Line, "the task %q has both run and from\n  run is a command on this machine; with from, use command", name)
		case strings.TrimSpace(task.Run) == "" && task.Command == nil:
			r.fail(s.Line, "the task %q has no command", name)
		}
		tasks[name] = task
	}
	return tasks
}

func arguments(command []text) (values []string) {
	for _, argument := range command {
		values = append(values, argument.Value)
	}
	return values
}
