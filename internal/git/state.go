package git

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
)

// State is the working tree at one moment.
type State struct {
	Commit  string // in full; "" if there is none
	Branch  string // "" with a detached HEAD
	Subject string
	Author  string // who deploys: git's user, else login@host
	// Changed is the files that are modified, staged, deleted or untracked, inside submodules too.
	// The paths are absolute and sorted, and their folders are no symbolic links.
	Changed []string
	// Ignored lists the ignored files that make an image dirty. Git cannot tell, so it is for the caller to fill in.
	Ignored []string

	Index
}

// Short returns the commit as it goes in a tag: 7 characters, or "nogit".
func (s State) Short() string {
	if len(s.Commit) < 7 {
		return "nogit"
	}
	return s.Commit[:7]
}

// State reads the working tree's state. It takes no lock and writes nothing.
func (r *Repo) State(ctx context.Context) (State, error) {
	if r.Root() == "" {
		return State{Author: login()}, nil
	}
	var author, described, subject string
	var index Index
	var indexErr error
	var others sync.WaitGroup
	others.Go(func() { index, indexErr = readIndex(ctx, r.git) })
	others.Go(func() { author, _ = r.git.line(ctx, "config", "--get", "user.name") }) // fails when unset
	others.Go(func() { described, subject, _ = r.git.describe(ctx, "HEAD") })         // fails with no commit
	found := newChanges()
	head, err := found.collect(ctx, r.git)
	others.Wait()
	if err == nil && head.commit != "" && head.commit != described {
		_, subject, err = r.git.describe(ctx, head.commit)
	}
	if err := cmp.Or(err, indexErr); err != nil {
		return State{}, err
	}
	for _, path := range index.hiddenEdits {
		found.paths[path] = true
	}
	return State{
		Commit:  head.commit,
		Branch:  head.branch,
		Subject: subject,
		Author:  cmp.Or(author, login()),
		Changed: slices.Sorted(maps.Keys(found.paths)),
		Index:   index,
	}, nil
}

func (g git) describe(ctx context.Context, revision string) (commit, subject string, err error) {
	out, err := g.line(ctx, "log", "-1", "--no-show-signature", "--encoding=UTF-8", "--format=%H %s", revision, "--")
	commit, subject, _ = strings.Cut(out, " ")
	return commit, subject, err
}
