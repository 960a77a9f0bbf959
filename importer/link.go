package importer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

// silenceTimeout is how long a node may be silent, and how long containerd may take to come back.
const silenceTimeout = 15 * time.Second

var errSilent = fmt.Errorf("no answer for %s: the link is down or the node has stopped\n"+
	"  run again once it is back: the import resumes where it stopped", silenceTimeout)

// link keeps one connection to containerd, and replaces it when it breaks.
type link struct {
	dial    func(context.Context) (net.Conn, error)
	dialing chan struct{}

	mu     sync.Mutex
	latest *client
	closed bool
}

func newLink(dial func(context.Context) (net.Conn, error)) *link {
	return &link{dial: dial, dialing: make(chan struct{}, 1)}
}

// current returns the connection if it works.
func (l *link) current() *client {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.latest == nil || l.latest.broken() != nil {
		return nil
	}
	return l.latest
}

func (l *link) client(ctx context.Context) (*client, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, silenceTimeout+3*time.Second, errSilent)
	defer cancel()
	select {
	case l.dialing <- struct{}{}:
		defer func() { <-l.dialing }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	l.mu.Lock()
	latest, closed := l.latest, l.closed
	l.mu.Unlock()
	switch {
	case closed:
		return nil, net.ErrClosed
	case latest != nil && latest.broken() == nil:
		return latest, nil
	case latest != nil && latest.justFellSilent():
		return nil, errSilent // or every call that was queued would wait its own turn
	}
	conn, err := l.dial(ctx)
	if err != nil {
		return nil, err
	}
	c, err := newClient(conn)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest = c
	if l.closed {
		c.fail(net.ErrClosed)
	}
	return c, nil
}

// do runs an operation that is safe to repeat, again and again while containerd is restarting.
func (l *link) do(ctx context.Context, operation func(*client) error) error {
	var reason error
	deadline := time.Now().Add(silenceTimeout)
	for reconnects := 0; time.Now().Before(deadline); {
		reach, cancel := context.WithDeadline(ctx, deadline)
		c, err := l.client(reach)
		cancel()
		if err == nil {
			began := time.Now()
			if err = operation(c); err == nil {
				return nil
			}
			if cause := c.broken(); cause != nil {
				err = cause
			} else if ctx.Err() == nil && !restarting(err) {
				return plain(err)
			}
			if time.Since(began) > time.Second && reconnects < 3 {
				deadline, reconnects = time.Now().Add(silenceTimeout), reconnects+1
			}
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, errSilent), errors.Is(err, net.ErrClosed):
			return err
		case reason != nil:
			if err := nodeimage.Pause(ctx, 300*time.Millisecond); err != nil {
				return err
			}
		}
		if reason == nil || !errors.Is(err, context.DeadlineExceeded) {
			reason = plain(err)
		}
	}
	return fmt.Errorf("lost containerd, and it was not back within %s: %w\n"+
		"  check the node, and run again: the import resumes where it stopped", silenceTimeout, reason)
}

func restarting(err error) bool {
	// Only a bare gRPC status is this node's. A wrapped one came from another node, while a blob was being read from
	// it.
	s, ok := err.(interface{ GRPCStatus() *status.Status })
	if !ok {
		return false
	}
	code := s.GRPCStatus().Code()
	return code == codes.Unavailable || code == codes.Canceled || strings.Contains(err.Error(), "not initialized yet")
}

// plain drops gRPC's framing from an error's text.
func plain(err error) error {
	s, ok := err.(interface{ GRPCStatus() *status.Status })
	if !ok {
		return err
	}
	text := s.GRPCStatus().Message()
	if strings.Contains(text, "no space left on device") {
		return fmt.Errorf("%w: %s\n  free some space on the node", ErrDiskFull, text)
	}
	return errors.New("containerd: " + text)
}

func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if l.latest != nil {
		l.latest.fail(net.ErrClosed)
	}
}
