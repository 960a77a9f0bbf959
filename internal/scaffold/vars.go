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

var (
	// shellVariable matches $NAME, and ${NAME} with or without a default.
	shellVariable = tooling.Pattern(`\$(?:\{([A-Za-z_]\w*)(?::?[-=][^{}]*)?\}|([A-Za-z_]\w*))`)
	// unsetDefault matches ${NAME-text}, which a deploy reads as one name with a hyphen.
	unsetDefault = tooling.Pattern(`^\$\{([A-Z_][A-Z0-9_]*)[-=]([^{}]*)\}$`)
	// inPodScript matches the fields whose variables are usually the pod's own: its command, and the files of a ConfigMap.
	inPodScript = tooling.Pattern(`\.(command|args)$|^\.(data|stringData)\..*\.(\w*sh|py|js|conf|template)$`)
)

// placeholders returns the names for an environment's `vars`, each with whether it needs a value because the manifests
// have no default, and the names that are only perhaps meant. It takes what a deploy would refuse, and what a script replaces.
func (p *project) placeholders(e *environment, script substitution) (needed map[string]bool, perhaps []string) {
	needed = map[string]bool{}
	add := func(name, written string) {
		if match := unsetDefault().FindStringSubmatch(written); match != nil {
			p.warn("the manifests have %s, a form that shipit does not replace\n  write ${%s:-%s} there", written, match[1], match[2])
			name, written = match[1], ":-"
		}
		if name == "" {
			p.warn("the manifests have the placeholder %s\n  write it as ${NAME}, and declare that under vars", written)
		} else {
			needed[name] = needed[name] || !strings.Contains(written, ":")
		}
	}
	built := mapped(without(p.images, p.unpaired()), func(i *image) string { return i.name })
	for _, s := range e.sources {
		for _, found := range render.Placeholders(s.objects, built) {
			if found.Certain {
				add(found.Name, found.Text)
			}
		}
		for _, object := range filter(s.objects, func(o *manifest.Object) bool {
			return s.kind != helmChart && !manifest.KeyOf(o).Is(manifest.CRD)
		}) {
			manifest.EachString(object.Object, func(field, text string) {
				for _, match := range shellVariable().FindAllStringSubmatch(text, -1) {
					switch name := match[1] + match[2]; {
					case strings.HasSuffix(field, ".image"): // a deploy sets the tag of a built image, and has refused any other
					case slices.Contains(script.names, name):
						add(name, match[0])
					case match[1] == "", inPodScript().MatchString(field), isScript().MatchString(text):
					case script.all:
						add(name, match[0])
					default:
						perhaps = appendNew(perhaps, name)
					}
				}
			})
		}
	}
	return needed, without(perhaps, slices.Collect(maps.Keys(needed)))
}

// isScript matches a text of several lines or commands.
var isScript = tooling.Pattern(`\S\s*\n\s*\S|; | && | \| |^(echo|exec|export) `)

func environmentName(name string) string {
	if strings.Contains(name, "-") {
		return strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	}
	return name
}

func (w *writer) vars(e *environment) {
	script := w.substitution(e)
	names, perhaps := w.placeholders(e, script)
	values, needed, fromFile := map[string]string{}, map[string]string{}, map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		variable := environmentName(name)
		switch set := w.defaultOf(script, variable); {
		case set.Value != "":
			values[name] = "${" + variable + ":-" + literal(set.Value) + "}"
			w.guess("%s is %s unless you set it, as in %s", variable, set.Value, w.relative(set.File))
			if strings.Contains(tooling.ReadText(set.File), ".env") { // the script's own value may be only a fallback
				fromFile[variable] = variable
			}
		case names[name]:
			values[name], needed[variable] = "${"+variable+"}", variable
		default:
			values[name] = "${" + variable + ":-}"
		}
	}
	if len(needed) > 0 {
		fromFile = needed
	}
	if file := w.envFileFor(e, secret{keys: fromFile}); len(fromFile) > 0 && file != "" {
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
