package ui

import (
	"bytes"
	"fmt"
	"io"
	"slices"
)

// section is a group of lines of one kind. A blank line separates one section from the next.
type section int

const (
	sectionNone section = iota
	sectionHeader
	sectionImages
	sectionWorkloads
	sectionMessages
)

// screen writes permanent lines and, on a terminal, redraws a live region below them. Between writes the cursor
// is visible at the start of the line after the region, and no mode is set but that of ReadKeys.
type screen struct {
	out    io.Writer
	size   func() (width, height int) // nil if out is no terminal
	pauses int                        // how many prompts have the terminal
	// actions means that a GitHub Actions runner reads the output.
	actions bool

	waiting bytes.Buffer // permanent lines that are not written yet
	last    section
	drawn   []string
}

func (s *screen) print(in section, lines ...string) {
	if len(lines) == 0 {
		return
	}
	s.enter(in)
	for _, line := range lines {
		if s.actions {
			line = escapeCommands(line)
		}
		s.waiting.WriteString(line)
		s.waiting.WriteByte('\n')
	}
}

func (s *screen) enter(in section) {
	// In a log, messages and progress alternate too often to be separated.
	if s.last != sectionNone && s.last != in && (s.size != nil || s.last == sectionHeader || in == sectionHeader) {
		s.waiting.WriteByte('\n')
	}
	s.last = in
}

// end separates what was printed from what the caller prints next.
func (s *screen) end() {
	if s.last != sectionNone {
		s.waiting.WriteByte('\n')
	}
	s.last = sectionNone
}

// draw writes the waiting lines and replaces the live region, in one write, if there is any change.
func (s *screen) draw(live []string) {
	if s.pauses > 0 || s.waiting.Len() == 0 && slices.Equal(live, s.drawn) {
		return
	}
	var b bytes.Buffer
	if len(s.drawn) > 0 {
		// A terminal that was narrowed has wrapped the lines.
		width, _ := s.size()
		rows := 0
		for _, line := range s.drawn {
			rows += max(1, (columns(line)+width-1)/width)
		}
		_, _ = fmt.Fprintf(&b, "\r\x1b[%dA", rows)
		// Erasing downwards from the top left corner makes some terminals save the page as history.
		b.WriteString("\x1b[K\x1b[B\x1b[J\x1b[A")
	}
	_, _ = s.waiting.WriteTo(&b)
	for _, line := range live {
		b.WriteString(line + "\n")
	}
	s.drawn = live
	_, _ = s.out.Write(b.Bytes()) // progress that cannot be shown is no reason to stop a deploy
}
