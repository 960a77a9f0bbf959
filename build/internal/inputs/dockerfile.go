// Package inputs works out which files a Dockerfile reads, and hashes them.
//
// It may count a file that the build leaves alone, never the reverse.
package inputs

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Main stands for the build context where a named one could stand.
const Main = ""

// Source is one thing that a Dockerfile takes from a context.
type Source struct {
	Context string
	Path    string   // clean and relative; may hold wildcards; "." is everything
	Exclude []string // of COPY --exclude
	Parents bool     // the folders above it are copied too
}

// Recipe is all that decides what a build reads.
type Recipe struct {
	Dockerfile []byte
	Target     string
	Args       map[string]string
	Contexts   []string // every named context, as ContextName spells it
	Platforms  []ocispec.Platform
}

// Analysis is what a recipe reads.
type Analysis struct {
	Sources []Source // in a fixed order
	Named   []Source // as the Dockerfile has them, including those that a whole context covers
	Certain bool     // false if the image depends on more than these and its base images
	Err     error    // set if the Dockerfile is over a limit, and must not be built
}

// ContextName spells a name as BuildKit does when it looks for a named context.
func ContextName(name string) string {
	if named, err := reference.ParseNormalizedNamed(name); err == nil {
		return strings.TrimSuffix(reference.FamiliarString(named), ":latest")
	}
	return name
}

// Analyze follows the stages that the target reaches. Where it cannot tell what is read, it counts the whole context.
func Analyze(r Recipe) Analysis {
	a := analyzeAll(r)
	return Analysis{Sources: Tidy(a.sources), Named: a.sources, Certain: a.certain, Err: a.err}
}

func analyzeAll(r Recipe) *analyzer {
	a := &analyzer{Recipe: r, certain: true}
	syntax, _, _, custom := parser.DetectSyntax(r.Dockerfile)
	if arg, ok := r.Args["BUILDKIT_SYNTAX"]; ok {
		syntax, custom = arg, true
	}
	if custom && !standardSyntax(syntax) {
		a.assumeAnything()
	} else if len(r.Platforms) == 0 {
		a.analyze(nil)
	} else {
		for _, p := range r.Platforms {
			a.analyze(&p)
		}
	}
	return a
}

func standardSyntax(image string) bool {
	named, err := reference.ParseNormalizedNamed(strings.TrimSpace(image))
	return err == nil && slices.Contains([]string{"docker/dockerfile", "docker/dockerfile-upstream"}, reference.FamiliarName(named))
}

// Tidy sorts sources, and drops repeats and those that a whole context covers.
func Tidy(sources []Source) []Source {
	key := func(s Source) string {
		return strings.Join(append([]string{s.Context, s.Path, strconv.FormatBool(s.Parents)}, s.Exclude...), "\x00")
	}
	unique := map[string]Source{}
	for _, s := range sources {
		unique[key(s)] = s
	}
	var tidy []Source
	for _, k := range slices.Sorted(maps.Keys(unique)) {
		whole := key(Source{Context: unique[k].Context, Path: "."})
		if _, covered := unique[whole]; !covered || k == whole {
			tidy = append(tidy, unique[k])
		}
	}
	return tidy
}

type analyzer struct {
	Recipe
	sources []Source
	certain bool
	err     error
	// indirect is what is read in any other way than by a COPY or ADD of the target or its parents.
	indirect []Source
	target   *stageEnd

	// For the platform at hand.
	lex     *lexer
	stages  []instructions.Stage
	globals *scope
	reached map[int]*stageEnd
}

// stageEnd is what a stage hands to those that are built on it.
type stageEnd struct {
	vars     *scope
	triggers []string // ONBUILD
	workdir  value
	copies   []copyStep
}

func (a *analyzer) readWhole(context string) {
	whole := Source{Context: context, Path: "."}
	a.sources, a.indirect = append(a.sources, whole), append(a.indirect, whole)
}

func (a *analyzer) readEverything() {
	for _, name := range append([]string{Main}, a.Contexts...) {
		a.readWhole(name)
	}
}

// assumeAnything is for a Dockerfile that is not understood. If it is invalid, the build will say why.
func (a *analyzer) assumeAnything() {
	a.readEverything()
	a.certain = false
}

