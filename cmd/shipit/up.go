package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

const untouched = "nothing that runs has been changed; run the command again to go on"

func (c *cli) up() *cobra.Command {
	var opts deploy.UpOptions
	var watch bool
	cmd := &cobra.Command{
		Use:   "up [ENV]",
		Short: "Build, import, apply, and wait until it runs",
		Example: "  shipit up\n" +
			"  shipit up dev -m 'Try the new cache'\n" +
			"  shipit up prod --from dev\n" +
			"  shipit up --only web\n" +
			"  shipit up --atomic --timeout 2m\n" +
			"  shipit up dev --watch",
		Args: cobra.MaximumNArgs(1),
	}
	cmd.RunE = c.action(func(ctx context.Context, _ []string) error {
		opts.Message, c.ifInterrupted = message(opts.Message), untouched
		if watch && opts.From != "" {
			return target.Usage(errors.New("--watch builds each save, and --from builds nothing: give one of them"))
		}
		if watch {
			return c.watch(ctx, opts)
		}
		return c.printResult(deploy.Up(ctx, c.opts, opts))
	})
	messageFlag(cmd, &opts.Message)
	timeoutFlag(cmd, &opts.Timeout)
	rebuildFlag(cmd, &opts.Rebuild)
	c.fromFlag(cmd, &opts.From)
	c.onlyFlag(cmd, &opts.Only)
	cmd.Flags().BoolVar(&opts.SkipHooks, "skip-hooks", false, "run no pre or post hook; they are still due at the next deploy")
	cmd.Flags().BoolVar(&opts.Force, "force", false, "deploy what protect would refuse")
	cmd.Flags().BoolVar(&opts.Write, "write", false, "afterwards, write the tags into the overlay's kustomization")
	cmd.Flags().BoolVar(&opts.Atomic, "atomic", false, "if it fails, go back to the last healthy release")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "deploy again at each save, and show the pods' logs")
	return cmd
}

func messageFlag(cmd *cobra.Command, text *string) {
	cmd.Flags().StringVarP(text, "message", "m", "", "what the revision says (default: $CAUSE, else the commit's subject)")
}

func message(flag string) string { return cmp.Or(flag, os.Getenv("CAUSE")) }

func (c *cli) fromFlag(cmd *cobra.Command, from *string) {
	cmd.Flags().Func("from", "build nothing: take the images of this `ENV`, or of its release ENV:N", func(value string) error {
		*from = value
		if value == "" { // an unset variable must not turn a promotion into a build
			return errors.New("it is empty")
		}
		return nil
	})
	_ = cmd.RegisterFlagCompletionFunc("from", c.complete(environments)) // fails only for a flag that does not exist
}

func (c *cli) onlyFlag(cmd *cobra.Command, only *[]string) {
	cmd.Flags().StringSliceVar(only, "only", nil, "only these images or workloads, as `NAME,...`")
	_ = cmd.RegisterFlagCompletionFunc("only", c.complete(parts)) // fails only for a flag that does not exist
}

func rebuildFlag(cmd *cobra.Command, rebuild *bool) {
	cmd.Flags().BoolVar(rebuild, "rebuild", false, "look for newer base and pulled images, and build even what is unchanged")
}

func timeoutFlag(cmd *cobra.Command, timeout *time.Duration) {
	cmd.Flags().DurationVar(timeout, "timeout", 0, "for the rollout (default: deploy.yaml's, else 5m)")
}

// printResult reports an `up` or a rollback. A script gets its JSON after a failed rollout too.
func (c *cli) printResult(result *deploy.Result, failure error) error {
	return c.printDeploy(result, failure, true)
}

// printDeploy points to `forward` if that is wanted, and the app has no address.
func (c *cli) printDeploy(result *deploy.Result, failure error, suggestForward bool) error {
	c.summarize(result, failure)
	if result == nil {
		return failure
	}
	err := c.print(result, func(p *page) {
		if failure != nil {
			return
		}
		took := ui.Duration(result.Took())
		if result.Changed {
			p.line("%s (%s)", p.Green(fmt.Sprintf("release %d is live", result.Release)), took)
		} else {
			p.line("nothing changed: release %d is live (%s)", result.Release, took)
		}
		for _, address := range result.Addresses {
			p.line("  %s", p.Cyan(ui.Text(address)))
		}
		if len(result.Addresses) == 0 && suggestForward && result.CanForward() {
			p.line("  to reach it from this machine: %s", ui.Text(c.opts.Command("forward")))
		}
	})
	if c.verbose {
		c.say("")
		for _, phase := range result.Phases {
			c.say(fmt.Sprintf("  %-17s %7.3fs", phase.Name, phase.Seconds))
		}
	}
	return cmp.Or(failure, err)
}
