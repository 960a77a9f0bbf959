package build

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/build/internal/inputs"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// Names reports whether a COPY, ADD or mount takes a file by its name, or by a pattern such as
// *.env. A file that only comes along with a folder, or with a bare *, is not named.
func (i *Inputs) Names(absPath string) bool {
	return slices.Contains(i.named(), realpath.Resolve(absPath))
}

// Omits reports whether the build would read a path, if [Spec] did not omit it.
func (i *Inputs) Omits(absPath string) bool {
	return slices.ContainsFunc(i.trees, func(t rootedTree) bool {
		rel, ok := t.relative(realpath.Resolve(absPath))
		return ok && t.Omits(rel)
	})
}

// namedFiles returns the real paths of what the sources name.
func (j *job) namedFiles(sources []inputs.Source) (paths []string) {
	for _, source := range sources {
		dir := j.folders[source.Context]
		if dir == "" || strings.Trim(path.Base(source.Path), "*?.") == "" {
			continue
		}
		matches, _ := fs.Glob(os.DirFS(dir), source.Path) // the build reports a malformed pattern
		for _, match := range matches {
			paths = append(paths, realpath.Resolve(filepath.Join(dir, match)))
		}
	}
	return paths
}

// mentions reports whether a word is in the Dockerfile outside its comments, as in a RUN step that
// reads a file which `COPY . .` has brought in.
func (j *job) mentions(word string) bool {
	for line := range strings.Lines(string(j.dockerfile)) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") && strings.Contains(line, word) {
			return true
		}
	}
	return false
}

// IgnoreLine returns the line that keeps a file out of the build, and the ignore file that it belongs in.
func (i *Inputs) IgnoreLine(absPath string) (line, ignoreFile string) {
	for _, t := range i.trees {
		if rel, ok := t.relative(absPath); ok && t.Takes(rel) {
			return rel, i.ignoreFiles[t.context]
		}
	}
	return "", ""
}
