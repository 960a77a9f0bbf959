package main

import (
	"context"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
)

func (c *cli) render() *cobra.Command {
	var showSecrets bool
	cmd := &cobra.Command{
		Use:     "render [ENV]",
		Short:   "Preview the manifests, with no cluster and no builder",
		Long:    "Prints the manifests with provisional tags: the real ones depend on what is built and what runs.",
		Example: "  shipit render dev | less",
		Args:    cobra.MaximumNArgs(1),
		RunE: c.action(func(ctx context.Context, _ []string) error {
			a, err := target.Open(ctx, c.opts)
			if err != nil {
				return err
			}
			objects, err := inspect.Render(ctx, a, showSecrets)
			if err != nil {
				return err
			}
			list := struct {
				APIVersion string             `json:"apiVersion"`
				Kind       string             `json:"kind"`
				Items      []*manifest.Object `json:"items"`
			}{"v1", "List", append([]*manifest.Object{}, objects...)}
			return c.print(list, func(p *page) {
				for i, object := range objects {
					if i > 0 {
						p.line("---")
					}
					if hook := plan.DescribeHook(object); hook != "" {
						p.line("# %s", hook)
					}
					text, _ := yaml.Marshal(object.Object) // the object was decoded from YAML, so it can be encoded
					p.Write(text)
				}
			})
		}),
	}
	cmd.Flags().BoolVar(&showSecrets, "show-secrets", false, "print the values of Secrets")
	return cmd
}
