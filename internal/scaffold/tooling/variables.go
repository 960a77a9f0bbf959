package tooling

import (
	"slices"

	"mvdan.cc/sh/v3/syntax"
)

// Variable is one assignment or export of a script.
type Variable struct {
	Origin
	Name, Value string // the value may contain Unknown
	Exported    bool
}

// Substitution is a run of envsubst or sed.
type Substitution struct {
	Origin
	// Names are those that envsubst is told to replace. All says that it is told none, and so replaces any.
	Names []string
	All   bool
}

func (sh *shell) note(name string, exported bool) {
	value := Unknown
	if v, has := sh.variables[name]; has {
		value = v.Str
	}
	sh.facts.Variables = append(sh.facts.Variables, Variable{sh.Origin, name, value, exported || sh.exportsAll})
}

func (sh *shell) declare(clause *syntax.DeclClause) {
	for _, a := range clause.Args {
		if sh.assign(a); a.Name != nil && clause.Variant.Value == "export" {
			sh.note(a.Name.Value, true)
		}
	}
}

var listedName = Pattern(`\$\{?(\w+)`)

func (sh *shell) substitution(program string, args []string) {
	s := Substitution{Origin: sh.Origin}
	if program == "envsubst" {
		for _, arg := range args {
			for _, match := range listedName().FindAllStringSubmatch(arg, -1) {
				s.Names = append(s.Names, match[1])
			}
		}
		s.All = len(s.Names) == 0 && !slices.Contains(args, Unknown)
	}
	sh.facts.Substitutions = append(sh.facts.Substitutions, s)
}
