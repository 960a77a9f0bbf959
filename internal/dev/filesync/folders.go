package filesync

import (
	"archive/tar"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// stack has the layers of an image, the lowest first.
type stack []*layerIndex

// first returns the first layer that has a path, or -1, and whether the last one has a folder there.
func (s stack) first(name string) (layer int, isDir bool) {
	layer = -1
	for n, index := range slices.Backward(s) {
		if e, ok := index.entries[name]; ok {
			layer, isDir = n, isDir || layer < 0 && e.kind == tar.TypeDir
		}
	}
	return layer, isDir
}

// onlyCopied reports whether the image has a folder only because of a COPY of files that are now deleted.
// built says that the image was built with the folder in its context.
func (s stack) onlyCopied(folder string, built bool, deleted map[string]bool) bool {
	if layer, isDir := s.first(folder); layer >= 0 {
		stays := func(child string) bool {
			own, _ := s.first(child)
			return !deleted[child] || own != layer
		}
		return built && isDir && !slices.ContainsFunc(s, func(l *layerIndex) bool { return slices.ContainsFunc(l.children[folder], stays) })
	}
	for ; folder != "/"; folder = path.Dir(folder) {
		if layer, isDir := s.first(folder); layer >= 0 {
			return !built && isDir // behind a link there may be anything
		}
	}
	return !built
}

// deletions has the effects of past and pending syncs that decide whether a folder can be deleted.
type deletions struct {
	deleted  map[string]bool // paths in the container
	occupied map[string]bool // folders in the container that hold a synced file
}

func deletionsOf(files ...map[string]*file) deletions {
	d := deletions{map[string]bool{}, map[string]bool{}}
	for n, some := range files {
		for name, f := range some {
			if !slices.ContainsFunc(files[n+1:], func(later map[string]*file) bool { return later[name] != nil }) {
				d.add(f)
			}
		}
	}
	return d
}

func (d deletions) add(f *file) {
	for _, p := range f.places {
		if f.deleted {
			d.deleted[p.path] = true
			continue
		}
		for dir := path.Dir(p.path); !f.Mode.IsDir() && !d.occupied[dir]; dir = path.Dir(dir) {
			d.occupied[dir] = true
		}
	}
}

// deletableFolders returns the deleted folders, each with only those places that a new image would not have.
// Deleting a folder removes everything in it, and the base image or a RUN step may have put files there too.
func (i *image) deletableFolders(ctx context.Context, folders, others map[string]*file) (map[string]*file, error) {
	if len(folders) == 0 {
		return nil, nil
	}
	stacks, err := i.list(ctx)
	if err != nil {
		return nil, fmt.Errorf("a folder is deleted, and it is unknown what else the image has in it: %w", err)
	}
	state, deletable := deletionsOf(i.files, others), map[string]*file{}
	for _, name := range deepestFirst(folders) {
		f, built := *folders[name], i.Inputs.Has(name)
		f.places = slices.DeleteFunc(slices.Clone(f.places), func(p place) bool {
			return state.occupied[p.path] || hasMountBelow(p.path, i.mounts) ||
				slices.ContainsFunc(stacks, func(s stack) bool { return !s.onlyCopied(p.path, built, state.deleted) })
		})
		state.add(&f)
		if len(f.places) > 0 {
			deletable[name] = &f
		}
	}
	return deletable, nil
}

func deepestFirst(files map[string]*file) (names []string) {
	for name := range files {
		names = append(names, name)
	}
	depth := func(name string) int { return strings.Count(name, string(filepath.Separator)) }
	slices.SortFunc(names, func(a, b string) int { return depth(b) - depth(a) })
	return names
}

func hasMountBelow(folder string, mounts []string) bool {
	return slices.ContainsFunc(mounts, func(mount string) bool { return strings.HasPrefix(path.Join("/", mount), folder+"/") })
}
