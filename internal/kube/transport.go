package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// restartPatience is how long an API server that has answered before may be away.
const restartPatience = 90 * time.Second

type fenceKey struct{}

// WithFence returns a context under which every write to the cluster first passes the check.
func WithFence(ctx context.Context, check func(context.Context) error) context.Context {
	return context.WithValue(ctx, fenceKey{}, check)
}

// Fence runs the context's check, if it has one. Writes that bypass the API server call it themselves.
func Fence(ctx context.Context) error {
	if check, _ := ctx.Value(fenceKey{}).(func(context.Context) error); check != nil {
		return check(WithFence(ctx, nil))
	}
	return nil
}

// transport fences writes and rides out a restart of the API server. A repeated request may have
// taken effect already, so whoever creates an object has to expect "already exists".
type transport struct {
	next     http.RoundTripper
	patience time.Duration
	answered atomic.Bool
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	req, err := safeForYAML(req)
	if err != nil {
		return nil, err
	}
	ctx, giveUp := req.Context(), time.Now().Add(t.patience)
	for attempt := 0; ; attempt++ {
		if req.Method != http.MethodGet && !req.URL.Query().Has("dryRun") {
			if err := Fence(ctx); err != nil {
				return nil, err
			}
		}
		resp, err := t.next.RoundTrip(req)
		if err != nil && !t.answered.Load() && ctx.Err() == nil {
			return nil, &UnreachableError{Host: req.URL.Host, Err: err}
		}
		if !worthRepeating(resp, err, attempt) || time.Now().After(giveUp) || ctx.Err() != nil {
			t.answered.CompareAndSwap(false, err == nil)
			return resp, err
		}
		if req.Body != nil && req.GetBody == nil {
			return resp, err
		}
		if resp != nil {
			_ = resp.Body.Close()
		}
		if req = req.Clone(ctx); req.GetBody != nil {
			if req.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(500 * time.Millisecond):
		}
	}
}

func worthRepeating(resp *http.Response, err error, attempt int) bool {
	if err != nil {
		var netErr net.Error
		return errors.As(err, &netErr) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || attempt < 3
	}
	switch resp.StatusCode {
	case http.StatusServiceUnavailable, http.StatusBadGateway, http.StatusGatewayTimeout:
		return attempt < 20 // a broken aggregated API answers like this for good
	}
	return false
}

// UnreachableError says that the API server has never answered.
type UnreachableError struct {
	Host string
	Err  error
}

func (e *UnreachableError) Error() string {
	return fmt.Sprintf("the API server at %s does not answer: %v\n  check that the cluster is up, and that this is the context you mean", e.Host, e.Err)
}

func (e *UnreachableError) Unwrap() error { return e.Err }
