package scaffold

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// maxVariable bounds an ENV value, since lines that repeat a variable can double it without end.
const maxVariable = 64 << 10

type dockerfile struct {
	path string
	// labels are the names that its file name and its folders suggest for its image, the nearest first.
	labels []string
	// variant marks a file for development or tests, such as Dockerfile.dev, and production one like Dockerfile.prod.
	variant, production bool
	stages              []*stage
	args, env           map[string]string // the defaults of ARG, and the values of ENV
	text                string
}

// stage holds its texts as they are written, with variables not yet expanded.
type stage struct {
	name, base   string
	from         []string // the stages and images that it copies from
	sources      []string // the paths that it copies from the context
	command      string
	instructions []*parser.Node
}

func (p *project) readDockerfiles() {
	paths := slices.Clone(p.found.dockerfiles)
	for _, b := range p.stated.Builds {
		if b.Dockerfile != "" {
			paths = appendNew(paths, b.Dockerfile)
		}
	}
	for _, path := range paths {
		d, err := p.readDockerfile(path)
		if err != nil {
			p.noteUnreadable(path, err)
			continue
		}
		p.dockerfiles = append(p.dockerfiles, d)
	}
}

func (p *project) readDockerfile(path string) (*dockerfile, error) {
	text, err := tooling.ReadFile(path)
	if err != nil {
		return nil, err
	}
	result, err := parser.Parse(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	d := &dockerfile{path: path, args: map[string]string{}, env: map[string]string{}, text: text}
	names := p.parts(filepath.Dir(path))
	if match := dockerfileName.FindStringSubmatch(filepath.Base(path)); match != nil {
		own := words(match[1] + " " + match[2])
		d.variant, d.production = overlap(own, variants), overlap(own, productions)
		names = append(names, strings.Join(without(own, slices.Concat(variants, productions)), "-"))
	}
	d.variant = d.variant || overlap(names, variants) || p.isSide(filepath.Dir(path))
	d.production = d.production || overlap(names, productions)
	d.labels = without(names, slices.Concat(genericFolders, variants, productions, []string{"", "src"}))
	slices.Reverse(d.labels)
	if len(d.labels) == 0 {
		d.labels = []string{filepath.Base(p.dir)}
	}
	for _, instruction := range result.AST.Children {
		d.read(instruction)
		if len(d.stages) > 0 {
			d.last().instructions = append(d.last().instructions, instruction)
		}
	}
	if len(d.stages) == 0 {
		return nil, errors.New("it has no FROM line")
	}
	return d, nil
}

func (d *dockerfile) read(instruction *parser.Node) {
	var args []string
	for n := instruction.Next; n != nil; n = n.Next {
		args = append(args, n.Value)
	}
	switch name := strings.ToLower(instruction.Value); {
	case len(args) == 0:
	case name == "arg":
		for _, arg := range args {
			if key, value, _ := strings.Cut(arg, "="); d.args[key] == "" {
				d.args[key] = strings.Trim(value, `"'`)
			}
		}
	case name == "env":
		for i := 0; i+1 < len(args); i += 3 { // name, value, separator
			d.env[args[i]] = d.expand(args[i+1], nil)
			if len(d.env[args[i]]) > maxVariable {
				d.env[args[i]] = "$"
			}
		}
	case name == "from":
		s := &stage{base: args[0]}
		if parent := d.stage(args[0]); parent != nil {
			s.command = parent.command
		}
		if len(args) == 3 {
			s.name = strings.ToLower(args[2])
		}
		d.stages = append(d.stages, s)
	case len(d.stages) > 0:
		d.last().read(name, instruction.Flags, args)
	}
}

func (s *stage) read(instruction string, flags, args []string) {
	switch instruction {
	case "cmd", "entrypoint":
		s.command = strings.Join(args, " ")
	case "copy", "add":
		for _, flag := range flags {
			if from, ok := strings.CutPrefix(flag, "--from="); ok {
				s.from = append(s.from, from)
				return
			}
		}
		s.sources = append(s.sources, args[:len(args)-1]...)
	case "run":
		for _, flag := range flags {
			if options, ok := strings.CutPrefix(flag, "--mount="); ok {
				s.readMount(options)
			}
		}
	}
}

func (s *stage) readMount(options string) {
	mount := map[string]string{"type": "bind"}
	for option := range strings.SplitSeq(options, ",") {
		key, value, _ := strings.Cut(option, "=")
		mount[key] = value
	}
	if mount["from"] != "" {
		s.from = append(s.from, mount["from"])
	} else if mount["type"] == "bind" {
		s.sources = append(s.sources, cmp.Or(mount["source"], mount["src"], "."))
	}
}

func (d *dockerfile) last() *stage { return d.stages[len(d.stages)-1] }

// stage finds a stage by its name or number, or returns nil.
func (d *dockerfile) stage(name string) *stage {
	for i, s := range d.stages {
		if name != "" && s.name == strings.ToLower(name) || name == strconv.Itoa(i) {
			return s
		}
	}
	return nil
}

// stageBefore finds the stage that the FROM line of s names. It returns nil if the name is an image's.
func (d *dockerfile) stageBefore(s *stage, name string) *stage {
	if other := d.stage(name); slices.Index(d.stages, other) < slices.Index(d.stages, s) {
		return other
	}
	return nil
}

// compiles reports whether a stage only makes files for another one.
func (d *dockerfile) compiles(s *stage) bool {
	return s.command == "" && slices.ContainsFunc(d.stages, func(other *stage) bool {
		return d.stage(other.base) == s || slices.ContainsFunc(other.from, func(from string) bool { return d.stage(from) == s })
	})
}

// deployedTarget names the stage to deploy if the last stage is for development. Otherwise it returns "".
func (d *dockerfile) deployedTarget() string {
	if overlap(words(d.last().name), variants) {
		for _, s := range slices.Backward(d.stages) {
			if s.name != "" && !overlap(words(s.name), variants) && (s.command != "" || overlap(words(s.name), productions)) {
				return s.name
			}
		}
	}
	return ""
}

// expand replaces variables, and leaves a dollar sign in place of one whose value is not known.
func (d *dockerfile) expand(text string, args map[string]*string) string {
	return os.Expand(strings.Trim(text, `"'`), func(variable string) string {
		name, fallback, _ := strings.Cut(variable, ":-")
		if given := args[name]; given != nil {
			return *given
		}
		return cmp.Or(d.args[name], d.env[name], fallback, "$")
	})
}

// wholeContext is the source of a line such as `COPY . .`.
const wholeContext = "*"

// inputs are what a build reads, in its target stage and in the stages that the target needs.
type inputs struct {
	images  []string
	sources []string // paths and patterns, relative to the context
}

// specific returns the sources that can tell one folder from another.
func (in inputs) specific() []string { return without(in.sources, []string{wholeContext}) }

func (d *dockerfile) inputs(target string, args map[string]*string) (in inputs) {
	stages := []*stage{cmp.Or(d.stage(target), d.last())}
	use := func(other *stage, image string) {
		if other != nil {
			stages = appendNew(stages, other)
		} else {
			in.images = appendNew(in.images, image)
		}
	}
	for i := 0; i < len(stages); i++ { // the loop appends the stages that it finds
		s := stages[i]
		base := d.expand(s.base, args)
		use(d.stageBefore(s, base), base)
		for _, from := range s.from {
			from = d.expand(from, args)
			use(d.stage(from), from)
		}
		for _, source := range s.sources {
			source = d.expand(source, args)
			if !strings.ContainsAny(source, "$:<") { // an unknown variable, a URL or a here-document
				in.sources = appendNew(in.sources, cmp.Or(filepath.Clean("/" + source)[1:], wholeContext))
			}
		}
	}
	return in
}
