package dev

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/shipit-k8s/shipit/internal/dev/watch"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// scanWhen returns a fact for each path that a hook lists under `when`, and the folders to watch for them.
func (s *scanner) scanWhen(ctx context.Context) (view watch.View, dirs []string, complete bool) {
	for _, hook := range slices.Concat(s.config.Hooks.Pre, s.config.Hooks.Post) {
		for _, pattern := range hook.WhenPaths {
			literal := filepath.Join(s.config.Dir, pattern)
			matches, _ := filepath.Glob(literal) // WhenSums reports a bad pattern
			for _, path := range append(matches, literal) {
				dirs = append(dirs, filepath.Dir(path))
				dirs = append(dirs, foldersBelow(ctx, path, map[string]bool{})...)
			}
		}
	}
	sums, err := s.project.WhenSums(ctx)
	if err != nil {
		return failureView(err), dirs, false
	}
	view = watch.View{}
	for pattern, sum := range sums {
		view[watch.Key{Kind: watch.When, Name: pattern}] = watch.Fact{Sum: sum}
	}
	return view, dirs, true
}

// foldersBelow lists a folder and its subfolders. Like a hook's `when`, it follows links to folders.
func foldersBelow(ctx context.Context, path string, visited map[string]bool) []string {
	root := realpath.Resolve(path)
	if info, err := os.Stat(root); err != nil || !info.IsDir() || visited[root] {
		return nil
	}
	visited[root] = true
	files, dirs := watch.Project(ctx, root)
	for _, file := range files {
		if info, err := os.Lstat(file); err == nil && info.Mode()&os.ModeSymlink != 0 {
			dirs = append(dirs, foldersBelow(ctx, file, visited)...)
		}
	}
	return dirs
}
