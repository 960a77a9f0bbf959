package deploy

import (
	"context"
	"sync"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// PrepareMode says which of the images' `prepare` commands a deploy runs.
func (o UpOptions) PrepareMode() ship.PrepareMode {
	switch {
	case o.ImagesPrepared:
		return ship.PrepareIfStale
	case o.Rebuild:
		return ship.PrepareAll
	}
	return ship.PrepareIfDue
}

// PrepareImages runs the `prepare` commands of some images, and of those that they are built on.
func PrepareImages(ctx context.Context, a *target.App, tree *project.Tree, names []string, mode ship.PrepareMode) error {
	if !a.Config.HasPrepare() {
		return nil
	}
	builder, err := a.NewBuilder(tree, false)
	if err != nil {
		return err
	}
	defer builder.Close()
	newShell := sync.OnceValues(func() (hook.Shell, error) {
		a.DecryptAndMask(ctx)
		state, err := a.Project.Repo.State(ctx)
		return Shell(a, a.Namespace(tree.Manifests), project.CommitOf(state)), err
	})
	return builder.Prepare(ctx, names, mode, func(ctx context.Context, name, script string) error {
		shell, err := newShell()
		if err != nil {
			return err
		}
		a.Console.Note("preparing " + name + " with " + hook.Describe(config.Hook{Run: script}))
		return shell.Stream(ctx, script, func(line string) { a.Console.Output(name, line) })
	})
}
