package ui

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
)

// Text makes a string from elsewhere safe to print, on one line. Escape sequences, such as a log's colours, are
// dropped. Any other control character is spelled out.
func Text(s string) string { return asSpaces.Replace(Lines(s)) }

var asSpaces = strings.NewReplacer("\n", " ", "\t", " ")

// Lines is Text for several lines: it keeps line feeds and tabs.
func Lines(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return dangerous(r) || r == utf8.RuneError }) {
		return s
	}
	// Each line is stripped on its own, so that an unfinished sequence cannot swallow the lines after it.
	lines := strings.Split(strings.ToValidUTF8(s, "\ufffd"), "\n")
	for i, line := range lines {
		lines[i] = spellOutControls(ansi.Strip(strings.TrimSuffix(line, "\r")))
	}
	return strings.Join(lines, "\n")
}

func spellOutControls(line string) string {
	var b strings.Builder
	for _, r := range line {
		switch {
		case r == '\t' || !dangerous(r):
			b.WriteRune(r)
		case r == '\r':
			b.WriteByte(' ')
		case r < utf8.RuneSelf:
			_, _ = fmt.Fprintf(&b, `\x%02x`, r)
		default:
			_, _ = fmt.Fprintf(&b, `\u%04x`, r)
		}
	}
	return b.String()
}

// dangerous runes move the cursor, start a sequence or reorder the text around them.
func dangerous(r rune) bool {
	return unicode.IsControl(r) || r == '\u2028' || r == '\u2029' ||
		r >= '\u202a' && r <= '\u202e' || r >= '\u2066' && r <= '\u2069'
}

// columns is how wide a line is on a terminal. Colours take no room.
func columns(s string) int { return ansi.StringWidth(s) }

func truncate(s string, room int) string { return ansi.Truncate(s, room, "…") }

// Wrap breaks text into lines at its spaces. A width of 0 means no limit.
func Wrap(text string, width int) []string {
	// The library also breaks lines after a hyphen, which would split flags and the names of objects.
	const hyphen, nonBreaking = "-", "\u2011"
	wrapped := ansi.Wordwrap(strings.ReplaceAll(text, hyphen, nonBreaking), width, "")
	return strings.Split(strings.ReplaceAll(wrapped, nonBreaking, hyphen), "\n")
}

func pad(s string, room int) string { return s + strings.Repeat(" ", max(0, room-columns(s))) }

// Duration writes a time to the precision that people care about: 40ms, 1.2s, 42s, 3m5s.
func Duration(d time.Duration) string {
	switch {
	case d < 100*time.Millisecond:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d < 9950*time.Millisecond:
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	s := d.Round(time.Second).String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// Plural counts a noun that takes an s: "1 node", "2 nodes".
func Plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Target names an environment and the kube context of its cluster.
func Target(environment, context string) string {
	if environment == "" {
		return "cluster " + context + ", no environment"
	}
	return "cluster " + context + ", environment " + environment
}

// SplitAdvice takes an error's text apart for a layout of its own. In all of shipit's errors, what
// to try is the last indented line.
func SplitAdvice(err error) (cause, advice string) {
	lines := strings.Split(err.Error(), "\n  ")
	if last := len(lines) - 1; last > 0 {
		lines, advice = lines[:last], lines[last]
	}
	return strings.Join(lines, "\n"), advice
}
