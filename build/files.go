package build

import (
	"bytes"
	"context"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/tonistiigi/fsutil"
	fstypes "github.com/tonistiigi/fsutil/types"
	"golang.org/x/sys/unix"

	"github.com/shipit-k8s/shipit/build/internal/inputs"
)

// The names under which BuildKit asks for files.
const (
	localContext    = "context"
	localDockerfile = "dockerfile"
)

func localName(context string) string {
	if context == inputs.Main {
		return localContext
	}
	return "named-" + digest.FromString(context).Encoded()[:16]
}

// stampedFS is a folder whose modification times change whenever a file does.
//
// BuildKit keeps a copy of each context, and fetches a file again only if its size or time differs.
// An edit that keeps both would build a stale image. So the time that it is told has a hash of the
// file's stamp below the millisecond. Layers record whole seconds, so no digest depends on that.
type stampedFS struct {
	fsutil.FS
	root  string
	began time.Time
}

func newStampedFS(root string) (fsutil.FS, error) {
	folder, err := fsutil.NewFS(root)
	return stampedFS{folder, root, time.Now()}, err
}

func (s stampedFS) Walk(ctx context.Context, target string, visit fs.WalkDirFunc) error {
	return s.FS.Walk(ctx, target, func(path string, entry fs.DirEntry, err error) error {
		if entry != nil && entry.Type().IsRegular() {
			entry = stampedEntry{entry, s, path}
		}
		return visit(path, entry, err)
	})
}

type stampedEntry struct {
	fs.DirEntry
	folder stampedFS
	path   string
}

func (e stampedEntry) Info() (fs.FileInfo, error) {
	info, err := e.DirEntry.Info()
	if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	err = unix.Lstat(filepath.Join(e.folder.root, e.path), &st)
	stamp, h := inputs.StampOf(&st), fnv.New64a()
	_, _ = fmt.Fprint(h, stamp)
	if err != nil || !stamp.Settled(e.folder.began) { // the file may change again unnoticed, so no later build may trust this copy
		_, _ = fmt.Fprint(h, e.folder.began.UnixNano())
	}
	if stat, ok := info.Sys().(*fstypes.Stat); ok {
		const ms = int64(time.Millisecond)
		stat.ModTime += int64(h.Sum64()%uint64(ms)) - stat.ModTime%ms
	}
	return info, nil
}

// memoryFS holds the Dockerfile and its ignore file as they were read, whatever links led to them.
type memoryFS map[string][]byte

func (m memoryFS) stat(name string) *fstypes.Stat {
	// Old builders compare times even for these files.
	return &fstypes.Stat{Path: name, Mode: 0o644, Size: int64(len(m[name])), ModTime: time.Now().UnixNano()}
}

func (m memoryFS) Walk(_ context.Context, target string, visit fs.WalkDirFunc) error {
	target = relative(target)
	for _, name := range sortedKeys(m) {
		if target == "" || target == name {
			if err := visit(name, &fsutil.DirEntryInfo{Stat: m.stat(name)}, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m memoryFS) Open(name string) (io.ReadCloser, error) {
	data, ok := m[name]
	if !ok {
		return nil, fs.ErrNotExist
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

// requestLog records which paths BuildKit asks for.
type requestLog struct {
	job *job

	mu      sync.Mutex
	sources []inputs.Source
}

func (r *requestLog) record(local string, opt *fsutil.FilterOpt) error {
	paths := opt.FollowPaths
	if slices.Equal(paths, []string{".dockerignore"}) {
		return nil
	}
	if len(paths) == 0 {
		paths = []string{"."}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for name := range r.job.folders {
		if localName(name) == local {
			for _, path := range paths {
				r.sources = append(r.sources, inputs.Source{Context: name, Path: path})
			}
		}
	}
	return nil
}

func (r *requestLog) asked() []inputs.Source {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.sources)
}
