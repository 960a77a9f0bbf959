package target

import (
	"context"
	"errors"

	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/project/chart"
	"github.com/shipit-k8s/shipit/internal/secrets"
)

// ReadTree renders the manifests for the app's cluster.
func (a *App) ReadTree(ctx context.Context) (*project.Tree, error) {
	target := a.OfflineTarget()
	target.Cluster, _ = a.Cluster() // with none, the command says so itself
	return a.Project.Read(ctx, target)
}

// ReadTreeOffline is for a command that can do without the cluster. It asks that only for a chart that does not render otherwise.
func (a *App) ReadTreeOffline(ctx context.Context) (*project.Tree, error) {
	tree, err := a.Project.Read(ctx, a.OfflineTarget())
	if _, ofChart := errors.AsType[*chart.Error](err); ofChart {
		if online, onlineErr := a.ReadTree(ctx); onlineErr == nil {
			return online, nil
		}
	}
	return tree, err
}

// OfflineTarget has the namespaces of the flags and the kubeconfig, and no cluster.
func (a *App) OfflineTarget() project.Target {
	target := project.Target{Namespace: a.Options.Namespace, Secrets: a.Secrets.Reader}
	if cluster, err := a.Cluster(); err == nil {
		target.DefaultNamespace = cluster.Namespace
	}
	return target
}

// loadOverlays leaves out `charts`, which take long and do not decide the namespace.
func (a *App) loadOverlays(ctx context.Context, reader secrets.Reader) (project.Manifests, error) {
	target := a.OfflineTarget()
	target.SkipCharts, target.Secrets = true, reader
	return a.Project.LoadManifests(ctx, target)
}
