package dotenv

import (
	"regexp"
	"strings"
)

// Warning is about a value that is taken as written, where a shell or Compose would expand it.
type Warning struct {
	Line int
	Name string
	Msg  string // follows the name; it quotes nothing of the value
}

const orQuote = ", or put it in single quotes if it is meant as written"

// sops has neither quotes nor comments after a value, so in a SOPS file a # or a \n can be meant in two ways.
const (
	sopsComment = "ends at its #, which other programs that read SOPS files take as part of the value\n" +
		"  put the value in quotes, or the comment on a line of its own"
	sopsLineBreak = "has \\n, which is a line break, as it is for sops\n" +
		"  put the value in double quotes to say so, or in single quotes if it is meant as written"
)

var (
	bracedVariable = regexp.MustCompile(`^\$\{[A-Za-z_]\w*(\}|:?[-?+=])`)
	bareVariable   = regexp.MustCompile(`^\$([A-Za-z_]\w*)`)
	// A password may hold a dollar, and is unlikely to start with an upper-case word after one.
	leadingVariable = regexp.MustCompile(`^\$[A-Z_][A-Z0-9_]+($|/)`)
)

// expansionWarning says what a shell would do with the dollar or backquote at s[i], or returns "".
func (p *parser) expansionWarning(s string, i int) string {
	rest := s[i:]
	if strings.HasPrefix(rest, "$(") || i == 0 && len(s) > 2 && s[0] == '`' && s[len(s)-1] == '`' {
		return "has a command substitution, which is not run: the text itself is the value\n" +
			"  write the command's output there" + orQuote
	}
	if bracedVariable.MatchString(rest) {
		return "refers to a variable that is not replaced: only ${NAME} is, where an earlier line of the file sets it\n" +
			"  write the value there" + orQuote
	}
	if match := bareVariable.FindStringSubmatch(rest); match != nil {
		if _, set := p.values[match[1]]; set || i == 0 && leadingVariable.MatchString(s) {
			return "refers to a variable without braces, which is not replaced\n" +
				"  write ${NAME} and set it on an earlier line" + orQuote
		}
	}
	return ""
}
