package blobstore

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/files/cachedir"
)

// maxIdle is how long roots and notes last without being written. Nothing else says that a project is gone.
const maxIdle = 90 * 24 * time.Hour

// Keep replaces an owner's images, then removes every blob that no owner keeps and no other process uses.
func (s *Store) Keep(owner string, images []ocispec.Descriptor) error {
	roots, name := s.dir.Sub("roots"), digest.FromString(owner).Encoded()
	data, err := json.Marshal(images)
	if err != nil {
		return err
	}
	// Write the root first, so that the images are never unprotected. On a full disk that
	// write fails, and is repeated once collecting has made room.
	unwritten := roots.Write(name, data)
	s.session.endIfIdle()
	lock, err := lockStore(s.dir, syscall.LOCK_EX)
	if err != nil {
		return s.explain(err)
	}
	defer func() { _ = lock.Close() }()
	if unwritten != nil || len(images) == 0 {
		_ = os.Remove(roots.Path(name))
	}
	if err := s.collect(images); err != nil {
		return s.explain(err)
	}
	if unwritten != nil && len(images) > 0 {
		return s.explain(roots.Write(name, data))
	}
	return nil
}

func (s *Store) collect(kept []ocispec.Descriptor) error {
	needed, err := s.sweepSessions()
	if err != nil {
		return err
	}
	for _, name := range Expire(s.dir.Sub("roots")) {
		var root []ocispec.Descriptor
		if data, err := os.ReadFile(s.dir.Path("roots", name)); err == nil && json.Unmarshal(data, &root) == nil {
			kept = append(kept[:len(kept):len(kept)], root...)
		}
	}
	for _, image := range kept {
		s.walk(image, func(d ocispec.Descriptor) { needed[strings.TrimPrefix(string(d.Digest), "sha256:")] = true })
	}
	blobs, _ := os.ReadDir(s.blobs().Path())
	for _, blob := range blobs {
		if !needed[blob.Name()] {
			err = errors.Join(err, os.RemoveAll(s.blobs().Path(blob.Name())))
		}
	}
	return err
}

// sweepSessions returns the blobs that running processes use, and removes the files of ended processes.
func (s *Store) sweepSessions() (map[string]bool, error) {
	dir := s.dir.Sub("sessions")
	used, alive := map[string]bool{}, map[string]bool{}
	entries, _ := os.ReadDir(dir.Path()) // sorted: a session comes before its files
	for _, entry := range entries {
		id, _, partial := strings.Cut(entry.Name(), ".")
		if !partial {
			list, running, err := readSession(dir.Path(id))
			if err != nil {
				return nil, err
			}
			alive[id] = running
			for _, blob := range list {
				used[blob] = true
			}
		}
		if !alive[id] {
			_ = os.RemoveAll(dir.Path(entry.Name()))
		}
	}
	return used, nil
}

func readSession(path string) (blobs []string, running bool, err error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	defer func() { _ = f.Close() }()
	if flock(f, syscall.LOCK_SH|syscall.LOCK_NB) == nil {
		return nil, false, nil
	}
	data, err := io.ReadAll(f)
	return strings.Fields(string(data)), true, err
}

// Expire removes the files of a folder that have not been written for a long time, and lists the rest.
func Expire(dir cachedir.Dir) (left []string) {
	entries, _ := os.ReadDir(dir.Path())
	for _, entry := range entries {
		limit := maxIdle
		if strings.HasPrefix(entry.Name(), ".") {
			limit = time.Hour // a temporary file of a killed process
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > limit {
			_ = os.Remove(dir.Path(entry.Name()))
		} else {
			left = append(left, entry.Name())
		}
	}
	return left
}
