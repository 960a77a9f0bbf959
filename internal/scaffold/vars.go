package scaffold

import (
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/render"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// imageVariable is a variable that stands for an image's name, or for its registry.
type imageVariable struct {
	name, value string
	// written is the image's name in the manifests, and resolved is what the value makes of it.
	written, resolved string
	workloads         []string
}

var variableInImage = tooling.Pattern(`^(?:\$\{(\w+)\}|\$(\w+)|<([\w-]+)>|__([A-Z]\w*)__)(/[\w./-]+)?$`)

// nameImages gives a value to each such variable, so that its image can be paired with a Dockerfile.
func (p *project) nameImages() {
	for _, e := range p.environments {
		for _, object := range objectsOf(e.sources) {
			for _, use := range manifest.Images(object) {
				p.nameImage(tooling.Untagged(use.Ref), object.GetName())
			}
		}
	}
	for _, v := range p.imageVariables {
		p.renameImage(v.written, v.resolved)
	}
}

func (p *project) nameImage(written, workload string) {
	match := variableInImage().FindStringSubmatch(written)
	if match == nil {
		return
	}
	if at := slices.IndexFunc(p.imageVariables, func(v imageVariable) bool { return v.written == written }); at >= 0 {
		p.imageVariables[at].workloads = appendNew(p.imageVariables[at].workloads, workload)
		return
	}
	v := imageVariable{name: match[1] + match[2] + match[3] + match[4], value: p.folderName(), written: written}
	v.workloads = []string{workload}
	if match[5] == "" {
		v.value += "/" + config.Label(workload)
	}
	v.resolved = v.value + match[5]
	p.imageVariables = append(p.imageVariables, v)
}

func (p *project) renameImage(from, to string) {
	for _, e := range p.environments {
		for _, s := range e.sources {
			if at := slices.Index(s.images, from); at >= 0 {
				s.images[at] = to
			}
		}
		for _, object := range objectsOf(e.sources) {
			for _, use := range manifest.Images(object) {
				if tooling.Untagged(use.Ref) == from {
					manifest.ReplaceImage(object, use.Ref, to+strings.TrimPrefix(use.Ref, from))
				}
			}
		}
	}
}

// unnameImages takes back the values that have led to no build. Only the user knows what those images are.
func (p *project) unnameImages() {
	builds := func(name string) bool {
		return slices.ContainsFunc(p.imageVariables, func(v imageVariable) bool {
			return v.name == name && slices.Contains(p.built(), p.image(v.resolved))
		})
	}
	var kept []imageVariable
	for _, v := range p.imageVariables {
		if builds(v.name) {
			kept = append(kept, v)
		} else if i := p.image(v.resolved); i != nil {
			i.name = v.written
			p.renameImage(v.resolved, v.written)
		}
	}
	p.imageVariables = kept
}

// inPodScript matches the fields whose variables are usually the pod's own.
var inPodScript = tooling.Pattern(`\.(command|args)$`)

// placeholders returns the values to propose for an environment's `vars`, and the names that are only perhaps meant.
// A placeholder that a deploy would refuse is always proposed, and any other ${NAME} if a script runs envsubst.
func (p *project) placeholders(e *environment) (values map[string]string, perhaps []string) {
	runsEnvsubst := slices.ContainsFunc(p.found.tooling, func(path string) bool {
		return strings.Contains(tooling.ReadText(path), "envsubst")
	})
	built := mapped(p.built(), func(i *image) string { return i.name })
	values = map[string]string{}
	for _, s := range e.sources {
		for _, found := range render.Placeholders(s.objects, built) {
			braced := strings.HasPrefix(found.Text, "${")
			switch {
			case found.Name == "" && found.Certain:
				p.warn("%s has the placeholder %s: write it as ${NAME}, and declare that under vars", found.Object, found.Text)
			case found.Name == "", !found.Certain && (!braced || s.kind == helmChart || inPodScript().MatchString(found.Field)):
			case !found.Certain && !runsEnvsubst:
				perhaps = appendNew(perhaps, found.Name)
			case braced && strings.Contains(found.Text, ":") && values[found.Name] == "":
				values[found.Name] = "${" + environmentName(found.Name) + ":-}" // the manifest has a default
			default:
				values[found.Name] = "${" + environmentName(found.Name) + "}"
			}
		}
	}
	return values, without(perhaps, slices.Collect(maps.Keys(values)))
}

func environmentName(name string) string {
	if strings.Contains(name, "-") {
		return strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	}
	return name
}

func (w *writer) vars(e *environment) {
	values, perhaps := w.placeholders(e)
	needed := map[string]string{}
	for name, value := range values {
		if !strings.HasSuffix(value, ":-}") {
			needed[environmentName(name)] = environmentName(name)
		}
	}
	if file := w.envFileFor(e, secret{keys: needed}); len(needed) > 0 && file != "" {
		w.set("varsFile", w.path(file))
	} else if len(needed) > 0 {
		names := strings.Join(slices.Sorted(maps.Keys(needed)), ", ")
		w.check("", "the manifests have placeholders: give "+names+" a value under vars, in a varsFile or in the environment")
	}
	if len(perhaps) > 0 {
		w.check("", "if a script is to replace "+strings.Join(perhaps, ", ")+" in the manifests, list each under vars")
	}
	for _, v := range w.imageVariables {
		if i := w.project.image(v.resolved); i == nil || !e.uses(i) {
			continue
		}
		values[v.name] = v.value
		if len(v.workloads) > 1 && v.value == v.resolved { // a script may set it anew for each file
			w.check("", strings.Join(v.workloads, ", ")+" all have "+v.written+
				", and so run one image: if their images differ, name each in its manifest")
		}
	}
	if len(values) > 0 {
		w.set("vars", values)
	}
}
