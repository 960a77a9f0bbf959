// Package git asks git about the working tree, and keeps snapshots of it outside any branch.
package git

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// Repo is a git working tree, or the lack of one. It is safe for concurrent use.
type Repo struct {
	git git // git.dir is the root, and "" with no repository
	// gitDir is the .git folder, or the working tree's part of another one.
	gitDir string
}

var objectID = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

// Open finds the repository that holds dir. Having none, or no git, is not an error.
func Open(ctx context.Context, dir string) (*Repo, error) {
	dir, err := realpath.Of(dir)
	if err != nil {
		return nil, err
	}
	holder := enclosingTree(dir)
	program, err := exec.LookPath("git")
	if holder == "" || err != nil {
		return &Repo{}, nil
	}
	own := git{program: program, dir: dir, env: ownEnvironment()}
	g := own.asOwner(holder)
	paths, err := g.line(ctx, "rev-parse", "--show-toplevel", "--absolute-git-dir")
	if g.user != nil && errors.Is(err, fs.ErrPermission) {
		// The owner cannot reach the folder, as below /root. Git's safe.directory then decides.
		g = own
		paths, err = g.line(ctx, "rev-parse", "--show-toplevel", "--absolute-git-dir")
	}
	if refused(err) && strings.Contains(err.Error(), "not a git repository") {
		return &Repo{}, nil
	}
	if err != nil {
		return nil, err
	}
	root, gitDir, _ := strings.Cut(paths, "\n/")
	return &Repo{git: g.in(realpath.Resolve(root)), gitDir: "/" + gitDir}, nil
}

// enclosingTree returns the nearest folder, from dir upwards, that has a .git.
func enclosingTree(dir string) string {
	for ; !isTree(dir); dir = filepath.Dir(dir) {
		if dir == filepath.Dir(dir) {
			return ""
		}
	}
	return dir
}

func isTree(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, ".git"))
	return err == nil
}

// Root returns the top of the working tree with symbolic links resolved, or "" with no repository.
func (r *Repo) Root() string { return r.git.dir }

// Committed returns a file's content at a commit as a checkout would write it, line ends included.
// The error wraps fs.ErrNotExist when the commit has no such file.
func (r *Repo) Committed(ctx context.Context, commit, absPath string) ([]byte, error) {
	path, err := realpath.OfFolder(absPath)
	if err != nil {
		return nil, err
	}
	absent := fmt.Errorf("reading the committed %s: %w", absPath, fs.ErrNotExist)
	if r.Root() == "" || !objectID.MatchString(commit) || !realpath.Within(r.Root(), path) {
		return nil, absent
	}
	content, err := r.git.committed(ctx, commit, path)
	if refused(err) {
		return nil, absent
	}
	return content, err
}

func (g git) committed(ctx context.Context, commit, path string) ([]byte, error) {
	submodule := ""
	for dir := filepath.Dir(path); len(dir) > len(g.dir); dir = filepath.Dir(dir) {
		if isTree(dir) {
			submodule = dir
		}
	}
	if submodule == "" {
		return g.run(ctx, nil, "cat-file", "--filters", commit+":"+g.relative(path))
	}
	recorded, err := g.line(ctx, "rev-parse", "--verify", commit+":"+g.relative(submodule))
	if err != nil {
		return nil, err
	}
	return g.in(submodule).committed(ctx, recorded, path)
}

func (g git) relative(path string) string {
	return strings.TrimPrefix(strings.TrimPrefix(path, g.dir), "/")
}
