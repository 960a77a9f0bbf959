package project

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/render"
)

// State is git's view of the tree, without what shipit itself writes: the edits of --write, its cache and its log.
func (t *Tree) State(ctx context.Context) (git.State, error) {
	p := t.Project
	state, err := p.Repo.State(ctx)
	if err != nil {
		return state, err
	}
	if p.expanded != nil && (p.expanded.Commit != state.Commit || p.expanded.Branch != state.Branch) {
		return state, &ChangedError{What: "the commit"}
	}
	state.Changed = t.withoutOwnWrites(ctx, p.Repo, state.Commit, state.Changed)
	return state, nil
}

// withoutOwnWrites drops the files that differ from a commit only by what shipit has written.
func (t *Tree) withoutOwnWrites(ctx context.Context, repo *git.Repo, commit string, changed []string) []string {
	written := t.Manifests.WithoutTags()
	return slices.DeleteFunc(changed, func(path string) bool {
		if t.Project.Owns(path) {
			return true
		}
		onlyTagsDiffer := t.Manifests.OnlyTagsDiffer
		if _, own := written[path]; !own {
			onlyTagsDiffer = t.otherWriterOf(path)
		}
		if onlyTagsDiffer == nil || commit == "" {
			return false
		}
		committed, err := repo.Committed(ctx, commit, path)
		return err == nil && onlyTagsDiffer(path, committed)
	})
}

// otherWriterOf finds the manifests of another environment whose Write edits a file, and returns their OnlyTagsDiffer.
func (t *Tree) otherWriterOf(path string) func(path string, other []byte) bool {
	if !strings.HasPrefix(strings.ToLower(filepath.Base(path)), "kustomization") {
		return t.valuesWriterOf(path) // without rendering the other environments
	}
	for _, other := range t.others() {
		if other.manifests != nil && other.manifests.WithoutTags()[path] != nil {
			return other.manifests.OnlyTagsDiffer
		}
	}
	return nil
}

func (t *Tree) valuesWriterOf(path string) func(path string, other []byte) bool {
	for _, other := range t.otherConfigs() {
		if onlyTagsDiffer := render.ValuesWrittenBy(other.Config, path); onlyTagsDiffer != nil {
			return onlyTagsDiffer
		}
	}
	return nil
}

// IsDirty reports whether no commit describes the tree.
func IsDirty(state git.State) bool {
	return state.Commit == "" || len(state.Changed)+len(state.Ignored) > 0
}
