package git

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// ReadPrivateFile returns what WritePrivateFile has stored.
func (r *Repo) ReadPrivateFile(name string) ([]byte, error) {
	if r.gitDir == "" {
		return nil, fs.ErrNotExist
	}
	return textfile.ReadBytes(filepath.Join(r.gitDir, name), textfile.MaxSize)
}

// WritePrivateFile replaces a file in the git folder, where it lasts as long as this working tree and is in no commit.
func (r *Repo) WritePrivateFile(name string, content []byte) error {
	if r.gitDir == "" {
		return fs.ErrNotExist
	}
	temporary, err := os.CreateTemp(r.gitDir, name+".*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(temporary.Name()) }()
	if owner := r.git.user; owner != nil {
		_ = temporary.Chown(int(owner.Uid), int(owner.Gid)) // the owner can read and replace the file either way
	}
	_, err = temporary.Write(content)
	if err := errors.Join(err, temporary.Chmod(0o644), temporary.Close()); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), filepath.Join(r.gitDir, name))
}
