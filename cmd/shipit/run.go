package main

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/dev"
	"github.com/shipit-k8s/shipit/internal/target"
)

func (c *cli) run() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [TASK [ARGS...]]",
		Short: "Run a task of deploy.yaml, or list them",
		Long: "Runs a task with sh, in deploy.yaml's folder, with a KUBECONFIG that selects the app's cluster\n" +
			"and namespace, or with `from` in a pod of its own, and exits with its status. shipit's flags go\n" +
			"before the task's name: what follows the name is passed to the task.",
		Example: "  shipit run\n  shipit run -e dev psql -c 'select 1'",
		RunE: c.action(func(ctx context.Context, args []string) error {
			var task dev.TaskOptions
			if len(args) > 0 {
				task = dev.TaskOptions{Name: args[0], Args: args[1:], Stdin: c.stdin}
			}
			if err := checkTaskArguments(c.opts, task.Name, task.Args, environments(ctx, c.opts)); err != nil {
				return err
			}
			a, err := target.OpenWithoutBuild(ctx, c.opts)
			if err != nil {
				return err
			}
			if len(args) == 0 {
				return c.printTasks(a.Config.Tasks)
			}
			if len(task.Args) > 0 && task.Args[0] == "--" {
				task.Args = task.Args[1:]
			}
			local := a.Config.Tasks[task.Name].From == ""
			c.childHasTerminal.Store(local)
			if local {
				var flush func()
				task.Stdout, task.Stderr, flush = c.childOutput(func() { a.MaskEverything(ctx) })
				defer flush()
			} else {
				log := c.console().LogWriter(c.stdout)
				defer func() { _ = log.Close() }()
				task.Stdout = log
			}
			status, err := dev.RunTask(ctx, a, task)
			if err != nil || status == 0 {
				return err
			}
			return exitStatus(status)
		}),
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func (c *cli) printTasks(tasks map[string]config.Task) error {
	type task struct {
		Name string `json:"name"`
		Run  string `json:"run"`
		From string `json:"from,omitempty"`
	}
	list, rows := []task{}, [][]string{}
	for _, name := range slices.Sorted(maps.Keys(tasks)) {
		t := task{name, tasks[name].Run + strings.Join(tasks[name].Command, " "), tasks[name].From}
		shown := t.Run
		if t.From != "" {
			shown += " (from " + t.From + ")"
		}
		list, rows = append(list, t), append(rows, []string{name, brief(shown, 70)})
	}
	return c.print(list, func(p *page) {
		p.table("", nil, rows)
		if len(rows) == 0 {
			p.line("deploy.yaml has no tasks")
		}
	})
}
