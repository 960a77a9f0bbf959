package project

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/shipit-k8s/shipit/internal/cluster/chartstore"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/render"
	"github.com/shipit-k8s/shipit/internal/render/chart"
	"github.com/shipit-k8s/shipit/internal/secrets"
)

// Target is where the manifests are to go. Only charts depend on it.
type Target struct {
	// Cluster is nil for a render that asks no cluster.
	Cluster *kube.Cluster
	// Namespace is the one of -n, and DefaultNamespace that of the context.
	Namespace, DefaultNamespace string
	// Secrets decrypts the encrypted files.
	Secrets secrets.Reader
	// Shell runs the commands of `vars`. It is nil for a caller that can do without their values.
	Shell secrets.Shell
	// SkipCharts leaves out `charts`, for a caller that only wants to know of the overlays.
	SkipCharts bool
	// Quick is for a caller that shows and deploys no generated value.
	Quick bool
	// Pending returns a Secret of `secrets:` as a deploy would write it, for charts that look it up.
	Pending func(ctx context.Context, namespace, name string) (*manifest.Object, error)
}

// LoadManifests renders the overlays and charts.
func (p *Project) LoadManifests(ctx context.Context, target Target) (*render.Manifests, error) {
	manifests, _, err := p.loadManifests(ctx, p.Config, target)
	return manifests, err
}

// loadManifests also returns what the charts have stored in the cluster. That is nil if no chart asked for it.
func (p *Project) loadManifests(ctx context.Context, c *config.Config, target Target) (*render.Manifests, *chartstore.Stored, error) {
	opts := render.Options{
		Top: cmp.Or(p.Repo.Root(), c.Dir), CacheDir: p.cacheDir, Skip: p.Owns, Secrets: target.Secrets, Pending: target.Pending,
		Namespace: target.Namespace, DefaultNamespace: target.DefaultNamespace, Shell: target.Shell,
		SkipCharts: target.SkipCharts, Quick: target.Quick || target.SkipCharts,
	}
	var stored *chartstore.Stored
	if target.Cluster != nil {
		opts.Cluster, opts.OpenAPI = chart.Connect(target.Cluster), target.Cluster.OpenAPI
		opts.Earlier = func(ctx context.Context, namespace string) (earlier render.Earlier, err error) {
			owner := manifest.Owner{App: c.Name, Environment: c.Environment, Namespace: namespace}
			earlier, stored, err = readEarlier(ctx, chartstore.Store{Client: target.Cluster.Core, Owner: owner, IsDefault: c.IsDefault}, target.Cluster)
			return earlier, err
		}
	}
	manifests, err := render.Load(ctx, c, opts)
	return manifests, stored, err
}

func readEarlier(ctx context.Context, store chartstore.Store, cluster *kube.Cluster) (render.Earlier, *chartstore.Stored, error) {
	var history release.History
	var group errgroup.Group
	group.Go(func() (err error) {
		history, err = release.NewStore(cluster.Core, store.Owner).History(ctx)
		return err
	})
	stored, err := store.Read(ctx)
	if err = cmp.Or(group.Wait(), err); err != nil {
		return render.Earlier{}, nil, err
	}
	earlier := render.Earlier{States: stored.States, Memory: stored.Memory, Deployed: map[manifest.Key]bool{}}
	if stored.Damaged != nil {
		earlier.Damaged = &stored.Damaged.Secret
	}
	if healthy := history.HealthyBefore(history.Next()); healthy != nil {
		for _, entry := range healthy.Objects {
			earlier.Deployed[entry.Key] = true
		}
		for _, hook := range healthy.Hooks {
			earlier.Deployed[hook.Key] = true
		}
	}
	return earlier, &stored, nil
}
