package scaffold

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

type dockerfile struct {
	path string
	// labels are the names that its file name and its folders suggest for its image, the nearest first.
	labels []string
	// variant marks a file for development or tests, such as Dockerfile.dev, and production one like Dockerfile.prod.
	variant, production bool
	commands            []any             // BuildKit's instructions
	args                map[string]string // the defaults of ARG
	stages              stages            // as they are without build arguments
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
	d := &dockerfile{path: path, args: map[string]string{}}
	names := p.parts(filepath.Dir(path))
	if match := dockerfileName().FindStringSubmatch(filepath.Base(path)); match != nil {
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
	for _, node := range result.AST.Children {
		command, err := instructions.ParseInstruction(node)
		if err != nil { // the build will report it, unless it is syntax of a newer frontend
			continue
		}
		d.commands = append(d.commands, command)
		if declared, ok := command.(*instructions.ArgCommand); ok {
			for _, arg := range declared.Args {
				d.args[arg.Key] = cmp.Or(d.args[arg.Key], strings.Trim(arg.ValueString(), `"'`))
			}
		}
	}
	d.stages = evaluate(d.commands, nil, nil)
	if len(d.stages) == 0 {
		return nil, errors.New("it has no FROM line")
	}
	return d, nil
}

// deployedTarget names the stage to deploy if the last stage is for development. Otherwise it returns "".
func (d *dockerfile) deployedTarget() string {
	if overlap(words(d.stages.last().name), variants) {
		for _, s := range slices.Backward(d.stages) {
			name := words(s.name)
			if s.name != "" && !overlap(name, variants) && (s.program != program{} || overlap(name, productions)) {
				return s.name
			}
		}
	}
	return ""
}
