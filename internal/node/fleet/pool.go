package fleet

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/importer"
)

// pingTimeout is how long a kept connection has to answer before another is made.
const pingTimeout = 5 * time.Second

// Pool keeps the connections of one run for the next. The zero value is ready, and safe for concurrent use.
type Pool struct {
	mu   sync.Mutex
	idle map[string]*Fleet // by owner
}

// Get is New, with the connections of the last fleet if that had the same options. Closing the fleet gives them back.
func (p *Pool) Get(opts Options) *Fleet {
	f := p.swap(opts.Owner, nil)
	if f != nil && sameOptions(f.opts, opts) {
		return f
	}
	if f != nil {
		f.disconnect()
	}
	f = New(opts)
	f.pool = p
	return f
}

// Close ends the connections. Every fleet must have been closed.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range p.idle {
		f.disconnect()
	}
	p.idle = nil
}

func (p *Pool) swap(owner string, f *Fleet) (before *Fleet) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle == nil {
		p.idle = map[string]*Fleet{}
	}
	before, p.idle[owner] = p.idle[owner], f
	if f == nil {
		delete(p.idle, owner)
	}
	return before
}

// put takes a fleet back for the next run, and clears the state that belongs to the last one.
func (p *Pool) put(f *Fleet) {
	f.noPrompts.Store(false)
	f.eachEntry(func(e *entry) {
		e.err, e.failedAt = nil, time.Time{}
		e.kept = e.node != nil
		if e.kept {
			e.node.finish()
		}
	})
	if other := p.swap(f.opts.Owner, f); other != nil && other != f {
		other.disconnect()
	}
}

func sameOptions(a, b Options) bool {
	a.Pause, a.Note, b.Pause, b.Note = nil, nil, nil, nil
	return reflect.DeepEqual(a, b)
}

func (n *Node) finish() {
	n.connector.early.Store(nil)
	if direct, ok := n.store.(*importer.Node); ok {
		ctx, cancel := context.WithTimeout(context.Background(), pingTimeout)
		defer cancel()
		direct.Finish(ctx)
	} else {
		_ = n.store.Close() // ctr has no connection to end, and only removes what was never tagged
	}
}

// stillReaches reports whether a connection from an earlier run works, and is to the node as it is now.
func (n *Node) stillReaches(ctx context.Context, now *corev1.Node) bool {
	was := n.connector.node
	if was.UID != now.UID || !reflect.DeepEqual(was.Status.NodeInfo, now.Status.NodeInfo) || !slices.Equal(was.Status.Addresses, now.Status.Addresses) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	direct, ok := n.store.(*importer.Node)
	return ok && direct.Ping(ctx) == nil // ctr holds no connection, and its ssh login may have to ask again
}
