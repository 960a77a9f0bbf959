package scaffold

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// Ignore is a line to add to a .dockerignore file, which keeps the dotenv file of a Secret out of an image.
type Ignore struct {
	File string `json:"file"` // relative to deploy.yaml
	Line string `json:"line"`
}

var patternSyntax = tooling.Pattern(`[*?\[\\]|^[#!]`)

// proposeIgnores covers every image with every environment's dotenv files, since all are on disk in each build.
func (p *project) proposeIgnores() {
	var envFiles []string
	for _, e := range p.environments {
		for _, s := range e.secrets {
			if s.envFile != "" && encrypted(s.envFile) == nil {
				envFiles = appendNew(envFiles, s.envFile)
			}
		}
	}
	for _, i := range p.built() {
		for _, file := range filter(envFiles, i.build.copies) {
			p.ignore(i, file)
		}
	}
}

func (p *project) ignore(i *image, file string) {
	ignoreFile := i.build.ignoreFile()
	// A line in a shared ignore file would break the build of any image that asks for the file by name.
	needsFile := func(other *image) bool { return other.build.ignoreFile() == ignoreFile && other.build.names(file) }
	switch {
	case i.build.names(file):
		i.build.doubt("%s copies %s by name, so the image will hold its secrets", p.relative(i.build.Dockerfile),
			p.relative(file))
	case slices.ContainsFunc(p.built(), needsFile):
		p.warn("%s would copy the secrets in %s, and another image with the same %s needs that file\n  list it in %s",
			i.name, p.relative(file), p.relative(ignoreFile), p.relative(i.build.Dockerfile)+".dockerignore")
	case !realpath.Within(p.top, realpath.Resolve(ignoreFile)) ||
		exists(ignoreFile) && !p.checkReadable(ignoreFile):
		p.warn("%s would copy the secrets in %s, and init cannot edit %s\n  list the file there",
			i.name, p.relative(file), p.relative(ignoreFile))
	default:
		line := patternSyntax().ReplaceAllString(i.build.inContext(file), `\$0`)
		p.ignores = appendNew(p.ignores, Ignore{p.relative(ignoreFile), line})
	}
}

// ignoreFile is the one that BuildKit reads: the Dockerfile's own if it exists, and otherwise the context's.
func (b *build) ignoreFile() string {
	if own := b.Dockerfile + ".dockerignore"; exists(own) {
		return own
	}
	return filepath.Join(b.Context, ".dockerignore")
}

// inContext returns a file's path relative to the build context.
func (b *build) inContext(file string) string {
	relative, _ := filepath.Rel(b.Context, file) // both paths are absolute
	return relative
}

// copies reports whether the build would read a file, given today's ignore file.
func (b *build) copies(file string) bool {
	if !realpath.Within(b.Context, file) {
		return false
	}
	// The build reports faulty patterns. Here they match nothing.
	patterns, _ := ignorefile.ReadAll(strings.NewReader(tooling.ReadText(b.ignoreFile())))
	ignored, _ := patternmatcher.MatchesOrParentMatches(b.inContext(file), patterns)
	copied, _ := patternmatcher.MatchesOrParentMatches(b.inContext(file), b.inputs().sources)
	return copied && !ignored
}

// names reports whether the Dockerfile copies a file by its own name, and not as part of a folder or a pattern.
func (b *build) names(file string) bool {
	return slices.Contains(b.inputs().sources, b.inContext(file))
}
