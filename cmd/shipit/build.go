package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/target"
)

func (c *cli) build() *cobra.Command {
	var rebuild bool
	cmd := &cobra.Command{
		Use:     "build [ENV]",
		Short:   "Build the images, and nothing more",
		Long:    "Builds into the local store, for the nodes' platforms if the cluster answers, else for the builder's own.",
		Example: "  shipit build -v",
		Args:    cobra.MaximumNArgs(1),
		RunE: c.action(func(ctx context.Context, _ []string) error {
			built, err := deploy.Build(ctx, c.opts, rebuild)
			if err != nil {
				return err
			}
			return c.print(built, func(p *page) { p.table("", nil, imageRows(built.Images)) })
		}),
	}
	rebuildFlag(cmd, &rebuild)
	return cmd
}

func imageRows(images []target.Image) (rows [][]string) {
	for _, image := range images {
		rows = append(rows, []string{config.ImageKey(image.Name) + ":" + image.Tag, strings.Join(image.Platforms, ", "), brief(image.Digest.String(), 20)})
	}
	return rows
}
