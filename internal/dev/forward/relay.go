package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shipit-k8s/shipit/internal/target"
)

const (
	retryPause = 100 * time.Millisecond
	// podWait is how long a connection waits for a ready pod.
	podWait = time.Minute
	// listenWait is how long it then waits for the pod to listen, since a server that reloads stops for a moment.
	listenWait = 10 * time.Second
	// lastDialWait is how long the last of the pods may take to be reached.
	lastDialWait = 20 * time.Second
	// replayLimit is how much of what a client sends is kept, in case the pod turns out not to have accepted the connection.
	replayLimit = 1 << 20
)

// relay serves the connections to one port.
type relay struct {
	backends func(context.Context) ([]backend, error)
	say      func(error)
	// dialWait is how long a pod may take to be reached while there is another to try.
	dialWait time.Duration

	mu       sync.Mutex
	warnedAt time.Time
	silent   map[string]time.Time // when each pod last failed to be reached
}

func newRelay(s *target.Session, port Port) *relay {
	return &relay{
		backends: func(ctx context.Context) ([]backend, error) { return backendsOf(ctx, s, port) },
		say:      func(err error) { s.App.Console.Warn(fmt.Sprintf("forwarding to %s: %v", port.Target, err)) },
		dialWait: 3 * time.Second,
	}
}

// warn reports at most one error in each listenWait, since a browser opens many connections that fail alike.
func (r *relay) warn(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.warnedAt) > listenWait {
		r.warnedAt = time.Now()
		r.say(err)
	}
}

func (r *relay) serve(ctx context.Context, client net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	var reading sync.WaitGroup
	defer reading.Wait()
	defer cancel()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	in := &input{chunks: make(chan []byte)}
	reading.Go(func() {
		if in.read(ctx, client) != nil {
			cancel()
		}
	})
	began := time.Now()
	var refusedSince time.Time
	for pause := retryPause; ; pause = min(pause+retryPause/2, time.Second) {
		err := r.connect(ctx, client, in)
		if err == nil || ctx.Err() != nil {
			return
		}
		if !errors.Is(err, errNotListening) {
			refusedSince = time.Time{}
		} else if refusedSince.IsZero() {
			refusedSince = time.Now()
		}
		timedOut := time.Since(began) > podWait || !refusedSince.IsZero() && time.Since(refusedSince) > listenWait
		if timedOut || apierrors.IsForbidden(err) || in.size > replayLimit {
			r.warn(err)
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// connect carries the connection to one pod until it ends. It returns an error only if the pod has seen none of it.
func (r *relay) connect(ctx context.Context, client io.Writer, in *input) error {
	ctx, stop := context.WithCancel(ctx)
	var sender sync.WaitGroup
	defer sender.Wait()
	defer stop()
	pod, err := r.open(ctx)
	if err != nil {
		return err
	}
	defer pod.Close()
	sender.Go(func() { in.send(ctx, pod) })
	answer := &firstWrite{Writer: client}
	_, _ = io.Copy(answer, pod)
	if answer.began {
		return nil
	}
	return pod.Refusal()
}

// firstWrite notes that the pod has answered, whether or not the client is still there.
type firstWrite struct {
	io.Writer
	began bool
}

func (w *firstWrite) Write(data []byte) (int, error) {
	w.began = true
	return w.Writer.Write(data)
}

// open tries the pods in turn. A pod on a node that is cut off counts as ready for most of a minute.
func (r *relay) open(ctx context.Context) (podConn, error) {
	backends, err := r.backends(ctx)
	for i, to := range r.silentLast(backends) {
		wait := r.dialWait
		if i == len(backends)-1 {
			wait = lastDialWait
		}
		var conn podConn
		if conn, err = dialWithin(ctx, to, wait); err == nil {
			return conn, nil
		} else if ctx.Err() != nil {
			break
		}
		r.mu.Lock()
		r.silent[to.pod] = time.Now()
		r.mu.Unlock()
	}
	return nil, cmp.Or(err, errors.New("it has no ready pod"))
}

func (r *relay) silentLast(backends []backend) []backend {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.silent == nil {
		r.silent = map[string]time.Time{}
	}
	maps.DeleteFunc(r.silent, func(_ string, at time.Time) bool { return time.Since(at) > podWait })
	return slices.SortedStableFunc(slices.Values(backends), func(a, b backend) int { return r.silent[a.pod].Compare(r.silent[b.pod]) })
}

// dialWithin limits only the dialling: the connection lasts until ctx ends.
func dialWithin(ctx context.Context, to backend, wait time.Duration) (podConn, error) {
	ctx, cancel := context.WithCancel(ctx)
	limit := time.AfterFunc(wait, cancel)
	conn, err := to.dial(ctx)
	if limit.Stop() {
		return conn, err
	}
	if err == nil {
		conn.Close()
	}
	return nil, fmt.Errorf("pod %s gave no answer in %s", to.pod, wait)
}

// input is what a client sends. One send runs at a time.
type input struct {
	chunks chan []byte // closed when the client has no more to send
	kept   [][]byte
	size   int
}

func (in *input) read(ctx context.Context, client io.Reader) error {
	for buffer := make([]byte, 32<<10); ; {
		n, err := client.Read(buffer)
		if n > 0 {
			select {
			case in.chunks <- slices.Clone(buffer[:n]):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if errors.Is(err, io.EOF) {
			close(in.chunks)
			return nil
		} else if err != nil {
			return err
		}
	}
}

// send writes all of the input, from its start, until ctx ends.
func (in *input) send(ctx context.Context, pod podConn) {
	for _, chunk := range in.kept {
		if _, err := pod.Write(chunk); err != nil {
			return
		}
	}
	for {
		select {
		case <-ctx.Done():
			return
		case chunk, more := <-in.chunks:
			if !more {
				_ = pod.CloseWrite() // reading shows any failure
				return
			}
			in.size += len(chunk)
			if in.size <= replayLimit {
				in.kept = append(in.kept, chunk)
			} else {
				in.kept = nil
			}
			if _, err := pod.Write(chunk); err != nil {
				return
			}
		}
	}
}
