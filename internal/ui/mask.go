package ui

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

const (
	masked = "***"
	// Hiding every "1" or "on" would make the output useless, and give the value away besides.
	shortestSecret = 4
	// A value shorter than this is hidden only where it is a whole word.
	shortestAnywhere = 6
	// A line of a longer value is hidden from this length, which spares braces and YAML keys.
	shortestLine = 12
	// Fewer characters than this would also turn up by chance in other base64.
	shortestInBase64 = 8
	// The base64 program breaks its lines at this width. Each line of a value is searched for, so their number has a limit.
	base64Width, mostBase64Lines = 76, 100
)

// masker hides known values. It is safe for concurrent use.
type masker struct {
	mu    sync.RWMutex
	forms map[string]bool
}

// Mask hides these values in all that u prints from now on: as they are, in base64, quoted, escaped
// for a URL, and line by line. Values of under four bytes, "true" and "false" are left alone.
func (u *UI) Mask(values ...string) {
	m := &u.masker
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.forms == nil {
		m.forms = map[string]bool{}
	}
	for _, value := range values {
		trimmed := strings.TrimSpace(value)
		if len(trimmed) < shortestSecret || trimmed == "true" || trimmed == "false" {
			continue
		}
		for _, form := range slices.Concat(textForms(trimmed), base64Forms(value, trimmed)) {
			m.forms[form] = true
		}
	}
}

func textForms(value string) []string {
	quoted := strconv.Quote(value)
	inJSON, _ := json.Marshal(value) // a string always encodes
	forms := []string{
		value, quoted[1 : len(quoted)-1], string(inJSON[1 : len(inJSON)-1]),
		url.QueryEscape(value), url.PathEscape(value), url.User(value).String(),
		strings.ReplaceAll(value, "'", `'\''`), strings.ReplaceAll(value, "'", "''"), // as a shell and YAML quote it
	}
	for line := range strings.Lines(value) {
		line = strings.TrimSpace(line)
		if len(line) >= shortestLine {
			forms = append(forms, line)
		}
	}
	return forms
}

func base64Forms(value, trimmed string) (forms []string) {
	// `echo $VALUE | base64` encodes a line feed too.
	for _, raw := range []string{value, trimmed, trimmed + "\n"} {
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawStdEncoding, base64.RawURLEncoding} {
			forms = append(forms, encoding.EncodeToString([]byte(raw)))
		}
		encoded := base64.StdEncoding.AppendEncode(nil, []byte(raw))
		for line := range slices.Chunk(encoded[:min(len(encoded), base64Width*mostBase64Lines)], base64Width) {
			if len(line) >= shortestInBase64 {
				forms = append(forms, string(line))
			}
		}
	}
	// Inside a longer text, such as the USER:PASSWORD of an Authorization header, a value starts at any of a
	// group's three bytes. The characters at its ends also depend on the neighbours.
	for before := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, before), trimmed...))
		if own := encoded[(before*8+5)/6 : (before+len(trimmed))*8/6]; len(own) >= shortestInBase64 {
			forms = append(forms, own)
		}
	}
	return forms
}

// Masked returns s with the values given to Mask hidden. It does not make s safe for a terminal:
// see Safe.
func (u *UI) Masked(s string) string {
	m := &u.masker
	m.mu.RLock()
	defer m.mu.RUnlock()
	// Values can overlap, so all are found before any is replaced.
	var hidden []bool
	for form := range m.forms {
		for from := 0; ; from++ {
			i := strings.Index(s[from:], form)
			if i < 0 {
				break
			}
			from += i
			end := from + len(form)
			if len(form) < shortestAnywhere && !wholeWord(s, from, end) {
				continue
			}
			if hidden == nil {
				hidden = make([]bool, len(s))
			}
			for j := from; j < end; j++ {
				hidden[j] = true
			}
		}
	}
	if hidden == nil {
		return s
	}
	var b strings.Builder
	for i := range len(s) {
		if !hidden[i] {
			b.WriteByte(s[i])
		} else if i == 0 || !hidden[i-1] {
			b.WriteString(masked)
		}
	}
	return b.String()
}

// Safe is Masked and Lines together, for text such as an error.
func (u *UI) Safe(s string) string { return u.clean(s, Lines) }

func (u *UI) text(s string) string { return u.clean(s, Text) }

func (u *UI) clean(s string, sanitize func(string) string) string {
	s = u.Masked(s)
	// Dropping a colour from the middle of a value puts the value together.
	if plain := sanitize(s); plain != s {
		return u.Masked(plain)
	}
	return s
}

func wholeWord(s string, from, end int) bool {
	before, _ := utf8.DecodeLastRuneInString(s[:from])
	after, _ := utf8.DecodeRuneInString(s[end:])
	inWord := func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	return !inWord(before) && !inWord(after)
}
