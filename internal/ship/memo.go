package ship

import (
	"context"
	"sync"
)

// memo computes each value once, however many ask for it at the same time.
type memo[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]*memoEntry[V]
}

type memoEntry[V any] struct {
	done chan struct{}
	// The rest is set before done is closed.
	value     V
	err       error
	cancelled bool
}

// get does not keep an error that comes from its caller's cancellation: the next caller computes again.
func (m *memo[K, V]) get(ctx context.Context, key K, compute func() (V, error)) (V, error) {
	for {
		entry, first := m.entry(key)
		if first {
			entry.value, entry.err = compute()
			entry.cancelled = entry.err != nil && ctx.Err() != nil
			if entry.cancelled {
				m.forget(key)
			}
			close(entry.done)
			return entry.value, entry.err
		}
		select {
		case <-entry.done:
		case <-ctx.Done():
			return *new(V), ctx.Err()
		}
		if !entry.cancelled {
			return entry.value, entry.err
		}
	}
}

func (m *memo[K, V]) entry(key K) (entry *memoEntry[V], first bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[K]*memoEntry[V]{}
	}
	first = m.entries[key] == nil
	if first {
		m.entries[key] = &memoEntry[V]{done: make(chan struct{})}
	}
	return m.entries[key], first
}

func (m *memo[K, V]) forget(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.entries, key)
}

// computed returns the values that have been computed without error.
func (m *memo[K, V]) computed() map[K]V {
	m.mu.Lock()
	defer m.mu.Unlock()
	values := map[K]V{}
	for key, entry := range m.entries {
		select {
		case <-entry.done:
			if entry.err == nil {
				values[key] = entry.value
			}
		default:
		}
	}
	return values
}
