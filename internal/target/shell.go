package target

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/render"
)

// Shell is where hooks and tasks run. With no cluster, their KUBECONFIG is empty.
func (a *App) Shell(namespace, commit string) hook.Shell {
	shell := hook.Shell{Dir: a.Config.Dir, Vars: map[string]string{
		"SHIPIT_APP":       a.Config.Name,
		"SHIPIT_ENV":       a.Config.Environment,
		"SHIPIT_NAMESPACE": namespace,
		"SHIPIT_COMMIT":    commit,
	}}
	// Never the user's own current context instead: that may be another cluster.
	shell.Kubeconfig = []byte{}
	if cluster, err := a.Cluster(); err == nil {
		if selected, err := cluster.Kubeconfig(namespace); err == nil {
			shell.Kubeconfig = selected
		}
	}
	return shell
}

// shellBeforeRender is the shell for commands that may have to run before the manifests can render.
func (a *App) shellBeforeRender(ctx context.Context) (hook.Shell, error) {
	var manifests *render.Manifests
	if a.Options.Namespace == "" && a.Config.Namespace == "" {
		manifests, _ = a.manifestsForNamespace(ctx)
	}
	state, err := a.Project.Repo.State(ctx)
	return a.Shell(a.Namespace(manifests), project.CommitOf(state)), err
}

// Prepare runs the prepare hooks.
func (a *App) Prepare(ctx context.Context) error {
	if len(a.Config.Hooks.Prepare) == 0 {
		return nil
	}
	a.decryptForMasking(ctx)
	defer a.Secrets.ForgetFailures() // a hook may fetch the key
	a.MaskProject(ctx)
	shell, err := a.shellBeforeRender(ctx)
	if err != nil {
		return err
	}
	return hook.Runner{Shell: shell, Report: a.Console}.Run(ctx, "prepare", a.Config.Hooks.Prepare)
}

// RunTask runs a task, and returns its exit status.
func (a *App) RunTask(ctx context.Context, name string, args []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	task, ok := a.Config.Tasks[name]
	if !ok {
		known := strings.Join(a.Project.File.Tasks(a.Config.Environment), ", ")
		return 0, Usage(fmt.Errorf("there is no task %q\n  deploy.yaml has: %s", name, cmp.Or(known, "none")))
	}
	if task.From != "" {
		return a.runPodTask(ctx, task, args, stdin, stdout)
	}
	// A task needs no cluster, but one that was asked for by name must exist.
	if _, err := a.Cluster(); err != nil && cmp.Or(a.Options.Context, a.Options.Kubeconfig) != "" {
		return 0, err
	}
	shell, err := a.shellBeforeRender(ctx)
	if err != nil {
		return 0, err
	}
	return shell.Task(ctx, name, task.Run, args, stdin, stdout, stderr)
}

func (a *App) runPodTask(ctx context.Context, task config.Task, args []string, stdin io.Reader, stdout io.Writer) (int, error) {
	s, err := a.locate(ctx)
	if err != nil {
		return 0, err
	}
	history, err := s.Records.History(ctx)
	if err != nil {
		return 0, err
	}
	current := history.Current()
	if current == nil {
		return 0, fmt.Errorf("the task runs from %s, and %s is not deployed\n  `%s` does that", task.From, s.Owner.App, a.Options.Command("up"))
	}
	facts, err := s.FactsOf(ctx, history, current)
	if err != nil {
		return 0, err
	}
	pods := &hook.Pods{Client: s.Objects, Vars: a.Shell(s.Owner.Namespace, current.Commit).Vars, Wanted: manifest.SetOf(facts.LiveManifests())}
	task.Command = slices.Concat(task.Command, args)
	return pods.Task(ctx, task, stdin, func(line string) { _, _ = fmt.Fprintln(stdout, line) })
}
