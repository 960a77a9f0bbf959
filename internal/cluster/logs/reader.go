package logs

import (
	"bufio"
	"errors"
	"io"
	"strings"
	"time"
)

// longestLine bounds memory. A longer line is passed on in pieces.
const longestLine = 4 << 20

type entry struct {
	at   time.Time
	text string
}

// reader splits a log whose lines begin with the runtime's timestamps.
type reader struct {
	body  io.Closer
	lines *bufio.Reader
	since time.Time // the API takes whole seconds only
	rest  time.Time // the timestamp of a line that is being passed on in pieces
}

func newReader(body io.ReadCloser, since time.Time) *reader {
	return &reader{body: body, lines: bufio.NewReader(body), since: since}
}

func (r *reader) close() { _ = r.body.Close() }

// read returns the next line, or io.EOF. A line that a broken connection cut short is dropped, to
// be read whole next time.
func (r *reader) read() (entry, error) {
	for {
		var line []byte
		err := bufio.ErrBufferFull
		for errors.Is(err, bufio.ErrBufferFull) && len(line) < longestLine {
			var piece []byte
			piece, err = r.lines.ReadSlice('\n')
			line = append(line, piece...)
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) && (!errors.Is(err, io.EOF) || len(line) == 0) {
			return entry{}, err
		}
		e := entry{at: r.rest, text: strings.TrimSuffix(strings.TrimSuffix(string(line), "\n"), "\r")}
		if e.at.IsZero() {
			stamp, text, _ := strings.Cut(e.text, " ")
			at, err := time.Parse(time.RFC3339Nano, stamp)
			if err != nil {
				continue // the kubelet's own message, such as that the container is gone
			}
			e = entry{at, text}
		}
		r.rest = time.Time{}
		if errors.Is(err, bufio.ErrBufferFull) {
			r.rest = e.at
		}
		if !e.at.Before(r.since) {
			return e, nil
		}
	}
}

// each passes on the rest of the log, and closes it.
func (r *reader) each(use func(entry)) error {
	defer r.close()
	for {
		e, err := r.read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		use(e)
	}
}

// position is how far a container's log has been passed on: the last line's timestamp, and how many
// lines have had it. Standard output and error interleave with timestamps slightly out of order, so
// a position is a place in the log and not simply a time.
type position struct {
	at    time.Time
	lines int
}

func (p *position) advance(at time.Time) {
	if !at.Equal(p.at) {
		*p = position{at: at}
	}
	p.lines++
}

// maxSkew is an upper bound on how far a log's timestamps are out of order.
const maxSkew = 100 * time.Millisecond

// unseen returns a filter for a log that is read again, which passes on the lines after p. The
// returned flush must be called when the log ends. If the line at p never comes, as in the
// log of the container's next run, the lines with later timestamps are passed on.
func (p position) unseen(use func(entry)) (filter func(entry), flush func()) {
	var held []entry
	past := p.lines == 0
	flush = func() {
		for _, e := range held {
			use(e)
		}
		past, held = past || len(held) > 0, nil
	}
	return func(e entry) {
		switch {
		case past:
			use(e)
		case e.at.Equal(p.at):
			p.lines--
			past, held = p.lines == 0, nil
		case e.at.After(p.at):
			held = append(held, e)
			if e.at.Sub(p.at) > maxSkew {
				flush()
			}
		}
	}, flush
}
