package tooling

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// shell follows a script's variables and cd, and starts no program. It reads every branch, loop and function once.
type shell struct {
	reader
	start, cwd string
	variables  variables
	stdout     io.Writer
	exportsAll bool
}

func (r reader) newShell(dir string) *shell {
	return &shell{reader: r, start: dir, cwd: dir, variables: variables{}, stdout: io.Discard}
}

var (
	deployTool   = Pattern(`(?i)\b(docker|podman|nerdctl|buildah|kubectl|kustomize|helm)\b`)
	compilerName = Pattern(`\b(` + compilerNames + `)\b`)
)

func (r reader) script(text string) error {
	if deployTool().MatchString(text) {
		return r.runScript(text)
	}
	if compilerName().MatchString(text) {
		r.onlyCompiles(func(r reader) { _ = r.runScript(text) }) // a script that deploys nothing is not worth a CHECK
	}
	return nil
}

func (r reader) runScript(text string) error {
	sh := r.newShell(r.dir())
	sh.set("0", r.File)
	sh.variables["BASH_SOURCE"] = list(r.File)
	return sh.run(text)
}

func (sh *shell) run(text string) error {
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err == nil {
		sh.walk(file)
	}
	return err
}

func (sh *shell) subshell() *shell {
	inner := *sh
	inner.variables = maps.Clone(sh.variables)
	return &inner
}

func (sh *shell) walk(node syntax.Node) {
	syntax.Walk(node, func(node syntax.Node) bool {
		if !sh.budget.spend(stepCost) {
			return false
		}
		switch n := node.(type) {
		case *syntax.Assign:
			sh.assign(n)
		case *syntax.DeclClause:
			sh.declare(n)
		case *syntax.CallExpr:
			sh.command(n)
		case *syntax.FuncDecl:
			sh.subshell().walk(n.Body)
		case *syntax.Subshell:
			sh.subshell().statements(n.Stmts)
		case *syntax.WordIter:
			sh.set(n.Name.Value, Unknown)
		default:
			return true
		}
		return false
	})
}

// command reads a simple command. Assignments in front of a program apply only to that program.
func (sh *shell) command(call *syntax.CallExpr) {
	args := sh.fields(call.Args...)
	if len(args) > 0 && len(call.Assigns) > 0 {
		sh = sh.subshell()
	}
	var settings []string
	for _, assignment := range call.Assigns {
		sh.assign(assignment)
		if assignment.Name != nil {
			settings = append(settings, assignment.Name.Value+"="+sh.variables[assignment.Name.Value].Str)
			sh.note(assignment.Name.Value, len(args) > 0)
		}
	}
	sh.call(settings, args)
}

func (sh *shell) statements(statements []*syntax.Stmt) {
	for _, statement := range statements {
		sh.walk(statement)
	}
}

func (sh *shell) assign(a *syntax.Assign) {
	switch {
	case a.Name == nil || a.Naked || a.Append || a.Index != nil:
	case a.Array != nil:
		var items []string
		for _, element := range a.Array.Elems {
			if element.Value != nil {
				items = append(items, sh.fields(element.Value)...)
			}
		}
		sh.variables[a.Name.Value] = list(items...)
	case a.Value == nil:
		sh.set(a.Name.Value, "")
	default:
		value := sh.text(a.Value)
		// An option parser's NAME=$2 does not hide the default above it.
		if _, has := sh.variables[a.Name.Value]; value != Unknown || !has {
			sh.set(a.Name.Value, value)
		}
		sh.note(a.Name.Value, false)
	}
}

func (sh *shell) text(word *syntax.Word) string {
	if !sh.affords(word) {
		return Unknown
	}
	return orElse(Unknown, func() (string, error) { return expand.Literal(sh.config(word), word) })
}

func (sh *shell) fields(words ...*syntax.Word) (all []string) {
	for _, word := range words {
		fields := []string{Unknown}
		if sh.affords(word) {
			fields = orElse(fields, func() ([]string, error) { return expand.Fields(sh.config(word), word) })
		}
		all = append(all, fields...)
	}
	return all
}

var (
	braceList  = Pattern(`\{[^{}]*,[^{}]*\}`)
	braceRange = Pattern(`\{-?\d+\.\.`)
)

// affords charges a word's variables to the budget. It also refuses the forms whose result can be far larger than
// their parts, and which no build command needs: {1..N}, many {a,b} in one word, and ${a//x/$b}.
func (sh *shell) affords(word *syntax.Word) bool {
	const maxLists = 3
	lists, multiplies := 0, false
	syntax.Walk(word, func(node syntax.Node) bool {
		switch n := node.(type) {
		case *syntax.Lit:
			lists += len(braceList().FindAllString(n.Value, -1))
			multiplies = multiplies || braceRange().MatchString(n.Value)
		case *syntax.ParamExp:
			if n.Param != nil {
				value := sh.variables[n.Param.Value]
				cost := len(value.Str) + totalLength(value.List) + stepCost*len(value.List)
				if n.Repl != nil {
					cost *= stepCost // each byte may be a match
				}
				sh.budget.spend(cost)
			}
			multiplies = multiplies || n.Repl != nil && n.Repl.All && n.Repl.With != nil && n.Repl.With.Lit() == ""
		}
		return true
	})
	return !sh.budget.exceeded() && !multiplies && lists <= maxLists
}

