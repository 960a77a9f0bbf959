package inputs

import (
	"fmt"
	"maps"
	"slices"

	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

// value is a word of a Dockerfile. It is not known if it depends on the builder or on a base image.
type value struct {
	text  string
	known bool
}

// scope holds the ARG and ENV variables at one point of a Dockerfile.
type scope struct {
	vars map[string]value
	open bool // a base image may have set any other variable
}

func (s *scope) clone() *scope { return &scope{vars: maps.Clone(s.vars), open: s.open} }

// maxExpansion bounds the text that a Dockerfile's variables stand for, which can double with each line.
const maxExpansion = 32 << 20

var errExpansion = fmt.Errorf("the Dockerfile's variables expand to more than the limit of %d MiB", maxExpansion>>20)

// lexer counts the bytes that it has put in the place of variables.
type lexer struct {
	*shell.Lex
	expanded int
}

func (s *scope) expand(lex *lexer, word string) value {
	env := &lookups{scope: s, lex: lex}
	text, _, err := lex.ProcessWord(word, env)
	return value{text, err == nil && !env.unsure}
}

// lookups gives a scope to the lexer, and notices when it asks for what is not known.
type lookups struct {
	*scope
	lex    *lexer
	unsure bool
}

func (l *lookups) Get(name string) (string, bool) {
	v, set := l.vars[name]
	l.lex.expanded += len(v.text)
	if l.lex.expanded > maxExpansion {
		v = value{}
	}
	if set && !v.known || !set && l.open {
		l.unsure = true
	}
	return v.text, set
}

func (l *lookups) Keys() []string { return slices.Collect(maps.Keys(l.vars)) }
