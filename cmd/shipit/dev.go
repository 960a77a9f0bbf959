package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/dev"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func (c *cli) dev() *cobra.Command {
	var opts deploy.UpOptions
	var logs []string
	cmd := &cobra.Command{
		Use:   "dev [ENV]",
		Short: "Deploy or sync at each save, with logs and forwarded ports",
		Long: "Deploys, forwards the app's ports, and shows its logs. A save is copied into the\n" +
			"running containers if its image has `sync`, and is deployed otherwise. After a\n" +
			"sync, Ctrl-C ends with a deploy of the working tree; a second one skips that.",
		Example: "  shipit dev\n  shipit dev laptop --only web\n  shipit dev --logs api,worker",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.RunE = c.action(func(ctx context.Context, _ []string) error {
		opts.Message, c.ifInterrupted = message(opts.Message), untouched
		switch none := slices.Contains(logs, "none"); {
		case none && len(logs) == 1:
			logs = []string{}
		case none || logs != nil && len(logs) == 0:
			return target.Usage(errors.New("--logs takes either workloads or none\n  as in --logs api,web or --logs none"))
		}
		return c.develop(ctx, opts, dev.LogOptions{Workloads: logs})
	})
	messageFlag(cmd, &opts.Message)
	timeoutFlag(cmd, &opts.Timeout)
	rebuildFlag(cmd, &opts.Rebuild)
	c.onlyFlag(cmd, &opts.Only)
	cmd.Flags().StringSliceVar(&logs, "logs", nil, "show only the logs of `WORKLOAD,...`, or none")
	_ = cmd.RegisterFlagCompletionFunc("logs", c.complete(func(ctx context.Context, opts target.Options) []string {
		return append(workloads(ctx, opts), "none")
	})) // fails only for a flag that does not exist
	return cmd
}

func (c *cli) develop(ctx context.Context, opts deploy.UpOptions, logs dev.LogOptions) error {
	if err := logs.Check(ctx, c.opts); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	screen := newDevScreen(c.console(), ui.Colors(c.stderr))
	c.opts.Console, logs.Line = screen.commands, screen.logs.line
	if !c.verbose {
		logs.SkippedProbe = sync.OnceFunc(func() {
			c.console().Note("further successful probes are hidden; -v and `shipit logs` show them")
		})
	}
	stopKeys, hasKeys := c.console().ReadKeys(ctx, screen.pressed)
	defer stopKeys()
	screen.update(func() { screen.hasKeys, screen.allLogs = hasKeys, logs.Workloads == nil })

	watching, finishing := c.watchEvents(stop), false
	result, err := dev.Develop(ctx, c.opts, opts, dev.Controls{Requests: screen.requests, Logs: logs}, dev.DevEvents{
		Events: dev.Events{
			Changed: func(names []string, notSynced error) {
				screen.deploying()
				watching.Changed(names, notSynced)
			},
			Requested: func() {
				screen.deploying()
				watching.Requested()
			},
			Deployed: func(result *deploy.Result, err error) {
				watching.Deployed(result, err)
				screen.deployed(result, err)
			},
			Waiting: func() {
				c.console().Close()
				watching.Waiting()
				screen.update(func() { screen.idle = true })
			},
		},
		Forwarding: screen.forwarding, Synced: screen.synced, Health: screen.health,
		SyncFailed: screen.syncFailed, Preparing: screen.preparing, Building: screen.building, Exited: screen.exited,
		Finishing: func() {
			finishing = true
			screen.deploying()
			screen.logs.resume()
			c.console().Close()
			c.say("deploying the working tree, so that the pods run plain images of it; Ctrl-C skips this\n")
		},
	})
	if !finishing {
		screen.deploying()
		screen.logs.resume()
		return err
	}
	c.reportRound(result, err, false)
	if err != nil {
		c.say(fmt.Sprintf("pods that dev has changed may still run: `%s` shows them, and the next deploy replaces them", c.opts.Command("status")))
		return exitStatus(exitFailed)
	}
	return exitStatus(exitInterrupted)
}
