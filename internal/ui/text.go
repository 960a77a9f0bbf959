package ui

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// Text makes a string from elsewhere safe to print, on one line. Complete escape sequences, such as
// a log's colours, are dropped; any other control character is spelled out.
func Text(s string) string { return sanitize(s, false) }

// Lines is Text for several lines: it keeps line feeds and tabs.
func Lines(s string) string { return sanitize(s, true) }

func sanitize(s string, multiline bool) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return dangerous(r) || r == utf8.RuneError }) {
		return s
	}
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch n := escapeLength(s); {
		case n > 0:
			size = n
		case r == '\r' && (len(s) == 1 || s[1] == '\n'):
		case multiline && (r == '\n' || r == '\t'):
			b.WriteRune(r)
		case r == '\n' || r == '\t' || r == '\r':
			b.WriteByte(' ')
		case dangerous(r) && r < utf8.RuneSelf:
			_, _ = fmt.Fprintf(&b, `\x%02x`, r)
		case dangerous(r):
			_, _ = fmt.Fprintf(&b, `\u%04x`, r)
		default:
			b.WriteRune(r)
		}
		s = s[size:]
	}
	return b.String()
}

// dangerous runes move the cursor, start a sequence or reorder the text around them.
func dangerous(r rune) bool {
	return unicode.IsControl(r) || r == '\u2028' || r == '\u2029' ||
		r >= '\u202a' && r <= '\u202e' || r >= '\u2066' && r <= '\u2069'
}

// escapeLength is the length of the complete CSI or OSC sequence that s begins with, or 0.
func escapeLength(s string) int {
	if len(s) < 3 || s[0] != '\x1b' {
		return 0
	}
	for i := 2; i < len(s); i++ {
		switch c := s[i]; {
		case s[1] == '[' && c >= '@' && c <= '~', s[1] == ']' && c == '\a':
			return i + 1
		case s[1] == ']' && strings.HasPrefix(s[i:], "\x1b\\"):
			return i + 2
		case c < ' ', s[1] == '[' && c > '~', s[1] != '[' && s[1] != ']':
			return 0
		}
	}
	return 0
}

func runeColumns(r rune) int {
	const emojiStyle = '\ufe0f' // widens the character before it
	switch {
	case r < utf8.RuneSelf || r == emojiStyle:
		return 1
	case unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf):
		return 0
	}
	if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

// columns is how wide a line is on a terminal. Colours take no room.
func columns(s string) int {
	_, n := fit(s, len(s)*2)
	return n
}

// fit returns how many bytes of s fit in so many columns, and the columns that they take.
func fit(s string, room int) (bytes, used int) {
	for bytes < len(s) {
		if n := escapeLength(s[bytes:]); n > 0 {
			bytes += n
			continue
		}
		r, size := utf8.DecodeRuneInString(s[bytes:])
		if used+runeColumns(r) > room {
			break
		}
		bytes, used = bytes+size, used+runeColumns(r)
	}
	return bytes, used
}

func truncate(s string, room int) string {
	if columns(s) <= room {
		return s
	}
	n, _ := fit(s, room-1)
	if strings.Contains(s[:n], "\x1b") {
		return s[:n] + "…" + reset
	}
	return s[:n] + "…"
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
