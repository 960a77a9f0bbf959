// Package cachedir writes into a user's cache folder. Under sudo, what it creates goes to the
// folder's owner, who could otherwise neither use nor delete it.
package cachedir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Dir is a folder in the cache. It need not exist: every write creates the folders that it needs,
// so that the cache may be deleted at any time.
type Dir struct {
	path     string
	uid, gid int // of what is created; 0 leaves it to this process
}

// At returns the folder at an absolute path.
func At(path string) Dir {
	d := Dir{path: path}
	if os.Geteuid() != 0 {
		return d
	}
	for {
		if info, err := os.Stat(path); err == nil {
			if st, ok := info.Sys().(*syscall.Stat_t); ok {
				d.uid, d.gid = int(st.Uid), int(st.Gid)
			}
			return d
		}
		if path == filepath.Dir(path) {
			return d
		}
		path = filepath.Dir(path)
	}
}

// Borrowed reports whether root is working in another user's folder.
func (d Dir) Borrowed() bool { return d.uid != 0 }

// Sub returns a folder inside d.
func (d Dir) Sub(names ...string) Dir {
	d.path = d.Path(names...)
	return d
}

// Path returns the path of d, or of a file in it.
func (d Dir) Path(names ...string) string {
	return filepath.Join(append([]string{d.path}, names...)...)
}

// Make creates the folder and its parents.
func (d Dir) Make() error {
	err := os.Mkdir(d.path, 0o700)
	if errors.Is(err, fs.ErrNotExist) {
		if err := d.Sub("..").Make(); err != nil {
			return err
		}
		err = os.Mkdir(d.path, 0o700)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err == nil && d.Borrowed() {
		return os.Lchown(d.path, d.uid, d.gid)
	}
	return err
}

// Open opens a file for reading and appending, and creates it if need be.
func (d Dir) Open(name string) (*os.File, error) {
	return d.create(func() (*os.File, error) {
		return os.OpenFile(d.Path(name), os.O_RDWR|os.O_APPEND|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	})
}

// Temp creates a file with a new name that begins with prefix.
func (d Dir) Temp(prefix string) (*os.File, error) {
	return d.create(func() (*os.File, error) { return os.CreateTemp(d.path, prefix) })
}

func (d Dir) create(open func() (*os.File, error)) (*os.File, error) {
	f, err := open()
	if errors.Is(err, fs.ErrNotExist) {
		if err := d.Make(); err != nil {
			return nil, err
		}
		f, err = open()
	}
	if err == nil && d.Borrowed() {
		if err := f.Chown(d.uid, d.gid); err != nil {
			return nil, errors.Join(err, f.Close())
		}
	}
	return f, err
}

// Write replaces a file in one step. A killed process may leave a file whose name begins with a dot.
func (d Dir) Write(name string, data []byte) error {
	f, err := d.Temp(".")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), d.Path(name))
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// ChownTree gives the cache's owner a folder that another program has filled, and all that is in it.
func (d Dir) ChownTree(path string) error {
	if !d.Borrowed() {
		return nil
	}
	var paths []string
	err := filepath.WalkDir(path, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	})
	// The top folder's owner is changed last, so that the owner cannot swap a folder for a link meanwhile.
	for _, path := range slices.Backward(paths) {
		err = errors.Join(err, os.Lchown(path, d.uid, d.gid))
	}
	return err
}
