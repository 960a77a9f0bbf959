package kube

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

const retryPause = 500 * time.Millisecond

// anyStatusHeader marks a request. It has no value, and so is not sent.
const anyStatusHeader = "Shipit-Any-Status"

// AcceptAnyStatus keeps a request from being retried for the status of its answer. It is for a request that the API
// server passes on, since a 503 then says nothing about the API server.
func AcceptAnyStatus(req *http.Request) { req.Header[anyStatusHeader] = nil }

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

// transport fences writes and retries through a restart of the API server. A repeated request may have
// taken effect already, so whoever creates an object has to expect "already exists".
type transport struct {
	next          http.RoundTripper
	entry         entry
	outageTimeout time.Duration
	answered      atomic.Bool
	outage        outage
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	req, err := safeForYAML(req)
	if err != nil {
		return nil, err
	}
	// This limit is for a request that keeps failing while others succeed.
	ctx, giveUp := req.Context(), time.Now().Add(2*t.outageTimeout)
	for attempt := 0; ; attempt++ {
		if req.Method != http.MethodGet && !req.URL.Query().Has("dryRun") {
			if err := Fence(ctx); err != nil {
				return nil, err
			}
		}
		resp, again, err := t.try(req, attempt)
		if !again || req.Body != nil && req.GetBody == nil || time.Now().After(giveUp) {
			return resp, err
		}
		if resp != nil {
			_ = resp.Body.Close()
		}
		req = req.Clone(ctx)
		if req.GetBody != nil {
			if req.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(retryPause):
		}
	}
}

// try sends a request once, and says whether to send it again.
func (t *transport) try(req *http.Request, attempt int) (resp *http.Response, again bool, err error) {
	began := time.Now()
	var newConnection atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { newConnection.Store(!info.Reused) }}
	resp, err = t.next.RoundTrip(req.WithContext(httptrace.WithClientTrace(req.Context(), trace)))
	_, noCredentials := errors.AsType[*credentialError](err)
	switch {
	case err == nil && resp.StatusCode == http.StatusUnauthorized && !t.answered.Load():
		_ = resp.Body.Close()
		return nil, false, t.entry.unreachable(req, 0, errUnauthorized)
	case err == nil:
		t.answered.Store(true)
		// HTTP/2 keeps one connection for all requests, so a new one means that the last was lost.
		starting := t.outage.answered(began, resp.ProtoMajor == 2 && newConnection.Load())
		_, anyStatus := req.Header[anyStatusHeader]
		return resp, !anyStatus && transient(resp.StatusCode, attempt, starting), nil
	case req.Context().Err() != nil:
		return nil, false, err
	case !t.answered.Load() || noCredentials:
		return nil, false, t.entry.unreachable(req, 0, err)
	}
	if away := t.outage.failed(began); away > t.outageTimeout {
		return nil, false, t.entry.unreachable(req, away, err)
	}
	var netErr net.Error
	return nil, errors.As(err, &netErr) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || attempt < 3, err
}

// transient reports whether a retry may well get another answer.
func transient(status, attempt int, starting bool) bool {
	switch status {
	case http.StatusServiceUnavailable, http.StatusBadGateway, http.StatusGatewayTimeout:
		return attempt < 20 || starting // a broken aggregated API answers like this permanently
	case http.StatusForbidden, http.StatusUnauthorized:
		return starting
	}
	return false
}
