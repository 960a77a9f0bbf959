package project

import (
	"context"

	"github.com/shipit-k8s/shipit/internal/render"
)

// OpenForCluster is WithoutFile, with what a deploy.yaml says about reaching a cluster and its nodes.
// That holds for every app there.
func OpenForCluster(ctx context.Context, opts Options) (*Project, error) {
	from, partial, err := open(ctx, opts)
	if err != nil {
		return nil, err
	}
	// The top level of a file with environments need not be a whole app.
	if c := from.Config; partial.Fault != nil && (c.Environment != "" || c.HasSources()) {
		return nil, partial.Fault
	}
	needed := []string{"ssh", "via", "nodes"}
	if !opts.HasKubeContext {
		needed = append(needed, "kubeContext", "server")
	}
	if err := partial.Require(needed...); err != nil {
		return nil, err
	}
	p, err := WithoutFile(ctx, "", "")
	to, c := p.Config, from.Config
	to.KubeContext, to.SSH, to.Via, to.Nodes, to.HelperImage = c.KubeContext, c.SSH, c.Via, c.Nodes, c.HelperImage
	to.Namespace = c.Namespace
	if to.Namespace == "" {
		to.Namespace = render.StatedNamespace(c)
	}
	return p, err
}
