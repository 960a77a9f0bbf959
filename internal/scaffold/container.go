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

// container is what the project's Dockerfiles say about running an image.
// What a base image from a registry declares is missing, since init pulls nothing.
type container struct {
	base        string // the image from a registry that the chain of FROM lines ends in
	ports       []port
	volumes     []string
	unresolved  []string // VOLUME paths that use a variable with no known value
	copiedTo    []string // the destinations of COPY and ADD
	healthCheck *instructions.HealthCheckCommand

	workdir string
	shell   []string
	env     variables
}

type port struct {
	Number   uint64
	Protocol string
}

// containerOf applies a stage's instructions on top of those of the stage or the project's image that it starts from.
func (p *project) containerOf(b *build, s *stage) *container {
	from := b.file.expand(s.base, b.Args)
	c := &container{base: familiar(from), workdir: "/", shell: []string{"/bin/sh", "-c"}, env: variables{}}
	if parent := b.file.stageBefore(s, from); parent != nil {
		c = p.containerOf(b, parent)
	} else if base := p.image(b.bases[strings.TrimSuffix(from, ":latest")]); base != nil {
		c = p.containerOf(base.build, base.build.stage())
	}
	scope := maps.Clone(c.env)
	for _, node := range s.instructions {
		if command, err := instructions.ParseCommand(node); err == nil { // this skips FROM, and faults that the build will report
			c.apply(command, b, scope)
		}
	}
	return c
}

// apply runs one instruction. scope has the stage's ENV and ARG values so far.
func (c *container) apply(command instructions.Command, b *build, scope variables) {
	switch command := command.(type) {
	case *instructions.ArgCommand:
		for _, arg := range command.Args {
			if _, isEnv := c.env[arg.Key]; !isEnv {
				global := b.file.args[arg.Key]
				scope[arg.Key] = scope.expand(*cmp.Or(b.Args[arg.Key], arg.Value, &global))
			}
		}
	case *instructions.EnvCommand:
		for _, pair := range command.Env {
			c.env[pair.Key] = scope.expand(pair.Value)
		}
		maps.Copy(scope, c.env)
	case *instructions.WorkdirCommand:
		c.workdir = c.absolute(scope.expand(command.Path))
	case *instructions.CopyCommand:
		c.copiedTo = append(c.copiedTo, c.absolute(scope.expand(command.DestPath)))
	case *instructions.AddCommand:
		c.copiedTo = append(c.copiedTo, c.absolute(scope.expand(command.DestPath)))
	case *instructions.ShellCommand:
		c.shell = command.Shell
	case *instructions.HealthCheckCommand:
		c.healthCheck = command
	case *instructions.ExposeCommand:
		for _, exposed := range command.Ports {
			text, protocol, _ := strings.Cut(scope.expand(exposed), "/")
			if number, err := strconv.ParseUint(text, 10, 16); err == nil && number > 0 {
				c.ports = appendNew(c.ports, port{number, strings.ToLower(cmp.Or(protocol, "tcp"))})
			}
		}
	case *instructions.VolumeCommand:
		for _, written := range command.Volumes {
			volume := path.Join("/", scope.expand(written))
			if strings.Contains(volume, "$") || volume == "/" {
				c.unresolved = appendNew(c.unresolved, written)
			} else {
				c.volumes = appendNew(c.volumes, volume)
			}
		}
	}
}

func (c *container) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(c.workdir, name)
}

// variables are a Dockerfile's ARG and ENV values. A dollar sign stands for a part that is not known.
type variables map[string]string

// Get and Keys implement shell.EnvGetter.
func (v variables) Get(name string) (string, bool) { return v[name], v[name] != "" }
func (v variables) Keys() []string                 { return slices.Collect(maps.Keys(v)) }

func (v variables) expand(text string) string {
	lexer := shell.NewLex('\\')
	value, unset, err := lexer.ProcessWord(text, v)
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