// orElse returns the fallback if an expansion fails or panics, as the library does on $'\0'.
func orElse[T any](fallback T, expansion func() (T, error)) (result T) {
	result = fallback
	defer func() { _ = recover() }()
	if value, err := expansion(); err == nil {
		result = value
	}
	return result
}

func (sh *shell) config(word *syntax.Word) *expand.Config {
	env := environment{variables: sh.variables, cwd: sh.cwd}
	syntax.Walk(word, func(node syntax.Node) bool {
		if p, ok := node.(*syntax.ParamExp); ok && p.Exp != nil && p.Exp.Word != nil && p.Param != nil &&
			slices.Contains([]string{"-", ":-", "=", ":="}, p.Exp.Op.String()) {
			env.defaulted = append(env.defaulted, p.Param.Value)
		}
		return true
	})
	return &expand.Config{
		Env: env, ReadDir2: os.ReadDir,
		ProcSubst: func(*syntax.ProcSubst) (string, error) { return Unknown, nil },
		CmdSubst: func(w io.Writer, substitution *syntax.CmdSubst) error {
			var out strings.Builder
			inner := sh.subshell()
			inner.stdout = &out
			inner.statements(substitution.Stmts)
			text := out.String()
			if text == "" || !known(text) {
				text = Unknown
			}
			_, err := io.WriteString(w, text)
			return err
		},
	}
}

var wrappers = []string{"sudo", "exec", "time", "command", "env", "k3s", "k0s", "microk8s", "minikube"}

func (sh *shell) call(settings, args []string) {
	for len(args) > 0 && (slices.Contains(wrappers, args[0]) || strings.Contains(args[0], "=")) {
		if name, value, ok := strings.Cut(args[0], "="); ok { // as in `env NAME=value program`
			settings = append(settings, args[0])
			sh = sh.subshell()
			sh.set(name, value)
			sh.note(name, true)
		}
		args = args[1:]
	}
	if len(args) == 0 {
		return
	}
	switch last := args[len(args)-1]; filepath.Base(args[0]) {
	case "cd", "pushd":
		if dir := sh.find(last); dir != "" && len(args) > 1 {
			sh.set("OLDPWD", sh.cwd)
			sh.cwd = dir
		} else if last == "-" {
			sh.back()
		}
	case "set":
		sh.exportsAll = last == "-a" || last == "allexport" || sh.exportsAll && last != "+a"
	case "envsubst", "sed":
		sh.print(Unknown)
		sh.substitution(filepath.Base(args[0]), args[1:])
	case "popd":
		sh.back()
	case "pwd":
		sh.print(sh.cwd)
	case "dirname":
		sh.print(filepath.Dir(last))
	case "basename":
		sh.print(filepath.Base(last))
	case "realpath", "readlink":
		sh.print(under(sh.cwd, last))
	default:
		if last == "--show-toplevel" {
			sh.print(sh.root)
			return
		}
		sh.print(Unknown)
		sh.program(args)
		sh.compile(settings, args)
	}
}

func (sh *shell) back() {
	if old, ok := sh.variables["OLDPWD"]; ok {
		sh.cwd = old.Str
	}
}

func (sh *shell) print(text string) { _, _ = fmt.Fprintln(sh.stdout, text) } // writing to memory cannot fail

// dirs are the folders where a command may be meant to run, the likeliest first. A README often leaves out
// the `cd` back, and a script is often called from the project's folder.
func (sh *shell) dirs() []string { return []string{sh.cwd, sh.start, sh.root} }

// find looks for a path in each of dirs, and returns "" if none has it.
func (sh *shell) find(path string) string {
	for _, dir := range sh.dirs() {
		if path := under(dir, path); exists(path) {
			return path
		}
	}
	return ""
}

func (sh *shell) set(name, value string) {
	sh.variables[name] = expand.Variable{Set: true, Kind: expand.String, Str: value}
}

func list(items ...string) expand.Variable {
	return expand.Variable{Set: true, Kind: expand.Indexed, List: items}
}

type variables map[string]expand.Variable

// environment implements expand.WriteEnviron. A variable that the script does not set is Unknown,
// unless the word being expanded gives it a default.
type environment struct {
	variables variables
	cwd       string
	defaulted []string
}

func (e environment) Get(name string) expand.Variable {
	value, ok := e.variables[name]
	switch {
	case ok:
		return value
	case name == "IFS" || strings.HasPrefix(name, "HOME ") || slices.Contains(e.defaulted, name):
		return expand.Variable{}
	}
	text := Unknown
	switch name {
	case "PWD":
		text = e.cwd
	case "HOME":
		text = "~"
	}
	return expand.Variable{Set: true, Kind: expand.String, Str: text}
}

func (e environment) Set(name string, value expand.Variable) error {
	e.variables[name] = value
	return nil
}

func (e environment) Each(func(string, expand.Variable) bool) {}
