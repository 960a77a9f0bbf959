package tooling

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"go.starlark.net/syntax"
)

// tiltfile reads a Tiltfile without running it. It knows only literals, and the variables that hold them.
type tiltfile struct {
	reader
	variables map[string][]string
}

func (r reader) tiltfile(text string) error {
	file, err := new(syntax.FileOptions).Parse(r.File, text, 0)
	if err != nil {
		return err
	}
	tiltfile{r, map[string][]string{}}.read(file.Stmts)
	return nil
}

func (t tiltfile) read(statements []syntax.Stmt) {
	for _, statement := range statements {
		if !t.budget.spend(stepCost) {
			return
		}
		switch s := statement.(type) {
		case *syntax.AssignStmt:
			t.calls(s.RHS)
			if name, ok := s.LHS.(*syntax.Ident); ok && s.Op == syntax.EQ {
				t.variables[name.Name] = t.texts(s.RHS)
			}
		case *syntax.ExprStmt:
			t.calls(s.X)
		case *syntax.IfStmt:
			t.read(t.branches(s))
		case *syntax.DefStmt:
			t.read(s.Body)
		case *syntax.ForStmt:
			for _, item := range t.texts(s.X) {
				if name, ok := s.Vars.(*syntax.Ident); ok {
					t.variables[name.Name] = []string{item}
				}
				t.read(s.Body)
			}
		}
	}
}

// branches returns the statements of both branches, except for a branch that runs only on Windows.
func (t tiltfile) branches(s *syntax.IfStmt) []syntax.Stmt {
	test, ok := s.Cond.(*syntax.BinaryExpr)
	switch {
	case ok && test.Op == syntax.EQL && t.text(test.Y) == "nt":
		return s.False
	case ok && test.Op == syntax.NEQ && t.text(test.Y) == "nt":
		return s.True
	}
	return slices.Concat(s.True, s.False)
}

func (t tiltfile) calls(expr syntax.Expr) {
	syntax.Walk(expr, func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok {
			t.call(call)
		}
		return true
	})
}

func (t tiltfile) call(call *syntax.CallExpr) {
	function, ok := call.Fn.(*syntax.Ident)
	if !ok {
		return
	}
	text := func(position int, name string) string { return t.text(argument(call, position, name)) }
	switch function.Name {
	case "docker_build", "docker_build_with_restart":
		t.addBuild(t.dockerBuild(call))
	case "local":
		t.local(text(-1, "dir"), text(0, "command"))
	case "local_resource":
		t.local(text(-1, "dir"), text(1, "cmd"))
	case "k8s_yaml":
		for _, path := range t.texts(argument(call, 0, "yaml")) {
			t.addDeploy(t.dir(), path, Deploy{})
		}
	case "helm_remote":
		t.addRemoteChart(text(0, "chart"))
	case "kustomize":
		t.addDeploy(t.dir(), text(0, "pathToDir"), Deploy{})
	case "helm":
		t.addDeploy(t.dir(), text(0, "pathToChartDir"), Deploy{
			Release: text(1, "name"), Namespace: text(2, "namespace"),
			Values: existing(t.dir(), t.texts(argument(call, 3, "values"))),
			Set:    settings(t.texts(argument(call, 4, "set"))),
		})
	case "helm_resource":
		args := []string{"install", text(0, "name"), text(1, "chart"), "--namespace=" + text(-1, "namespace")}
		t.newShell(t.dir()).helm(append(args, t.texts(argument(call, -1, "flags"))...))
		t.addRemoteChart(text(1, "chart"))
	}
}

// local records only what a command compiles, since the manifests that it applies are often not part of the app.
func (t tiltfile) local(dir, command string) {
	// A command that does not parse may be for another shell.
	t.onlyCompiles(func(r reader) { _ = r.newShell(under(t.dir(), dir)).run(command) })
}

func (t tiltfile) dockerBuild(call *syntax.CallExpr) Build {
	b := t.newBuild("", t.text(argument(call, 0, "ref")))
	b.Context, b.Target = under(t.dir(), t.text(argument(call, 1, "context"))), t.text(argument(call, -1, "target"))
	if argument(call, -1, "dockerfile_contents") != nil {
		return b
	}
	named := t.text(argument(call, -1, "dockerfile"))
	b.Dockerfile = under(t.dir(), cmp.Or(named, filepath.Join(b.Context, "Dockerfile")))
	if args, ok := argument(call, 2, "build_args").(*syntax.DictExpr); ok {
		for _, item := range args.List {
			entry := item.(*syntax.DictEntry)
			b.setArg(t.text(entry.Key), t.text(entry.Value))
		}
	}
	b.noteUnread("secret", argument(call, -1, "secret") != nil)
	b.noteUnread("ssh", argument(call, -1, "ssh") != nil)
	return b
}

// argument finds a call's argument by position or by name, and returns nil if it is not given.
func argument(call *syntax.CallExpr, position int, name string) syntax.Expr {
	for i, arg := range call.Args {
		if named, ok := arg.(*syntax.BinaryExpr); ok && named.Op == syntax.EQ {
			if key, ok := named.X.(*syntax.Ident); ok && key.Name == name {
				return named.Y
			}
		} else if i == position {
			return arg
		}
	}
	return nil
}

func (t tiltfile) text(expr syntax.Expr) string { return strings.Join(t.texts(expr), " ") }

// texts evaluates an expression to one string, or to the strings of a list.
func (t tiltfile) texts(expr syntax.Expr) (texts []string) {
	switch e := expr.(type) {
	case nil:
		return nil
	case *syntax.Literal:
		if text, ok := e.Value.(string); ok {
			return []string{text}
		}
		return []string{e.Raw}
	case *syntax.Ident:
		if value, ok := t.variables[e.Name]; ok && t.budget.spend(totalLength(value)) {
			return value
		}
	case *syntax.ListExpr:
		for _, item := range e.List {
			texts = append(texts, t.text(item))
		}
		return texts
	case *syntax.BinaryExpr:
		left, right := t.texts(e.X), t.texts(e.Y)
		switch {
		case e.Op == syntax.PLUS && len(left) == 1 && len(right) == 1:
			return []string{left[0] + right[0]}
		case e.Op == syntax.PERCENT && len(left) == 1 && len(right) == 1:
			return []string{strings.Replace(left[0], "%s", right[0], 1)}
		}
	}
	return []string{Unknown}
}
