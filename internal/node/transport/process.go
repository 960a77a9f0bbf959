// Package transport runs programs on a node, and through them reaches sockets there: on this
// machine, over ssh, in a Docker container or in a helper pod, with or without sudo.
package transport

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Host starts programs on one node.
type Host interface {
	// Start runs argv, which no shell interprets. The context bounds the start, not the program.
	Start(ctx context.Context, argv []string) (*Process, error)
	// String names the connection, such as "ssh deploy@node1".
	String() string
}

// Process is a running program, as a connection to its standard input and output. When the program
// fails, reads end with an *ExitError that holds its standard error. It has no deadlines: close it
// to end a read or write.
type Process struct {
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr *tail
	stop   func()
	done   chan struct{}
	err    error // set before done is closed

	reading, heard atomic.Bool           // a read is waiting; one has returned
	abandoned      atomic.Pointer[error] // why this side has ended it
}

func newProcess(stdin io.WriteCloser, stdout io.ReadCloser, kill func()) *Process {
	return &Process{
		stdin:  stdin,
		stdout: bufio.NewReader(stdout),
		stderr: &tail{changed: make(chan struct{}, 1)},
		done:   make(chan struct{}),
		stop: sync.OnceFunc(func() {
			_ = stdin.Close()
			_ = stdout.Close()
			kill()
		}),
	}
}

func (p *Process) finish(err error) {
	if err != nil {
		p.err = &ExitError{Err: err, Stderr: p.stderr.text()}
	}
	close(p.done)
}

func (p *Process) Read(b []byte) (int, error) {
	p.reading.Store(true)
	n, err := p.stdout.Read(b)
	p.reading.Store(false)
	p.heard.Store(true)
	return n, p.explain(err)
}

func (p *Process) Write(b []byte) (int, error) {
	n, err := p.stdin.Write(b)
	return n, p.explain(err)
}

// explain prefers the program's standard error to "broken pipe" or "EOF".
func (p *Process) explain(err error) error {
	if cause := p.abandoned.Load(); err != nil && cause != nil {
		return *cause
	}
	if err == nil || errors.Is(err, os.ErrClosed) {
		return err
	}
	select {
	case <-p.done:
		if p.err != nil {
			return p.err
		}
	case <-time.After(2 * time.Second):
	}
	return err
}

// abandon ends the program, and has reads and writes fail with the cause.
func (p *Process) abandon(cause error) {
	p.abandoned.Store(&cause)
	p.stop()
}

// CloseWrite ends the program's input.
func (p *Process) CloseWrite() error { return p.stdin.Close() }

// Close ends the program.
func (p *Process) Close() error {
	p.stop()
	return nil
}

// LocalAddr is part of net.Conn.
func (p *Process) LocalAddr() net.Addr { return stdio{} }

// RemoteAddr is part of net.Conn.
func (p *Process) RemoteAddr() net.Addr { return stdio{} }

// SetDeadline does nothing.
func (p *Process) SetDeadline(time.Time) error { return nil }

// SetReadDeadline does nothing.
func (p *Process) SetReadDeadline(time.Time) error { return nil }

// SetWriteDeadline does nothing.
func (p *Process) SetWriteDeadline(time.Time) error { return nil }

type stdio struct{}

func (stdio) Network() string { return "stdio" }
func (stdio) String() string  { return "stdio" }

// ExitError is the failure of a program, or of the connection to it.
type ExitError struct {
	Err    error
	Stderr string
}

func (e *ExitError) Error() string {
	if e.Stderr == "" {
		return e.Err.Error()
	}
	return e.Stderr
}

func (e *ExitError) Unwrap() error { return e.Err }

// tail keeps the end of a program's standard error.
type tail struct {
	mu      sync.Mutex
	data    []byte
	changed chan struct{}
	heard   atomic.Bool // set by each write
}

func (t *tail) Write(b []byte) (int, error) {
	const limit = 4096
	t.heard.Store(true)
	t.mu.Lock()
	t.data = append(t.data, b...)
	t.data = t.data[max(0, len(t.data)-limit):]
	t.mu.Unlock()
	select {
	case t.changed <- struct{}{}:
	default:
	}
	return len(b), nil
}

func (t *tail) count(s string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return bytes.Count(t.data, []byte(s))
}

// text is the tail as one line.
func (t *tail) text() string { return strings.Join(t.lines(), "; ") }

// lines are those that are not blank.
func (t *tail) lines() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var lines []string
	for line := range strings.Lines(strings.ReplaceAll(string(t.data), sudoPrompt, "")) {
		line = strings.Trim(line, " @\t\r\n")
		if line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// Run runs a program to its end and returns its output. Input may be nil.
func Run(ctx context.Context, host Host, input io.Reader, argv ...string) ([]byte, error) {
	const maxOutput = 32 << 20
	p, err := host.Start(ctx, argv)
	if err != nil {
		return nil, err
	}
	defer p.stop()
	defer context.AfterFunc(ctx, p.stop)()
	if input != nil {
		go func() {
			_, _ = io.Copy(p.stdin, input) // a short input shows as the program's failure
			_ = p.CloseWrite()
		}()
	}
	out, err := io.ReadAll(io.LimitReader(p, maxOutput))
	if len(out) == maxOutput {
		return nil, fmt.Errorf("%s printed more than %d bytes", argv[0], maxOutput)
	}
	if err == nil {
		select {
		case <-p.done:
			err = p.err
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return out, err
}
