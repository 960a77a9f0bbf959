package main

import (
	"context"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/target"
)

func (c *cli) run() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [TASK [ARGS...]]",
		Short: "Run a task of deploy.yaml, or list them",
		Long: "Runs a task with sh, in deploy.yaml's folder, with a KUBECONFIG that selects the app's cluster\n" +
			"and namespace, or with `from` in a pod of its own. What follows the task's name is the task's,\nand so is the exit status.",
		Example: "  shipit run\n  shipit run -e dev psql -c 'select 1'",
		RunE: c.action(func(ctx context.Context, args []string) error {
			a, err := target.OpenWithoutBuild(ctx, c.opts)
			if err != nil {
				return err
			}
			if len(args) == 0 {
				return c.printTasks(a.Config.Tasks)
			}
			name, args := args[0], args[1:]
			if len(args) > 0 && args[0] == "--" {
				args = args[1:]
			}
			stdin, local := c.stdin, a.Config.Tasks[name].From == ""
			if !local && !isRedirected(stdin) {
				stdin = nil
			}
			c.childHasTerminal.Store(local)
			stdout := c.stdout
			if !local {
				log := c.console().LogWriter(c.stdout)
				defer func() { _ = log.Close() }()
				stdout = log
			}
			status, err := a.RunTask(ctx, name, args, stdin, stdout, c.stderr)
			if err != nil || status == 0 {
				return err
			}
			return exitStatus(status)
		}),
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}

// isRedirected is false for a terminal and for /dev/null.
func isRedirected(stdin io.Reader) bool {
	file, ok := stdin.(*os.File)
	if !ok {
		return true
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice == 0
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
