package scaffold

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// prepareHook is one of the project's own commands, which makes files that a Dockerfile copies.
type prepareHook struct {
	run, from string
	makes     []string
}

// proposePrepare finds the commands that make files which a build copies and git does not have.
// Ignored files from an earlier compile need a hook too, or a deploy would run old code.
func (p *project) proposePrepare(ctx context.Context) {
	repo, err := git.Open(ctx, p.dir)
	if err != nil {
		repo = &git.Repo{} // go on without git; a deploy will report the error
	}
	for _, i := range p.built() {
		b := i.build
		sources := b.inputs().specific()
		lacked, unmade := lacking(b.Context, sources), b.missing
		for _, source := range sources {
			path := filepath.Join(b.Context, source)
			compiles := p.compilesOf(b, path)
			if len(compiles) == 0 || !slices.Contains(lacked, source) && !ignored(ctx, repo, b.Context, source) {
				continue
			}
			for _, c := range compiles {
				b.prepare = addHook(b.prepare, prepareHook{p.hookCommand(c), c.File, []string{path}})
			}
			unmade = without(unmade, []string{source})
		}
		if len(unmade) > 0 {
			b.doubt("the context lacks %s: add a prepare hook that makes it, or change the context", strings.Join(unmade, ", "))
		}
	}
}

// ignored reports whether git ignores all that a source matches.
func ignored(ctx context.Context, repo *git.Repo, dir, source string) bool {
	files, err := repo.Unignored(ctx, dir)
	matches, _ := fs.Glob(os.DirFS(dir), source) // a bad pattern matches nothing
	return err == nil && repo.Root() != "" && !slices.ContainsFunc(matches, func(match string) bool {
		return slices.ContainsFunc(files, func(file string) bool { return file == match || strings.HasPrefix(file, match+"/") })
	})
}

// runsTests matches the commands that do more than a deploy needs.
var runsTests = regexp.MustCompile(`\b(verify|install|test|check)\b`)

// compilesOf returns the likeliest command to make a path. If the path is a folder or a pattern, it adds
// the commands from the same file that put other programs there.
func (p *project) compilesOf(b *build, path string) (chosen []tooling.Compile) {
	all := filter(p.stated.Compiles, func(c tooling.Compile) bool { return c.Makes(path) && p.hookCommand(c) != "" })
	buildsToo := func(c tooling.Compile) bool {
		return slices.ContainsFunc(p.statementsOf(b.file), func(stated tooling.Build) bool { return stated.File == c.File })
	}
	isCheck := func(c tooling.Compile) bool { return overlap(words(p.relative(c.File)), checkWords) }
	isQuick := func(c tooling.Compile) bool {
		return !runsTests.MatchString(c.Command) || strings.Contains(c.Command, "-x test") || strings.Contains(c.Command, "skip")
	}
	slices.SortStableFunc(all, func(x, y tooling.Compile) int {
		return cmp.Or(
			trueFirst(x.Tool != tooling.Docs, y.Tool != tooling.Docs),
			trueFirst(!isCheck(x), !isCheck(y)),
			trueFirst(buildsToo(x), buildsToo(y)),
			trueFirst(x.Tool != tooling.Workflow, y.Tool != tooling.Workflow),
			// commands outside workflows are meant for a workstation
			trueFirst(isQuick(x), isQuick(y)),
		)
	})
	for _, c := range all {
		matches, _ := filepath.Match(path, c.Output) // a bad pattern matches nothing
		if len(chosen) == 0 || c.File == chosen[0].File && c.Output != "" && c.Output != path &&
			(matches || realpath.Within(path, c.Output)) &&
			!slices.ContainsFunc(chosen, func(other tooling.Compile) bool { return other.Output == c.Output }) {
			chosen = append(chosen, c)
		}
	}
	return chosen
}

// hookCommand returns the hook's shell line, or "" if the name of its folder cannot be quoted for /bin/sh.
func (p *project) hookCommand(c tooling.Compile) string {
	if c.Dir == p.dir {
		return c.Command
	}
	dir := p.relative(c.Dir)
	if dir[0] == '-' {
		dir = "./" + dir
	}
	quoted, ok := tooling.Quote(dir)
	if !ok {
		return ""
	}
	return "cd " + quoted + " && " + c.Command
}

func addHook(hooks []prepareHook, hook prepareHook) []prepareHook {
	at := slices.IndexFunc(hooks, func(other prepareHook) bool { return other.run == hook.run })
	if at < 0 {
		return append(hooks, hook)
	}
	hooks[at].makes = appendNew(slices.Clone(hooks[at].makes), hook.makes...)
	return hooks
}

// prepareHooks returns the hooks for an environment's images and for their base images.
func (p *project) prepareHooks(e *environment) (hooks []prepareHook) {
	built := p.built()
	for _, i := range built {
		if slices.ContainsFunc(built, func(user *image) bool { return e.uses(user) && p.buildsOn(user, i) }) {
			for _, hook := range i.build.prepare {
				hooks = addHook(hooks, hook)
			}
		}
	}
	return hooks
}

func (w *writer) hooks(hooks []prepareHook) {
	if len(hooks) == 0 {
		return
	}
	w.under("hooks", func() {
		w.under("prepare", func() {
			for _, hook := range hooks {
				w.check("", fmt.Sprintf("a command from %s will run on this machine before each build, to make %s",
					w.relative(hook.from), w.list(hook.makes)))
				w.line("- run: %s", scalar(hook.run))
			}
		})
	})
}
