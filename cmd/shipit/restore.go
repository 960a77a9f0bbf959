package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
	"github.com/shipit-k8s/shipit/internal/ui/bytesize"
)

func (c *cli) restore() *cobra.Command {
	var yes bool
	var opts deploy.RestoreOptions
	cmd := &cobra.Command{
		Use:   "restore [N]",
		Short: "Load backups, and overwrite the app's data",
		Long: "Loads the backups that were taken ahead of release N, by default the newest ones,\n" +
			"or the one whose file is given in place of N. It checks them, asks, stops the\n" +
			"app's other workloads, and backs up the data that it overwrites.",
		Example: "  shipit restore\n  shipit restore 8 -e prod --force\n  shipit restore ./db-20260301T020000.000Z.dump",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.RunE = c.action(func(ctx context.Context, args []string) (err error) {
		if len(args) == 1 {
			if _, notNumber := strconv.Atoi(args[0]); notNumber != nil && args[0] != "" {
				opts.File = args[0]
			} else if opts.Number, err = releaseNumber(args[0]); err != nil {
				return err
			}
		}
		c.ifInterrupted = untouched
		opts.Confirm = func(r *deploy.Restoration) error {
			if err := c.confirmRestore(ctx, r, yes); err != nil {
				return err
			}
			c.ifInterrupted = "the restore may be unfinished, and workloads stopped; run the command again to finish it"
			return nil
		}
		result, failure := deploy.Restore(ctx, c.opts, opts)
		if result == nil {
			return failure
		}
		return cmp.Or(failure, c.print(result, func(p *page) { writeRestoration(p, result, c.opts) }))
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask for confirmation")
	cmd.Flags().BoolVar(&opts.Force, "force", false,
		"restore despite protect, a file of another environment, or a failure to back up first")
	timeoutFlag(cmd, &opts.Timeout)
	c.appFlag(cmd)
	return cmd
}

// confirmRestore says what will be overwritten, and asks unless the user has agreed already.
func (c *cli) confirmRestore(ctx context.Context, r *deploy.Restoration, yes bool) error {
	for _, b := range r.Restored {
		c.console().Note(fmt.Sprintf("the data of %s in %s will be overwritten\n  with a backup that is %s old (%s, taken %s)\n  %s",
			b.Name, b.In, duration.HumanDuration(time.Since(b.Time)), bytesize.Format(b.Size), occasion(b), b.Path))
	}
	if len(r.Stopped) > 0 && !yes {
		var names []string
		for _, key := range r.Stopped {
			names = append(names, nameIn(key, r.Namespace))
		}
		c.console().Note("stopped meanwhile: " + strings.Join(names, ", "))
	}
	if yes {
		return nil
	}
	what := fmt.Sprintf("the data of %s in namespace %s (%s)", r.App, r.Namespace, ui.Target(r.Environment, r.Context))
	if !ui.Interactive() {
		return target.Usage(fmt.Errorf("this would overwrite %s\n  there is no terminal to ask on: pass --yes to confirm", what))
	}
	agreed, err := c.console().Confirm(ctx, "Overwrite "+what+"?")
	if errors.Is(err, context.Canceled) {
		return exitStatus(exitInterrupted)
	}
	if err == nil && !agreed {
		return errors.New("nothing was restored")
	}
	return err
}

func writeRestoration(p *page, r *deploy.Restoration, opts target.Options) {
	for _, b := range r.Restored {
		p.line("%s", p.Green(fmt.Sprintf("%s is restored, as it was at %s", ui.Text(b.Name),
			b.Time.Local().Format(timeLayout))))
	}
	for _, b := range r.Backups {
		if !b.HalfRestored {
			p.line("  to undo this:\n    %s", ui.Text(opts.Command("restore "+kube.ShellWord(b.Path))))
		}
	}
	if r.HooksDue {
		p.line("  the data may lack the migrations of the release that runs: `%s` runs their hooks again", opts.Command("up"))
	}
}

// restoreFlags are those of `rollback` that concern the data.
func (c *cli) restoreFlags(cmd *cobra.Command, opts *deploy.RollbackOptions) {
	var yes bool
	cmd.Flags().BoolVar(&opts.Restore, "restore", false, "also load the data as it was when that release was replaced")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "with --restore, do not ask for confirmation")
	cmd.Flags().BoolVar(&opts.Force, "force", false, "go on if a backup fails, and restore despite protect")
	opts.Confirm = func(r *deploy.Restoration) error { return c.confirmRestore(cmd.Context(), r, yes) }
}
