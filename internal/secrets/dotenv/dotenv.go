// Package dotenv reads files of NAME=value lines.
//
// The files hold secrets, so an error names a line and never quotes a value.
package dotenv

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// MaxSize bounds a file, and the sum of its values. It is all that a Kubernetes Secret can hold.
const MaxSize = 1 << 20

const blanks = " \t\u00a0"

var (
	assignment = regexp.MustCompile(`^(?:export[ \t]+)?([A-Za-z0-9_.-]+)[ \t]*=`)
	reference  = regexp.MustCompile(`^\$\{(\w+)\}`)
	comment    = regexp.MustCompile(`[ \t]#`)
	lineEnds   = strings.NewReplacer("\r\n", "\n", "\r", "\n") // also inside quotes, so that git's autocrlf changes no value
	escapes    = map[byte]byte{'n': '\n', 'r': '\r', 't': '\t', '"': '"', '\\': '\\', '$': '$'}
)

// File is the content of a dotenv file.
type File struct {
	Values   map[string]string
	Warnings []Warning
}

// Parse returns the variables of text that textfile has decoded. An error is a *textfile.Error.
func Parse(text string) (File, error) { return parse(text, false) }

// ParseDecrypted is Parse for the output of sops, which writes a line break as \n with no quotes.
func ParseDecrypted(text string) (File, error) { return parse(text, true) }

func parse(text string, fromSOPS bool) (File, error) {
	p := parser{
		rest: lineEnds.Replace(text), line: 1, fromSOPS: fromSOPS,
		values: map[string]string{}, lines: map[string]int{}, warned: map[string]string{},
	}
	for p.rest != "" {
		start := p.line
		if msg := p.statement(); msg != "" {
			return File{}, &textfile.Error{Line: start, Msg: msg}
		}
	}
	return File{p.values, p.warnings}, nil
}

type parser struct {
	fromSOPS bool

	rest   string
	line   int
	size   int // of all values so far
	values map[string]string
	lines  map[string]int

	warning  string            // about the value being read
	warned   map[string]string // by name
	warnings []Warning
}

// statement consumes one line, or several for a quoted value, and returns what is wrong with it, or "".
func (p *parser) statement() (fault string) {
	start := p.line
	p.rest = strings.TrimLeft(p.rest, blanks)
	match := assignment.FindStringSubmatch(p.rest)
	if match == nil {
		line := strings.TrimRight(p.takeLine(), blanks)
		if line == "" || line[0] == '#' || line == "---" || line == "..." {
			return ""
		}
		return "expected NAME=value\n  a name has letters, digits, _ . and -; a value of several lines needs quotes around it"
	}
	name := match[1]
	p.rest = p.rest[len(match[0]):]
	p.warning = ""
	value, fault := p.value()
	if fault != "" {
		return fault
	}
	p.size += len(value)
	if p.size > MaxSize {
		return fmt.Sprintf("the values add up to more than the limit of %d KiB", MaxSize>>10)
	}
	if earlier, ok := p.values[name]; ok && earlier != value {
		return fmt.Sprintf("duplicate key %s: line %d gives it another value\n  remove one of them", name, p.lines[name])
	}
	p.values[name], p.lines[name] = value, start
	if p.warning != "" {
		p.warned[name] = p.warning
		p.warnings = append(p.warnings, Warning{Line: start, Name: name, Msg: p.warning})
	}
	return ""
}

func (p *parser) takeLine() string {
	line, rest, _ := strings.Cut(p.rest, "\n")
	p.rest = rest
	p.line++
	return line
}

func (p *parser) value() (value, fault string) {
	trimmed := strings.TrimLeft(p.rest, blanks)
	if trimmed == "" || trimmed[0] != '"' && trimmed[0] != '\'' {
		line := p.takeLine()
		if at := comment.FindStringIndex(line); at != nil {
			line = line[:at[0]]
			if p.fromSOPS {
				p.warning = sopsComment
			}
		}
		if p.fromSOPS && strings.Contains(line, `\n`) {
			line, p.warning = strings.ReplaceAll(line, `\n`, "\n"), sopsLineBreak
		}
		return p.interpret(strings.Trim(line, blanks), false), ""
	}
	end := closingQuote(trimmed)
	if end < 0 {
		return "", "the quote that opens this value is never closed"
	}
	body := trimmed[1:end]
	p.rest = trimmed[end+1:]
	p.line += strings.Count(body, "\n")
	if after := strings.TrimLeft(p.takeLine(), blanks); after != "" && after[0] != '#' {
		return "", "text follows the quote that closes this value\n  inside double quotes, write a double quote as \\\""
	}
	if trimmed[0] == '\'' {
		return strings.ReplaceAll(body, shellApostrophe, "'"), ""
	}
	return p.interpret(body, true), ""
}

// shellApostrophe is how shells, and programs that write for them, put ' inside single quotes.
const shellApostrophe = `'\''`

func closingQuote(s string) int {
	for i := 1; i < len(s); i++ {
		switch {
		case s[0] == '"' && s[i] == '\\':
			i++
		case s[0] == '\'' && strings.HasPrefix(s[i:], shellApostrophe):
			i += len(shellApostrophe) - 1
		case s[i] == s[0]:
			return i
		}
	}
	return -1
}

// interpret replaces ${NAME} where an earlier line sets NAME. Any other dollar sign is taken as part of a password.
func (p *parser) interpret(s string, escaped bool) string {
	var out strings.Builder
	for i := 0; i < len(s) && out.Len() <= MaxSize; i++ {
		if escaped && s[i] == '\\' && i+1 < len(s) {
			if c, ok := escapes[s[i+1]]; ok {
				out.WriteByte(c)
				i++
				continue
			}
		}
		if s[i] == '$' {
			if match := reference.FindStringSubmatch(s[i:]); match != nil {
				if value, ok := p.values[match[1]]; ok {
					out.WriteString(value)
					p.warning = cmp.Or(p.warning, p.warned[match[1]])
					i += len(match[0]) - 1
					continue
				}
			}
		}
		if p.warning == "" && (s[i] == '$' || s[i] == '`') {
			p.warning = p.expansionWarning(s, i)
		}
		out.WriteByte(s[i])
	}
	return out.String()
}
