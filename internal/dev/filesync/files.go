package filesync

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"github.com/shipit-k8s/shipit/build"
)

// sizeLimit bounds the synced files of one image, which are kept in memory for the containers that start later.
const sizeLimit = 64 << 20

// dependencyFiles are read by package managers without being named.
var dependencyFiles = []string{
	"package.json", "package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock", "bun.lockb",
	"deno.json", "deno.lock", "requirements*.txt", "constraints*.txt", "pyproject.toml", "poetry.lock", "uv.lock",
	"Pipfile", "Pipfile.lock", "setup.py", "setup.cfg", "environment.y*ml", "Gemfile", "Gemfile.lock", "*.gemspec",
	"composer.json", "composer.lock", "go.mod", "go.sum", "Cargo.toml", "Cargo.lock", "mix.exs", "mix.lock",
	"pom.xml", "*.gradle", "*.gradle.kts", "*.csproj", "cpanfile",
}

// file is one path of the working tree that has changed since the image was built, or one that a newer build has changed.
type file struct {
	build.File
	deleted bool   // if it is set, Mode says only whether this was a folder
	data    []byte // the content, or a link's target
	places  []place
	version int
}

type place struct {
	path     string
	mode     fs.FileMode
	uid, gid int
	xattrs   map[string]string // as records of a tar header
}

func readFile(name string) (file, error) {
	info, err := os.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return file{deleted: true}, nil
	} else if err != nil {
		return file{}, err
	}
	f := file{File: build.File{Mode: info.Mode()}}
	switch {
	case info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink) != 0 && !info.IsDir():
		return f, errors.New("it is not an ordinary file")
	case info.Size() > sizeLimit:
		return f, errors.New("it is too large")
	case info.IsDir():
		f.Mode &= fs.ModeDir | fs.ModePerm
		return f, nil
	case info.Mode()&fs.ModeSymlink != 0:
		var target string
		target, err = os.Readlink(name)
		f.Mode, f.data = fs.ModeSymlink, []byte(target)
	default:
		f.data, err = os.ReadFile(name)
	}
	if errors.Is(err, fs.ErrNotExist) { // it was deleted after the Lstat
		return file{deleted: true}, nil
	}
	f.Sum = sha256.Sum256(f.data)
	return f, err
}

// change reads a path, and returns nil if the containers have it as it is.
func (i *image) change(ctx context.Context, name string) (*file, error) {
	if !i.Inputs.Reads(name) || slices.Contains(strings.Split(name, string(filepath.Separator)), ".git") {
		return nil, nil
	}
	now, err := readFile(name)
	if err != nil {
		return nil, err
	}
	before, existed := i.Inputs.File(name)
	if synced := i.files[name]; synced != nil {
		before, existed = synced.File, !synced.deleted
	}
	switch {
	case now.deleted && !existed:
		return nil, nil
	case existed && !now.deleted && (before == now.File || before.Mode.IsDir() && before.Mode == now.Mode):
		return nil, nil
	case existed && !now.deleted && before.Mode.IsDir() != now.Mode.IsDir():
		return nil, errKindChanged
	case strings.HasPrefix(filepath.Base(name), whiteout):
		return nil, errors.New("a name that starts with .wh. would delete a file in an image layer")
	}
	if now.deleted {
		now.Mode = before.Mode & fs.ModeDir
	}
	places, err := i.Inputs.Places(name, now.Mode.IsDir())
	if err != nil && !i.Settings.Restart && !i.Inputs.DescribesBuild(name) {
		return nil, fmt.Errorf("%w\n  with `sync: restart`, it would be built into the running containers", err)
	} else if err != nil || len(places) == 0 {
		return nil, err
	}
	for _, p := range places {
		if err := i.checkPlace(p, name, now.Mode); err != nil {
			return nil, err
		}
		if now.deleted && p.Covers {
			return nil, fmt.Errorf("an earlier COPY may have another %s", p.Path)
		}
		to := place{path: p.Path, mode: now.Mode.Perm()}
		if p.Mode != nil {
			to.mode = *p.Mode
		}
		if to.uid, to.gid, err = i.owners.lookup(ctx, p.Owner); err != nil {
			return nil, fmt.Errorf("the owner %s is unknown: %w", p.Owner, err)
		}
		now.places = append(now.places, to)
	}
	return &now, nil
}

func (i *image) checkPlace(p build.Place, name string, mode fs.FileMode) error {
	if err := checkMounts(p.Path, i.mounts); err != nil {
		return err
	}
	if p.Named && mode&fs.ModeSymlink != 0 {
		return errors.New("it is a link, and COPY takes the file behind it")
	}
	return checkRuns(p, filepath.Base(name), i.Settings.IgnoreRunSteps)
}

// checkRuns refuses a file that a RUN step may read. With sync.ignoreRunSteps, it refuses only a file that
// a RUN step names, and lists of dependencies.
func checkRuns(p build.Place, name string, ignore bool) error {
	if len(p.Runs) == 0 {
		return nil
	}
	isSeparator := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`"'=;&|<>(),/`, r) }
	named := slices.Contains(strings.FieldsFunc(strings.Join(p.Runs, " "), isSeparator), name)
	listsDependencies := slices.ContainsFunc(dependencyFiles, func(pattern string) bool {
		matches, _ := path.Match(pattern, name) // the patterns are valid
		return matches
	})
	switch {
	case named || listsDependencies:
		return errors.New("a RUN step depends on it")
	case !ignore:
		return errors.New("a RUN step follows its COPY; if that does not matter, set sync.ignoreRunSteps")
	}
	return nil
}

func checkMounts(name string, mounts []string) error {
	if mount := mountOf(name, mounts); mount != "" {
		return fmt.Errorf("%s is a volume", mount)
	}
	return nil
}

// mountOf returns the mount point that is at a path or above it, or "" if the path is in the root file system.
func mountOf(name string, mounts []string) string {
	for _, mount := range mounts {
		mount = path.Join("/", mount)
		if mount != "/" && strings.HasPrefix(name+"/", mount+"/") {
			return mount
		}
	}
	return ""
}
