package inputs

import (
	"context"
	"crypto/sha256"
	"io"
	"os"
	"runtime"
	"sync"
)

// parallelism is that of the scans, and of each one's reads.
var parallelism = min(max(runtime.NumCPU(), 2), 8)

// reader hashes files while the walk goes on. After a checkout or an install, that is all of them.
type reader struct {
	queue   chan *readFile
	workers sync.WaitGroup
	files   []*readFile
}

type readFile struct {
	entry int // its index in the tree
	path  string
	sum   sum
	err   error
}

func (r *reader) start(ctx context.Context, entry int, path string) {
	if r.queue == nil {
		r.queue = make(chan *readFile, 256)
		for range parallelism {
			r.workers.Go(func() {
				buffer := make([]byte, 128<<10)
				for f := range r.queue {
					f.sum, f.err = hashFile(ctx, f.path, buffer)
				}
			})
		}
	}
	f := &readFile{entry: entry, path: path}
	r.files = append(r.files, f)
	r.queue <- f
}

func (r *reader) wait() []*readFile {
	if r.queue != nil {
		close(r.queue)
	}
	r.workers.Wait()
	return r.files
}

func hashFile(ctx context.Context, path string, buffer []byte) (sum, error) {
	f, err := os.Open(path)
	if err != nil {
		return sum{}, err
	}
	defer func() { _ = f.Close() }()
	h := sha256.New()
	for ctx.Err() == nil {
		n, err := f.Read(buffer)
		h.Write(buffer[:n])
		if err == io.EOF {
			return withAttributes(sum(h.Sum(nil)), path), nil
		} else if err != nil {
			return sum{}, err
		}
	}
	return sum{}, ctx.Err()
}
