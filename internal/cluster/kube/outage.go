package kube

import (
	"fmt"
	"sync"
	"time"
)

const (
	// restartTimeout is how long an API server that has answered before may be away.
	restartTimeout = 90 * time.Second
	// warmUp is how long after an outage a refusal is not believed: a server that has just started
	// refuses nearly everybody until it has read its roles.
	warmUp = 15 * time.Second
)

// outage tracks the API server's latest outage for all requests together. With a timeout for each
// request, a deploy would wait again at every step.
type outage struct {
	mu          sync.Mutex
	began       time.Time // zero while the server answers
	lastFailure time.Time
	lastAnswer  time.Time
	connected   bool // set once the first connection has been seen
}

// failed records an attempt that got no answer, and returns how long the outage has lasted.
func (o *outage) failed(attempted time.Time) time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	// If no attempt was made for a while, the server may have been up in between, so the outage starts anew.
	if o.began.IsZero() || attempted.Before(o.began) || attempted.Sub(o.lastFailure) > warmUp {
		o.began = attempted
	}
	o.lastFailure = time.Now()
	return time.Since(o.began)
}

// answered notes an answer, and reports whether it comes from a server that may still be starting.
func (o *outage) answered(attempted time.Time, newConnection bool) (starting bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	// A server can restart between two requests, so that none fails. A connection that was idle may just have expired.
	if newConnection && o.connected && attempted.Sub(o.lastAnswer) < warmUp {
		o.lastFailure = time.Now()
	}
	o.began, o.lastAnswer, o.connected = time.Time{}, time.Now(), o.connected || newConnection
	return time.Since(o.lastFailure) < warmUp
}

// UnreachableError says that the API server has never accepted a request or has stayed away for too
// long, or that there are no credentials to ask it with.
type UnreachableError struct {
	Host string
	Away time.Duration // zero if it has never answered
	Err  error

	entry entry
}

func (e *UnreachableError) Error() string {
	if e.Away > 0 {
		return fmt.Sprintf("the API server at %s has not answered for %s: %v\n  check the network and the cluster, and run again",
			e.Host, e.Away.Round(time.Second), e.Err)
	}
	return e.entry.explain(e.Host, e.Err)
}

func (e *UnreachableError) Unwrap() error { return e.Err }
