package inputs

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/patternmatcher"
)

// copyStep is one source of a COPY or ADD.
type copyStep struct {
	source     *Source // nil for a stage, an image or a URL
	dest       value   // absolute
	intoFolder bool
	exclude    []string
	owner      string
	mode       *fs.FileMode
	unpacks    bool
	understood bool
	runs       []string // the RUN steps that follow
}

func (s *stageEnd) absolute(name value) value {
	if path.IsAbs(name.text) {
		return value{path.Clean(name.text), name.known}
	}
	return value{path.Join(s.workdir.text, name.text), name.known && s.workdir.known}
}

func (a *analyzer) newCopyStep(stage *stageEnd, c instructions.SourcesAndDest, chown, chmod string, exclude []string) copyStep {
	dest, owner, mode := stage.vars.expand(a.lex, c.DestPath), stage.vars.expand(a.lex, chown), stage.vars.expand(a.lex, chmod)
	step := copyStep{dest: stage.absolute(dest), exclude: exclude, owner: owner.text}
	step.intoFolder = strings.HasSuffix(dest.text, "/") || path.Base(dest.text) == "." || len(c.SourcePaths) > 1 || step.dest == stage.workdir
	step.understood = owner.known && mode.known && !strings.Contains(strings.Join(exclude, ""), "$")
	if mode.text != "" {
		bits, err := strconv.ParseUint(mode.text, 8, 9)
		step.mode, step.understood = new(fs.FileMode(bits)), step.understood && err == nil
	}
	return step
}

func (s *stageEnd) addCopy(step copyStep, source *Source, sourceKnown bool) {
	step.source, step.understood = source, step.understood && sourceKnown
	s.copies = append(s.copies, step)
}

func (s *stageEnd) addRun(c *instructions.RunCommand) {
	script := strings.Join(c.CmdLine, " ")
	for _, file := range c.Files {
		script += "\n" + file.Data
	}
	for i := range s.copies {
		s.copies[i].runs = append(slices.Clip(s.copies[i].runs), script)
	}
}

// Layout says where a Dockerfile puts the files of its contexts.
type Layout struct {
	copies   []copyStep
	indirect []Source
}

// LayoutOf takes, besides the recipe, what a base image's ONBUILD is known to read.
func LayoutOf(r Recipe, undeclared []Source) Layout {
	if len(r.Platforms) > 1 {
		r.Platforms = nil // variables that differ between platforms then count as unknown
	}
	a := analyzeAll(r)
	layout := Layout{indirect: slices.Concat(a.indirect, undeclared)}
	if a.target != nil {
		layout.copies = a.target.copies
	}
	return layout
}

// Place is where one file is in the image.
type Place struct {
	Path   string
	Owner  string
	Mode   *fs.FileMode
	Named  bool
	Covers bool
	Runs   []string
}

// Places finds a file or folder of a context in the image. exists says whether a context has another.
func (l Layout) Places(context, rel string, isDir bool, exists func(context, rel string) bool) (places []Place, err error) {
	if slices.ContainsFunc(l.indirect, func(s Source) bool { _, ok := s.inside(context, rel); return ok }) {
		return nil, errors.New("another stage or a mount reads it")
	}
	for i, step := range l.copies {
		rest, ok := step.source.inside(context, rel)
		if !ok || rest == "" && isDir {
			continue
		}
		if excluded, _ := patternmatcher.MatchesOrParentMatches(rest, step.exclude); excluded && rest != "" {
			continue
		}
		dest, err := step.destination(rel, rest)
		if err != nil {
			return nil, err
		}
		mayWrite := func(other copyStep) bool { return !isDir && other.mayWrite(dest, context, rel, exists) }
		if slices.ContainsFunc(l.copies[i+1:], mayWrite) {
			return nil, fmt.Errorf("a later COPY may replace %s", dest)
		}
		places = append(places, Place{
			Path: dest, Owner: step.owner, Mode: step.mode, Named: rest == "", Covers: slices.ContainsFunc(l.copies[:i], mayWrite), Runs: step.runs,
		})
	}
	return places, nil
}

// inside reports whether a source takes a path, and what is left of the path below the source.
func (s *Source) inside(context, rel string) (rest string, ok bool) {
	if s == nil || s.Context != context {
		return "", false
	}
	if s.Path == "." {
		return rel, true
	}
	parts, n := strings.Split(rel, "/"), strings.Count(s.Path, "/")+1
	if strings.Contains(s.Path, "**") {
		return rel, couldContain(rel, s.Path)
	}
	if len(parts) < n {
		return "", false
	}
	head := path.Join(parts[:n]...)
	matched, _ := path.Match(s.Path, head)
	return path.Join(parts[n:]...), matched || head == s.Path
}

func (c copyStep) destination(rel, rest string) (string, error) {
	switch {
	case !c.dest.known:
		return "", errors.New("where it is copied to depends on the base image: set an absolute WORKDIR")
	case !c.understood || strings.Contains(c.source.Path, "**") || rest == "" && len(c.exclude) > 0:
		return "", errors.New("its COPY has a flag or a variable that only the builder can work out")
	case rest != "":
		return path.Join(c.dest.text, rest), nil
	case c.unpacks:
		return "", errors.New("ADD may unpack it: use COPY")
	case c.intoFolder:
		return path.Join(c.dest.text, path.Base(rel)), nil
	case path.Base(c.dest.text) == path.Base(rel) || path.Ext(rel) != "" && path.Ext(rel) == path.Ext(c.dest.text):
		return c.dest.text, nil
	}
	return "", fmt.Errorf("%s may be a file or a folder", c.dest.text)
}

// mayWrite reports whether a step may put something other than the given file at dest.
func (c copyStep) mayWrite(dest, context, rel string, exists func(context, rel string) bool) bool {
	if !c.dest.known {
		return true
	}
	below, within := strings.CutPrefix(dest+"/", strings.TrimSuffix(c.dest.text, "/")+"/")
	below = strings.TrimSuffix(below, "/")
	switch {
	case !within:
		return false
	case c.source == nil || !c.understood:
		return true
	case strings.ContainsAny(c.source.Path, "*?["):
		matched, _ := path.Match(path.Base(c.source.Path), below)
		_, same := c.source.inside(context, rel)
		return matched && !same
	}
	other := path.Join(c.source.Path, below)
	if below == path.Base(c.source.Path) && !exists(c.source.Context, other) {
		other = c.source.Path // a file that is copied into a folder
	}
	return (other != rel || c.source.Context != context) && exists(c.source.Context, other)
}
