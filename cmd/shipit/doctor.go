package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func (c *cli) doctor() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor [ENV]",
		Short: "Check the cluster, the builder and each node",
		Long: "Checks all that up needs, and says how to fix each failure. It builds nothing,\n" +
			"runs no hook, and leaves nothing in the cluster.",
		Example: "  shipit doctor\n  shipit doctor dev -o json",
		Args:    cobra.MaximumNArgs(1),
		RunE: c.action(func(ctx context.Context, _ []string) error {
			node := ""
			checkup, err := inspect.Doctor(ctx, c.opts, func(f inspect.Finding) {
				if c.output == "json" {
					return
				}
				_ = c.print(nil, func(p *page) { // if the output is broken, the last write reports it
					if f.Node != node {
						p.line("\n%s", p.Bold(ui.Text(f.Node)))
					}
					node = f.Node
					writeFinding(p, f, widthOf(c.stdout))
				})
			})
			if err != nil {
				return err
			}
			switch err := c.print(checkup, func(p *page) { writeVerdict(p, checkup) }); {
			case err != nil || checkup.OK:
				return err
			case checkup.Invalid:
				return exitStatus(exitUsage)
			}
			return exitStatus(exitFailed)
		}),
	}
}

func writeFinding(p *page, f inspect.Finding, width int) {
	style := map[inspect.Verdict]func(string) string{inspect.Passed: p.Green, inspect.Warned: p.Yellow, inspect.Failed: p.Red, inspect.Skipped: p.Dim}[f.Status]
	if f.Check == inspect.ConnectionCheck {
		f.Check = "connection"
	}
	label := fmt.Sprintf("%-8s %-12s ", f.Status, f.Check)
	p.line("%s", strings.Replace(hanging(label, ui.Lines(f.Detail), width), string(f.Status), style(string(f.Status)), 1))
	if f.Fix != "" {
		p.line("%s", hanging(fmt.Sprintf("%*s", len(label), "fix: "), ui.Lines(f.Fix), width))
	}
}

func writeVerdict(p *page, checkup *inspect.Checkup) {
	count := map[inspect.Verdict]int{}
	for _, f := range checkup.Findings {
		count[f.Status]++
	}
	warnings := ""
	if count[inspect.Warned] > 0 {
		warnings = ", with " + ui.Plural(count[inspect.Warned], "warning")
	}
	if checkup.OK {
		p.line("\n%s%s", p.Green("ready for `shipit up`"), warnings)
	} else {
		p.line("\n%s%s", p.Red(ui.Plural(count[inspect.Failed], "check")+" failed"), warnings)
	}
}
