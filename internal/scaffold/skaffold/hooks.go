package skaffold

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// Stage is a list under deploy.yaml's hooks.
type Stage string

// The stages, in their order.
const (
	Prepare Stage = "prepare"
	Pre     Stage = "pre"
	Post    Stage = "post"
)

// Hook is a shell command.
type Hook struct {
	Key   *Key
	Stage Stage
	Run   string
	// Pod is a pattern for the names of the pods in which the command runs, or "" if it runs on this machine.
	Pod, Container string
}

// buildHooks reads the hooks of an artifact, or with nil those of all builds.
func (r *reader) buildHooks(list *node, stage Stage, a *Artifact) {
	for _, n := range list.items() {
		r.hostHook(n, stage, a)
	}
}

func (r *reader) deployHooks(hooks *node) {
	for _, n := range hooks.get("before").items() {
		r.hostHook(n.get("host"), Pre, nil)
		if container := n.get("container"); container != nil {
			container.drop("a pre hook with from runs a command in a new pod, and not in one that is running")
		}
	}
	for _, n := range hooks.get("after").items() {
		r.hostHook(n.get("host"), Post, nil)
		if container := n.get("container"); container != nil {
			r.Hooks = append(r.Hooks, Hook{
				Key: container.key(), Stage: Post, Run: strings.Join(quotedAll(container.get("command").texts()), " "),
				Pod: cmp.Or(container.get("podName").text(), "*"), Container: container.get("containerName").text(),
			})
		}
	}
}

func (r *reader) hostHook(n *node, stage Stage, a *Artifact) {
	command := n.get("command").texts()
	if len(command) == 0 {
		n.drop("the hook has no command")
		return
	}
	top := under(r.project.root, "..") // deploy.yaml's folder, and Skaffold's own
	dir, run := top, strings.Join(quotedAll(command), " ")
	if named := n.get("dir").text(); named != "" {
		dir = under(n.dir(), named)
		run = "cd " + quoted(relative(top, dir)) + " && " + run
	}
	known := map[string]string{
		"SKAFFOLD_WORK_DIR": `"$PWD"`, "SKAFFOLD_NAMESPACES": `"$SHIPIT_NAMESPACE"`,
		"SKAFFOLD_KUBE_CONTEXT": `"$(kubectl config current-context)"`,
	}
	if a != nil {
		known["SKAFFOLD_BUILD_CONTEXT"] = `"$PWD"/` + quoted(relative(top, a.Context))
	}
	names := regexp.MustCompile(`\bSKAFFOLD_[A-Z_]+`).FindAllString(withScripts(dir, strings.Join(command, " ")), -1)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if known[name] == "" {
			n.drop("the hook reads %s, which shipit does not set", name)
			return
		}
		run = "export " + name + "=" + known[name] + "\n" + run
	}
	systems := n.get("os").texts()
	switch linux, mac := slices.Contains(systems, "linux"), slices.Contains(systems, "darwin"); {
	case len(systems) > 0 && !linux && !mac:
		n.drop("shipit runs only on Linux and macOS")
		return
	case linux && !mac:
		run = `[ "$(uname)" = Linux ] || exit 0` + "\n" + run
	case mac && !linux:
		run = `[ "$(uname)" = Darwin ] || exit 0` + "\n" + run
	}
	r.Hooks = append(r.Hooks, Hook{Key: n.key(), Stage: stage, Run: run})
}

// withScripts returns a command, followed by the text of each file that it names.
func withScripts(dir, command string) string {
	separates := func(c rune) bool { return strings.ContainsRune(" \t\n;&|()'\"", c) }
	return command + "\n" + readFiles(dir, strings.FieldsFunc(command, separates)...)
}

// readFiles joins the texts of those files that exist.
func readFiles(dir string, names ...string) string {
	const longest = 1 << 20
	var texts []string
	for _, name := range names {
		text, _ := textfile.Read(under(dir, name), longest)
		texts = append(texts, text)
	}
	return strings.Join(texts, "\n")
}
