package scaffold

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

// stage is the result of a stage's instructions, on top of those of the stage that it starts from.
// What a base image from a registry declares is missing, since init pulls nothing.
type stage struct {
	name  string
	feeds bool // a later stage starts from this one, or copies from it
	// images and sources are what building it reads: other images, and paths or patterns in the context.
	images, sources []string

	base        string // the image from a registry that the chain of FROM lines ends in
	program     program
	ports       []port
	volumes     []string
	unresolved  []string // VOLUME paths that use a variable with no known value
	copiedTo    []string // the destinations of COPY and ADD
	healthCheck *instructions.HealthCheckCommand

	// Content is a file of the context that is no setupFile. One COPY puts it in its place, or a step builds from it.
	copiesContent, buildsContent bool
	// copiesSettings says that the context also has a file that a program reads only when it starts.
	copiesSettings bool

	workdir string // it is relative until the Dockerfile names an absolute one
	shell   []string
	env     variables
}

// program is an image's ENTRYPOINT and CMD, or a container's command and args.
type program struct{ entrypoint, arguments string }

type port struct {
	Number   uint64
	Protocol string
}

// wholeContext is the source of a line such as `COPY . .`.
const wholeContext = "*"

// specific returns the sources that can tell one folder from another.
func (s *stage) specific() []string { return without(s.sources, []string{wholeContext}) }

// compiles reports whether the stage only makes files for another one.
func (s *stage) compiles() bool { return s.feeds && s.program == program{} }

type stages []*stage

func (all stages) last() *stage { return all[len(all)-1] }

// find returns the stage with that name or number, or nil.
func (all stages) find(name string) *stage {
	for i, s := range all {
		if name != "" && s.name == strings.ToLower(name) || name == strconv.Itoa(i) {
			return s
		}
	}
	return nil
}

// target returns the stage that a build with that target makes.
func (all stages) target(name string) *stage { return cmp.Or(all.find(name), all.last()) }

// evaluation follows a Dockerfile's instructions, with the arguments of one build.
type evaluation struct {
	args    map[string]*string
	bases   map[string]*stage // the project's own base images, by their names without :latest
	stages  stages
	globals variables // the ARG values above the first FROM
	scope   variables // the ARG and ENV values of the current stage
	hasCMD  bool      // the current stage has one of its own
}

func evaluate(commands []any, args map[string]*string, bases map[string]*stage) stages {
	globals := variables{}
	e := &evaluation{args: args, bases: bases, globals: globals, scope: globals}
	for _, command := range commands {
		switch command := command.(type) {
		case *instructions.Stage:
			e.begin(command.Name, e.globals.expand(command.BaseName))
		case *instructions.ArgCommand:
			e.declare(command.Args)
		default:
			if len(e.stages) > 0 {
				e.apply(e.stages.last(), command)
			}
		}
	}
	return e.stages
}

func (e *evaluation) begin(name, from string) {
	s := stage{
		base: familiar(from), images: []string{from},
		shell: []string{"/bin/sh", "-c"}, env: variables{},
	}
	if parent := cmp.Or(e.stages.find(from), e.bases[strings.TrimSuffix(from, ":latest")]); parent != nil {
		parent.feeds = true
		s = *parent
	}
	s.name, s.feeds, s.env = name, false, maps.Clone(s.env)
	e.stages, e.scope, e.hasCMD = append(e.stages, &s), maps.Clone(s.env), false
}

func (e *evaluation) declare(args []instructions.KeyValuePairOptional) {
	for _, arg := range args {
		if len(e.stages) == 0 || e.stages.last().env[arg.Key] == "" { // ENV wins over ARG
			e.scope[arg.Key] = e.scope.expand(*cmp.Or(e.args[arg.Key], arg.Value, new(e.globals[arg.Key])))
		}
	}
}

