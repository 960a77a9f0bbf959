package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// expander replaces ${NAME}, ${NAME:-default}, ${NAME:+text}, ${NAME:?message} and $$, as Compose does.
type expander struct {
	lookup func(string) (string, bool)
	size   int // the total size of the variables that were substituted
}

var (
	expression   = regexp.MustCompile(`(?s)^([A-Za-z_]\w*)(?:(:?[-+?])(.*))?$`)
	errExpansion = errors.New("a ${ here is none of ${NAME}, ${NAME:-default}, ${NAME:+text} and ${NAME:?message}\n" +
		"  use one of those, or write $$ for a dollar")
)

// unsetError means that a text needs a variable that is not set.
type unsetError struct {
	name, advice string
}

func (e *unsetError) Error() string { return e.name + " is not set\n  " + e.advice }

func (x *expander) expand(s string, depth int) (string, error) {
	if depth > maxDepth {
		return "", fmt.Errorf("${...} is nested deeper than the limit of %d levels", maxDepth)
	}
	var out strings.Builder
	var firstUnset error // it is returned last, so that it hides no mistake in the rest of the text
	for {
		before, after, found := strings.Cut(s, "$")
		out.WriteString(before)
		if !found {
			return out.String(), firstUnset
		}
		if !strings.HasPrefix(after, "{") {
			out.WriteByte('$')
			s = strings.TrimPrefix(after, "$")
			continue
		}
		end := closingBrace(after)
		if end < 0 {
			return "", errExpansion
		}
		replacement, err := x.evaluate(after[1:end], depth)
		if _, unset := errors.AsType[*unsetError](err); unset {
			firstUnset = cmp.Or(firstUnset, err)
		} else if err != nil {
			return "", err
		}
		out.WriteString(replacement)
		s = after[end+1:]
	}
}

func (x *expander) evaluate(body string, depth int) (string, error) {
	match := expression.FindStringSubmatch(body)
	if match == nil {
		return "", errExpansion
	}
	name, operator, operand := match[1], match[2], match[3]
	content, set := x.lookup(name)
	set = set && (content != "" || !strings.HasPrefix(operator, ":"))
	switch alternative := strings.HasSuffix(operator, "+"); {
	case alternative && set:
		return x.expand(operand, depth+1)
	case alternative:
		return "", nil
	case set:
		x.size += len(content)
		if x.size > maxText {
			return "", fmt.Errorf("with its variables expanded, the file passes the limit of %d MiB", maxText>>20)
		}
		return content, nil
	case strings.HasSuffix(operator, "-"):
		return x.expand(operand, depth+1)
	case operand != "":
		return "", &unsetError{name: name, advice: printable(operand)}
	}
	return "", &unsetError{name: name, advice: fmt.Sprintf("set it, give a default as in ${%s:-value}, or write $$ for a dollar", name)}
}

// closingBrace returns the index of the brace that closes the one at s[0], or -1.
func closingBrace(s string) int {
	open := 0
	for i := range len(s) {
		switch s[i] {
		case '{':
			open++
		case '}':
			open--
			if open == 0 {
				return i
			}
		}
	}
	return -1
}
