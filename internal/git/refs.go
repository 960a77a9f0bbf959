package git

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var scopePattern = regexp.MustCompile(`^[a-z0-9-]+(/[a-z0-9-]+)*$`)

func refPrefix(scope string) (string, error) {
	if !scopePattern.MatchString(scope) {
		return "", fmt.Errorf("%q cannot be part of a git ref", scope)
	}
	return "refs/shipit/v1/" + scope + "/", nil
}

// Keep names a snapshot refs/shipit/v1/<scope>/<number>, so that git does not collect it.
// A scope is parts of [a-z0-9-]+ joined by slashes. With no repository or no id it does nothing.
func (r *Repo) Keep(ctx context.Context, scope string, number int, id string) error {
	prefix, err := refPrefix(scope)
	if err != nil || r.Root() == "" || id == "" {
		return err
	}
	if !objectID.MatchString(id) {
		return fmt.Errorf("%q is not a snapshot", id)
	}
	_, err = r.git.run(ctx, nil, "update-ref", prefix+strconv.Itoa(number), id)
	return err
}

// Move gives the refs of one scope to another.
func (r *Repo) Move(ctx context.Context, from, to string) error {
	old, err := refPrefix(from)
	prefix, err2 := refPrefix(to)
	err = cmp.Or(err, err2)
	if err != nil || r.Root() == "" {
		return err
	}
	refs, err := r.git.line(ctx, "for-each-ref", "--format=%(refname) %(objectname)", old)
	if err != nil || refs == "" {
		return err
	}
	var commands []byte
	for line := range strings.SplitSeq(refs, "\n") {
		commands = fmt.Appendf(commands, "update %s%s\ndelete %s\n", prefix, strings.TrimPrefix(line, old), line)
	}
	_, err = r.git.run(ctx, commands, "update-ref", "--stdin")
	return err
}

// Trim removes the refs of a scope whose numbers are not in keep. Scopes below it are left alone.
func (r *Repo) Trim(ctx context.Context, scope string, keep []int) error {
	prefix, err := refPrefix(scope)
	if err != nil || r.Root() == "" {
		return err
	}
	refs, err := r.git.line(ctx, "for-each-ref", "--format=%(refname)", prefix)
	if err != nil {
		return err
	}
	var commands []byte
	for ref := range strings.FieldsSeq(refs) {
		if number, err := strconv.Atoi(strings.TrimPrefix(ref, prefix)); err == nil && !slices.Contains(keep, number) {
			commands = fmt.Appendf(commands, "delete %s\n", ref)
		}
	}
	if commands != nil {
		_, err = r.git.run(ctx, commands, "update-ref", "--stdin")
	}
	return err
}
