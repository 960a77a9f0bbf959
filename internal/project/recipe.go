package project

import (
	"context"
	"maps"
	"slices"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/git"
)

// committedImages returns the images of the committed deploy.yaml, resolved with today's variables.
// It returns nil if the file is unchanged, is not in the commit, or does not parse there.
func (p *Project) committedImages(ctx context.Context, state git.State) map[string]config.Image {
	if !slices.Contains(state.Changed, p.Config.File) {
		return nil
	}
	content, err := p.Repo.Committed(ctx, state.Commit, p.Config.File)
	if err != nil {
		return nil
	}
	file, err := config.Parse(p.Config.File, content)
	if err != nil {
		return nil
	}
	vars := variables{repo: p.Repo, state: &state}
	if committed := file.ResolvePartly(p.Config.Environment, vars.lookup(ctx)).Config; committed != nil {
		return committed.Images
	}
	return nil
}

// sameRecipe reports whether two entries of `images` build the same image from the same files.
func sameRecipe(a, b config.Image) bool {
	return a.Context == b.Context && a.Dockerfile == b.Dockerfile && a.Target == b.Target &&
		maps.Equal(a.Args, b.Args) && maps.Equal(a.Contexts, b.Contexts) && maps.Equal(a.ImageContexts, b.ImageContexts) &&
		a.Command == b.Command && a.Pull == b.Pull && a.Prepare.Run == b.Prepare.Run
}
