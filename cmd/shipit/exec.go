package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/dev"
	"github.com/shipit-k8s/shipit/internal/target"
)

func (c *cli) exec() *cobra.Command {
	var container string
	cmd := &cobra.Command{
		Use:     "exec WORKLOAD [-- COMMAND]",
		Short:   "Run a command, or a shell, in a pod",
		Long:    "Runs a command, by default a shell, in a ready pod of the workload, and exits\nwith its status.",
		Example: "  shipit exec api\n  shipit exec statefulset/db -- psql -U postgres <dump.sql",
	}
	cmd.RunE = c.action(func(ctx context.Context, args []string) error {
		if len(args) == 0 || cmd.ArgsLenAtDash() == 0 {
			return target.Usage(errors.New("`shipit exec` needs a workload\n  usage: " + cmd.UseLine()))
		}
		session, err := target.OpenRecords(ctx, c.opts)
		if err != nil {
			return err
		}
		stdout, stderr, flush := c.childOutput(func() { session.MaskReleases(ctx) })
		defer flush()
		status, err := dev.Exec(ctx, session, dev.ExecOptions{
			Workload: args[0], Container: container, Command: args[1:], Stdin: c.stdin, Stdout: stdout, Stderr: stderr,
		})
		if err != nil {
			session.MaskReleases(ctx) // the error may quote the command, or the container runtime
		}
		if err != nil || status == 0 {
			return err
		}
		return exitStatus(status)
	})
	cmd.Flags().StringVarP(&container, "container", "c", "", "the container (default: the pod's default one, else its first)")
	c.appFlag(cmd)
	return cmd
}
