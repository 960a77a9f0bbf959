package build

import (
	"bytes"
	"strings"
	"sync"

	"github.com/moby/buildkit/client"
	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const (
	tailLines = 30   // of each step's output, kept for the error
	maxLine   = 4096 // a longer line is split
)

// buildLog turns BuildKit's progress into events, and remembers enough to explain a failure.
type buildLog struct {
	mu     sync.Mutex
	events func(Event)
	steps  map[digest.Digest]*step
	failed *step // the first step to fail
	caches []AddedCache
}

type step struct {
	name    string
	line    int // in the Dockerfile
	started bool
	partial [2][]byte // the unfinished line of standard error and of standard output
	tail    []string
}

func newBuildLog(events func(Event)) *buildLog {
	return &buildLog{events: events, steps: map[digest.Digest]*step{}}
}

func (l *buildLog) emit(e Event) {
	if l.events != nil {
		l.events(e)
	}
}

// close stops the delivery of events.
func (l *buildLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = nil
}

func (l *buildLog) landed(layer ocispec.Descriptor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.emit(Event{Blob: &layer})
}

func (l *buildLog) begin(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.emit(Event{Step: name})
}

func (l *buildLog) step(id digest.Digest) *step {
	if l.steps[id] == nil {
		l.steps[id] = &step{}
	}
	return l.steps[id]
}

func (l *buildLog) update(status *client.SolveStatus) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, v := range status.Vertexes {
		s := l.step(v.Digest)
		s.name = v.Name
		if v.Started != nil && !s.started {
			s.started = true
			l.emit(Event{Step: s.name})
		}
		if v.Error != "" && l.failed == nil && !strings.HasSuffix(v.Error, "context canceled") {
			l.failed = s
		}
	}
	for _, output := range status.Logs {
		l.write(l.step(output.Vertex), output.Stream&1, output.Data)
	}
	for _, v := range status.Vertexes {
		if v.Completed != nil {
			l.flush(l.step(v.Digest))
		}
	}
}

func (l *buildLog) flush(s *step) {
	for stream := range s.partial {
		l.write(s, stream, []byte("\n"))
	}
}

func (l *buildLog) write(s *step, stream int, data []byte) {
	s.partial[stream] = append(s.partial[stream], data...)
	for {
		line, rest, whole := bytes.Cut(s.partial[stream], []byte("\n"))
		if len(line) > maxLine {
			line, rest = s.partial[stream][:maxLine], s.partial[stream][maxLine:]
		} else if !whole {
			return
		}
		s.partial[stream] = rest
		// If a progress line redraws itself with carriage returns, only its last state is kept.
		line = bytes.TrimRight(line, "\r")
		if text := string(line[bytes.LastIndexByte(line, '\r')+1:]); text != "" {
			s.tail = append(s.tail[max(0, len(s.tail)-tailLines+1):], text)
			l.emit(Event{Step: s.name, Log: text})
		}
	}
}

// locate notes the Dockerfile's line of each step, which Docker 20.10 leaves out of its errors.
func (l *buildLog) locate(source *pb.Source) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, places := range source.GetLocations() {
		if all := places.GetLocations(); len(all) > 0 && len(all[0].GetRanges()) > 0 {
			l.step(digest.Digest(id)).line = int(all[0].GetRanges()[0].GetStart().GetLine())
		}
	}
}

// failure returns the step that failed, if one did.
func (l *buildLog) failure() step {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed == nil {
		return step{}
	}
	l.flush(l.failed)
	return *l.failed
}
