package main

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

const (
	timeLayout        = "2006-01-02 15:04"
	roomForAllColumns = 130
	longestCause      = 200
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
			return c.print(releases, func(p *page) {
				if len(releases) == 0 {
					p.line("no releases yet%s", ui.Lines(session.ElsewhereHint(ctx)))
					return
				}
				writeHistory(p, releases, widthOf(c.stdout))
			})
		}),
	}
	c.appFlag(cmd)
	return cmd
}

// writeHistory gives each release a line. Where that is too long for the terminal, the cause gets lines of its own. A
// width of 0 means no limit.
func writeHistory(p *page, releases []inspect.Release, width int) {
	rows := [][]string{{"RELEASE", "TIME", "AUTHOR", "STATUS", "KEPT", "DIRTY", "CHANGED", "CAUSE"}}
	for _, r := range releases {
		number, kept := strconv.Itoa(r.Number), "-"
		if r.Current {
			number += " *"
		}
		if r.Kept {
			kept = "kept"
		}
		author, _, _ := strings.Cut(r.Author, " <")
		rows = append(rows, []string{
			number, r.Time.Local().Format(timeLayout), brief(author, 20), outcomeOf(r), kept, dirtyID(r),
			summarise(r.Changes), brief(r.Cause, longestCause),
		})
	}
	var hidden []string
	if width > 0 && width < roomForAllColumns {
		hidden = append(hidden, "AUTHOR", "CHANGED")
	}
	if !slices.ContainsFunc(releases, func(r inspect.Release) bool { return r.Dirty }) {
		hidden = append(hidden, "DIRTY")
	}
	for _, name := range hidden {
		column := slices.Index(rows[0], name)
		for i := range rows {
			rows[i] = slices.Delete(rows[i], column, column+1)
		}
	}
	var table page
	table.table("", rows[0], rows[1:])
	for i, line := range strings.Split(strings.TrimSuffix(table.String(), "\n"), "\n") {
		if width == 0 || ansi.StringWidth(line) <= width {
			p.line("%s", line)
			continue
		}
		cause := rows[i][len(rows[i])-1]
		p.line("%s", brief(strings.TrimRight(strings.TrimSuffix(line, cause), " "), width))
		if i == 0 {
			continue
		}
		const indent = "    "
		for _, part := range ui.Wrap(cause, max(1, width-len(indent))) {
			p.line("%s", ansi.Truncate(indent+part, width, "…"))
		}
	}
}

// outcomeOf is a release's status, with what --atomic and --skip-hooks had to do with it.
func outcomeOf(r inspect.Release) string {
	status := string(r.Status)
	if r.UndoneBy > 0 {
		status += ", undone"
	}
	if r.Automatic {
		status += ", automatic"
	}
	if r.HooksSkipped {
		status += ", hooks skipped"
	}
	return status
}

// dirtyID tells apart the releases of one commit that had uncommitted changes: by the snapshot, or else by an image.
func dirtyID(r inspect.Release) string {
	if !r.Dirty {
		return "-"
	}
	if r.Snapshot != "" {
		return release.Origin{Commit: r.Snapshot}.Short()
	}
	for _, image := range r.Images {
		if _, id, dirty := strings.Cut(image.Tag, "-dirty-"); dirty {
			return id
		}
	}
	return "yes"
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
