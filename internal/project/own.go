package project

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// ownPaths lists what shipit itself writes to while it runs: its cache, its backups, and the files that its
// output is redirected to.
func ownPaths(cacheDir string, c *config.Config) (paths []string) {
	dir := c.Dir
	if c.BackupDir != "" {
		paths = append(paths, c.BackupDir)
	}
	// A cache folder that contains the project is not shipit's alone.
	if cache, err := realpath.Of(cacheDir); cacheDir != "" && err == nil && !realpath.Within(cache, dir) {
		paths = append(paths, cache)
	}
	for i, stream := range []*os.File{os.Stdout, os.Stderr} {
		if path := pathOfOutput(stream, i+1, dir); path != "" {
			paths = append(paths, path)
		}
	}
	return slices.Compact(paths)
}

// pathOfOutput returns "" for a terminal or a pipe. Without /proc, it finds only a file that is in
// the current folder or in dir.
func pathOfOutput(stream *os.File, descriptor int, dir string) string {
	output, err := stream.Stat()
	if err != nil || !output.Mode().IsRegular() {
		return ""
	}
	var candidates []string
	if path, err := os.Readlink(fmt.Sprint("/proc/self/fd/", descriptor)); err == nil {
		candidates = []string{path}
	} else {
		for _, folder := range []string{".", dir} {
			entries, _ := os.ReadDir(folder) // an unreadable folder has no candidates
			for _, entry := range entries {
				candidates = append(candidates, filepath.Join(folder, entry.Name()))
			}
		}
	}
	for _, path := range candidates {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, output) {
			path, _ = realpath.Of(path) // "" if the current folder is gone
			return path
		}
	}
	return ""
}

// Owns reports whether shipit itself writes to a path, which is then no change to the project.
func (p *Project) Owns(path string) bool {
	return slices.ContainsFunc(p.Own, func(own string) bool { return realpath.Within(own, path) })
}

// Relative names a path as deploy.yaml would.
func (p *Project) Relative(path string) string {
	if relative, err := filepath.Rel(p.Config.Dir, path); err == nil {
		return relative
	}
	return path
}

// List names the first few of some paths, for a message.
func (p *Project) List(paths []string) string {
	const most = 5
	var names []string
	for _, path := range paths[:min(len(paths), most)] {
		names = append(names, p.Relative(path))
	}
	if len(paths) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(paths)-most)
	}
	return strings.Join(names, ", ")
}
