package deploy

import (
	"maps"
	"slices"
	"sync"
)

// memo computes each value once, however many ask for it at the same time.
type memo[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]func() (V, error)
	done    map[K]V
}

func (m *memo[K, V]) get(key K, compute func() (V, error)) (V, error) {
	m.mu.Lock()
	if m.entries == nil {
		m.entries, m.done = map[K]func() (V, error){}, map[K]V{}
	}
	if m.entries[key] == nil {
		m.entries[key] = sync.OnceValues(func() (V, error) {
			value, err := compute()
			if err == nil {
				m.mu.Lock()
				defer m.mu.Unlock()
				m.done[key] = value
			}
			return value, err
		})
	}
	entry := m.entries[key]
	m.mu.Unlock()
	return entry()
}

// has reports whether a value has been computed without error.
func (m *memo[K, V]) has(key K) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, ok := m.done[key]
	return ok
}

// values are those that have been computed without error.
func (m *memo[K, V]) values() []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.done))
}

// start runs f in the background, and returns a function that waits for its result.
func start[T any](f func() (T, error)) func() (T, error) {
	result := sync.OnceValues(f)
	go func() { _, _ = result() }() // whoever waits gets the error
	return result
}
