package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/cluster/logs"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// followTail is how many earlier lines -f begins with, unless --tail or --since is given.
const followTail = 10

func (c *cli) logs() *cobra.Command {
	var opts logs.Options
	var since string
	cmd := &cobra.Command{
		Use:   "logs [WORKLOAD...]",
		Short: "Print the logs of the app's pods",
		Long: "Prints the logs of all the app's pods, or of some workloads', in order of time.\n" +
			"Each line begins with its pod's name. The values of Secrets are masked.",
		Example: "  shipit logs --since 10m\n  shipit logs -f api web\n  shipit logs api --previous\n  shipit logs -e dev statefulset/db --tail 50",
	}
	cmd.RunE = c.action(func(ctx context.Context, args []string) (err error) {
		if opts.Since, err = parseSince(since); err != nil {
			return target.Usage(err)
		}
		if opts.Tail < -1 {
			return target.Usage(errors.New("--tail takes a number of lines, or -1 for all"))
		}
		if opts.Follow && opts.Previous {
			return target.Usage(errors.New("--previous prints logs that have ended, so it cannot go with --follow"))
		}
		if opts.Follow && since == "" && !cmd.Flags().Changed("tail") {
			opts.Tail = followTail
		}
		session, err := target.OpenRecords(ctx, c.opts)
		if err != nil {
			return err
		}
		ctx, stop := context.WithCancelCause(ctx)
		defer stop(nil)
		colors := ui.Colors(c.stdout)
		err = inspect.Logs(ctx, session, args, opts, func(source, text string) {
			if err := c.printLogLine(colors, source, text); err != nil {
				stop(err)
			}
		})
		if cause := context.Cause(ctx); cause != nil {
			return cause
		}
		return err
	})
	flags := cmd.Flags()
	flags.StringVar(&c.opts.File, "file", "", fileUsage) // hides the shared flag, and so frees its -f
	flags.BoolVarP(&opts.Follow, "follow", "f", false, "go on with new lines, across rollouts and restarts")
	flags.BoolVarP(&opts.Previous, "previous", "p", false, "the logs of containers that ended and were restarted")
	flags.Int64Var(&opts.Tail, "tail", -1, "begin with the last `N` lines of each container; -1 is all, and -f begins with 10")
	flags.StringVar(&since, "since", "", "only lines newer than this `TIME`: 10m, or 2026-01-31T12:00:00Z")
	c.appFlag(cmd)
	return cmd
}

func parseSince(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if age, err := time.ParseDuration(text); err == nil && age > 0 {
		return time.Now().Add(-age), nil
	}
	if moment, err := time.Parse(time.RFC3339, text); err == nil {
		return moment, nil
	}
	return time.Time{}, fmt.Errorf("--since cannot be %q\n  give an age such as 90s, 10m or 48h, or a time such as 2026-01-31T12:00:00Z", text)
}

func (c *cli) printLogLine(colors ui.Palette, source, text string) error {
	if c.output != "json" {
		_, err := fmt.Fprintln(c.stdout, colors.Cyan(ui.Text(source)+" |"), c.console().Foreign(text))
		return err
	}
	return c.printJSONLine(struct {
		Source string `json:"source"`
		Text   string `json:"text"`
	}{source, c.console().Masked(text)})
}

// printJSONLine is for results that come as a stream.
func (c *cli) printJSONLine(result any) error {
	var indented, line bytes.Buffer
	if err := ui.JSON(&indented, result); err != nil {
		return err
	}
	if err := json.Compact(&line, indented.Bytes()); err != nil {
		return err
	}
	_, err := fmt.Fprintln(c.stdout, line.String())
	return err
}
