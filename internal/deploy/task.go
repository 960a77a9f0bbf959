package deploy

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
)

// RunTask runs a task, and returns its exit status.
func (a *App) RunTask(ctx context.Context, name string, args []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	script, ok := a.Config.Tasks[name]
	if !ok {
		return 0, Usage(fmt.Errorf("there is no task %q\n  deploy.yaml has: %s", name, cmp.Or(strings.Join(a.file.Tasks(a.Environment), ", "), "none")))
	}
	// A task needs no cluster, but one that was asked for by name must exist.
	if _, err := a.cluster(); err != nil && cmp.Or(a.Context, a.Kubeconfig) != "" {
		return 0, err
	}
	shell, err := a.earlyShell(ctx)
	if err != nil {
		return 0, err
	}
	return shell.Task(ctx, name, script, args, stdin, stdout, stderr)
}
