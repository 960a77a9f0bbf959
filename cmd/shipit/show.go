package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func (c *cli) show() *cobra.Command {
	var patch bool
	cmd := &cobra.Command{
		Use:     "show N",
		Short:   "Describe one release",
		Example: "  shipit show 12\n  shipit show 12 --patch | git apply   # on a checkout of its commit",
		Args:    cobra.ExactArgs(1),
		RunE: c.action(func(ctx context.Context, args []string) error {
			number, err := releaseNumber(args[0])
			if err != nil {
				return err
			}
			session, err := target.OpenRecords(ctx, c.opts)
			if err != nil {
				return err
			}
			r, err := inspect.FindRelease(ctx, session, number)
			if err != nil {
				return err
			}
			if patch {
				return c.printPatch(ctx, session, r)
			}
			return c.print(r, func(p *page) { writeRelease(p, r, c.opts) })
		}),
	}
	cmd.Flags().BoolVar(&patch, "patch", false, "print the uncommitted changes that it was built from")
	c.appFlag(cmd)
	return cmd
}

func (c *cli) printPatch(ctx context.Context, session *target.Session, r inspect.Release) error {
	patch, err := inspect.Patch(ctx, session, r)
	if err != nil {
		return err
	}
	if !r.Dirty {
		c.say(fmt.Sprintf("release %d is commit %s, with no uncommitted changes", r.Number, ui.Text(r.Short())))
	}
	withPatch := struct {
		inspect.Release
		Patch string `json:"patch"`
	}{r, string(patch)}
	return c.print(withPatch, func(p *page) {
		// Control characters are escaped only for a terminal, since git apply needs every byte.
		if file, ok := c.stdout.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
			patch = []byte(ui.Lines(string(patch)))
		}
		p.Write(patch)
	})
}

func writeRelease(p *page, r inspect.Release, opts target.Options) {
	notes := []string{string(r.Status)}
	if r.Current {
		notes = append(notes, "current")
	} else if !r.Kept {
		notes = append(notes, "cannot be rolled back to")
	}
	p.line("%s   %s", p.Bold(fmt.Sprintf("release %d", r.Number)), ui.Text(strings.Join(notes, ", ")))
	commit := commitLabel(r.Short(), r.Dirty)
	if r.Branch != "" {
		commit += " on " + r.Branch
	}
	rows := [][]string{{"cause", r.Cause}, {"commit", commit}, {"author", r.Author}, {"time", r.Time.Local().Format(timeLayout + ":05 MST")}}
	if from := r.Promoted; from != nil {
		source := fmt.Sprintf("release %d of %s", from.Release, from.Environment)
		if from.Context != "" {
			source += " on cluster " + from.Context
		}
		rows = append(rows, []string{"promoted", source + ", commit " + commitLabel(from.Short(), from.Dirty)})
	}
	if len(r.Only) > 0 {
		rows = append(rows, []string{"only", fmt.Sprintf("%s; the rest is as in release %d", strings.Join(r.Only, ", "), r.Base)})
	}
	if r.HooksSkipped {
		rows = append(rows, []string{"hooks", "skipped"})
	}
	if r.Snapshot != "" {
		rows = append(rows, []string{"snapshot", "on " + r.Host + ": " + opts.Command(fmt.Sprintf("show %d --patch", r.Number))})
	}
	if r.Error != "" {
		rows = append(rows, []string{"error", r.Error})
	}
	p.table("  ", nil, rows)
	if len(r.Images) > 0 {
		p.line("\nimages")
		p.table("  ", nil, imageRows(r.Images))
	}
	if len(r.Changes) > 0 {
		rows = nil
		for _, change := range r.Changes {
			rows = append(rows, changeRow(change))
		}
		p.line("\nchanges")
		p.table("  ", nil, rows)
	}
}
