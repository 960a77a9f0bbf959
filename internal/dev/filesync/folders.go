package filesync

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// listing has every path in the layers of an image.
type listing map[string]*listed

type listed struct {
	layer    int // the first layer that has the path
	isDir    bool
	children []string
}

func (l listing) add(name string, isDir bool, layer int) {
	if l[name] != nil {
		l[name].isDir = isDir
		return
	}
	l[name] = &listed{layer: layer, isDir: isDir}
	if parent := path.Dir(name); parent != name {
		l.add(parent, true, layer)
		l[parent].children = append(l[parent].children, name)
	}
}

// onlyCopied reports whether the image has a folder only because of a COPY of files that are now deleted.
// built says that the image was built with the folder in its context.
func (l listing) onlyCopied(folder string, built bool, deleted map[string]bool) bool {
	if entry := l[folder]; entry != nil {
		return built && entry.isDir && !slices.ContainsFunc(entry.children, func(child string) bool {
			return !deleted[child] || l[child].layer != entry.layer
		})
	}
	for l[folder] == nil && folder != "/" {
		folder = path.Dir(folder)
	}
	return !built && (l[folder] == nil || l[folder].isDir) // behind a link there may be anything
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
	if i.listings == nil {
		listings, err := i.list(ctx)
		if err != nil {
			return nil, fmt.Errorf("a folder is deleted, and it is unknown what else the image has in it: %w", err)
		}
		i.listings = listings
	}
	state, deletable := deletionsOf(i.files, others), map[string]*file{}
	for _, name := range deepestFirst(folders) {
		f, built := *folders[name], i.Inputs.Has(name)
		f.places = slices.DeleteFunc(slices.Clone(f.places), func(p place) bool {
			return state.occupied[p.path] || hasMountBelow(p.path, i.mounts) ||
				slices.ContainsFunc(i.listings, func(l listing) bool { return !l.onlyCopied(p.path, built, state.deleted) })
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
