package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/project"
)

// buildAttempts bounds how often a command starts over because files changed under it.
const buildAttempts = 3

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
		var p *project.Project
		p, err = project.WithoutFile(ctx, opts.App, opts.Environment)
		a = New(opts, p)
	}
	if err != nil {
		return nil, err
	}
	return a.locate(ctx)
}

// RetryOnSourceChange opens the app and calls do, and starts over if the source changes during the
// build. do is told when the prepare hooks need not run again.
func RetryOnSourceChange[T any](ctx context.Context, opts Options, do func(a *App, prepared bool) (*T, error)) (*T, error) {
	return retry(ctx, opts, project.Open, do)
}

// RetryPromotion is RetryOnSourceChange for a deploy that needs none of a build's variables.
func RetryPromotion[T any](ctx context.Context, opts Options, do func(a *App, prepared bool) (*T, error)) (*T, error) {
	return retry(ctx, opts, project.OpenForPromotion, do)
}

func retry[T any](ctx context.Context, opts Options, read reader, do func(a *App, prepared bool) (*T, error)) (*T, error) {
	prepared := false
	for attempt := 1; ; attempt++ {
		a, err := open(ctx, opts, read)
		if err != nil {
			return nil, err
		}
		result, err := do(a, prepared)
		changed, ok := errors.AsType[*project.ChangedError](err)
		if !ok {
			return result, err
		}
		if attempt == buildAttempts {
			return nil, fmt.Errorf("%w, in each of %d tries\n  stop what keeps writing there, or list it in .dockerignore", err, attempt)
		}
		// Running the hooks again would let simultaneous deploys from one folder keep touching each other's files.
		prepared = changed.Reverted
		opts.Console.Note(err.Error() + ": starting over")
	}
}
