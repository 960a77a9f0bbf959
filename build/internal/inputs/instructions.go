package inputs

import (
	"path"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/dfgitutil"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
)

func (a *analyzer) runTriggers(stage *stageEnd, triggers []string) {
	for _, trigger := range triggers {
		file, err := parser.Parse(strings.NewReader(trigger))
		if err != nil || len(file.AST.Children) != 1 {
			a.assumeAnything()
		} else if cmd, err := instructions.ParseCommand(file.AST.Children[0]); err != nil {
			a.assumeAnything()
		} else {
			a.run(stage, cmd)
		}
	}
}

func (a *analyzer) run(stage *stageEnd, cmd instructions.Command) {
	vars := stage.vars
	switch c := cmd.(type) {
	case *instructions.ArgCommand:
		a.declare(vars, c.Args)
	case *instructions.EnvCommand:
		before := vars.clone() // the pairs of one ENV do not see each other
		for _, pair := range c.Env {
			if key := before.expand(a.lex, pair.Key); key.known {
				vars.vars[key.text] = before.expand(a.lex, pair.Value)
			} else {
				*vars = scope{vars: map[string]value{}, open: true}
			}
		}
	case *instructions.OnbuildCommand:
		stage.triggers = append(stage.triggers, c.Expression)
	case *instructions.WorkdirCommand:
		stage.workdir = stage.absolute(vars.expand(a.lex, c.Path))
	case *instructions.CopyCommand:
		step := a.newCopyStep(stage, c.SourcesAndDest, c.Chown, c.Chmod, c.ExcludePatterns)
		step.understood = step.understood && !c.Parents
		for _, word := range c.SourcePaths {
			src := vars.expand(a.lex, word)
			stage.addCopy(step, a.take(c.From, src, c.ExcludePatterns, c.Parents), src.known)
		}
	case *instructions.AddCommand:
		step := a.newCopyStep(stage, c.SourcesAndDest, c.Chown, c.Chmod, c.ExcludePatterns)
		step.unpacks = true
		for _, word := range c.SourcePaths {
			src := vars.expand(a.lex, word)
			stage.addCopy(step, a.add(src, c), src.known)
		}
	case *instructions.RunCommand:
		stage.addRun(c)
		a.mount(vars, c)
	}
}

func (a *analyzer) add(src value, c *instructions.AddCommand) *Source {
	git, _, err := dfgitutil.ParseGitRef(src.text)
	isGit := err == nil && !git.IndistinguishableFromLocal
	isURL := strings.HasPrefix(src.text, "http://") || strings.HasPrefix(src.text, "https://")
	pinned := c.Checksum != "" || isGit && (git.Checksum != "" || isCommit(git.Ref))
	if !src.known || (isGit || isURL) && !pinned {
		a.certain = false
	}
	if isURL {
		return nil
	}
	return a.take("", src, c.ExcludePatterns, false) // BuildKit asks the context for a git address too
}

func isCommit(ref string) bool {
	return (len(ref) == 40 || len(ref) == 64) && strings.Trim(ref, "0123456789abcdef") == ""
}

func (a *analyzer) mount(vars *scope, c *instructions.RunCommand) {
	// Unknown values are replaced by a marker, to see which field of which mount they end up in.
	const unknown = "\x00"
	err := c.Expand(func(word string) (string, error) {
		if v := vars.expand(a.lex, word); v.known {
			return v.text, nil
		}
		return unknown, nil
	})
	if err != nil { // such as a uid from the base image's environment
		a.readEverything()
	}
	for _, m := range instructions.GetMounts(c) {
		if m.From != "" || m.Type == instructions.MountTypeBind {
			if source := a.take(m.From, value{m.Source, m.Source != unknown}, nil, false); source != nil {
				a.indirect = append(a.indirect, *source)
			}
		}
	}
}

// take notes that a path is read from a stage, a named context, an image, or else the build context.
// It returns nil for a stage or an image.
func (a *analyzer) take(from string, src value, exclude []string, parents bool) *Source {
	source := Source{Context: Main, Path: "."}
	if from != "" {
		index, err := strconv.Atoi(from)
		if err != nil {
			index = a.stageNamed(from, len(a.stages))
		}
		if index >= 0 && index < len(a.stages) {
			for _, step := range a.reach(index).copies {
				if step.source != nil {
					a.indirect = append(a.indirect, *step.source)
				}
			}
			return nil
		}
		var named bool
		source.Context, named = a.context(from)
		if !named {
			return nil
		}
	}
	if src.known {
		source.Path = path.Join(".", path.Join("/", src.text))
		source.Parents = parents
		if !parents && !strings.Contains(strings.Join(exclude, ""), "$") {
			source.Exclude = exclude
		}
	}
	a.sources = append(a.sources, source)
	return &source
}
