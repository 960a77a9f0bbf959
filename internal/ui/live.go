package ui

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

var spinner = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

const (
	// tallest keeps the live region from taking over a tall terminal.
	tallest = 24
	// detailLines is how many lines one workload's detail may take.
	detailLines = 3
)

// block is the lines of one image or workload.
type block struct {
	in    section
	lines []string
	rank  int // blocks of a lower rank are left out first
}

// liveLines is the live region. It must fit the terminal: a line that wraps, or scrolls off the top,
// cannot be erased.
func (u *UI) liveLines(width, height int, now time.Time) []string {
	width = max(1, width-1) // terminals disagree on where the cursor is after the last column
	spin := u.colors.Cyan(string(spinner[now.UnixMilli()/frameTime.Milliseconds()%int64(len(spinner))])) + " "
	var blocks []block
	for _, r := range u.board.images {
		if r.busy() {
			blocks = append(blocks, block{sectionImages, []string{spin + u.busyImageLine(r, now)}, 1})
		} else {
			blocks = append(blocks, block{sectionImages, []string{indent + u.imageLine(r)}, 0})
		}
	}
	for _, r := range u.board.workloads {
		b := block{sectionWorkloads, []string{indent + u.finalWorkloadLine(r)}, 0}
		if r.busy() {
			b.lines, b.rank = []string{spin + u.workloadLine(r)}, 1
			for _, line := range wrap(u.detail(r), width-2*len(indent), detailLines) {
				b.lines, b.rank = append(b.lines, indent+indent+u.colors.Yellow(line)), 2
			}
		}
		blocks = append(blocks, b)
	}

	room := min(height-1, tallest)
	lines := u.arrange(blocks)
	if len(lines) > room {
		const margins = 3 // two blank lines, and the one that counts the rest
		kept, left := choose(blocks, max(1, room-margins))
		lines = u.arrange(kept)
		if left > 0 {
			lines = append(lines, indent+u.colors.Dim(fmt.Sprintf("… and %d more", left)))
		}
		if len(lines) > room {
			lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" })
			lines = lines[:min(len(lines), room)]
		}
	}
	for i, line := range lines {
		lines[i] = truncate(line, width)
	}
	return lines
}

func (u *UI) arrange(blocks []block) []string {
	var lines []string
	last := u.screen.last
	for _, b := range blocks {
		if last != sectionNone && last != b.in {
			lines = append(lines, "")
		}
		lines, last = append(lines, b.lines...), b.in
	}
	return lines
}

// choose keeps, in their order, the blocks that matter most.
func choose(blocks []block, room int) (kept []block, left int) {
	take := make([]int, len(blocks))
	for rank := 2; rank >= 0; rank-- {
		for i, b := range blocks {
			if b.rank == rank {
				take[i] = min(room, len(b.lines))
				room -= take[i]
			}
		}
	}
	for i, b := range blocks {
		b.lines = b.lines[:take[i]]
		if take[i] > 0 {
			kept = append(kept, b)
		}
	}
	return kept, len(blocks) - len(kept)
}

// wrap is Wrap with a limit on the number of lines. The last line takes all the remaining text.
func wrap(text string, width, most int) []string {
	if text == "" {
		return nil
	}
	lines := Wrap(text, width)
	if len(lines) > most {
		lines = append(lines[:most-1], strings.Join(lines[most-1:], " "))
	}
	return lines
}
