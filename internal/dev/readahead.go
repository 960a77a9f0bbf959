package dev

import (
	"bytes"
	"context"
	"io"
	"sync"
)

// readAheadLimit is how far a command's output may be ahead of its reader.
const readAheadLimit = 64 << 20

// readAhead buffers a command's output for a slow reader. The API server closes the connection when the
// command ends, and the client's next ping then resets it, which loses all output that is still unread.
type readAhead struct {
	mu      sync.Mutex
	changed sync.Cond
	waiting bytes.Buffer
	closed  bool
}

// withReadAhead calls run, and returns once out has all that run wrote, or ctx ends.
func withReadAhead(ctx context.Context, out io.Writer, run func(context.Context, io.Writer) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ahead := &readAhead{}
	ahead.changed.L = &ahead.mu
	drained := make(chan struct{})
	go func() { // not joined after Ctrl-C, since nothing interrupts a write to a full pipe
		if _, err := io.Copy(out, ahead); err != nil {
			stop(err)
		}
		close(drained)
	}()
	err := run(ctx, ahead)
	ahead.close()
	select {
	case <-drained:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (r *readAhead) Write(data []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.waiting.Len() >= readAheadLimit && !r.closed {
		r.changed.Wait()
	}
	if r.closed {
		return 0, io.ErrClosedPipe
	}
	r.changed.Broadcast()
	return r.waiting.Write(data)
}

func (r *readAhead) Read(into []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.waiting.Len() == 0 && !r.closed {
		r.changed.Wait()
	}
	r.changed.Broadcast()
	return r.waiting.Read(into)
}

func (r *readAhead) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	r.changed.Broadcast()
}
