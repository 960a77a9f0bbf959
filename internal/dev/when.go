package dev

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/shipit-k8s/shipit/internal/dev/watch"
)

// scanWhen returns a fact for each path that a hook lists under `when`, and the folders to watch for them.
func (s *scanner) scanWhen(ctx context.Context) (view watch.View, dirs []string, complete bool) {
	for _, hook := range slices.Concat(s.config.Hooks.Pre, s.config.Hooks.Post) {
		for _, pattern := range hook.WhenPaths {
			literal := filepath.Join(s.config.Dir, pattern)
			matches, _ := filepath.Glob(literal) // WhenSums reports a bad pattern
			for _, path := range append(matches, literal) {
				dirs = append(dirs, filepath.Dir(path))
				if info, err := os.Stat(path); err == nil && info.IsDir() {
					_, below := watch.Project(ctx, path)
					dirs = append(dirs, below...)
				}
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
