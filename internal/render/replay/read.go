package replay

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// span is the part of a field's text that one call decides.
type span struct {
	Place
	start, end int
	form       form
	// isKey says that it shows a certificate's key.
	isKey bool
}

// form is what the chart has made of a value.
type form int

const (
	verbatim form = iota
	inBase64
	inPEM // verbatim but for its indentation
	transformed
)

// layout is the text of one field, with all that is generated in it.
type layout struct {
	text  string
	spans []span
}

// isWhole reports whether the field holds nothing but the span.
func (l layout) isWhole(s span) bool {
	return strings.TrimSpace(l.text[:s.start]+l.text[s.end:]) == ""
}

// lineOf returns the offsets of the start and the end of the span's line.
func (l layout) lineOf(s span) (start, end int) {
	return strings.LastIndexByte(l.text[:s.start], '\n') + 1, s.end + strings.IndexByte(l.text[s.end:]+"\n", '\n')
}

// match is where another version of a field has what corresponds to a span.
type match struct {
	text string
	at   int
	// weak says that only the text before the value was recognised.
	weak bool
}

// read finds the span's counterpart in another version of the field. known are the values that have been in this field.
func (l layout) read(s span, other string, known []string) (match, bool) {
	if l.isWhole(s) {
		text := strings.TrimSuffix(strings.TrimPrefix(other, l.text[:s.start]), l.text[s.end:])
		return match{text: text}, text != ""
	}
	pairs := l.pairs(other)
	for _, p := range pairs {
		if !p.own.contains(s.start) {
			continue
		}
		if found, ok := l.readPaired(p, s, other, known); ok {
			return found, true
		}
	}
	found, ok := l.readByContext(s, other, known)
	// A new record has no claim to the value of the record that used to be in its position.
	claimed := ok && slices.ContainsFunc(pairs, func(p pair) bool {
		return p.other.contains(found.at) && !p.own.contains(s.start) && slices.ContainsFunc(l.spans, func(rival span) bool {
			its, ok := l.readPaired(p, rival, other, known)
			return ok && its.at == found.at
		})
	})
	return found, ok && !claimed
}

// readByContext goes by the text around the span. It fails unless exactly one place fits.
func (l layout) readByContext(s span, other string, known []string) (match, bool) {
	if s.form == inPEM {
		return l.readBlock(s, other)
	}
	lineStart, lineEnd := l.lineOf(s)
	values := l.valuePatterns(s, known)
	// Where lines look alike, those above tell them apart, as a section's heading does.
	lineStarts := append(offsetsBefore(startOfLine, l.text, lineStart), -1)
	for _, value := range values {
		if found, ok := l.search(s, other, lineStarts, `^`, value+l.pattern(s.end, lineEnd)+`$`); ok {
			return found, true
		}
	}
	// The rest of the line has changed, so only the value's label is left to go by.
	labels := slices.DeleteFunc(offsetsBefore(startOfWord, l.text, s.start-1), func(at int) bool {
		return l.isGenerated(at) || l.isGenerated(at-1)
	})
	if len(labels) == 0 || labels[0] < lineStart && l.hasWord(s.end, lineEnd) {
		return match{}, false
	}
	for _, value := range values {
		if found, ok := l.search(s, other, labels, `(?:^|[^\w.-])`, value+l.terminator(s)); ok {
			found.weak = true
			return found, true
		}
	}
	return match{}, false
}

var (
	startOfLine = regexp.MustCompile(`(?m)^()`)
	startOfWord = regexp.MustCompile(`(?:^|[^\w.-])([.-]*\w)`)
)

// maxContext is how many lines or words before a value are compared at most.
const maxContext = 40

// offsetsBefore lists where the pattern's group matches up to an offset, nearest first.
func offsetsBefore(pattern *regexp.Regexp, text string, last int) (offsets []int) {
	for _, found := range slices.Backward(pattern.FindAllStringSubmatchIndex(text[:min(last+1, len(text))], -1)) {
		if found[2] <= last && len(offsets) < maxContext {
			offsets = append(offsets, found[2])
		}
	}
	return offsets
}

// search compares ever more of the text before the span, from each of starts, until that picks one place in both
// versions of the field. A start of -1 is the start of the text itself.
func (l layout) search(s span, other string, starts []int, opening, rest string) (match, bool) {
	for _, start := range starts {
		if start < 0 {
			start, opening = 0, `\A`
		}
		pattern, err := regexp.Compile(`(?m)` + opening + l.pattern(start, s.start) + rest)
		if err != nil {
			return match{}, false // it is too large
		}
		found := pattern.FindStringSubmatchIndex(other)
		if found == nil {
			return match{}, false
		}
		alike := regexp.MustCompile(`(?m)` + opening + l.pattern(start, s.start) + `.`)
		if opening == `^` {
			_, lineEnd := l.lineOf(s)
			alike = regexp.MustCompile(`(?m)^` + l.pattern(start, lineEnd) + `$`)
		}
		if matchesOnce(pattern, other, opening == `^`) && matchesOnce(alike, l.text, opening == `^`) {
			return match{text: other[found[2]:found[3]], at: found[2]}, true
		}
	}
	return match{}, false
}

