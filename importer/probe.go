package importer

import (
	"errors"
	"time"
)

// What a delta is expected to take beyond its bytes. docs/images.md has the rule for users.
const (
	deltaStart      = 150 * time.Millisecond // the container
	deltaRoundTrips = 14
	applyRoundTrips = 6        // of those, once the patch is made
	deltaRate       = 8 << 20  // bytes of the blob that are compared and rebuilt in a second
	applyRate       = 12 << 20 // and that are only rebuilt
)

const (
	// The first pieces are 1/200 of the blob, within these bounds. On a link that is slow enough for a delta, such a
	// piece takes at least 5 ms, which can be measured.
	minPiece, maxPiece = 20 << 10, 64 << 10
	// The link counts as slow after this many slow pieces in a row. A single slow piece may be due to a busy
	// processor.
	agreeing = 3
)

var errSlowLink = errors.New("a delta would arrive sooner")

// probe times the first pieces of an upload, each up to its answer, to tell whether a delta would be
// quicker than the rest. Pieces grow while they are fast, because a shaped link lets a burst through.
type probe struct {
	always    bool
	size      int64 // of the blob
	roundTrip time.Duration

	least      int64   // size of the next piece, after one that was too small to tell
	left       int64   // bytes of the blob that the node lacks
	rate       float64 // of the last piece, in bytes a second
	slow, fast int
}

// piece returns the size of the next piece to time, or 0 if the rest should just be sent.
func (p *probe) piece() int64 {
	size := min(max(p.size/200, minPiece), maxPiece) << (2 * (p.fast / agreeing))
	size = max(size, p.least)
	// Stop timing before the round trips that it takes would noticeably delay an upload over a fast link.
	if size > chunkSize || size > p.left/4 || time.Duration(p.fast)*p.roundTrip > p.deltaTime()/20 {
		return 0
	}
	return size
}

// record takes the time of a piece, and reports whether the link is now known to be slow. A piece
// queues with other uploads, so the rate is that of all that the connection sent in that time.
func (p *probe) record(size, sent int64, took time.Duration) (slow bool) {
	p.left -= size
	p.roundTrip = min(p.roundTrip, took)
	p.rate = float64(max(size, sent)) / max(took-p.roundTrip, time.Microsecond).Seconds()
	switch looksSlow := p.saving() > 0; {
	case looksSlow && took > 2*p.roundTrip:
		p.slow++
	case looksSlow && size < chunkSize:
		// Within two round trips, the time may be that of TCP opening its window. A larger piece will tell.
		p.least = min(int64(1.5*p.rate*p.roundTrip.Seconds()), chunkSize)
	default:
		p.slow, p.fast = 0, p.fast+1
		if took <= 2*p.roundTrip {
			p.least = 2 * size // it may have fitted in a burst, which every round trip allows anew
		}
	}
	return p.slow >= agreeing
}

func (p *probe) deltaTime() time.Duration {
	return deltaStart + deltaRoundTrips*p.roundTrip + timeFor(p.size, deltaRate)
}

// saving is how much sooner a small delta would arrive than the rest of the blob.
func (p *probe) saving() time.Duration {
	return timeFor(p.left, p.rate) - p.deltaTime()
}

// worthSending reports whether a patch that is already made would beat the rest of the blob.
func (p *probe) worthSending(patch int64) bool {
	return p.always || applyRoundTrips*p.roundTrip+timeFor(p.size, applyRate) < timeFor(p.left-patch, p.rate)
}

func timeFor(bytes int64, rate float64) time.Duration {
	return time.Duration(float64(bytes) / rate * float64(time.Second))
}
