package target

import (
	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/ship"
)

// NewBuilder hashes and builds a tree's images. It connects to BuildKit only for a build.
func (a *App) NewBuilder(tree *project.Tree, refresh bool) (*ship.Builder, error) {
	options := a.BuilderOptions()
	options.Refresh = refresh
	return ship.NewBuilder(tree, options)
}

// BuilderOptions are those of NewBuilder.
func (a *App) BuilderOptions() ship.BuilderOptions {
	return ship.BuilderOptions{
		CacheDir: a.Options.CacheDir, Dev: a.Options.Dev, Watching: a.Options.Watching, BuildKit: a.BuildKit(),
		Report: a.Console, Secrets: a.Secrets.Reader, Masked: a.Console.Masked,
	}
}

// BuildKit reaches the builder as the flags and deploy.yaml say.
func (a *App) BuildKit() ship.BuildKit {
	buildKit := ship.BuildKit{
		Config: a.Config, CacheDir: a.Options.CacheDir, Cluster: a.Cluster, Passwords: a.Options.Passwords, Note: a.Console.Note,
	}
	if a.Options.Connections != nil {
		buildKit.Pool = &a.Options.Connections.builder
	}
	return buildKit
}

// LastBuild is the owner, in the local store, of what was built and not deployed.
func (a *App) LastBuild() string {
	return a.Config.Name + "/build-" + digest.FromString(a.Config.File + " " + a.Config.Environment).Encoded()[:8]
}
