package importer

import (
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// meter adds up the bytes that one call sends.
type meter struct {
	report func(sent, total int64)

	mu   sync.Mutex
	sent int64
	left map[digest.Digest]int64
}

func (m *meter) expect(blobs []ocispec.Descriptor) {
	m.mu.Lock()
	m.left = map[digest.Digest]int64{}
	for _, blob := range blobs {
		m.left[blob.Digest] = blob.Size
	}
	m.mu.Unlock()
	m.advance("", 0, 0)
}

// advance notes that more bytes of a blob were sent, and how many remain.
func (m *meter) advance(blob digest.Digest, sent, left int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sent += sent
	if m.report == nil {
		return
	}
	m.left[blob] = left
	total := m.sent
	for _, bytes := range m.left {
		total += bytes
	}
	m.report(m.sent, total)
}
