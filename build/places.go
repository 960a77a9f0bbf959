package build

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Place is where a file of a context is in the image.
type Place struct {
	Path  string       // absolute
	Owner string       // as --chown has it; "" is root
	Mode  *fs.FileMode // of --chmod; nil keeps the file's own
	// Named is true if the Dockerfile copies the file by its name or a wildcard, and not with a folder.
	Named bool
	// Covers is true if an earlier COPY may have put another file at Path.
	Covers bool
	// Runs has the command of each RUN step that follows the copy, and so may read the file.
	Runs []string
}

// Places works out from the Dockerfile where a file or folder is copied to, whether or not it exists.
// The error says why a change to it may do more to the image than that, or why it cannot be told.
// A folder may have no place, as when it is only on the way to a source.
func (i *Inputs) Places(absPath string, isDir bool) ([]Place, error) {
	if i.layout == nil {
		return nil, errors.New("no Dockerfile says where it goes")
	}
	if i.DescribesBuild(absPath) {
		return nil, errors.New("it describes the build")
	}
	exists := func(context, rel string) bool {
		return slices.ContainsFunc(i.trees, func(t rootedTree) bool { return t.context == context && i.Has(filepath.Join(t.realRoot, rel)) })
	}
	var places []Place
	seen := map[string]bool{}
	for _, t := range i.trees {
		rel, ok := t.relative(absPath)
		if !ok || seen[t.context] || !t.Takes(rel) {
			continue
		}
		seen[t.context] = true
		found, err := i.layout().Places(t.context, rel, isDir, exists)
		if err != nil {
			return nil, err
		}
		for _, place := range found {
			places = append(places, Place(place))
		}
	}
	if len(places) == 0 && !isDir {
		return nil, errors.New("no COPY names it, so it may be read through a link")
	}
	return places, nil
}

// DescribesBuild reports whether a file is the Dockerfile or an ignore file.
func (i *Inputs) DescribesBuild(absPath string) bool {
	return slices.Contains(i.files, filepath.Clean(absPath))
}

// File is a file, link or folder as it was hashed.
type File struct {
	Mode fs.FileMode // the type and permissions
	// Sum is of the content or the link's target, and of any extended attributes.
	Sum [sha256.Size]byte
}

// File looks a path up among those that the build takes from its contexts.
func (i *Inputs) File(absPath string) (File, bool) {
	for _, t := range i.trees {
		rel, ok := t.relative(absPath)
		if !ok {
			continue
		}
		if e, ok := t.Find(rel); ok {
			kind := map[uint32]fs.FileMode{unix.S_IFDIR: fs.ModeDir, unix.S_IFLNK: fs.ModeSymlink}[e.Mode&unix.S_IFMT]
			return File{Mode: kind | fs.FileMode(e.Mode).Perm(), Sum: e.Sum}, true
		}
	}
	return File{}, false
}
