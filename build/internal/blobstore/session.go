package blobstore

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/files/cachedir"
)

// session tells other processes which blobs this one uses. The kernel drops the lock on its file
// however the process ends, so nothing has to expire.
type session struct {
	dir cachedir.Dir

	mu   sync.Mutex
	file *os.File
	held map[digest.Digest]bool
	busy int // builds under way, whose blobs are in no root yet
}

// lockStore takes the store's lock; closing the file releases it.
func lockStore(dir cachedir.Dir, how int) (*os.File, error) {
	f, err := dir.Open("lock")
	if err != nil {
		return nil, err
	}
	if err := flock(f, how); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func flock(f *os.File, how int) error {
	for {
		if err := syscall.Flock(int(f.Fd()), how); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// begin makes sure that the session's file exists: the store may have been deleted meanwhile.
// The caller holds both locks.
func (s *session) begin() error {
	if s.file != nil {
		if _, err := os.Stat(s.file.Name()); err == nil {
			return nil
		}
		_ = s.file.Close()
		s.file = nil
	}
	f, err := s.dir.Sub("sessions").Temp("")
	if err != nil {
		return err
	}
	if err := flock(f, syscall.LOCK_EX); err != nil {
		return errors.Join(err, f.Close())
	}
	s.file, s.held = f, map[digest.Digest]bool{}
	return nil
}

// within runs do with the session's file in place and garbage collection locked out. The caller holds s.mu.
func (s *session) within(do func() error) error {
	lock, err := lockStore(s.dir, syscall.LOCK_SH)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := s.begin(); err != nil {
		return err
	}
	return do()
}

// hold protects a blob, whether it exists yet or not.
func (s *session) hold(d digest.Digest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held[d] {
		return nil
	}
	return s.within(func() error {
		_, err := s.file.WriteString("\n" + d.Encoded())
		s.held[d] = err == nil
		return err
	})
}

// temp creates a file that is collected once this process has ended.
func (s *session) temp() (f *os.File, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.within(func() error {
		f, err = s.dir.Sub("sessions").Temp(filepath.Base(s.file.Name()) + ".")
		return err
	})
	return f, err
}

// endIfIdle releases the session's blobs, unless a build is running.
func (s *session) endIfIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy == 0 {
		_ = s.endLocked()
	}
}

func (s *session) end() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.endLocked()
}

func (s *session) endLocked() error {
	if s.file == nil {
		return nil
	}
	f := s.file
	s.file, s.held = nil, nil
	_ = os.Remove(f.Name())
	return f.Close()
}

// Busy protects the blobs that this process has used from collection, until done is called.
func (s *Store) Busy() (done func()) {
	add := func(n int) {
		s.session.mu.Lock()
		defer s.session.mu.Unlock()
		s.session.busy += n
	}
	add(1)
	return func() { add(-1) }
}
