package dev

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
	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/target"
)

// TaskOptions say which task RunTask runs, and with what.
type TaskOptions struct {
	Name  string
	Args  []string
	Stdin io.Reader
	// Stdout gets the log of a task that runs in a pod, and is then expected to mask secrets.
	Stdout, Stderr io.Writer
}

// RunTask runs a task of deploy.yaml, and returns its exit status.
func RunTask(ctx context.Context, a *target.App, opts TaskOptions) (int, error) {
	task, ok := a.Config.Tasks[opts.Name]
	if !ok {
		known := strings.Join(a.Project.File.Tasks(a.Config.Environment), ", ")
		return 0, target.Usage(fmt.Errorf("there is no task %q\n  deploy.yaml has: %s", opts.Name, cmp.Or(known, "none")))
	}
	if task.From != "" {
		return runPodTask(ctx, a, task, opts)
	}
	// A task needs no cluster, but a cluster that was named with a flag must exist.
	if _, err := a.Cluster(); err != nil && cmp.Or(a.Options.Context, a.Options.Kubeconfig) != "" {
		return 0, err
	}
	shell, err := deploy.ShellBeforeRender(ctx, a)
	if err != nil {
		return 0, err
	}
	return shell.Task(ctx, opts.Name, task.Run, opts.Args, opts.Stdin, opts.Stdout, opts.Stderr)
}

func runPodTask(ctx context.Context, a *target.App, task config.Task, opts TaskOptions) (int, error) {
	s, err := a.Locate(ctx)
	if err != nil {
		return 0, err
	}
	history, err := s.Records.History(ctx)
	if err != nil {
		return 0, err
	}
	current := history.Current()
	if current == nil {
		return 0, fmt.Errorf("the task runs from %s, and %s is not deployed%s\n  deploy it with `%s`",
			task.From, s.Owner.App, s.ElsewhereHint(ctx), a.Options.Command("up"))
	}
	facts, err := s.FactsOf(ctx, history, current)
	if err != nil {
		return 0, err
	}
	pods := &hook.Pods{
		Client: s.Objects, Wanted: manifest.SetOf(facts.LiveManifests()),
		Vars: deploy.Shell(a, s.Owner.Namespace, current.Commit).Vars,
	}
	task.Command = slices.Concat(task.Command, opts.Args)
	if !isRedirected(opts.Stdin) {
		opts.Stdin = nil
	}
	return pods.Task(ctx, task, opts.Stdin, func(line string) { _, _ = fmt.Fprintln(opts.Stdout, line) })
}
