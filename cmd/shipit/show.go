package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func (c *cli) show() *cobra.Command {
	var patch bool
	var against string
	cmd := &cobra.Command{
		Use:     "show [N]",
		Short:   "Describe a release, by default the current one",
		Example: "  shipit show\n  shipit show 12 --against 9\n  shipit show 12 --patch | git apply   # on a checkout of its commit",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.RunE = c.action(func(ctx context.Context, args []string) (err error) {
		var number, other int
		if len(args) == 1 {
			number, err = releaseNumber(args[0])
		}
		if err == nil && cmd.Flags().Changed("against") {
			other, err = releaseNumber(against)
		}
		if err != nil {
			return err
		}
		if patch && other > 0 {
			return target.Usage(errors.New("--patch compares with a commit, and --against with a release: give one"))
		}
		session, err := target.OpenRecords(ctx, c.opts)
		if err != nil {
			return err
		}
		r, err := inspect.Show(ctx, session, number, other)
		switch {
		case err != nil:
			return err
		case patch:
			return c.printPatch(ctx, session, r)
		case r.Against != nil:
			return c.printComparison(r)
		}
		return c.print(r, func(p *page) { writeRelease(p, r, c.opts) })
	})
	cmd.Flags().StringVar(&against, "against", "", "show what differs from release `M`")
	cmd.Flags().BoolVar(&patch, "patch", false, "print the uncommitted changes that it was built from")
	c.appFlag(cmd)
	return cmd
}

func (c *cli) printPatch(ctx context.Context, session *target.Session, r inspect.Shown) error {
	patch, err := inspect.Patch(ctx, session, r.Release)
	if err != nil {
		return err
	}
	if !r.Dirty {
		c.say(fmt.Sprintf("release %d is commit %s, with no uncommitted changes", r.Number, ui.Text(r.Short())))
	}
	withPatch := struct {
		inspect.Shown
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

func writeRelease(p *page, r inspect.Shown, opts target.Options) {
	notes := []string{string(r.Status)}
	if r.UndoneBy > 0 {
		notes = append(notes, fmt.Sprint("undone by release ", r.UndoneBy))
	}
	if r.Automatic {
		notes = append(notes, "an automatic rollback")
	}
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
	if r.CIRun != "" {
		rows = append(rows, []string{"CI run", r.CIRun})
	}
	if r.Error != "" {
		rows = append(rows, []string{"error", r.Error})
	}
	p.table("  ", nil, rows)
	writeDiagnosis(p, r.Release)
	writeEffects(p, r.Release)
	writeBackups(p, r.Backups)
	if len(r.Images) > 0 {
		p.line("\nimages")
		p.table("  ", nil, imageRows(r.Images))
	}
	writeImageChanges(p, r)
	if len(r.Changes) > 0 {
		rows = nil
		for _, change := range r.Changes {
			rows = append(rows, changeRow(change))
		}
		p.line("\nchanges")
		p.table("  ", nil, rows)
	}
}

// writeEffects lists what the release did that a rollback would not undo.
func writeEffects(p *page, r inspect.Release) {
	var hooks, keys [][]string
	for _, h := range r.Hooks {
		hooks = append(hooks, []string{h.Phase, string(h.Outcome), h.Name})
	}
	for _, key := range r.SecretKeys {
		keys = append(keys, []string{"secret/" + key.Secret, key.Key})
	}
	p.section("hooks that ran", hooks)
	p.section("changed secrets", keys)
}

func writeImageChanges(p *page, r inspect.Shown) {
	var rows [][]string
	for _, c := range r.ImageChanges {
		change := cmp.Or(c.Before, "(none)") + " → " + cmp.Or(c.After, "(none)")
		if r.ComparedWith == 0 { // what ran before the first release is not recorded
			change = c.After
		}
		rows = append(rows, []string{c.String(), c.Container, change})
	}
	title := "the containers' images"
	if r.ComparedWith > 0 {
		title = fmt.Sprint("changed images, against release ", r.ComparedWith)
	}
	p.section(title, rows)
}

// printComparison is `show --against`.
func (c *cli) printComparison(r inspect.Shown) error {
	other := r.Against
	err := c.print(r, func(p *page) {
		p.line("%s", p.Bold(fmt.Sprintf("release %d against release %d", r.Number, other.Release.Number)))
		var rows [][]string
		for _, side := range []inspect.Release{other.Release, r.Release} {
			when := side.Time.Local().Format(timeLayout)
			rows = append(rows, []string{fmt.Sprint("release ", side.Number), when, outcomeOf(side), brief(side.Cause, longestCause)})
		}
		p.table("  ", nil, rows)
		writeImageChanges(p, r)
		if !other.None() {
			older := min(r.Number, other.Release.Number)
			p.line("\nhooks and secrets after release %d%s", older, deploy.DescribeEffects(other.Effects))
		}
		p.line("")
		for _, unknown := range other.Unknown {
			p.line("%s %s", p.Yellow("not compared:"), unknown)
		}
		if len(other.Objects)+len(other.Unknown) == 0 {
			p.line("their manifests are the same")
		}
	})
	if err != nil || c.output == "json" {
		return err
	}
	for _, o := range other.Objects {
		label := func(number int) string { return fmt.Sprintf("%s (release %d)", o.Key, number) }
		if err := ui.LabelledDiff(c.stdout, label(other.Release.Number), label(r.Number), o.Before, o.After); err != nil {
			return err
		}
	}
	return nil
}