func (a *analyzer) analyze(platform *ocispec.Platform) {
	file, err := parser.Parse(bytes.NewReader(a.Dockerfile))
	if err != nil {
		a.assumeAnything()
		return
	}
	stages, globalArgs, err := instructions.Parse(file.AST, nil)
	if err != nil {
		a.assumeAnything()
		return
	}
	a.lex, a.stages, a.reached = &lexer{Lex: shell.NewLex(file.EscapeToken)}, stages, map[int]*stageEnd{}
	target := len(stages) - 1
	if a.Target != "" {
		target = a.stageNamed(a.Target, len(stages))
	}
	if target < 0 {
		a.assumeAnything()
		return
	}
	a.globals = a.builtins(platform, stages[target].Name)
	for _, cmd := range globalArgs {
		a.declare(a.globals, cmd.Args)
	}
	a.target = a.reach(target)
	if a.lex.expanded > maxExpansion {
		a.err = errExpansion
	}
}

func (a *analyzer) builtins(p *ocispec.Platform, stage string) *scope {
	s := &scope{vars: map[string]value{}}
	for _, name := range []string{"PLATFORM", "OS", "OSVERSION", "ARCH", "VARIANT"} {
		s.vars["BUILD"+name], s.vars["TARGET"+name] = value{}, value{}
	}
	if p != nil {
		n := platforms.Normalize(*p)
		for name, text := range map[string]string{"PLATFORM": platforms.FormatAll(n), "OS": n.OS, "OSVERSION": n.OSVersion, "ARCH": n.Architecture, "VARIANT": n.Variant} {
			s.vars["TARGET"+name] = value{text, true}
		}
	}
	if stage == "" {
		stage = "default"
	}
	s.vars["TARGETSTAGE"] = value{stage, true}
	for name := range s.vars {
		if text, ok := a.Args[name]; ok {
			s.vars[name] = value{text, true}
		}
	}
	return s
}

// declare carries out an ARG instruction.
func (a *analyzer) declare(s *scope, args []instructions.KeyValuePairOptional) {
	for _, arg := range args {
		if text, given := a.Args[arg.Key]; given {
			s.vars[arg.Key] = value{text, true}
		} else if arg.Value != nil {
			s.vars[arg.Key] = s.expand(a.lex, *arg.Value)
		} else if global, ok := a.globals.vars[arg.Key]; ok {
			s.vars[arg.Key] = global
		}
	}
}

// stageNamed finds the last stage with a name among the first n, or returns -1.
func (a *analyzer) stageNamed(name string, n int) int {
	for n--; n >= 0 && (name == "" || !strings.EqualFold(a.stages[n].Name, name)); n-- {
	}
	return n
}

func (a *analyzer) context(name string) (string, bool) {
	name = ContextName(name)
	return name, name != "scratch" && name != "context" && slices.Contains(a.Contexts, name)
}

// reach notes what a stage and those that it needs read.
func (a *analyzer) reach(index int) *stageEnd {
	if end := a.reached[index]; end != nil {
		return end
	}
	stage := a.stages[index]
	end := &stageEnd{vars: &scope{vars: map[string]value{}, open: true}}
	a.reached[index] = end
	if name, ok := a.context(stage.Name); ok { // the context takes the stage's place
		a.readWhole(name)
		return end
	}
	base := a.globals.expand(a.lex, stage.BaseName)
	if !base.known { // such as FROM tools-$BUILDARCH: it could be any stage so far
		a.readEverything()
		for earlier := range index {
			a.runTriggers(end, a.reach(earlier).triggers)
		}
	} else if parent := a.stageNamed(base.text, index); parent >= 0 {
		from := a.reach(parent)
		end.vars, end.workdir, end.copies = from.vars.clone(), from.workdir, slices.Clone(from.copies)
		a.runTriggers(end, from.triggers)
	} else if name, ok := a.context(base.text); ok {
		a.readWhole(name)
	} else if base.text == "scratch" {
		end.vars, end.workdir = &scope{vars: map[string]value{"PATH": {}}}, value{"/", true}
	}
	for _, cmd := range stage.Commands {
		a.run(end, cmd)
	}
	return end
}
