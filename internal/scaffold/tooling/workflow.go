package tooling

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// workflowScope has the fields of a workflow and of each of its jobs.
type workflowScope struct {
	Env      yaml.Node
	Defaults struct {
		Run struct {
			Directory string `yaml:"working-directory"`
		}
	}
	Jobs  map[string]workflowScope
	Steps []workflowStep
}

type workflowStep struct {
	ID, Uses, Run string
	Directory     string `yaml:"working-directory"`
	Env, With     yaml.Node
}

// expressions has the values of ${{ }}, by names such as env.IMAGE.
type expressions map[string]string

// maxExpression bounds a value, since variables that repeat one another can double without end.
const maxExpression = 16 << 10

var workflowExpression = Pattern(`\$\{\{\s*(.*?)\s*\}\}`)

func (e expressions) expand(text string) string {
	return workflowExpression().ReplaceAllStringFunc(text, func(expression string) string {
		if value, ok := e[workflowExpression().FindStringSubmatch(expression)[1]]; ok && len(value) <= maxExpression {
			return value
		}
		return Unknown
	})
}

// with returns a copy to which the scalars of a YAML node are added, as name.key.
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

func (r reader) workflow(text string) error {
	var w workflowScope
	if err := yaml.Unmarshal([]byte(text), &w); err != nil {
		return err
	}
	top := filepath.Join(r.dir(), "../..")
	repository := Unknown + "/" + strings.ToLower(filepath.Base(top))
	global := expressions{"github.workspace": top, "github.repository": repository}.with("env", w.Env)
	for _, name := range slices.Sorted(maps.Keys(w.Jobs)) {
		job := w.Jobs[name]
		values := global.with("env", job.Env)
		for _, step := range job.Steps {
			own := values.with("env", step.Env).with("with", step.With)
			switch action, _, _ := strings.Cut(step.Uses, "@"); action {
			case "docker/metadata-action":
				values["steps."+step.ID+".outputs.tags"] = own["with.images"]
			case "docker/build-push-action":
				r.addBuild(r.buildAction(top, own))
			case "":
				dir := cmp.Or(step.Directory, job.Defaults.Run.Directory, w.Defaults.Run.Directory)
				r.runStep(under(top, own.expand(dir)), step.Run, own)
			}
		}
	}
	return nil
}

func (r reader) buildAction(top string, values expressions) Build {
	b := r.newBuild("", strings.FieldsFunc(values["with.tags"], func(c rune) bool { return c == ',' || c == '\n' })...)
	b.Context = under(top, strings.TrimPrefix(strings.TrimPrefix(values["with.context"], "{{defaultContext}}"), ":"))
	b.Dockerfile = under(top, cmp.Or(values["with.file"], filepath.Join(b.Context, "Dockerfile")))
	b.Target = values["with.target"]
	for line := range strings.Lines(values["with.build-args"]) {
		b.setArgs([]string{strings.Trim(line, "\" \n")})
	}
	for _, input := range []string{"build-contexts", "secrets", "secret-files", "secret-envs", "ssh"} {
		b.noteUnread(input, values["with."+input] != "")
	}
	return b
}

func (r reader) runStep(dir, script string, values expressions) {
	sh := r.newShell(dir)
	sh.set("GITHUB_WORKSPACE", values["github.workspace"])
	for name, value := range values {
		if name, ok := strings.CutPrefix(name, "env."); ok {
			sh.set(name, value)
			sh.note(name, true)
		}
	}
	_ = sh.run(values.expand(script)) // the step may be written for another shell
}
