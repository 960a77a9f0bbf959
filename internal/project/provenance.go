package project

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/git"
)

// Inputs describes the files that something is made from. All paths are absolute, and their
// folders are not symbolic links.
type Inputs struct {
	// Dirs are the folders that the files are taken from. The first one's repository names the commit.
	Dirs  []string
	Files []string
	// Images names the entries of deploy.yaml whose build settings count.
	Images []string
	// Reads reports whether a path is an input, or would be one if it existed.
	Reads func(path string) bool
}

// Provenance says how some inputs differ from the commits of the repositories that hold them.
type Provenance struct {
	// Commit is empty if there is none.
	Commit string
	// Uncommitted lists the inputs that are edited, new, deleted or in no repository, and the edits
	// that a prepare hook could read when it wrote an input.
	Uncommitted []string
	// Ignored lists the inputs that git ignores, and that no prepare hook is known to have made from files that are
	// committed or still in the working tree.
	Ignored []string
	// MissingSubmodules lists the submodules that are needed and not checked out.
	MissingSubmodules []git.Submodule
}

// Dirty reports whether the inputs are anything other than the commit's files.
func (p Provenance) Dirty() bool {
	return p.Commit == "" || len(p.Uncommitted)+len(p.Ignored)+len(p.MissingSubmodules) > 0
}

// Short returns the commit as it goes in a tag.
func (p Provenance) Short() string { return git.State{Commit: p.Commit}.Short() }

// Comparer compares inputs with commits. It reads each repository once, and is safe for concurrent use.
type Comparer struct {
	tree *Tree

	mu           sync.Mutex
	repositories *repositories
	// committed has the images of the committed deploy.yaml, if that has been edited.
	committed map[string]config.Image
	// prepared has the runs of the prepare hooks, once settled is set.
	prepared []prepareRun
	settled  bool
}

// NewComparer takes the result of State, so that the project's own repository is not read again.
func (t *Tree) NewComparer(ctx context.Context, state git.State) *Comparer {
	r := newRepositories(t.Project)
	root := t.Project.Repo.Root()
	r.byRoot[root] = &repository{root: root, repo: t.Project.Repo, state: state}
	return &Comparer{tree: t, repositories: r, committed: t.Project.committedImages(ctx, state)}
}

// Compare finds the provenance of some inputs.
func (c *Comparer) Compare(ctx context.Context, in Inputs) (Provenance, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	own := c.repositories.byRoot[c.tree.Project.Repo.Root()]
	result := Provenance{Commit: own.state.Commit}
	if !c.settled {
		prepared, err := c.settlePrepareRuns(ctx)
		if err != nil {
			return result, err
		}
		c.prepared, c.settled = prepared, true
	}
	involved := map[string]*repository{own.root: own}
	for i, dir := range in.Dirs {
		holder, err := c.repositories.holding(ctx, dir)
		if err != nil {
			return result, err
		}
		involved[holder.root] = holder
		if i == 0 && holder.root != "" {
			result.Commit = holder.state.Commit
		}
	}
	var ignored []string
	for _, file := range in.Files {
		if own.knows(file) || slices.Contains(strings.Split(file, "/"), ".git") {
			continue
		}
		holder, err := c.repositories.holding(ctx, filepath.Dir(file))
		if err != nil {
			return result, err
		}
		involved[holder.root] = holder
		if holder.state.Commit == "" {
			result.Uncommitted = append(result.Uncommitted, file)
		} else if !holder.knows(file) {
			ignored = append(ignored, file)
		}
	}
	// A prepare hook may read any file, so its output needs every submodule.
	needsAll := len(ignored) > 0 && len(c.tree.Project.Config.Hooks.Prepare) > 0
	for _, root := range slices.Sorted(maps.Keys(involved)) {
		state := involved[root].state
		changed := slices.DeleteFunc(slices.Concat(state.Changed, state.Sparse), func(path string) bool { return !in.Reads(path) })
		if root != own.root {
			changed = c.tree.withoutOwnWrites(ctx, involved[root].repo, state.Commit, changed)
		}
		result.Uncommitted = append(result.Uncommitted, changed...)
		for _, submodule := range state.MissingSubmodules {
			if needsAll || in.Reads(submodule.Path) {
				result.MissingSubmodules = append(result.MissingSubmodules, submodule)
			}
		}
	}
	for _, name := range in.Images {
		if committed, found := c.committed[name]; found && !sameRecipe(committed, c.tree.Project.Config.Images[name]) {
			result.Uncommitted = append(result.Uncommitted, c.tree.Project.Config.File)
		}
	}
	c.traceIgnored(&result, ignored)
	slices.Sort(result.Uncommitted)
	result.Uncommitted = slices.Compact(result.Uncommitted)
	return result, nil
}