// matchesOnce also counts, for a pattern of whole lines, a second match that starts within the first.
func matchesOnce(pattern *regexp.Regexp, text string, wholeLines bool) bool {
	found := pattern.FindAllStringIndex(text, 2)
	if len(found) != 1 {
		return false
	}
	_, below, hasMore := strings.Cut(text[found[0][0]:], "\n")
	return !wholeLines || !hasMore || !pattern.MatchString(below)
}

// valuePatterns are what the value may look like, the most certain first.
func (l layout) valuePatterns(s span, known []string) (patterns []string) {
	var quoted []string
	for _, text := range slices.SortedFunc(slices.Values(known), func(a, b string) int { return len(b) - len(a) }) {
		quoted = append(quoted, regexp.QuoteMeta(text))
	}
	if len(quoted) > 0 {
		patterns = append(patterns, `(`+strings.Join(quoted, "|")+`)`)
	}
	if strings.HasSuffix(l.text[:s.start], `"`) && strings.HasPrefix(l.text[s.end:], `"`) {
		patterns = append(patterns, `((?:[^"\\\n]|\\.)+)`) // all up to the closing quote, whatever is escaped
	}
	patterns = append(patterns, `(`+l.sameLength(s)+`)`)
	if !l.isGenerated(s.start-1) && !l.isGenerated(s.end) {
		// It has as many words as it has now, as a time does, but for the clock reading that Helm prints after one.
		gaps := len(strings.Fields(l.text[s.start:s.end])) - 1
		patterns = append(patterns, fmt.Sprintf(`((?:\S+ +){%d}[^\s"'&,;]+?(?: m=\+[\d.]+)?)`, max(gaps, 0)))
	}
	return patterns
}

func (l layout) sameLength(s span) string {
	const longest = 1000 // that a regular expression can count to
	length := utf8.RuneCountInString(l.text[s.start:s.end])
	return strings.Repeat(fmt.Sprintf(`.{%d}`, longest), length/longest) + fmt.Sprintf(`.{%d}`, length%longest)
}

// terminator matches what ends the value: the character that follows it now, or a common separator.
func (l layout) terminator(s span) string {
	if l.isGenerated(s.end) {
		return ""
	}
	if next, size := utf8.DecodeRuneInString(l.text[s.end:]); size > 0 {
		return `(?:` + regexp.QuoteMeta(string(next)) + `|[\s"'&,;]|$)`
	}
	return `(?:[\s"'&,;]|$)`
}

// pattern matches a stretch of the text, with any values in the place of the generated ones.
func (l layout) pattern(start, end int) string {
	var pattern strings.Builder
	for _, s := range l.spans {
		if s.end <= start || s.start >= end {
			continue
		}
		pattern.WriteString(regexp.QuoteMeta(l.text[start:max(start, s.start)]))
		switch {
		case s.form == inPEM:
			pattern.WriteString(`(?s:.*?)`)
		case l.isGenerated(s.start-1) || l.isGenerated(s.end):
			pattern.WriteString(l.sameLength(s))
		default:
			pattern.WriteString(`.*?`)
		}
		start = min(s.end, end)
	}
	return pattern.String() + regexp.QuoteMeta(l.text[start:end])
}

func (l layout) isGenerated(at int) bool {
	return slices.ContainsFunc(l.spans, func(s span) bool { return s.start <= at && at < s.end })
}

// hasWord reports whether a stretch has a letter or digit that is not generated.
func (l layout) hasWord(start, end int) bool {
	for at := start; at < end; at++ {
		if isAlphanumeric(l.text[at]) && !l.isGenerated(at) {
			return true
		}
	}
	return false
}

func isAlphanumeric(c byte) bool {
	return '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

// readBlock finds a certificate by its subject, and otherwise goes by the position among blocks of the same sort.
func (l layout) readBlock(s span, other string) (match, bool) {
	own := parseCertificate(l.text[s.start:s.end])
	sameSort := func(text string) [][]int {
		return slices.DeleteFunc(pemBlock.FindAllStringIndex(text, -1), func(at []int) bool {
			return (parseCertificate(text[at[0]:at[1]]) == nil) != (own == nil)
		})
	}
	here, there := sameSort(l.text), sameSort(other)
	if own != nil {
		named := slices.DeleteFunc(slices.Clone(there), func(at []int) bool {
			return parseCertificate(other[at[0]:at[1]]).Subject.CommonName != own.Subject.CommonName
		})
		if len(named) == 1 {
			return match{text: other[named[0][0]:named[0][1]], at: named[0][0]}, true
		}
	}
	if len(here) != len(there) {
		return match{}, false
	}
	at := there[slices.IndexFunc(here, func(at []int) bool { return at[0] == s.start })]
	return match{text: other[at[0]:at[1]], at: at[0], weak: true}, true
}
