package tooling

import (
	"cmp"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// workflowScope is what a workflow and each of its jobs have.
type workflowScope struct {
	Env      yaml.Node
	Defaults struct {
		Run struct {
			Directory string `yaml:"working-directory"`
		}
	}
	Jobs     map[string]workflowScope
	Strategy struct{ Matrix yaml.Node }
	Steps    []workflowStep
}

type workflowStep struct {
	ID, Uses, Run string
	Directory     string `yaml:"working-directory"`
	Env, With     yaml.Node
}

// expressions has the values of ${{ }}, by names such as matrix.app.
type expressions map[string]string

var workflowExpression = regexp.MustCompile(`\$\{\{\s*(.*?)\s*\}\}`)

func (e expressions) expand(text string) string {
	return workflowExpression.ReplaceAllStringFunc(text, func(expression string) string {
		if value, ok := e[workflowExpression.FindStringSubmatch(expression)[1]]; ok {
			return value
		}
		return Unknown
	})
}

// with returns a copy that also has a node's scalars, below a name.
func (e expressions) with(name string, node yaml.Node) expressions {
	all := maps.Clone(e)
	if node.Kind == yaml.ScalarNode {
		all[name] = e.expand(node.Value)
	}
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		all = all.with(name+"."+node.Content[i].Value, *node.Content[i+1])
	}
	return all
}

var kubernetesProgram = regexp.MustCompile(`\b(kubectl|helm)\b`)

func (r reader) workflow(text string) error {
	var w workflowScope
	if err := yaml.Unmarshal([]byte(text), &w); err != nil {
		return err
	}
	top := filepath.Join(r.dir(), "../..")
	global := expressions{"github.workspace": top, "github.repository": Unknown + "/" + strings.ToLower(filepath.Base(top))}.with("env", w.Env)
	for _, name := range slices.Sorted(maps.Keys(w.Jobs)) {
		job := w.Jobs[name]
		for _, values := range jobMatrix(global, job.Strategy.Matrix) {
			values = values.with("env", job.Env)
			for _, step := range job.Steps {
				own := values.with("env", step.Env).with("with", step.With)
				switch action, _, _ := strings.Cut(step.Uses, "@"); action {
				case "docker/metadata-action":
					values["steps."+step.ID+".outputs.tags"] = own["with.images"]
				case "docker/build-push-action":
					r.addBuild(r.buildAction(top, own))
				case "":
					r.runStep(under(top, own.expand(cmp.Or(step.Directory, job.Defaults.Run.Directory, w.Defaults.Run.Directory))), step.Run, own)
				default:
					// Such actions run the program that they are named for.
					if program := kubernetesProgram.FindString(filepath.Base(action)); program != "" {
						args := strings.TrimSpace(cmp.Or(own["with.args"], own["with.command"]))
						r.runStep(top, program+" "+strings.TrimPrefix(args, program+" "), own)
					}
				}
			}
		}
	}
	return nil
}

func jobMatrix(global expressions, matrix yaml.Node) (all []expressions) {
	var axes map[string][]yaml.Node
	_ = matrix.Decode(&axes) // an axis that is an expression stays unknown
	included := axes["include"]
	maps.DeleteFunc(axes, func(name string, values []yaml.Node) bool {
		return name == "include" || name == "exclude" || len(values) == 0
	})
	if len(axes) > 0 || len(included) == 0 {
		for _, combination := range combinations(axes) {
			values := global
			for name, value := range combination {
				values = values.with("matrix."+name, value)
			}
			all = append(all, values)
		}
	}
	original := len(all)
	for _, entry := range included {
		extra, extends := expressions{}.with("matrix", entry), false
		for i, values := range all[:original] {
			if !slices.ContainsFunc(slices.Collect(maps.Keys(axes)), func(axis string) bool {
				return extra["matrix."+axis] != "" && extra["matrix."+axis] != values["matrix."+axis]
			}) {
				all[i], extends = values.with("matrix", entry), true
			}
		}
		if !extends {
			all = append(all, global.with("matrix", entry))
		}
	}
	return all
}

func (r reader) buildAction(top string, values expressions) Build {
	lines := func(input string) (lines []string) {
		for line := range strings.Lines(values["with."+input]) {
			line = strings.Trim(line, "\" \n")
			if line != "" {
				lines = append(lines, line)
			}
		}
		return lines
	}
	b := r.newBuild("", strings.FieldsFunc(values["with.tags"], func(c rune) bool { return c == ',' || c == '\n' })...)
	b.Context = under(top, strings.TrimPrefix(strings.TrimPrefix(values["with.context"], "{{defaultContext}}"), ":"))
	b.Dockerfile, b.Target = under(top, cmp.Or(values["with.file"], filepath.Join(b.Context, "Dockerfile"))), values["with.target"]
	b.setBuildxOptions(top, lines("build-args"), lines("build-contexts"))
	return b
}

func (r reader) runStep(dir, script string, values expressions) {
	sh := r.newShell(dir)
	sh.set("GITHUB_WORKSPACE", values["github.workspace"])
	for name, value := range values {
		if name, ok := strings.CutPrefix(name, "env."); ok {
			sh.set(name, value)
		}
	}
	_ = sh.run(values.expand(script)) // it may be for another shell
}
