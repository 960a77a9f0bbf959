package scaffold

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// nearestContext returns the folder that has the most of a build's sources. Of equals, it takes the nearest.
func (p *project) nearestContext(d *dockerfile, sources []string) string {
	return slices.MinFunc(p.contextCandidates(d, len(sources) > 0), func(a, b string) int {
		return len(lacking(a, sources)) - len(lacking(b, sources))
	})
}

func lacking(dir string, sources []string) []string {
	return filter(sources, func(source string) bool {
		matches, _ := fs.Glob(os.DirFS(dir), source) // a bad pattern matches nothing
		return len(matches) == 0
	})
}

func (p *project) contextCandidates(d *dockerfile, copies bool) []string {
	var likely, unlikely []string
	// docker/api.Dockerfile may be for services/api.
	if !strings.EqualFold(filepath.Base(filepath.Dir(d.path)), d.labels[0]) {
		for _, parent := range []string{"", "services", "apps", "src"} {
			if dir := filepath.Join(p.dir, parent, d.labels[0]); exists(dir) && copies {
				unlikely = append(unlikely, dir)
			}
		}
	}
	for dir := filepath.Dir(d.path); ; dir = filepath.Dir(dir) {
		generic := slices.Contains(genericFolders, filepath.Base(dir))
		if dir != p.dir && (generic || !holdsSource(dir) || onlyCommand(dir)) {
			unlikely = append(unlikely, dir)
		} else {
			likely = append(likely, dir)
		}
		if len(dir) <= len(p.top) {
			return append(likely, unlikely...)
		}
	}
}

// onlyCommand reports whether dir is cmd or cmd/NAME in a Go module, and so cannot be built without the whole module.
func onlyCommand(dir string) bool {
	for range 2 {
		if exists(filepath.Join(dir, "go.mod")) {
			return false
		}
		if filepath.Base(dir) == "cmd" {
			return exists(filepath.Join(filepath.Dir(dir), "go.mod"))
		}
		dir = filepath.Dir(dir)
	}
	return false
}

// holdsSource reports whether a folder has anything but Dockerfiles.
func holdsSource(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool {
		return !dockerfileName().MatchString(e.Name()) && e.Name()[0] != '.'
	})
}
