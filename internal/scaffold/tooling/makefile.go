package tooling

import (
	"slices"
	"strings"
)

var (
	makeAssignment = Pattern(`^\s*(?:(?:export|override)\s+)?([\w.-]+)\s*(\?|\+|:{0,3}|!)=\s*([^#]*)`)
	makeInclude    = Pattern(`^-?include\s+([^#]+)`)
)

// makefile has the variables and recipes of a Makefile and of the files that it includes. Conditions are not read.
type makefile struct {
	dir       string
	budget    *budget
	variables map[string]string
	exported  []string
	recipes   []string
	files     []string
}

func (r reader) makefile(text string) error {
	m := &makefile{
		dir: r.dir(), budget: r.budget, files: []string{r.File},
		variables: map[string]string{"CURDIR": r.dir(), "PWD": r.dir(), "HOME": "~"},
	}
	m.read(text)
	top := r.newShell(r.dir())
	for _, name := range m.exported {
		top.set(name, m.expand("$("+name+")", nil))
		top.note(name, true)
	}
	for _, recipe := range m.recipes {
		// Under .ONESHELL, a line may be only part of a command, and then does not parse.
		_ = top.subshell().run(strings.TrimLeft(m.expand(recipe, nil), "\t @+-"))
	}
	return nil
}

func (m *makefile) read(text string) {
	for line := range strings.SplitSeq(continuation().ReplaceAllString(text, " "), "\n") {
		if strings.HasPrefix(line, "\t") {
			m.recipes = append(m.recipes, line)
		} else if match := makeAssignment().FindStringSubmatch(line); match != nil {
			m.assign(match[1], match[2], strings.TrimSpace(match[3]))
			if strings.HasPrefix(strings.TrimSpace(line), "export ") {
				m.exported = append(m.exported, match[1])
			}
		} else if match := makeInclude().FindStringSubmatch(line); match != nil {
			for _, path := range existing(m.dir, strings.Fields(m.expand(match[1], nil))) {
				// The values of an included dotenv file must not reach deploy.yaml.
				isMakefile := strings.HasSuffix(path, ".mk") || strings.Contains(path, "Makefile")
				if isMakefile && !slices.Contains(m.files, path) {
					m.files = append(m.files, path)
					m.read(ReadText(path))
				}
			}
		}
	}
}

func (m *makefile) assign(name, operator, value string) {
	old, defined := m.variables[name]
	switch {
	case operator == "!":
		m.variables[name] = Unknown
	case operator == "+":
		m.variables[name] = old + " " + value
	case operator != "?" || !defined:
		m.variables[name] = value
	}
}

// expand replaces variables, and gives Unknown for functions and automatic variables.
// within lists the variables that are being expanded, so that a cycle ends.
func (m *makefile) expand(text string, within []string) string {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "$")
		out.WriteString(before)
		if !found || rest == "" {
			return out.String()
		}
		end := referenceEnd(rest)
		name := strings.Trim(rest[:end], "(){}")
		switch value, defined := m.variables[name]; {
		case name == "$":
			out.WriteString("$")
		case name == "shell pwd":
			out.WriteString(m.dir)
		case defined && !slices.Contains(within, name) && m.budget.spend(stepCost+len(value)):
			out.WriteString(m.expand(value, append(within, name)))
		default:
			out.WriteString(Unknown)
		}
		text = rest[end:]
	}
}

// referenceEnd returns the length of the reference after a dollar sign: one character, or a pair of brackets.
func referenceEnd(text string) int {
	depth := 0
	for i, c := range []byte(text) {
		switch c {
		case '(', '{':
			depth++
		case ')', '}':
			depth--
		}
		if depth <= 0 {
			return i + 1
		}
	}
	return len(text)
}
