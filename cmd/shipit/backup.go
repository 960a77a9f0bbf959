package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
	"github.com/shipit-k8s/shipit/internal/ui/bytesize"
)

func (c *cli) backup() *cobra.Command {
	var list bool
	cmd := &cobra.Command{
		Use:   "backup [NAME...]",
		Short: "Take the backups now, or list them",
		Long: "Runs the dump of each backup in deploy.yaml, or of those named, and stores it in\n" +
			"a file on this machine. shipit never removes a backup that was taken this way.",
		Example: "  shipit backup\n  shipit backup db -e prod\n  shipit backup --list",
	}
	cmd.RunE = c.action(func(ctx context.Context, names []string) error {
		if list {
			return c.listBackups(ctx, names)
		}
		c.ifInterrupted = "the backup that was being taken has left no file"
		taken, failure := deploy.Backup(ctx, c.opts, names)
		if len(taken) == 0 {
			return failure
		}
		return cmp.Or(failure, c.print(taken, func(p *page) {
			for _, b := range taken {
				p.line("%s", ui.Text(b.Path))
			}
		}))
	})
	cmd.Flags().BoolVar(&list, "list", false, "list the backups, with their release, size and place")
	c.appFlag(cmd)
	return cmd
}

func (c *cli) listBackups(ctx context.Context, names []string) error {
	session, err := target.OpenRecords(ctx, c.opts)
	if err != nil {
		return err
	}
	backups, err := inspect.Backups(ctx, session)
	if err != nil {
		return err
	}
	backups = slices.DeleteFunc(backups, func(b inspect.Backup) bool { return len(names) > 0 && !slices.Contains(names, b.Name) })
	return c.print(backups, func(p *page) {
		if len(backups) == 0 {
			p.line("%s has no such backups", ui.Text(session.Owner.String()))
			return
		}
		var rows [][]string
		for _, b := range backups {
			rows = append(rows, []string{b.Name, b.Time.Local().Format(timeLayout), occasion(b.Backup),
				bytesize.Format(b.Size), placeOf(b)})
		}
		p.tableOfPaths("", []string{"NAME", "TIME", "TAKEN", "SIZE"}, rows)
	})
}

// occasion says why a backup was taken, and at which release.
func occasion(b release.Backup) string {
	text := fmt.Sprintf("by hand, at release %d", b.After)
	switch {
	case b.Release > 0:
		text = fmt.Sprintf("ahead of release %d", b.Release)
	case b.Reason == release.BeforeRestore:
		text = fmt.Sprintf("before a restore, at release %d", b.After)
	case b.Reason == release.BeforeDown:
		text = fmt.Sprintf("before down, at release %d", b.After)
	}
	if b.HalfRestored {
		text += ", of partly restored data"
	}
	return text
}

func placeOf(b inspect.Backup) string {
	switch host, _ := os.Hostname(); {
	case b.Here:
		return b.Path
	case b.Host == host:
		return b.Path + " (missing on " + host + ")"
	}
	return b.Host + ":" + b.Path
}

func backupNames(ctx context.Context, opts target.Options) (names []string) {
	if a, err := target.OpenWithoutBuild(ctx, opts); err == nil {
		for _, b := range a.Config.Backups {
			names = append(names, b.Name)
		}
	}
	return names
}

// tableOfPaths gives the last column a line of its own in each row, since a path leaves no room for the others.
func (p *page) tableOfPaths(indent string, header []string, rows [][]string) {
	var short [][]string
	for _, row := range rows {
		short = append(short, row[:len(row)-1])
	}
	var table page
	table.table(indent, header, short)
	lines := slices.Collect(strings.Lines(table.String()))
	headings := len(lines) - len(rows)
	for i, line := range lines {
		p.WriteString(line)
		if i >= headings {
			row := rows[i-headings]
			p.line("%s  %s", indent, ui.Text(row[len(row)-1]))
		}
	}
}

// writeBackups is a part of `show`.
func writeBackups(p *page, backups []release.Backup) {
	var rows [][]string
	for _, b := range backups {
		rows = append(rows, []string{b.Name, occasion(b), bytesize.Format(b.Size), b.Host + ":" + b.Path})
	}
	if len(rows) > 0 {
		p.line("\nbackups")
		p.tableOfPaths("  ", nil, rows)
	}
}
