// Package differ finds the difference between two byte streams, in bounded memory.
//
// It keeps an alignment with the base while most bytes agree, and records the others by
// subtraction. A recompiled program has shifted addresses throughout, and a rebuilt layer has new
// times in every header; both then give the same few differences again and again, which compress well.
package differ

import (
	"context"
	"errors"
	"io"

	"github.com/shipit-k8s/shipit/importer/internal/patch"
)

const (
	windowSize = 4 << 20
	// minCopy is the run of equal bytes from which an operation of its own is shorter than zeros.
	minCopy = 128
	// A new alignment needs minMatch equal bytes, of which the old one must miss over minGain.
	minMatch = 24
	minGain  = 8
	// After this many bytes with no match, the search takes samples.
	sampleAfter = 64 << 10
)

// Diff writes the patch that makes target from old.
func Diff(ctx context.Context, to io.Writer, old *io.SectionReader, target io.Reader) error {
	d := differ{base: newBase(old), patch: patch.NewWriter(to)}
	window := make([]byte, windowSize)
	for {
		n, err := fill(window, target)
		d.scan(window[:n])
		if failed := errors.Join(ctx.Err(), d.base.err, d.patch.Err()); failed != nil {
			return failed
		}
		if errors.Is(err, io.EOF) {
			return d.patch.Close()
		} else if err != nil {
			return err
		}
	}
}

// fill is io.ReadFull, but tells the end of the stream from a stream that was cut short.
func fill(buffer []byte, from io.Reader) (n int, err error) {
	for n < len(buffer) && err == nil {
		var read int
		read, err = from.Read(buffer[n:])
		n += read
	}
	return n, err
}

type differ struct {
	base        *base
	patch       *patch.Writer
	aligned     int64 // the offset in the base that lines up with the window's first byte
	differences []byte
}

func (d *differ) scan(window []byte) {
	written, compared, searched := 0, 0, int64(0)
	for i := 0; i+blockSize <= len(window); {
		aligned, length := d.aligned, 0
		if i >= compared {
			length = d.base.equal(window[i:], aligned+int64(i))
			compared = i + length + 1
		}
		if length < minCopy {
			aligned, length = d.realign(window, i)
		}
		if length == 0 {
			// Any stride of positions in a row meets one indexed block, if the base has the bytes at all.
			i, searched = i+1, searched+1
			if i-written > sampleAfter && searched >= 4*d.base.stride {
				i, searched = i+min((i-written)/64, 8<<10), 0
			}
			continue
		}
		d.between(window, written, i, aligned)
		d.patch.Copy(aligned+int64(i), int64(length))
		d.aligned, i = aligned, i+length
		written, compared = i, i
	}
	d.between(window, written, len(window), d.aligned)
	d.aligned += int64(len(window))
}

// realign returns an alignment that is clearly better at i, and how many bytes it matches, or 0.
func (d *differ) realign(window []byte, i int) (aligned int64, length int) {
	offset, ok := d.base.find(window[i:])
	aligned = offset - int64(i)
	if !ok || aligned == d.aligned {
		return 0, 0
	}
	length = d.base.equal(window[i:], offset)
	if length < minMatch || !d.base.differsBy(minGain, window[i:i+min(length, 4<<10)], d.aligned+int64(i)) {
		return 0, 0
	}
	return aligned, length
}

// between writes the bytes between two exact matches. The first may be like what follows the
// earlier match, and the last like what precedes the next.
func (d *differ) between(window []byte, start, end int, next int64) {
	head := start + d.base.similar(window[start:end], d.aligned+int64(start), 1)
	tail := end - d.base.similar(window[head:end], next+int64(head), -1)
	if next == d.aligned && tail-head <= blockSize && d.aligned+int64(start) >= 0 && d.aligned+int64(end) <= d.base.size {
		head, tail = end, end
	}
	d.add(window[start:head], d.aligned+int64(start))
	d.patch.Literal(window[head:tail])
	d.add(window[tail:end], next+int64(tail))
}

func (d *differ) add(data []byte, offset int64) {
	d.differences = d.base.subtract(d.differences[:0], data, offset)
	d.patch.Add(offset, d.differences)
}
