package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/project"
)

// OpenDeployed opens every app that has records in the cluster, or those of --app and -n, sorted by
// name. A deploy.yaml, if there is one, only says how the cluster and its nodes are reached, and -e
// which of its environments says so. With --app, or with no file, -e also limits the apps.
func OpenDeployed(ctx context.Context, opts Options) ([]*Session, error) {
	p, hasFile, err := clusterSettings(ctx, opts)
	if err != nil {
		return nil, err
	}
	all := New(opts, p)
	owners, err := all.visibleOwners(ctx)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(owners, func(a, b manifest.Owner) int {
		return cmp.Or(cmp.Compare(a.App, b.App), cmp.Compare(a.Environment, b.Environment), cmp.Compare(a.Namespace, b.Namespace))
	})
	byEnvironment := opts.Environment != "" && (opts.App != "" || !hasFile)
	var sessions []*Session
	for _, owner := range owners {
		if opts.App != "" && owner.App != opts.App || byEnvironment && owner.Environment != opts.Environment {
			continue
		}
		s, err := all.as(owner).sessionOf(owner)
		if err != nil {
			return nil, err
		}
		sessions = append(sessions, s)
	}
	if len(sessions) == 0 && (opts.App != "" || byEnvironment) {
		return nil, all.noSuchApp(owners)
	}
	return sessions, nil
}

func clusterSettings(ctx context.Context, opts Options) (_ *project.Project, hasFile bool, _ error) {
	path, err := opts.Path()
	if opts.File == "" && errors.Is(err, config.ErrNotFound) {
		p, err := project.WithoutFile(ctx, "", "")
		return p, false, err
	}
	if err != nil {
		return nil, false, err
	}
	selected := project.Options{Path: path, Environment: opts.Environment, CacheDir: opts.CacheDir, HasKubeContext: opts.Context != ""}
	if file, err := config.Load(path); err == nil && opts.App != "" && !slices.Contains(file.Environments(), opts.Environment) {
		selected.Environment = "" // it is another app's
	}
	p, err := project.OpenForCluster(ctx, selected)
	return p, true, err
}

// visibleOwners falls back on one namespace for a user who may not look in all, and says so.
func (a *App) visibleOwners(ctx context.Context) ([]manifest.Owner, error) {
	cluster, err := a.Cluster()
	if err != nil {
		return nil, err
	}
	owners, err := release.Owners(ctx, cluster.Core, a.Options.Namespace, "")
	if !apierrors.IsForbidden(err) || a.Options.Namespace != "" {
		return owners, err
	}
	const forbidden = "you may not list secrets across namespaces, and the releases are kept in those"
	namespace := a.Namespace(nil)
	owners, err = release.Owners(ctx, cluster.Core, namespace, "")
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("%s; nor may you in namespace %s\n  name your namespace with -n", forbidden, namespace)
	}
	a.Console.Warn(fmt.Sprintf("%s: this covers only namespace %s\n  name another with -n", forbidden, namespace))
	return owners, err
}

// as is one deployed app, reached with the settings and the connection of this one.
func (a *App) as(owner manifest.Owner) *App {
	b := a.clone()
	b.Config.Name, b.Config.Environment, b.Config.Namespace = owner.App, owner.Environment, owner.Namespace
	b.Config.Formerly = ""
	b.Options.File, b.Options.App, b.Options.Environment, b.Options.Namespace = "", owner.App, owner.Environment, owner.Namespace
	b.Options.Context = a.Options.contextFor(a.Config)
	return b
}

func (a *App) noSuchApp(owners []manifest.Owner) error {
	cluster, _ := a.Cluster() // it has answered
	text := fmt.Sprintf("context %s has no release of %s", cluster.Context, cmp.Or(a.Options.App, "any app"))
	if a.Options.Environment != "" {
		text += " in the environment " + a.Options.Environment
	}
	if a.Options.Namespace != "" {
		text += " in namespace " + a.Options.Namespace
	}
	if len(owners) > 0 {
		text += "\n  it has:\n  " + strings.Join(flagsOf(owners), "\n  ")
	}
	return Usage(errors.New(text))
}

// DeployedApps names the apps that have records, for completion.
func DeployedApps(ctx context.Context, opts Options) (names []string) {
	opts.App = ""
	sessions, _ := OpenDeployed(ctx, opts)
	for _, s := range sessions {
		names = append(names, s.Owner.App)
	}
	return slices.Compact(names)
}
