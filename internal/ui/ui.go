// Package ui is all that shipit prints: progress, live on a terminal and as plain lines elsewhere,
// and the tables, diffs and JSON of results.
package ui

import (
	"io"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// frameTime is the pause between two frames of the live display.
const frameTime = 100 * time.Millisecond

// Options adjusts a UI.
type Options struct {
	// Verbose shows the lines given to Verbose.
	Verbose bool
	// GitHubActions shows those lines in groups, one for each source, and lets no line act as a workflow command.
	GitHubActions bool
}

// UI shows a deploy's progress. It is safe for concurrent use.
type UI struct {
	verbose bool
	colors  Palette
	masker  masker
	prompts prompts

	mu     sync.Mutex
	screen screen
	live   bool
	next   *time.Timer // the coming frame, if any
	board  board
	footer []FooterPart
	logs   []*heldLog
	keys   *keyboard // nil unless ReadKeys is at work
	// away says that the process is in the background, where it must not move the cursor.
	away bool
}

var _ progress.Reporter = (*UI)(nil)

// New returns a UI that writes to stderr. It starts nothing and asks the terminal nothing.
func New(stderr io.Writer, opts Options) *UI {
	u := &UI{verbose: opts.Verbose, colors: Colors(stderr), screen: screen{out: stderr, actions: opts.GitHubActions}, board: newBoard()}
	if fd, ok := terminal(stderr); ok && !opts.GitHubActions {
		u.live = true
		u.screen.size = func() (int, int) {
			if width, height, err := term.GetSize(fd); err == nil && width > 0 && height > 0 {
				return width, height
			}
			return 80, 24
		}
	}
	return u
}

// Start begins a deploy. Whatever an earlier one left on the display is finished first.
func (u *UI) Start(h progress.Header) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.finish()
	u.board = newBoard()
	for _, name := range h.Images {
		u.board.imageWidth = max(u.board.imageWidth, columns(Text(briefName(name))))
	}
	for _, name := range h.Workloads {
		u.board.workloadWidth = max(u.board.workloadWidth, columns(Text(name)))
	}
	line := u.colors.Bold(u.text(h.App))
	if h.Context != "" {
		line += " → " + u.text(Target(h.Environment, h.Context))
	}
	if h.Nodes > 0 {
		line += " (" + Plural(h.Nodes, "node") + ")"
	}
	commit := u.text(h.Commit)
	if h.Dirty {
		commit += " (dirty)"
	}
	line = strings.TrimRight(line+gap+strings.TrimLeft(u.colors.Yellow(commit)+" "+u.text(h.Subject), " "), " ")
	if u.live {
		width, _ := u.screen.size()
		line = truncate(line, width)
	}
	u.screen.print(sectionHeader, line)
	u.draw()
}

// Image implements progress.Reporter.
func (u *UI) Image(image progress.Image) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if row := u.board.setImage(image, time.Now()); row != nil {
		if !u.live {
			u.writeEndedLogs()
			u.plainImage(row)
		}
		u.changed()
	}
}

// Transfer implements progress.Reporter.
func (u *UI) Transfer(transfer progress.Transfer) {
	u.mu.Lock()
	defer u.mu.Unlock()
	row := u.board.setTransfer(transfer, time.Now())
	if !u.live {
		u.plainTransfer(row)
	}
	u.changed()
}

// Workload implements progress.Reporter.
func (u *UI) Workload(workload progress.Workload) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if row := u.board.setWorkload(workload); row != nil {
		if !u.live {
			u.plainWorkload(row)
		}
		u.changed()
	}
}

// Output implements progress.Reporter.
func (u *UI) Output(source, line string) {
	u.say(u.prefixed(u.colors.Cyan, source, line))
}

// Verbose implements progress.Reporter.
func (u *UI) Verbose(source, line string) {
	if u.screen.actions {
		u.holdLog(source, line)
	} else if u.verbose {
		u.say(u.prefixed(u.colors.Dim, source, line))
	}
}

// Note implements progress.Reporter.
func (u *UI) Note(text string) { u.say(indented("", u.Safe(text))) }

// Warn implements progress.Reporter.
func (u *UI) Warn(text string) { u.say(indented(u.colors.Yellow("warning:")+" ", u.Safe(text))) }

// prefixed marks every line, so that no text can pass for shipit's own.
func (u *UI) prefixed(style func(string) string, source, text string) []string {
	lines := strings.Split(strings.TrimSuffix(u.Safe(text), "\n"), "\n")
	prefix := indent + style(strings.TrimLeft(u.text(source)+" |", " ")) + " "
	for i, line := range lines {
		lines[i] = prefix + line
	}
	return lines
}

func indented(label, text string) []string {
	lines := strings.Split(label+strings.TrimRight(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = indent + line
	}
	return lines
}

func (u *UI) say(lines []string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.settle(false)
	u.screen.print(sectionMessages, lines...)
	// A flood of lines is written once for each frame, and not with a frame for each line.
	if len(u.screen.drawn) == 0 || u.screen.waiting.Len() > 64<<10 {
		u.draw()
	}
	u.changed()
}

// Close writes the final frame and a blank line, ends any prompt, and leaves the terminal to the
// caller. It may be called again, and u may be used again.
func (u *UI) Close() {
	u.prompts.abort()
	u.mu.Lock()
	defer u.mu.Unlock()
	u.finish()
}

func (u *UI) finish() {
	u.footer = nil
	u.keys.hold(false)
	if u.next != nil {
		u.next.Stop()
		u.next = nil
	}
	for _, log := range u.logs {
		u.writeLog(log)
	}
	u.logs = nil
	u.settle(true)
	u.screen.end()
	u.screen.draw(nil)
}

// changed schedules a frame.
func (u *UI) changed() {
	if !u.live {
		u.draw()
	} else if u.next == nil {
		u.next = time.AfterFunc(frameTime, u.frame)
	}
}

func (u *UI) frame() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.next = nil
	u.settle(false)
	u.draw()
	// Nothing is drawn while no work is in progress, since ssh may be showing a prompt.
	if u.board.busy() {
		u.changed()
	}
}

func (u *UI) draw() {
	u.keys.hold(len(u.footer) > 0 && u.screen.pauses == 0 && !u.away)
	if u.away && !inForeground() {
		u.screen.drawn = nil // the shell has written below it
	}
	if !u.live || u.away {
		u.screen.draw(nil)
		return
	}
	width, height := u.screen.size()
	lines := u.liveLines(width, height, time.Now())
	u.screen.draw(append(lines, u.footerLines(width, height-1-len(lines))...))
}

// settle turns the parts of the live display that will not change again into ordinary lines.
func (u *UI) settle(all bool) {
	b := &u.board
	if all || u.live && b.imagesSettled() {
		u.screen.print(sectionImages, u.finalImages()...)
		b.retireImages()
	}
	if all || u.live && b.workloadsSettled() {
		u.screen.print(sectionWorkloads, u.finalWorkloads()...)
		b.retireWorkloads()
	}
}
