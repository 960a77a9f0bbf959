package scaffold

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/scaffold/skaffold"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// prepareHook is one of the project's own commands, which makes files that a Dockerfile copies.
type prepareHook struct {
	run, from string
	makes     []string
}

// proposePrepare finds the commands that make files which a build copies and git does not have.
// Ignored files from an earlier compile need a hook too, or a deploy would run old code.
func (p *project) proposePrepare(ctx context.Context, repo *git.Repo) {
	for _, i := range p.built() {
		if slices.ContainsFunc(p.environments, func(e *environment) bool {
			return e.uses(i) && len(e.convertedHooks(skaffold.Prepare)) > 0
		}) {
			continue // the project has said itself what precedes a build
		}
		b := i.build
		sources, unmade := b.inputs().specific(), b.missing
		ignored := ignoredSources(ctx, repo, b.Context, sources)
		for _, source := range slices.Concat(lacking(b.Context, sources), ignored) {
			path := filepath.Join(b.Context, source)
			for _, c := range p.compilesOf(b, path) {
				b.prepare = addHook(b.prepare, prepareHook{c.Command, c.File, []string{path}})
				unmade, ignored = without(unmade, []string{source}), without(ignored, []string{source})
			}
		}
		if len(ignored) > 0 {
			b.doubt("git ignores %s: if a command makes it, add that as a prepare hook, or deploys will copy old files",
				strings.Join(ignored, ", "))
		}
		if len(unmade) > 0 {
			b.doubt("the context lacks %s: add a prepare hook that makes it, or change the context",
				strings.Join(unmade, ", "))
		}
	}
}

// ignoredSources returns the sources that are on disk, and of which git ignores every file.
func ignoredSources(ctx context.Context, repo *git.Repo, dir string, sources []string) []string {
	files, err := repo.Unignored(ctx, dir)
	if err != nil || repo.Root() == "" || !realpath.Within(repo.Root(), dir) {
		return nil
	}
	return filter(sources, func(source string) bool {
		matches, _ := fs.Glob(os.DirFS(dir), source) // a bad pattern matches nothing
		return len(matches) > 0 && !slices.ContainsFunc(matches, func(match string) bool {
			return slices.ContainsFunc(files, func(file string) bool {
				// git lists a submodule in place of its files.
				return strings.HasPrefix(file+"/", match+"/") || strings.HasPrefix(match, filepath.Clean(file)+"/")
			})
		})
	})
}

// runsTests matches the commands that do more than a deploy needs.
var runsTests = tooling.Pattern(`\b(verify|install|test)\b`)

// compilesOf returns the likeliest command to make a path. If the path is a folder or a pattern, it adds
// the commands from the same file that put other programs there.
func (p *project) compilesOf(b *build, path string) (chosen []tooling.Compile) {
	all := filter(p.stated.Compiles, func(c tooling.Compile) bool { return c.Makes(path) })
	builders := mapped(p.statementsOf(b.file), func(stated tooling.Build) string { return stated.File })
	isCheck := func(c tooling.Compile) bool { return overlap(words(p.relative(c.File)), checkWords) }
	isQuick := func(c tooling.Compile) bool {
		return !runsTests().MatchString(c.Command) || strings.Contains(c.Command, "skip")
	}
	slices.SortStableFunc(all, func(x, y tooling.Compile) int {
		return cmp.Or(
			trueFirst(x.Tool != tooling.Docs, y.Tool != tooling.Docs),
			trueFirst(!isCheck(x), !isCheck(y)),
			trueFirst(slices.Contains(builders, x.File), slices.Contains(builders, y.File)),
			// Commands outside workflows are meant for a workstation.
			trueFirst(x.Tool != tooling.Workflow, y.Tool != tooling.Workflow),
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

func addHook(hooks []prepareHook, hook prepareHook) []prepareHook {
	at := slices.IndexFunc(hooks, func(other prepareHook) bool { return other.run == hook.run })
	if at < 0 {
		return append(hooks, hook)
	}
	hooks[at].makes = appendNew(hooks[at].makes, hook.makes...)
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

// hookCommands returns the commands of all of an environment's hooks, by their stage.
func (p *project) hookCommands(e *environment) map[skaffold.Stage][]string {
	commands := map[skaffold.Stage][]string{}
	for _, hook := range p.prepareHooks(e) {
		commands[skaffold.Prepare] = append(commands[skaffold.Prepare], hook.run)
	}
	for _, stage := range hookStages {
		if converted := e.convertedHooks(stage); len(converted) > 0 {
			commands[stage] = append(commands[stage], converted...)
		}
	}
	return commands
}

var hookStages = []skaffold.Stage{skaffold.Prepare, skaffold.Pre, skaffold.Post}

func (w *writer) hooks(e *environment) {
	commands := w.hookCommands(e)
	if len(commands) == 0 {
		return
	}
	w.under("hooks", func() {
		for _, hook := range w.prepareHooks(e) {
			w.check("", fmt.Sprintf("a command from %s will run on this machine before each build, to make %s",
				w.relative(hook.from), w.list(hook.makes)))
		}
		for _, stage := range filter(hookStages, func(stage skaffold.Stage) bool { return len(commands[stage]) > 0 }) {
			w.set(string(stage), mapped(commands[stage], func(run string) any { return map[string]string{"run": run} }))
		}
	})
}
