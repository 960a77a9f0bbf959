package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/deploy"
)

func (c *cli) rollback() *cobra.Command {
	var opts deploy.RollbackOptions
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "rollback [N]",
		Short: "Go back to an earlier release, with no build",
		Long: "Restores the manifests, generated ConfigMaps and images of release N, by default the last\n" +
			"healthy one before the current. It runs no hooks, and leaves `secrets:` as they are now.\n" +
			"It names the hooks that have run since, and the keys that have changed.\n" +
			"After a failed pre hook, --restore by default keeps the current release and restores its data.",
		Example: "  shipit rollback\n  shipit rollback 4 -e dev --dry-run",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.RunE = c.action(func(ctx context.Context, args []string) (err error) {
		if len(args) == 1 {
			if opts.Number, err = releaseNumber(args[0]); err != nil {
				return err
			}
		}
		opts.Message, c.ifInterrupted = message(opts.Message), untouched
		if dryRun {
			preview, err := deploy.PreviewRollback(ctx, c.opts, opts)
			if err != nil {
				return err
			}
			return c.printPreview("rollback", preview)
		}
		result, err := deploy.Rollback(ctx, c.opts, opts)
		switch {
		case result == nil || result.NotUndone.None():
		case len(result.Restored) > 0:
			c.console().Note("the data is restored; any other effect of these stays:" + deploy.DescribeEffects(*result.NotUndone))
		default:
			c.console().Warn("the rollback does not undo:" + deploy.DescribeEffects(*result.NotUndone))
			if result.RestoreCommand != "" {
				c.console().Note("`" + result.RestoreCommand + "` takes the data back too, without what was written since")
			}
		}
		return c.printResult(result, err)
	})
	cmd.Flags().StringVarP(&opts.Message, "message", "m", "", "what the revision says (default: $CAUSE, else what the release said)")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show what would change, and what would not be undone")
	c.restoreFlags(cmd, &opts)
	timeoutFlag(cmd, &opts.Timeout)
	c.appFlag(cmd)
	return cmd
}
