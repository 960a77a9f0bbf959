package main

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/ui"
	"github.com/shipit-k8s/shipit/internal/ui/bytesize"
)

func (c *cli) diff() *cobra.Command {
	var opts deploy.UpOptions
	var exitCode bool
	cmd := &cobra.Command{
		Use:     "diff [ENV]",
		Short:   "Build, and show what up would do",
		Example: "  shipit diff\n  shipit diff --exit-code >/dev/null || echo 'not deployed yet'",
		Args:    cobra.MaximumNArgs(1),
		RunE: c.action(func(ctx context.Context, _ []string) error {
			opts.Message = message(opts.Message)
			preview, err := deploy.Diff(ctx, c.opts, opts)
			if err != nil {
				return err
			}
			if err := c.printPreview("up", preview); err != nil || !exitCode || !preview.Changed {
				return err
			}
			return exitStatus(exitChanges)
		}),
	}
	messageFlag(cmd, &opts.Message)
	rebuildFlag(cmd, &opts.Rebuild)
	c.fromFlag(cmd, &opts.From)
	c.onlyFlag(cmd, &opts.Only)
	cmd.Flags().BoolVar(&exitCode, "exit-code", false, "exit with 3 when something would change")
	return cmd
}

func (c *cli) printPreview(command string, preview *deploy.Preview) error {
	c.console().Close()
	var rows [][]string
	for _, change := range preview.Changes {
		rows = append(rows, changeRow(change.Change))
		if c.output != "json" {
			if err := ui.Diff(c.stdout, change.String(), change.Before, change.After); err != nil {
				return err
			}
		}
	}
	return c.print(preview, func(p *page) {
		if effects := preview.NotUndone; effects != nil && !effects.None() {
			title := "it would not undo:"
			if len(preview.Restored) > 0 {
				title = "it would restore the data, and undo no other effect of these:"
			}
			defer p.line("%s%s", p.Yellow(title), deploy.DescribeEffects(*effects))
		}
		writeKept(p, preview.Kept)
		if !preview.Changed {
			p.line("nothing would change")
			return
		}
		if len(rows) > 0 {
			p.line("")
		}
		if preview.Release > 0 {
			p.line("%s   %s", p.Bold(command+" would make release "+strconv.Itoa(preview.Release)), ui.Text(preview.Cause))
		} else if len(rows) > 0 {
			p.line("%s", p.Bold(command+" would finish pruning, with no new release"))
		} else {
			p.line("%s", p.Bold(command+" would only bring the nodes their missing images"))
		}
		for _, hook := range preview.Hooks {
			rows = append(rows, []string{hook.Phase + " hook", "runs", hook.Command})
		}
		for _, node := range slices.Sorted(maps.Keys(preview.Bytes)) {
			rows = append(rows, []string{node, "gets " + bytesize.Format(preview.Bytes[node]), ""})
		}
		p.table("  ", nil, rows)
		if len(preview.Steps) > 0 {
			p.line("%s", p.Bold("its steps"))
		}
		for i, step := range preview.Steps {
			p.line("  %d. %s", i+1, ui.Text(step))
		}
	})
}

func changeRow(change release.Change) []string {
	row := []string{change.String(), change.Action, ""}
	if len(change.Rolls) > 0 {
		row[2] = "rolls: " + strings.Join(change.Rolls, ", ")
	}
	return row
}
