package replay

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// This file pairs the records in two versions of a field, such as the users in a configuration file. The text before
// a value is not enough to tell whose it is: toYaml and toJson sort "password" ahead of "user".

// record is a stretch of a field that holds one list item, section or paragraph.
type record struct{ start, end int }

func (r record) contains(at int) bool { return r.start <= at && at < r.end }

var (
	// jsonToken also matches strings, so that a brace within one is passed over.
	jsonToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\[\s*\{|\}`)
	// boundary matches a line that starts a list item or a section, that starts or ends a block, or that is empty.
	boundary = regexp.MustCompile(`^\s*(?:- |[\[{}]|</|$)`)
	// setting matches the likes of `user: ann`, without the punctuation that depends on its position in the record.
	setting = regexp.MustCompile(`[^\s,{}\[\]-][^\n,{}\[\]]*`)
	// numbered matches a setting that may be the record's position, and so does not move with it.
	numbered = regexp.MustCompile(`[:=>]\s*"?\d+"?(?:</\w+>)?$`)
)

// recordsOf divides all of a text into records.
func recordsOf(text string) (records []record) {
	start := 0
	cut := func(at int) {
		if at > start {
			records, start = append(records, record{start, at}), at
		}
	}
	if json.Valid([]byte(text)) {
		for _, token := range jsonToken.FindAllStringIndex(text, -1) {
			if text[token[0]] != '"' {
				cut(token[1])
			}
		}
	} else {
		at, least := 0, 0 // a line that is indented less than this is no part of the current record
		for line := range strings.Lines(text) {
			content := strings.TrimLeft(line, " \t")
			if indent := len(line) - len(content); boundary.MatchString(line) || indent < least {
				cut(at)
				least = indent
				if strings.HasPrefix(content, "- ") {
					least++
				}
			}
			at += len(line)
		}
	}
	cut(len(text))
	return records
}

// holders lists the records in which each setting occurs, but for the settings that are generated.
func (l layout) holders() map[string][]record {
	holders := map[string][]record{}
	for _, r := range recordsOf(l.text) {
		for _, at := range setting.FindAllStringIndex(l.text[r.start:r.end], -1) {
			start, end := r.start+at[0], r.start+at[1]
			if !slices.ContainsFunc(l.spans, func(s span) bool { return s.start < end && start < s.end }) {
				text := strings.TrimSpace(l.text[start:end])
				holders[text] = append(holders[text], r)
			}
		}
	}
	return holders
}

// pair is a record of a layout, and the same record in another version of the field.
type pair struct{ own, other record }

// pairs links two records if they have a setting that no other record has, and no such setting links them elsewhere.
func (l layout) pairs(other string) []pair {
	links, there := map[pair]bool{}, layout{text: other}.holders()
	for text, here := range l.holders() {
		if len(here) == 1 && len(there[text]) == 1 && !numbered.MatchString(text) {
			links[pair{here[0], there[text][0]}] = true
		}
	}
	ofOwn, ofOther := map[record]int{}, map[record]int{}
	for link := range links {
		ofOwn[link.own]++
		ofOther[link.other]++
	}
	var pairs []pair
	for link := range links {
		if ofOwn[link.own] == 1 && ofOther[link.other] == 1 {
			pairs = append(pairs, link)
		}
	}
	return pairs
}

// readPaired reads a span within a pair of records. It fails for a span that is not within the layout's record.
func (l layout) readPaired(p pair, s span, other string, known []string) (match, bool) {
	part := layout{text: l.text[p.own.start:p.own.end]}
	moved := func(s span) (span, bool) {
		s.start, s.end = s.start-p.own.start, s.end-p.own.start
		return s, s.start >= 0 && s.end <= len(part.text)
	}
	s, within := moved(s)
	if !within {
		return match{}, false
	}
	for _, each := range l.spans {
		if each, within := moved(each); within {
			part.spans = append(part.spans, each)
		}
	}
	found, ok := part.readByContext(s, other[p.other.start:p.other.end], known)
	found.at += p.other.start
	return found, ok
}
