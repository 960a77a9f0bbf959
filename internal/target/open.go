package target

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/node/server"
	"github.com/shipit-k8s/shipit/internal/project"
)

// Path is the deploy.yaml that the options select.
func (o Options) Path() (string, error) {
	if info, err := os.Stat(o.File); o.File != "" && (err != nil || !info.IsDir()) {
		return o.File, nil
	}
	path, err := config.Find(cmp.Or(o.File, "."))
	if err != nil {
		return "", Usage(err)
	}
	return path, nil
}

// Open reads deploy.yaml for a command that builds.
func Open(ctx context.Context, opts Options) (*App, error) { return open(ctx, opts, project.Open) }

// OpenWithoutBuild reads deploy.yaml for a command that builds nothing, and so needs no build argument to be set.
func OpenWithoutBuild(ctx context.Context, opts Options) (*App, error) {
	return open(ctx, opts, project.OpenWithoutBuild)
}

// OpenForPromotion reads deploy.yaml for a deploy that takes its images from another environment.
func OpenForPromotion(ctx context.Context, opts Options) (*App, error) {
	return open(ctx, opts, project.OpenForPromotion)
}

type reader func(context.Context, project.Options) (*project.Project, error)

func open(ctx context.Context, opts Options, read reader) (*App, error) {
	path, err := opts.Path()
	if err != nil {
		return nil, err
	}
	p, err := read(ctx, project.Options{
		Path: path, Environment: opts.Environment, CacheDir: opts.CacheDir,
		HasNamespace: opts.Namespace != "", HasKubeContext: opts.Context != "",
	})
	if err != nil {
		return nil, err
	}
	return New(opts, p), nil
}

// OpenRecords opens the app for a command that goes by the cluster's records, with or without a deploy.yaml.
func OpenRecords(ctx context.Context, opts Options) (*Session, error) {
	a, err := OpenWithoutBuild(ctx, opts)
	if opts.App != "" && (err != nil || a.Config.Name != opts.App) || opts.File == "" && errors.Is(err, config.ErrNotFound) {
		a, err = openByName(ctx, opts)
	}
	if err != nil {
		return nil, err
	}
	return a.Locate(ctx)
}

// openByName opens an app that has no deploy.yaml here. If another app's has `server`, it is looked for on that server.
func openByName(ctx context.Context, opts Options) (*App, error) {
	p, _, err := clusterSettings(ctx, opts)
	if err == nil && server.IsRemote(opts.contextFor(p.Config)) {
		p.Config.Name, p.Config.Environment, p.Config.Namespace = opts.App, opts.Environment, ""
		p.Config.Formerly = ""
	} else if p, err = project.WithoutFile(ctx, opts.App, opts.Environment); err != nil {
		return nil, err
	}
	return New(opts, p), nil
}
