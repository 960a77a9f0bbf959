package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
	"github.com/shipit-k8s/shipit/internal/ui/bytesize"
)

func (c *cli) fill() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fill",
		Short: "Give every node the images that it lacks, for all apps",
		Long: "Copies the images of each app's kept releases from the other nodes, as after adding a node.\n" +
			"It builds nothing, records no release, and needs no deploy.yaml. If there is one, it says\n" +
			"how the cluster and its nodes are reached.",
		Example: "  shipit fill\n  shipit fill --app shop -e prod\n  shipit fill -n shop -o json",
		Args:    cobra.NoArgs,
		RunE: c.action(func(ctx context.Context, _ []string) error {
			c.ifInterrupted = untouched
			apps, failure := deploy.Fill(ctx, c.opts)
			if apps == nil {
				return failure
			}
			return cmp.Or(failure, c.print(apps, func(p *page) { writeFilled(p, apps, c.opts) }))
		}),
	}
	c.onlyAppFlag(cmd)
	return cmd
}

func writeFilled(p *page, apps []deploy.Filled, opts target.Options) {
	if len(apps) == 0 {
		p.line("%s", noApps(opts))
		return
	}
	var rows [][]string
	for _, a := range apps {
		counts := map[string]int{}
		for _, image := range a.Images {
			counts[image.Node]++
		}
		var parts []string
		for _, node := range slices.Sorted(maps.Keys(counts)) {
			parts = append(parts, node+" got "+ui.Plural(counts[node], "image")+" ("+bytesize.Format(a.Bytes[node])+")")
		}
		if len(a.Errors) > 0 {
			parts = append(parts, "not repaired")
		} else if len(a.Warnings) > 0 {
			parts = append(parts, ui.Plural(len(a.Warnings), "warning"))
		}
		rows = append(rows, []string{a.App, cmp.Or(a.Environment, "-"), a.Namespace, cmp.Or(strings.Join(parts, ", "), "nothing was missing")})
	}
	p.line("%s", p.Bold("cluster "+ui.Text(apps[0].Context)))
	p.table("", []string{"APP", "ENVIRONMENT", "NAMESPACE", "RESULT"}, rows)
}
