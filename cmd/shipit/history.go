package main

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

const (
	timeLayout        = "2006-01-02 15:04"
	roomForAllColumns = 110
)

func (c *cli) history() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "history [ENV]",
		Short:   "List the releases",
		Example: "  shipit history\n  shipit history --app shop -o json",
		Args:    cobra.MaximumNArgs(1),
		RunE: c.action(func(ctx context.Context, _ []string) error {
			session, err := target.OpenRecords(ctx, c.opts)
			if err != nil {
				return err
			}
			releases, err := inspect.History(ctx, session)
			if err != nil {
				return err
			}
			return c.print(releases, func(p *page) { writeHistory(p, releases, widthOf(c.stdout)) })
		}),
	}
	c.appFlag(cmd)
	return cmd
}

// writeHistory fits each release on one line of a terminal. A width of 0 means no limit.
func writeHistory(p *page, releases []inspect.Release, width int) {
	if len(releases) == 0 {
		p.line("no releases yet")
		return
	}
	rows := [][]string{{"RELEASE", "TIME", "AUTHOR", "STATUS", "CHANGED", "CAUSE"}}
	for _, r := range releases {
		number := strconv.Itoa(r.Number)
		if r.Current {
			number += " *"
		}
		author, _, _ := strings.Cut(r.Author, " <")
		status := string(r.Status)
		if r.HooksSkipped {
			status += ", hooks skipped"
		}
		rows = append(rows, []string{number, r.Time.Local().Format(timeLayout), brief(author, 20), status, summarise(r.Changes), brief(r.Cause, 100)})
	}
	if width > 0 && width < roomForAllColumns {
		for i, row := range rows {
			rows[i] = []string{row[0], row[1], row[3], row[5]}
		}
	}
	var table page
	table.table("", rows[0], rows[1:])
	for line := range strings.Lines(table.String()) {
		line = strings.TrimSuffix(line, "\n")
		if width > 0 {
			line = brief(line, width)
		}
		p.line("%s", line)
	}
}

// summarise names the workloads that changed, and counts the rest.
func summarise(changes []release.Change) string {
	var parts []string
	for _, change := range changes {
		if change.Awaited() && len(parts) < 3 {
			parts = append(parts, change.Name)
		}
	}
	switch others := len(changes) - len(parts); {
	case len(changes) == 0:
		return "-"
	case len(parts) == 0:
		return ui.Plural(others, "object")
	case others > 0:
		return strings.Join(parts, ", ") + " +" + strconv.Itoa(others)
	}
	return strings.Join(parts, ", ")
}
