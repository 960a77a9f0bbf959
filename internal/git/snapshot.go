package git

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// ErrNoSnapshot means that a snapshot is not in this repository.
var ErrNoSnapshot = errors.New("the snapshot is not on this machine")

var snapshotIdentity = []string{
	"GIT_AUTHOR_NAME=shipit", "GIT_AUTHOR_EMAIL=shipit@localhost",
	"GIT_COMMITTER_NAME=shipit", "GIT_COMMITTER_EMAIL=shipit@localhost",
}

// Snapshot stores the working tree, as it is now, in a commit on top of state.Commit that no ref
// names yet. Ignored files are left out, and the files and folders in exclude stay as committed.
// So do the changed files for which leaveOut, if it is not nil, returns true; it is asked in order.
// It touches neither index, stash nor branch. With no repository it returns "".
//
// Changed files of submodules are stored as ordinary files. An extra parent commit then holds their
// committed versions, so that the difference from the parent is always the whole patch.
func (r *Repo) Snapshot(ctx context.Context, state State, exclude []string, leaveOut func(path string) bool) (string, error) {
	if r.Root() == "" {
		return "", nil
	}
	id, err := r.snapshot(ctx, state, exclude, leaveOut)
	if err != nil {
		return "", fmt.Errorf("saving a snapshot of the uncommitted changes: %w", err)
	}
	return id, nil
}

func (r *Repo) snapshot(ctx context.Context, state State, exclude []string, leaveOut func(string) bool) (string, error) {
	parent := state.Commit
	if parent != "" && !objectID.MatchString(parent) {
		return "", fmt.Errorf("%q is not a commit", parent)
	}
	found := newChanges()
	if err := found.since(ctx, r.git, parent); err != nil {
		return "", err
	}
	for _, path := range state.hiddenEdits {
		if enclosingTree(filepath.Dir(path)) == r.Root() {
			found.paths[path] = true
		}
	}
	for _, path := range exclude {
		link, _ := realpath.OfFolder(path) // cannot fail for an absolute path
		target := realpath.Resolve(path)
		maps.DeleteFunc(found.paths, func(changed string, _ bool) bool {
			return changed == link || realpath.Within(target, changed)
		})
	}
	for _, path := range slices.Sorted(maps.Keys(found.paths)) {
		if leaveOut != nil && leaveOut(path) {
			delete(found.paths, path)
		}
	}

	scratch, err := r.git.scratchFolder()
	defer func() { _ = os.RemoveAll(scratch) }()
	if err != nil {
		return "", err
	}
	index := r.git.with("GIT_INDEX_FILE=" + filepath.Join(scratch, "index")).with(snapshotIdentity...)
	if _, err := index.run(ctx, nil, "read-tree", cmp.Or(parent, "--empty")); err != nil {
		return "", err
	}
	if len(found.nested) > 0 {
		if err := r.inlineSubmodules(ctx, index, found); err != nil {
			return "", err
		}
		if parent, err = index.commit(ctx, parent, "shipit snapshot v1: committed files of submodules"); err != nil {
			return "", err
		}
	}
	if err := index.stage(ctx, found.paths); err != nil {
		return "", err
	}
	return index.commit(ctx, parent, "shipit snapshot v1")
}

// inlineSubmodules replaces each changed submodule in the index by the committed versions of its changed files.
func (r *Repo) inlineSubmodules(ctx context.Context, index git, found *changes) error {
	var links, entries []string
	for dir, commit := range found.nested {
		links = append(links, index.relative(dir))
		if commit == "" {
			continue
		}
		inner := r.git.in(dir)
		files, err := inner.records(ctx, "ls-tree", "-r", "-z", commit)
		if err != nil {
			return err
		}
		var blobs []byte
		for _, file := range files {
			info, name, _ := strings.Cut(file, "\t")
			path := filepath.Join(dir, name)
			if _, changed := found.paths[path]; changed && !strings.HasPrefix(info, submoduleMode) {
				entries = append(entries, info+"\t"+index.relative(path))
				blobs = fmt.Appendln(blobs, info[strings.LastIndexByte(info, ' ')+1:])
			}
		}
		pack, err := inner.run(ctx, blobs, "pack-objects", "--stdout", "-q")
		if err != nil {
			return err
		}
		if _, err := r.git.run(ctx, pack, "unpack-objects", "-q"); err != nil {
			return err
		}
	}
	if err := index.update(ctx, links, "--force-remove", "--stdin"); err != nil {
		return err
	}
	return index.update(ctx, entries, "--index-info")
}

func (g git) stage(ctx context.Context, paths map[string]bool) error {
	var present, gone []string
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		info, err := os.Lstat(path)
		// A folder that became a link makes its former files seem to exist.
		exists := err == nil && realpath.Resolve(filepath.Dir(path)) == filepath.Dir(path)
		isFile := exists && (info.Mode().IsRegular() || info.Mode().Type() == fs.ModeSymlink)
		if paths[path] && (isFile || exists && hasCommit(ctx, g, path)) {
			present = append(present, g.relative(path))
		} else {
			gone = append(gone, g.relative(path))
		}
	}
	if err := g.update(ctx, gone, "--force-remove", "--stdin"); err != nil {
		return err
	}
	return g.update(ctx, present, "--add", "--remove", "--replace", "--stdin")
}

func hasCommit(ctx context.Context, g git, dir string) bool {
	if !isTree(dir) {
		return false
	}
	_, err := g.in(dir).line(ctx, "rev-parse", "--verify", "HEAD")
	return err == nil
}

func (g git) update(ctx context.Context, records []string, options ...string) error {
	if len(records) == 0 {
		return nil
	}
	_, err := g.run(ctx, []byte(strings.Join(records, "\x00")+"\x00"), append([]string{"update-index", "-z"}, options...)...)
	return err
}

func (g git) commit(ctx context.Context, parent, message string) (string, error) {
	tree, err := g.line(ctx, "write-tree")
	if err != nil {
		return "", err
	}
	args := []string{"commit-tree", "--no-gpg-sign", "-m", message, tree}
	if parent != "" {
		args = append(args, "-p", parent)
	}
	return g.line(ctx, args...)
}

// Patch returns a snapshot's changes, for `git apply` at the root of a checkout of its commit.
func (r *Repo) Patch(ctx context.Context, id string) ([]byte, error) {
	absent := fmt.Errorf("%w\n  it stays in the repository that the release was deployed from", ErrNoSnapshot)
	if r.Root() == "" || !objectID.MatchString(id) {
		return nil, absent
	}
	if _, err := r.git.run(ctx, nil, "cat-file", "-e", id+"^{commit}"); refused(err) {
		return nil, absent
	}
	return r.git.run(ctx, nil, "diff-tree", "--patch", "--binary", "--root", "--no-commit-id", "--no-renames", "--ignore-submodules=none", id)
}
