package build

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/shipit-k8s/shipit/internal/files/cachedir"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/git"
)

// gitDir is a .git among a build's inputs. The real one changes whenever git runs, and holds
// snapshots, stashes and credentials. So the build gets an export, and the hash covers what is in that.
type gitDir struct {
	context  string
	path     string // of the .git, relative to the context
	absolute string
	checkout *git.Checkout
}

// readRepositories reads the repositories that the scans came across. plain has the absolute paths
// of those that git cannot read, which must be hashed as ordinary files.
func readRepositories(ctx context.Context, trees []rootedTree) (found []gitDir, plain []string, err error) {
	add := func(t rootedTree, path string) (bool, error) {
		if slices.ContainsFunc(found, func(r gitDir) bool { return r.context == t.context && r.path == path }) {
			return true, nil
		}
		absolute := filepath.Join(t.realRoot, path)
		checkout, err := git.ReadCheckout(ctx, filepath.Dir(absolute))
		if errors.Is(err, git.ErrNoCheckout) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		found = append(found, gitDir{t.context, path, absolute, checkout})
		return true, nil
	}
	for _, t := range trees {
		for _, path := range t.Repositories {
			if ok, err := add(t, path); err != nil {
				return nil, nil, err
			} else if !ok {
				plain = append(plain, filepath.Join(t.realRoot, path))
			}
		}
	}
	// A submodule's history belongs in the image only if that of the repository around it does.
	for _, t := range trees {
		for _, path := range t.GitFiles {
			if slices.ContainsFunc(found, func(r gitDir) bool {
				return r.context == t.context && realpath.Within(filepath.Dir(r.absolute), filepath.Join(t.realRoot, path))
			}) {
				if _, err := add(t, path); err != nil {
					return nil, nil, err
				}
			}
		}
	}
	return found, plain, nil
}

// export returns the folder that stands in for a repository's .git. No process removes it before
// the returned file, which is that folder, is closed.
func (s *Store) export(ctx context.Context, r gitDir) (*os.File, error) {
	s.exporting.Lock() // images with one context share the work
	defer s.exporting.Unlock()
	prefix := digest.FromString(r.absolute).Encoded()[:16] + "-"
	path := s.exports.Path(prefix + r.checkout.ExportKey()[:32])
	dir, err := holdFolder(path)
	if errors.Is(err, fs.ErrNotExist) {
		dir, err = writeExport(ctx, r, s.exports, prefix, path)
	}
	if err != nil {
		return nil, fmt.Errorf("copying %s for the build: %w\n  if the build does not need it, list .git in .dockerignore", r.absolute, err)
	}
	now := time.Now()
	_ = os.Chtimes(path, now, now) // if this fails, the export expires early and is made again
	removeExports(s.exports, prefix, time.Minute)
	return dir, nil
}

func writeExport(ctx context.Context, r gitDir, exports cachedir.Dir, prefix, path string) (*os.File, error) {
	if err := exports.Make(); err != nil {
		return nil, err
	}
	temp, err := os.MkdirTemp(exports.Path(), prefix+"tmp")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(temp) }()
	held, err := holdFolder(temp)
	if err != nil {
		return nil, err
	}
	defer func() { _ = held.Close() }()
	if err := r.checkout.Export(ctx, temp); err != nil {
		return nil, err
	}
	if err := errors.Join(setUsualModes(temp), exports.ChownTree(temp)); err != nil {
		return nil, err
	}
	if err := os.Rename(temp, path); err != nil && !errors.Is(err, fs.ErrExist) { // another process was faster
		return nil, err
	}
	return holdFolder(path)
}

// setUsualModes keeps the umask out of the image.
func setUsualModes(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			return os.Chmod(path, 0o755)
		}
		return os.Chmod(path, 0o644)
	})
}

// holdFolder opens a folder with a shared lock, which removeExports respects.
func holdFolder(path string) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	_ = unix.Flock(int(dir.Fd()), unix.LOCK_SH) // on a file system without locks, nothing is removed either
	if _, err := os.Stat(path); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// removeExports removes the exports with a prefix that no build uses, or has used for some time.
func removeExports(exports cachedir.Dir, prefix string, unused time.Duration) {
	entries, _ := os.ReadDir(exports.Path())
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || !strings.HasPrefix(entry.Name(), prefix) || time.Since(info.ModTime()) < unused {
			continue
		}
		path := exports.Path(entry.Name())
		dir, err := os.Open(path)
		if err != nil {
			continue
		}
		// The rename keeps a half-removed export from being taken for a whole one.
		if unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && os.Rename(path, path+"-old") == nil {
			_ = os.RemoveAll(path + "-old")
		}
		_ = dir.Close()
	}
}
