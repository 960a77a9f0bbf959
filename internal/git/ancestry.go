package git

import (
	"context"
	"errors"
)

// Ancestry says whether one commit is part of another's history.
type Ancestry int

// The answers of Contains.
const (
	Contained Ancestry = iota
	// NotContained is a commit that this clone has, on another branch or ahead.
	NotContained
	// NotFetched is a commit that this clone lacks, so no local commit contains it.
	NotFetched
	// Shallow means that the clone's history is cut off before the answer.
	Shallow
	// NoHistory means that there is no repository, or that it lacks the commit whose history was asked about.
	NoHistory
)

// Contains reports whether ancestor is commit, or comes before it.
func (r *Repo) Contains(ctx context.Context, commit, ancestor string) (Ancestry, error) {
	if commit == ancestor {
		return Contained, nil
	}
	if r.Root() == "" || !objectID.MatchString(commit) || !objectID.MatchString(ancestor) {
		return NoHistory, nil
	}
	local := r.git.with("GIT_NO_LAZY_FETCH=1") // a partial clone would ask its remote
	_, err := local.run(ctx, nil, "merge-base", "--is-ancestor", ancestor, commit)
	failure, ran := errors.AsType[*gitError](err)
	if !ran {
		return Contained, err
	}
	answer := NotContained
	if failure.status != 1 {
		if _, err := local.run(ctx, nil, "cat-file", "-e", commit); err != nil {
			return NoHistory, ctx.Err()
		}
		answer = NotFetched
	} else if _, err := local.run(ctx, nil, "merge-base", "--is-ancestor", commit, ancestor); err == nil {
		return NotContained, nil // the ancestor is ahead of the commit, which even a shallow clone can tell
	}
	shallow, err := local.line(ctx, "rev-parse", "--is-shallow-repository")
	if shallow == "true" {
		return Shallow, nil
	}
	return answer, err
}

// Unignored lists the files below a folder that git tracks, or would add. With no repository there are none.
func (r *Repo) Unignored(ctx context.Context, dir string) ([]string, error) {
	if r.Root() == "" {
		return nil, nil
	}
	files, err := r.git.in(dir).records(ctx, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
	if refused(err) { // the folder is outside the repository
		return nil, nil
	}
	return files, err
}
