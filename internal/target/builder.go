package target

import (
	"context"
	"sync/atomic"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/node/transport"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/ship/builderpod"
)

// NewBuilder hashes and builds a tree's images. It connects to BuildKit only for a build.
func (a *App) NewBuilder(tree *project.Tree, refresh bool) (*ship.Builder, error) {
	connections := a.Options.Connections
	choice := builderChoice{a.Config.Builder, a.Config.HelperImage, a.Config.KubeContext, build.TLS(a.Config.BuilderTLS)}
	return ship.NewBuilder(tree, ship.BuilderOptions{
		CacheDir: a.Options.CacheDir, Refresh: refresh, Report: a.Console, Secrets: a.Secrets.Reader, Masked: a.Console.Masked,
		Connect: func(ctx context.Context) (*build.Builder, error) {
			if kept := connections.takeBuilder(ctx, choice); kept != nil {
				return kept, nil
			}
			return a.ConnectBuildKit(ctx)
		},
		Keep: func(builder *build.Builder) { connections.keepBuilder(keptBuilder{builder, choice}) },
	})
}

// ConnectBuildKit reaches the builder that deploy.yaml selects.
func (a *App) ConnectBuildKit(ctx context.Context) (*build.Builder, error) {
	opts := build.Options{Address: a.Config.Builder, TLS: build.TLS(a.Config.BuilderTLS), CacheDir: a.Options.CacheDir}
	var usedPassword atomic.Bool
	if passwords := a.Options.Passwords; passwords != nil {
		opts.Password = func(prompt string) (string, error) {
			usedPassword.Store(true)
			return passwords.Get(ctx, transport.LocalAccount, prompt)
		}
	}
	if a.Config.Builder == "cluster" {
		cluster, err := a.Cluster()
		if err != nil {
			return nil, err
		}
		opts.Address = "the cluster's builder pod"
		if opts.Dial, err = builderpod.Dial(ctx, cluster.Config, cluster.HTTP, a.Config.HelperImage, a.Console.Note); err != nil {
			return nil, err
		}
	}
	builder, err := build.Connect(ctx, opts)
	if err != nil && usedPassword.Load() && ctx.Err() == nil { // it may be the wrong one
		a.Options.Passwords.Forget(transport.LocalAccount)
	}
	return builder, err
}

// LastBuild is the owner, in the local store, of what was built and not deployed.
func (a *App) LastBuild() string {
	return a.Config.Name + "/build-" + digest.FromString(a.Config.File + " " + a.Config.Environment).Encoded()[:8]
}