// CheckSubmodules refuses a local chart, or a path under a hook's `when`, that lacks the files of a submodule.
// Neither Helm nor the hook could tell that from an empty folder.
func (t *Tree) CheckSubmodules(state git.State) error {
	c := t.Project.Config
	for _, submodule := range state.MissingSubmodules {
		overlaps := func(path string) bool {
			path = realpath.Resolve(path)
			return realpath.Within(path, submodule.Path) || realpath.Within(submodule.Path, path)
		}
		for _, name := range slices.Sorted(maps.Keys(c.Charts)) {
			if path := c.Charts[name].Path; path != "" && overlaps(path) {
				return &MissingSubmoduleError{Action: "the chart " + name + " would be rendered", Submodule: submodule}
			}
		}
		for _, hook := range slices.Concat(c.Hooks.Pre, c.Hooks.Post) {
			for _, pattern := range hook.WhenPaths {
				if matches, _ := t.Project.matchWhen(pattern); slices.ContainsFunc(matches, overlaps) { // WhenSums reports the error
					return &MissingSubmoduleError{Action: "the hook for " + pattern + " would run", Submodule: submodule}
				}
			}
		}
	}
	return nil
}

// MissingSubmoduleError means that an image, a chart or a hook would go without the files of a submodule.
type MissingSubmoduleError struct {
	Action    string // such as "shop/api would be built"
	Submodule git.Submodule
}

func (e *MissingSubmoduleError) Error() string {
	s := e.Submodule
	return fmt.Sprintf("%s without the files of the submodule %s, which is not checked out\n"+
		"  in %s, run `git submodule update --init --recursive`; with actions/checkout, set submodules: recursive\n"+
		"  if no deploy needs it, run `git config submodule.%s.update none` there",
		e.Action, strings.TrimPrefix(s.Path, s.Parent+"/"), s.Parent, s.Name)
}

// repository is a working tree at one moment. With an empty root, it stands for all files outside any.
type repository struct {
	root  string
	repo  *git.Repo
	state git.State
}

// knows reports whether git tracks a file or lists it as a change, which means that it is not ignored.
func (r *repository) knows(file string) bool { return r.changed(file) || r.state.Tracks(file) }

func (r *repository) changed(file string) bool {
	_, found := slices.BinarySearch(r.state.Changed, file)
	return found
}

// repositories finds and reads the repositories that hold a project's inputs.
type repositories struct {
	project *Project
	roots   map[string]string // by folder
	byRoot  map[string]*repository
}

func newRepositories(p *Project) *repositories {
	return &repositories{project: p, roots: map[string]string{}, byRoot: map[string]*repository{}}
}

// rootOf returns the nearest folder that has a .git, or "".
func (r *repositories) rootOf(dir string) string {
	root, known := r.roots[dir]
	if known {
		return root
	}
	if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
		root = dir
	} else if dir != filepath.Dir(dir) {
		root = r.rootOf(filepath.Dir(dir))
	}
	r.roots[dir] = root
	return root
}

// holding returns the repository of a folder. The project's own repository includes its submodules.
func (r *repositories) holding(ctx context.Context, dir string) (*repository, error) {
	root := r.rootOf(dir)
	if own := r.byRoot[r.project.Repo.Root()]; own.state.Tracks(root) {
		return own, nil
	}
	return r.at(ctx, root)
}

func (r *repositories) at(ctx context.Context, root string) (*repository, error) {
	if found := r.byRoot[root]; found != nil {
		return found, nil
	}
	found := &repository{repo: &git.Repo{}}
	if root != "" {
		var err error
		if found.repo, err = git.Open(ctx, root); err != nil {
			return nil, err
		}
		found.root = found.repo.Root()
		if known := r.byRoot[found.root]; known != nil { // root has a .git that is not a repository
			r.byRoot[root] = known
			return known, nil
		}
		if found.state, err = found.repo.State(ctx); err != nil {
			return nil, err
		}
	}
	r.byRoot[root] = found
	return found, nil
}
