// Package project reads what is on disk: deploy.yaml, the manifests, and the state of git.
package project

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/git"
)

// Project is one environment of a deploy.yaml, and the repository that holds it.
type Project struct {
	File   *config.File // nil when there is no deploy.yaml
	Config *config.Config
	Repo   *git.Repo
	// Own has the files and folders that shipit itself writes to while it runs.
	Own []string

	cacheDir string
	// unknown is the values that need a variable that is not set. Open allows none.
	unknown []config.Unknown
	// expanded is the state of git that went into ${GIT_COMMIT} or ${GIT_BRANCH}, if any did.
	expanded *git.State
	// unstoredRuns has the runs of the prepare hooks where the repository cannot be written to.
	unstoredRuns []prepareRun
}

// Options select a project.
type Options struct {
	Path, Environment string
	CacheDir          string
	// These say that a flag overrides the key, whose value is then not needed.
	HasNamespace, HasKubeContext bool
}

// Open reads an environment of a deploy.yaml.
func Open(ctx context.Context, opts Options) (*Project, error) {
	p, partial, err := open(ctx, opts)
	if err != nil {
		return nil, err
	}
	if len(partial.Unknown) > 0 {
		return nil, partial.Unknown[0].Err
	}
	if partial.Fault != nil {
		return nil, partial.Fault
	}
	return p, nil
}

// OpenWithoutBuild is Open for a command that builds nothing and runs no hook. It needs only the
// variables in the values that find the app and its nodes, and that govern a rollback.
func OpenWithoutBuild(ctx context.Context, opts Options) (*Project, error) {
	p, partial, err := open(ctx, opts)
	if err = cmp.Or(err, partial.Fault); err != nil {
		return nil, err
	}
	needed := []string{"name", "overlay", "ssh", "via", "nodes", "registry", "timeout", "settle", "keep", "mirror"}
	if !opts.HasNamespace {
		needed = append(needed, "namespace")
	}
	if !opts.HasKubeContext {
		needed = append(needed, "kubeContext", "server")
	}
	viaPod := func(node config.Node) bool { return node.Via == "pod" }
	if p.Config.Via == "pod" || slices.ContainsFunc(slices.Collect(maps.Values(p.Config.Nodes)), viaPod) {
		needed = append(needed, "helperImage")
	}
	if err := partial.Require(needed...); err != nil {
		return nil, err
	}
	return p, nil
}

// WithoutFile stands in for a deploy.yaml that is missing or invalid. Every setting has its default.
func WithoutFile(ctx context.Context, name, environment string) (*Project, error) {
	repo, err := git.Open(ctx, ".")
	return &Project{Repo: repo, Config: &config.Config{
		Name: name, Environment: environment, Via: "auto", Builder: "auto",
		Timeout: config.DefaultTimeout, HelperImage: config.DefaultHelperImage,
	}}, err
}

// open returns no error for the environment's own faults: the Partial has them.
func open(ctx context.Context, opts Options) (*Project, config.Partial, error) {
	file, err := config.Load(opts.Path)
	if err != nil {
		return nil, config.Partial{}, err
	}
	path, err := filepath.Abs(opts.Path)
	if err != nil {
		return nil, config.Partial{}, err
	}
	repo, err := git.Open(ctx, filepath.Dir(path))
	if err != nil {
		return nil, config.Partial{}, err
	}
	vars := variables{repo: repo}
	partial := file.ResolvePartly(opts.Environment, vars.lookup(ctx))
	if partial.Config == nil {
		return nil, partial, partial.Fault
	}
	return &Project{
		File: file, Config: partial.Config, Repo: repo, Own: ownPaths(opts.CacheDir, partial.Config),
		cacheDir: opts.CacheDir, unknown: partial.Unknown, expanded: vars.state,
	}, partial, vars.err
}

// Require returns an error if one of these top-level keys needs a variable that is not set.
func (p *Project) Require(keys ...string) error {
	return config.Partial{Unknown: p.unknown}.Require(keys...)
}

// CheckImageKnown returns an error if an image's settings need a variable that is not set.
func (p *Project) CheckImageKnown(name string) error {
	for _, u := range p.unknown {
		if u.Key[0] == "images" && u.Key[1] == config.ImageKey(name) {
			return u.Err
		}
	}
	return nil
}

// variables is the environment, with GIT_COMMIT and GIT_BRANCH.
type variables struct {
	repo  *git.Repo
	state *git.State // nil until one of the two is asked for
	err   error
}

func (v *variables) lookup(ctx context.Context) func(string) (string, bool) {
	return func(name string) (string, bool) {
		if value, ok := os.LookupEnv(name); ok {
			return value, true
		}
		if name != "GIT_COMMIT" && name != "GIT_BRANCH" {
			return "", false
		}
		if v.state == nil {
			v.state = &git.State{}
			*v.state, v.err = v.repo.State(ctx)
		}
		if name == "GIT_BRANCH" {
			return v.state.Branch, v.err == nil
		}
		return CommitOf(*v.state), v.err == nil
	}
}

// CommitOf is the full commit, or the word that tags have in its place.
func CommitOf(state git.State) string { return cmp.Or(state.Commit, state.Short()) }
