package inputs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"hash/fnv"
	"os"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/files/cachedir"
)

// Request names the files to hash.
type Request struct {
	Root    string // with no link in it
	Ignore  []string
	Source  Source
	Replace map[string][]byte // content to hash in place of a file's, by path relative to Root
	Omit    Omitted           `json:",omitempty"`
	// Plain has each .git that is hashed as ordinary files, relative to Root.
	Plain []string `json:",omitempty"`
}

// Entry is one hashed file, link or folder.
type Entry struct {
	Path  string // relative to the root
	Mode  uint32
	Sum   [sha256.Size]byte
	Stamp Stamp // of a regular file
}

// Tree is a hashed selection.
type Tree struct {
	*Selection
	Sum    digest.Digest
	Stamps uint64   // changes when a file is written, even with what it held before
	Dirs   []string // every folder that was looked into
	Read   int      // how many files had to be read

	Entries     []Entry
	FolderModes map[string]string // the mode and attributes of each folder below the root that was looked into
	// Repositories has each .git whose objects are taken. They are left out of Sum.
	Repositories []string
	// GitFiles has the .git files below the top, as submodules have them. They are hashed as files.
	GitFiles []string
}

// Scanner hashes selections, a few at a time. Callers who ask for the same one share the work.
type Scanner struct {
	cache cachedir.Dir
	slots chan struct{}

	mu    sync.Mutex
	scans map[digest.Digest]*scan // the latest for each request, until it is done
}

type scan struct {
	started bool
	waiting int
	cancel  context.CancelFunc
	done    chan struct{}
	tree    *Tree
	err     error
}

// NewScanner returns a scanner that keeps its stat caches in a folder.
func NewScanner(cache cachedir.Dir) *Scanner {
	return &Scanner{cache: cache, slots: make(chan struct{}, parallelism), scans: map[digest.Digest]*scan{}}
}

// Scan hashes the files as they are at some moment after the call. A scan that has begun may have
// missed an edit already, so later callers share the next one: many at once cost two scans at most.
func (s *Scanner) Scan(ctx context.Context, req Request) (*Tree, error) {
	key := req.key()
	s.mu.Lock()
	mine := s.scans[key]
	if mine == nil || mine.started || mine.waiting == 0 {
		previous := mine
		shared, cancel := context.WithCancel(context.WithoutCancel(ctx))
		mine = &scan{cancel: cancel, done: make(chan struct{})}
		s.scans[key] = mine
		go s.run(shared, req, mine, previous)
	}
	mine.waiting++
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		mine.waiting--
		if mine.waiting == 0 {
			mine.cancel()
		}
	}()
	select {
	case <-mine.done:
		return mine.tree, mine.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r Request) key() digest.Digest {
	r.Source.Context = ""
	data, _ := json.Marshal(r) // strings and bytes cannot fail
	return digest.FromBytes(data)
}

func (s *Scanner) run(ctx context.Context, req Request, this, previous *scan) {
	if previous != nil {
		<-previous.done
	}
	s.slots <- struct{}{}
	s.mu.Lock()
	this.started = true
	s.mu.Unlock()

	this.tree, this.err = s.hash(ctx, req)

	<-s.slots
	s.mu.Lock()
	if key := req.key(); s.scans[key] == this {
		delete(s.scans, key)
	}
	s.mu.Unlock()
	close(this.done)
}

func (s *Scanner) hash(ctx context.Context, req Request) (*Tree, error) {
	selection, err := newSelection(req.Root, req.Ignore, req.Source)
	if err != nil {
		return nil, err
	}
	selection.omit = req.Omit
	name := Request{Root: req.Root, Ignore: req.Ignore, Source: req.Source}.key().Encoded()
	before, _ := os.ReadFile(s.cache.Path(name))
	w := &walker{
		Tree: &Tree{Selection: selection, FolderModes: map[string]string{}}, request: req, began: time.Now(),
		known: parseStatCache(before), stamps: fnv.New64a(),
	}
	records, err := w.walk(ctx, make([]byte, 0, len(before)))
	if err != nil {
		return nil, err
	}
	if after := seal(records); !bytes.Equal(before, after) {
		_ = s.cache.Write(name, after) // without the cache, the next scan is only slower
	}
	return w.Tree, nil
}
