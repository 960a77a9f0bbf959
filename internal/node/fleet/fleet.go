// Package fleet connects to each node's containerd, and imports through that connection.
package fleet

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// The bounds on what runs at once, over all nodes.
const (
	maxReaching = 16
	maxSending  = 12
)

// Options say how nodes are reached. Only Owner is required.
type Options struct {
	Via     string // auto (or ""), local, ssh, docker or pod
	SSHUser string
	SSHPort int
	// SSHConfig replaces ~/.ssh/config.
	SSHConfig   string
	Nodes       map[string]Override
	HelperImage string
	REST        *rest.Config
	// ClusterID names the cluster, if REST has an address that changes from run to run.
	ClusterID string
	// Server, if set, is the login on one node, and the jump host for the others.
	Server *transport.SSH
	// HTTP is a client for REST. Without it, each question to the cluster opens a connection.
	HTTP *http.Client
	// CacheDir is where each node's access method is cached between runs.
	CacheDir string
	// Owner identifies one app, environment and namespace.
	Owner string
	// Passwords asks the user for sudo's. It is nil without a terminal.
	Passwords *transport.Passwords
	// Pause, if set, clears the terminal of progress while ssh asks about a host key or a passphrase.
	Pause func() (resume func())
	// Note, if set, shows what ssh prints while it waits for approval.
	Note func(string)
}

// Override is what the user says about one node.
type Override struct{ SSH, Socket, Via string }

// Fleet is the connections to a cluster's nodes. Its methods, and its nodes', may be called concurrently.
type Fleet struct {
	opts     Options
	pool     *Pool // nil if Close ends the connections
	reaching chan struct{}
	sending  chan struct{}
	terminal sync.Mutex // one question at a time

	noPrompts atomic.Bool

	mu      sync.Mutex
	entries map[string]*entry
}

// entry is what is known of one node.
type entry struct {
	turn     chan struct{}
	node     *Node
	err      error
	failedAt time.Time
	kept     bool // node is from an earlier run, and has not been checked in this one
}

// New returns a fleet that has not yet reached any node.
func New(opts Options) *Fleet {
	return &Fleet{
		opts:     opts,
		reaching: make(chan struct{}, maxReaching),
		sending:  make(chan struct{}, maxSending),
		entries:  map[string]*entry{},
	}
}

// Reach connects to a node's containerd, once. If sudo wants a password, it is asked for here.
// A failure is cached for ten seconds, so that several callers don't each wait for the same dead node.
func (f *Fleet) Reach(ctx context.Context, node *corev1.Node) (*Node, error) {
	f.mu.Lock()
	e := f.entries[node.Name]
	if e == nil {
		e = &entry{turn: make(chan struct{}, 1)}
		f.entries[node.Name] = e
	}
	f.mu.Unlock()

	leave, err := enter(ctx, e.turn)
	if err != nil {
		return nil, err
	}
	defer leave()
	if e.kept && !e.node.stillReaches(ctx, node) {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		e.disconnect()
	}
	e.kept = false
	if e.node != nil || time.Since(e.failedAt) < 10*time.Second {
		return e.node, e.err
	}
	done, err := enter(ctx, f.reaching)
	if err != nil {
		return nil, err
	}
	defer done()
	r := &connector{fleet: f, node: node.DeepCopy(), override: f.opts.Nodes[node.Name]}
	reached, err := r.open(ctx)
	switch {
	case err == nil:
		e.node, e.err = reached, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	default:
		e.err, e.failedAt = &ConnectError{node.Name, err}, time.Now()
	}
	return e.node, e.err
}

// ConnectError is a failure to reach a node's containerd.
type ConnectError struct {
	Node string
	Err  error
}

func (e *ConnectError) Error() string {
	if errors.Is(e.Err, errNoLogin) {
		return e.Node + ": " + e.Err.Error() + ". `shipit doctor` checks every node"
	}
	return e.Node + ": " + e.Err.Error()
}

func (e *ConnectError) Unwrap() error { return e.Err }

// StopPrompts makes later connections use only the passwords that are already known, since the user may have left the
// terminal.
func (f *Fleet) StopPrompts() { f.noPrompts.Store(true) }

// Close ends every connection and removes the helper pods, or leaves that to the Pool that the fleet
// is from. Shared ssh connections stay for a minute, for the next run.
func (f *Fleet) Close() {
	if f.pool != nil {
		f.pool.put(f)
	} else {
		f.disconnect()
	}
}

func (f *Fleet) disconnect() { f.eachEntry((*entry).disconnect) }

func (e *entry) disconnect() {
	if e.node != nil {
		_ = e.node.store.Close()
		e.node.connector.closeHost()
	}
	e.node, e.err, e.failedAt, e.kept = nil, nil, time.Time{}, false
}

// eachEntry calls do for all nodes at once, each after any Reach that is under way.
func (f *Fleet) eachEntry(do func(*entry)) {
	f.mu.Lock()
	entries := maps.Clone(f.entries)
	f.mu.Unlock()
	var wg sync.WaitGroup
	for _, e := range entries {
		wg.Go(func() {
			e.turn <- struct{}{}
			defer func() { <-e.turn }()
			do(e)
		})
	}
	wg.Wait()
}

// enter acquires a semaphore.
func enter(ctx context.Context, places chan struct{}) (leave func(), err error) {
	select {
	case places <- struct{}{}:
		return func() { <-places }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
