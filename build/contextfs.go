package build

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/tonistiigi/fsutil"
	fstypes "github.com/tonistiigi/fsutil/types"

	"github.com/shipit-k8s/shipit/build/internal/inputs"
)

// contextFS is a build context as the builder gets it: without the omitted paths, and with an export
// in place of each repository's .git.
type contextFS struct {
	fsutil.FS
	omit    inputs.Omitted
	exports map[string]fsutil.FS // by the path of the .git; each has it at that path
}

// newContextFS takes the folder of each export by the path that it replaces.
func newContextFS(root string, omit inputs.Omitted, exports map[string]string) (fsutil.FS, error) {
	folder, err := newStampedFS(root)
	if err != nil {
		return nil, err
	}
	c := contextFS{FS: folder, omit: omit, exports: map[string]fsutil.FS{}}
	for path, dir := range exports {
		export, err := newStampedFS(dir)
		if err != nil {
			return nil, err
		}
		c.exports[path] = mountedFS{export, path}
	}
	return c, nil
}

// holder returns the export that a path is in, or nil.
func (c contextFS) holder(path string) fsutil.FS {
	for mount, export := range c.exports {
		if path == mount || strings.HasPrefix(path, mount+"/") {
			return export
		}
	}
	return nil
}

func (c contextFS) Walk(ctx context.Context, target string, visit fs.WalkDirFunc) error {
	if export := c.holder(relative(target)); export != nil {
		return export.Walk(ctx, target, visit)
	}
	return c.FS.Walk(ctx, target, func(path string, entry fs.DirEntry, err error) error {
		export := c.exports[path]
		switch {
		case entry == nil || export == nil && !c.omit.Has(path):
			return visit(path, entry, err)
		case export != nil:
			if err := export.Walk(ctx, path, visit); err != nil {
				return err
			}
		}
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
}

func (c contextFS) Open(path string) (io.ReadCloser, error) {
	holder := c.holder(relative(path))
	if holder == nil {
		holder = c.FS
	}
	file, err := holder.Open(path)
	if err != nil {
		return nil, err
	}
	return shortReads{file}, nil
}

// shortReads keeps each message of a transfer within gRPC's 32 KiB buffers. For one byte more, both
// ends would take a buffer of 1 MiB, and clear it.
type shortReads struct{ io.ReadCloser }

func (s shortReads) Read(p []byte) (int, error) { return s.ReadCloser.Read(p[:min(len(p), 32<<10-64)]) }

func relative(path string) string { return strings.Trim(filepath.Clean("/"+path), "/") }

// mountedFS shows a folder at a path. It is asked only for that path and those below it.
type mountedFS struct {
	fsutil.FS
	at string
}

func (m mountedFS) inside(path string) string { return strings.TrimPrefix(relative(path), m.at) }

func (m mountedFS) Walk(ctx context.Context, target string, visit fs.WalkDirFunc) error {
	if m.inside(target) == "" {
		top := &fstypes.Stat{Path: m.at, Mode: uint32(fs.ModeDir | 0o755)}
		if err := visit(m.at, &fsutil.DirEntryInfo{Stat: top}, nil); errors.Is(err, fs.SkipDir) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return m.FS.Walk(ctx, m.inside(target), func(path string, entry fs.DirEntry, err error) error {
		path = filepath.Join(m.at, path)
		if entry != nil {
			entry = movedEntry{entry, path}
		}
		return visit(path, entry, err)
	})
}

func (m mountedFS) Open(path string) (io.ReadCloser, error) { return m.FS.Open(m.inside(path)) }

type movedEntry struct {
	fs.DirEntry
	path string
}

func (e movedEntry) Info() (fs.FileInfo, error) {
	info, err := e.DirEntry.Info()
	if err != nil {
		return nil, err
	}
	if stat, ok := info.Sys().(*fstypes.Stat); ok {
		stat.Path = e.path
	}
	return info, nil
}
