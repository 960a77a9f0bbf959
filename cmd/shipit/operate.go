package main

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func (c *cli) restart() *cobra.Command {
	var opts deploy.OperateOptions
	cmd := c.operation(&opts, deploy.RestartWorkloads, "restarted", &cobra.Command{
		Use:   "restart [WORKLOAD...]",
		Short: "Replace the pods with new ones of the same release",
		Long: "Rolls some workloads, or all, and waits until their new pods run. Each gets one\n" +
			"revision that says so. It builds nothing, runs no hook and records no release.",
		Example: "  shipit restart\n  shipit restart api -m 'Pick up the new certificate'",
	})
	cmd.Flags().StringVarP(&opts.Message, "message", "m", "", "what the revision says (default: $CAUSE, else what the release said)")
	return cmd
}

func (c *cli) stop() *cobra.Command {
	return c.operation(&deploy.OperateOptions{}, deploy.StopWorkloads, "stopped", &cobra.Command{
		Use:   "stop [WORKLOAD...]",
		Short: "Scale the workloads to zero, and keep everything else",
		Long: "Stops some workloads, or all, suspends CronJobs, and waits until the pods are gone.\n" +
			"`start`, `up` and `rollback` bring the earlier replica counts back.",
		Example: "  shipit stop\n  shipit stop worker -e prod",
	})
}

func (c *cli) start() *cobra.Command {
	return c.operation(&deploy.OperateOptions{}, deploy.StartWorkloads, "started", &cobra.Command{
		Use:     "start [WORKLOAD...]",
		Short:   "Start the workloads that were stopped",
		Long:    "Gives some workloads, or all, their earlier replica counts, and waits until they run.",
		Example: "  shipit start\n  shipit start statefulset/db",
	})
}

// operation completes one of the three commands. done is the word for what it has done to a workload.
func (c *cli) operation(
	opts *deploy.OperateOptions, do func(context.Context, target.Options, deploy.OperateOptions) (*deploy.Operated, error),
	done string, cmd *cobra.Command,
) *cobra.Command {
	cmd.RunE = c.action(func(ctx context.Context, args []string) error {
		opts.Workloads, opts.Message = args, message(opts.Message)
		c.ifInterrupted = "the cluster goes on with what has been " + done + "; `" + c.opts.Command("status") + "` shows how far it is"
		result, failure := do(ctx, c.opts, *opts)
		if result == nil {
			return failure
		}
		return cmp.Or(failure, c.print(result, func(p *page) {
			if failure == nil {
				writeOperated(p, result, done)
			}
		}))
	})
	timeoutFlag(cmd, &opts.Timeout)
	c.appFlag(cmd)
	return cmd
}

func writeOperated(p *page, result *deploy.Operated, done string) {
	took := ui.Duration(time.Duration(result.Seconds * float64(time.Second)))
	var names []string
	for _, key := range result.Changed {
		names = append(names, key.String())
	}
	if len(names) == 0 {
		p.line("nothing had to be %s (%s)", done, took)
		return
	}
	p.line("%s (%s)", p.Green(ui.Text(done+" "+strings.Join(names, ", "))), took)
}

// stoppedState is "stopped" or "partly stopped" for an app that has no other problem, and otherwise "".
func stoppedState(problems []inspect.Problem, whole bool) string {
	for _, problem := range problems {
		if !problem.Stopped {
			return ""
		}
	}
	switch {
	case len(problems) == 0:
		return ""
	case whole:
		return "stopped"
	}
	return "partly stopped"
}

func isStopped(problem inspect.Problem) bool { return problem.Stopped }

// writeStopped says how to start the workloads that have no pods.
func writeStopped(p *page, problems []inspect.Problem, opts target.Options) {
	var names []string
	for _, problem := range problems {
		if problem.Stopped || problem.Detail == inspect.ScaledToZero {
			names = append(names, problem.String())
		}
	}
	if len(names) > 0 {
		p.line("`%s` starts %s", opts.Command("start"), ui.Text(strings.Join(names, ", ")))
	}
}
