package ui

import (
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// A group cannot be added to once another line follows it, so a build's log is held until the build
// ends. A long one is written in parts, so that a job that is killed does not lose it.
const (
	longestHold = 30 * time.Second
	mostHeld    = 10_000 // lines
)

// InGitHubActions reports whether a GitHub Actions runner reads the output.
func InGitHubActions() bool { return os.Getenv("GITHUB_ACTIONS") == "true" }

// EscapeCommands puts a backslash into whatever a GitHub Actions runner would take for a workflow
// command: "::" at the start of a line, and "##[" anywhere. Elsewhere it changes nothing.
func EscapeCommands(text string) string {
	if !InGitHubActions() {
		return text
	}
	return escapeCommands(text)
}

func escapeCommands(text string) string {
	var b strings.Builder
	for line := range strings.Lines(strings.ReplaceAll(text, "##[", `##\[`)) {
		rest := strings.TrimLeftFunc(line, unicode.IsSpace)
		b.WriteString(line[:len(line)-len(rest)])
		if strings.HasPrefix(rest, "::") {
			b.WriteByte('\\')
		}
		b.WriteString(rest)
	}
	return b.String()
}

// heldLog is the part of one build's log that has yet to be written.
type heldLog struct {
	image     string
	lines     []string
	continued bool
	due       *time.Timer
}

func (u *UI) holdLog(image, line string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	i := slices.IndexFunc(u.logs, func(log *heldLog) bool { return log.image == image })
	if i < 0 {
		i, u.logs = len(u.logs), append(u.logs, &heldLog{image: image})
	}
	log := u.logs[i]
	log.lines = append(log.lines, line)
	if len(log.lines) >= mostHeld {
		u.writeLog(log)
	} else if len(log.lines) == 1 {
		log.due = time.AfterFunc(longestHold, func() {
			u.mu.Lock()
			defer u.mu.Unlock()
			u.writeLog(log)
		})
	}
}

// writeEndedLogs writes the logs of the builds that have ended. An image that is only another's base
// has no row to say so: it has ended when nothing is being built.
func (u *UI) writeEndedLogs() {
	building := func(r *imageRow) bool { return r.Stage == progress.Building }
	for _, log := range u.logs {
		rows := u.board.images
		if i := slices.IndexFunc(rows, func(r *imageRow) bool { return r.Name == log.image }); i >= 0 {
			rows = rows[i : i+1]
		}
		if !slices.ContainsFunc(rows, building) {
			u.writeLog(log)
		}
	}
}

func (u *UI) writeLog(log *heldLog) {
	if len(log.lines) == 0 {
		return
	}
	title := "Log of " + u.text(log.image)
	if log.continued {
		title += " (continued)"
	}
	var lines []string
	for _, line := range log.lines {
		lines = append(lines, u.prefixed(u.colors.Dim, log.image, line)...)
	}
	u.screen.group(sectionImages, title, lines)
	u.draw()
	log.due.Stop()
	log.lines, log.continued = nil, true
}

// group prints lines that GitHub folds under a title.
func (s *screen) group(in section, title string, lines []string) {
	s.enter(in)
	s.waiting.WriteString("::group::" + strings.ReplaceAll(escapeCommands(title), "%", "%25") + "\n")
	s.print(in, lines...)
	s.waiting.WriteString("::endgroup::\n")
}
