package differ

import (
	"encoding/binary"
	"io"
	"math/bits"
)

const (
	pageSize = 16 << 10
	maxPages = 512
	// blockSize is how many bytes the index hashes.
	blockSize = 16
	// An index entry has a block's number in slotBits, and more of its hash in the rest.
	slotBits  = 22
	maxBlocks = 3 << (slotBits - 2)
)

// base is the earlier stream, with an index of its blocks. It is read through a cache of its own,
// because a mapped file would count as this process's memory.
type base struct {
	file  *io.SectionReader
	size  int64
	pages [maxPages]page
	err   error

	stride int64 // between indexed blocks; it grows with the stream, so that the index does not
	index  []uint32
}

type page struct {
	number int64
	data   []byte
}

func newBase(file *io.SectionReader) *base {
	b := &base{file: file, size: file.Size(), stride: blockSize}
	for b.size/b.stride >= maxBlocks {
		b.stride *= 2
	}
	b.index = make([]uint32, 1<<min(slotBits, bits.Len64(uint64(2*b.size/b.stride))))
	for offset := int64(0); offset+blockSize <= b.size && b.err == nil; offset += b.stride {
		// A block never crosses a page: both sizes are powers of two.
		if data := b.from(offset); len(data) >= blockSize {
			slot, check := b.hash(data)
			*slot = check | uint32(offset/b.stride+1)
		}
	}
	return b
}

func (b *base) hash(block []byte) (slot *uint32, check uint32) {
	high, low := bits.Mul64(binary.LittleEndian.Uint64(block)^0x9e3779b97f4a7c15, binary.LittleEndian.Uint64(block[8:])^0xc2b2ae3d27d4eb4f)
	h := (high ^ low) * 0x9e3779b97f4a7c15
	return &b.index[(h>>(64-slotBits))&uint64(len(b.index)-1)], uint32(h>>8) >> slotBits << slotBits
}

// find returns where the base probably has the block that data begins with.
func (b *base) find(data []byte) (offset int64, ok bool) {
	slot, check := b.hash(data)
	number := *slot ^ check
	return int64(number-1) * b.stride, number > 0 && number < 1<<slotBits && *slot != 0
}

// from returns the bytes from an offset to the end of its page: none outside the stream, or after an error.
func (b *base) from(offset int64) []byte {
	if offset < 0 || offset >= b.size || b.err != nil {
		return nil
	}
	number := offset / pageSize
	p := &b.pages[number%maxPages]
	if p.data == nil || p.number != number {
		if p.data == nil {
			p.data = make([]byte, pageSize)
		}
		p.number, p.data = number, p.data[:min(pageSize, b.size-number*pageSize)]
		if n, err := b.file.ReadAt(p.data, number*pageSize); n < len(p.data) {
			b.err = err
			return nil
		}
	}
	return p.data[offset%pageSize:]
}

// equal returns how many of data's first bytes the base has at an offset.
func (b *base) equal(data []byte, offset int64) (n int) {
	for n < len(data) {
		old, rest := b.from(offset+int64(n)), data[n:]
		limit, i := min(len(old), len(rest)), 0
		for i+8 <= limit && binary.LittleEndian.Uint64(old[i:]) == binary.LittleEndian.Uint64(rest[i:]) {
			i += 8
		}
		for i < limit && old[i] == rest[i] {
			i++
		}
		n += i
		if i < limit || limit == 0 {
			break
		}
	}
	return n
}

// differsBy reports whether more than limit of data's bytes are not the base's at an offset.
func (b *base) differsBy(limit int, data []byte, offset int64) bool {
	for i := b.equal(data, offset); i < len(data); i += 1 + b.equal(data[i+1:], offset+int64(i)+1) {
		limit--
		if limit < 0 {
			return true
		}
	}
	return false
}

// similar returns the length of the part of data in which agreeing bytes most outnumber the others.
// Data lies at offset in the base. The part begins at its first byte if step is 1, and its last if -1.
func (b *base) similar(data []byte, offset int64, step int) (length int) {
	const giveUp = 256
	i := 0
	if step < 0 {
		i = len(data) - 1
	}
	for n, score, best := 1, 0, 0; n <= len(data) && score > best-giveUp; n, i = n+1, i+step {
		old := b.from(offset + int64(i))
		if len(old) == 0 {
			break
		}
		if old[0] != data[i] {
			score--
		} else if score++; score > best {
			best, length = score, n
		}
	}
	return length
}

// subtract appends data minus the base's bytes at an offset.
func (b *base) subtract(to, data []byte, offset int64) []byte {
	for len(data) > 0 && b.err == nil {
		old := b.from(offset)
		n := min(len(old), len(data))
		for i := range n {
			to = append(to, data[i]-old[i])
		}
		data, offset = data[n:], offset+int64(n)
	}
	return to
}