func (e *evaluation) apply(s *stage, command any) {
	switch command := command.(type) {
	case *instructions.EnvCommand:
		for _, pair := range command.Env {
			s.env[pair.Key] = e.scope.expand(pair.Value)
		}
		maps.Copy(e.scope, s.env)
	case *instructions.WorkdirCommand:
		s.workdir = s.absolute(e.scope.expand(command.Path))
	case *instructions.CopyCommand:
		e.copy(s, command.From, command.SourcesAndDest)
	case *instructions.AddCommand:
		e.copy(s, "", command.SourcesAndDest)
	case *instructions.RunCommand:
		s.buildsContent = s.buildsContent || s.copiesContent
		// The library parses mounts only when it expands them. The build will report a faulty one.
		_ = command.Expand(func(word string) (string, error) { return word, nil })
		for _, mount := range instructions.GetMounts(command) {
			if mount.From != "" || mount.Type == instructions.MountTypeBind {
				s.buildsContent = e.read(s, mount.From, mount.Source) || s.buildsContent
			}
		}
	case *instructions.CmdCommand:
		s.program.arguments, e.hasCMD = strings.Join(command.CmdLine, " "), true
	case *instructions.EntrypointCommand:
		s.program.entrypoint = strings.Join(command.CmdLine, " ")
		if !e.hasCMD {
			s.program.arguments = ""
		}
	case *instructions.ShellCommand:
		s.shell = command.Shell
	case *instructions.HealthCheckCommand:
		s.healthCheck = command
	case *instructions.ExposeCommand:
		for _, exposed := range command.Ports {
			text, protocol, _ := strings.Cut(e.scope.expand(exposed), "/")
			if number, err := strconv.ParseUint(text, 10, 16); err == nil && number > 0 {
				s.ports = appendNew(s.ports, port{number, strings.ToLower(cmp.Or(protocol, "tcp"))})
			}
		}
	case *instructions.VolumeCommand:
		for _, written := range command.Volumes {
			volume := path.Join("/", e.scope.expand(written))
			if strings.Contains(volume, "$") || volume == "/" {
				s.unresolved = appendNew(s.unresolved, written)
			} else {
				s.volumes = appendNew(s.volumes, volume)
			}
		}
	}
}

func (e *evaluation) copy(s *stage, from string, files instructions.SourcesAndDest) {
	to := s.absolute(e.scope.expand(files.DestPath))
	s.copiedTo = appendNew(s.copiedTo, path.Join("/", to))
	if from == "" && (setupFolder().MatchString(to) || slices.ContainsFunc(files.SourcePaths, settingsFile().MatchString)) {
		s.copiesSettings = true
	}
	switch content := e.read(s, from, files.SourcePaths...); {
	case !content, setupFolder().MatchString(to):
	case from == "" && path.IsAbs(to):
		s.copiesContent = true
	default: // with no absolute path, only a build tells where the files go
		s.buildsContent = true
	}
}

// read records that s reads from another stage or an image, or else reads paths of the context.
// It reports whether any content is behind what is read.
func (e *evaluation) read(s *stage, from string, paths ...string) (content bool) {
	from = e.scope.expand(from)
	switch other := e.stages.find(from); {
	case other != nil:
		other.feeds = true
		s.images, s.sources = appendNew(s.images, other.images...), appendNew(s.sources, other.sources...)
		return other.copiesContent || other.buildsContent
	case from != "":
		s.images = appendNew(s.images, from)
	default:
		for _, source := range mapped(paths, e.scope.expand) {
			if !strings.ContainsAny(source, "$:") { // an unknown variable, or a URL
				s.sources = appendNew(s.sources, cmp.Or(path.Clean("/" + source)[1:], wholeContext))
				content = content || !setupFile().MatchString(source)
			}
		}
	}
	return content
}

func (s *stage) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(s.workdir, name)
}

// maxVariable bounds a value, since lines that repeat a variable can double it without end.
const maxVariable = 64 << 10

// variables are a Dockerfile's ARG and ENV values. A dollar sign stands for a part that is not known.
type variables map[string]string

// Get and Keys implement shell.EnvGetter.
func (v variables) Get(name string) (string, bool) { return v[name], v[name] != "" }
func (v variables) Keys() []string                 { return slices.Collect(maps.Keys(v)) }

func (v variables) expand(text string) string {
	value, unset, err := shell.NewLex('\\').ProcessWord(text, v)
	for name := range unset {
		if !strings.Contains(text, name+":-") && !strings.Contains(text, "{"+name+"-") { // it has no default
			return "$"
		}
	}
	if err != nil || len(value) > maxVariable {
		return "$"
	}
	return value
}
