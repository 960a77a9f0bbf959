// Package scaffold proposes a deploy.yaml from a project's Dockerfiles, manifests and build tools.
package scaffold

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/scaffold/skaffold"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// Proposal is a deploy.yaml, the files that go with it, and what the user should check in them.
type Proposal struct {
	YAML []byte
	// Manifests are new files that the deploy.yaml names, for a project that has none.
	Manifests []File
	// Ignores keep the dotenv files of `secrets` out of the images.
	Ignores []Ignore
	Guesses []string // one sentence each
	// Doubts are the guesses that are marked CHECK in the file.
	Doubts []string
	// Warnings say why a deploy would fail, or would not run the project's code.
	Warnings []string
}

// File is a file to create. Its path is relative to deploy.yaml.
type File struct {
	Path    string
	Content []byte
}

// project collects what Propose learns, step by step. Its paths are absolute.
type project struct {
	dir, cacheDir string
	top           string // the top of the git repository, or else dir
	found         files
	stated        tooling.Facts
	skaffold      *skaffold.Project // nil unless dir has a skaffold.yaml
	converted     []*source         // what Skaffold deploys, with any profile
	dockerfiles   []*dockerfile
	environments  []*environment // the default environment comes first
	images        []*image       // the images of the manifests, and then their base images
	omissions     []omission
	unreadable    map[string]error // by path
	ignores       []Ignore
	manifests     []File
	guesses       []string
	warnings      []string

	imageVariables []imageVariable
}

// Propose reads the files in and below dir. It writes only to cacheDir, where it keeps fetched charts and bases.
func Propose(ctx context.Context, dir, cacheDir string) (Proposal, error) {
	dir, err := realpath.Of(dir)
	if err != nil {
		return Proposal{}, err
	}
	repo, err := git.Open(ctx, dir)
	if err != nil {
		repo = &git.Repo{} // go on without git; a deploy will report the error
	}
	p := &project{dir: dir, top: cmp.Or(repo.Root(), dir), cacheDir: cacheDir, unreadable: map[string]error{}}
	if p.found, err = search(ctx, dir); err != nil {
		return Proposal{}, fmt.Errorf("searching %s: %w", dir, err)
	}
	p.stated = tooling.Read(ctx, dir, p.found.tooling)
	for path, err := range p.stated.Unreadable {
		p.noteUnreadable(path, err)
	}
	for _, path := range slices.Concat(p.found.yaml, p.found.dotenv) {
		p.checkReadable(path)
	}
	p.warnOfSubmodules(ctx, repo)
	p.readDockerfiles()
	p.readSkaffold()
	if !p.convertEnvironments(ctx) {
		p.chooseEnvironments(p.readSources(ctx), p.render(ctx, p.encryptedManifests()))
		p.adoptPipeline()
	}
	if err := ctx.Err(); err != nil {
		return Proposal{}, err
	}
	if len(p.environments) > 0 {
		p.nameImages()
		p.collectImages()
		if !p.convertImages() {
			p.pair()
		}
		p.unnameImages()
	} else if err := p.proposeManifests(); err != nil {
		return Proposal{}, err
	}
	p.addBases()
	p.proposePrepare(ctx, repo)
	p.proposeSync()
	p.proposeSecrets()
	p.proposeIgnores()
	p.reportOmissions()
	p.reportUnpaired()
	content, doubts := p.yaml(p.name())
	return Proposal{
		YAML: content, Manifests: p.manifests, Ignores: p.ignores,
		Guesses: p.guesses, Doubts: doubts, Warnings: p.warnings,
	}, nil
}

func (p *project) guess(format string, args ...any) {
	p.guesses = appendNew(p.guesses, fmt.Sprintf(format, args...))
}

func (p *project) warn(format string, args ...any) {
	p.warnings = appendNew(p.warnings, fmt.Sprintf(format, args...))
}

func (p *project) relative(path string) string {
	if rel, err := filepath.Rel(p.dir, path); err == nil {
		return rel
	}
	return path
}

func (p *project) describe(path string) string {
	if path == p.dir {
		return "this folder"
	}
	return p.relative(path)
}

// list joins the first five paths for a message, and counts the rest.
func (p *project) list(paths []string) string {
	const most = 5
	names := appendNew(nil, mapped(paths, p.describe)...)
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func (p *project) folderName() string { return cmp.Or(config.Label(filepath.Base(p.dir)), "app") }

// name chooses the app's name. Apps often share a namespace, so it takes the namespace's name only if
// the images use that name too.
func (p *project) name() string {
	if p.skaffold != nil && config.Label(p.skaffold.Name) != "" {
		p.guess("the app is called %s, as in skaffold.yaml", config.Label(p.skaffold.Name))
		return config.Label(p.skaffold.Name)
	}
	for _, s := range p.environments[0].sources {
		if config.Label(s.namespace) == s.namespace && slices.ContainsFunc(p.built(), func(i *image) bool {
			return path.Base(path.Dir(i.name)) == s.namespace
		}) {
			p.guess("the app is called %s, after its namespace and images", s.namespace)
			return s.namespace
		}
	}
	p.guess("the app is called %s, after its folder", p.folderName())
	return p.folderName()
}
