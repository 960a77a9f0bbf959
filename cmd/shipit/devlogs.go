package main

import (
	"fmt"
	"sync"

	"github.com/shipit-k8s/shipit/internal/ui"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// These bound what paused logs keep. The oldest lines go first.
const mostHeldLines, mostHeldBytes = 10_000, 16 << 20

// pausableLogs passes the pods' lines on to the console, or holds them back.
type pausableLogs struct {
	console progress.Reporter

	mu             sync.Mutex
	paused         bool
	held           []heldLine
	bytes, dropped int
}

type heldLine struct{ source, text string }

func (l *pausableLogs) line(source, text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.paused {
		l.console.Output(source, text)
		return
	}
	l.held, l.bytes = append(l.held, heldLine{source, text}), l.bytes+len(text)
	for len(l.held) > mostHeldLines || l.bytes > mostHeldBytes {
		l.bytes -= len(l.held[0].text)
		l.held[0] = heldLine{}
		l.held, l.dropped = l.held[1:], l.dropped+1
	}
}

func (l *pausableLogs) pause() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.paused = true
}

func (l *pausableLogs) resume() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range l.held {
		l.console.Output(line.source, line.text)
	}
	if l.dropped > 0 { // ahead of the lines, this would scroll away
		l.console.Warn(fmt.Sprintf("the pause has dropped its first %s; `shipit logs` has them", ui.Plural(l.dropped, "line")))
	}
	l.paused, l.held, l.bytes, l.dropped = false, nil, 0, 0
}
