package scaffold

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

type dockerfile struct {
	path string
	// labels are what its name and its folders say that it builds, the nearest first.
	labels              []string
	variant, production bool // as Dockerfile.dev and Dockerfile.prod are
	stages              []*stage
	args, env           map[string]string // with their defaults
	text                string
}

// stage holds texts as they are written, with their variables.
type stage struct {
	name, base string
	from       []string // the stages and images that it copies from
	sources    []string // what it copies from the context
	command    string
	ports      []string
}

func (p *project) readDockerfiles() {
	paths := slices.Clone(p.found.dockerfiles)
	for _, b := range p.stated.Builds {
		if b.Dockerfile != "" {
			paths = appendNew(paths, b.Dockerfile)
		}
	}
	for _, path := range paths {
		if d := p.readDockerfile(path); d != nil {
			p.dockerfiles = append(p.dockerfiles, d)
		} else {
			p.unreadable = append(p.unreadable, path)
		}
	}
}

func (p *project) readDockerfile(path string) *dockerfile {
	d := &dockerfile{path: path, args: map[string]string{}, env: map[string]string{}, text: tooling.ReadText(path)}
	result, err := parser.Parse(strings.NewReader(d.text))
	if err != nil {
		return nil
	}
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
	}
	if len(d.stages) == 0 {
		return nil
	}
	return d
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
		}
	case name == "from":
		s := &stage{base: args[0]}
		if parent := d.stage(args[0]); parent != nil {
			s.command, s.ports = parent.command, slices.Clone(parent.ports)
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
	case "expose":
		s.ports = appendNew(s.ports, args...)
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
		s.sources = append(s.sources, mount["source"], mount["src"])
	}
}

func (d *dockerfile) last() *stage { return d.stages[len(d.stages)-1] }

// stage finds one by its name or number, or returns nil.
func (d *dockerfile) stage(name string) *stage {
	for i, s := range d.stages {
		if name != "" && s.name == strings.ToLower(name) || name == strconv.Itoa(i) {
			return s
		}
	}
	return nil
}

// compiles reports whether a stage only makes files for another one.
func (d *dockerfile) compiles(s *stage) bool {
	return s.command == "" && slices.ContainsFunc(d.stages, func(other *stage) bool {
		return d.stage(other.base) == s || slices.ContainsFunc(other.from, func(from string) bool { return d.stage(from) == s })
	})
}

// deployedTarget is "" unless the last stage is for development and an earlier one is not.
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

// expand leaves a dollar where a value is not known.
func (d *dockerfile) expand(text string, args map[string]*string) string {
	return os.Expand(strings.Trim(text, `"'`), func(variable string) string {
		name, fallback, _ := strings.Cut(variable, ":-")
		if given := args[name]; given != nil {
			return *given
		}
		return cmp.Or(d.args[name], d.env[name], fallback, "$")
	})
}

// inputs returns the images that a build uses, and those of its sources that can tell one folder from another.
func (d *dockerfile) inputs(target string, args map[string]*string) (images, sources []string) {
	stages := []*stage{d.last()}
	if s := d.stage(target); s != nil {
		stages[0] = s
	}
	for i := 0; i < len(stages); i++ { // it grows
		for j, name := range append([]string{stages[i].base}, stages[i].from...) {
			name = d.expand(name, args)
			if other := d.stage(name); other != nil && (j > 0 || slices.Index(d.stages, other) < slices.Index(d.stages, stages[i])) {
				stages = appendNew(stages, other)
			} else {
				images = appendNew(images, name)
			}
		}
		for _, source := range stages[i].sources {
			source = d.expand(source, args)
			if clean := filepath.Clean("/" + source)[1:]; clean != "" && clean != "*" && !strings.ContainsAny(source, "$:<") { // a URL or here-document
				sources = appendNew(sources, clean)
			}
		}
	}
	return images, sources
}
