package skaffold

import (
	"cmp"
	"strings"

	"github.com/distribution/reference"
	"go.yaml.in/yaml/v3"
)

// Artifact is an image that Skaffold builds. It has a Dockerfile or a Command, or neither if its key is marked.
type Artifact struct {
	Key            *Key
	Image, Context string
	written        string // the image's name as the file spells it
	nameTemplate   string

	Dockerfile, Target string
	// Args are build arguments, or the variables of a Command. A nil value comes from the environment.
	Args    map[string]*string
	ArgKeys map[string]*Key
	Secrets map[string]Secret
	SSH     string
	SyncRun string

	Command string
	// Inputs are what the Command reads, without Ignored. With none, it always runs.
	Inputs, Ignored []string
}

// Secret is the source of a build secret. One field is set.
type Secret struct{ File, Env string }

func (r *reader) build(config *node) {
	section := config.get("build")
	r.buildHooks(section.get("hooks").get("before"), Prepare, nil)
	for _, n := range section.get("artifacts").items() {
		r.artifact(n, nameTemplateOf(section))
	}
	r.buildHooks(section.get("hooks").get("after"), Pre, nil)
}

// nameTemplateOf returns what precedes the tag in an envTemplate, with which early versions name the image.
// It only looks at the policy, which stays a Gap.
func nameTemplateOf(build *node) string {
	n := cmp.Or(build.peek("tagPolicy").peek("envTemplate").peek("template"), &node{})
	return n.value[:max(strings.LastIndexByte(n.value, ':'), 0)]
}

func (r *reader) artifact(n *node, nameTemplate string) {
	// What precedes the end of the template's last variable is a registry, and shipit needs none.
	parts := strings.Split(nameTemplate, "}}")
	written := cmp.Or(n.get("image", "imageName").text(), strings.TrimLeft(parts[len(parts)-1], "/"))
	named, err := reference.ParseNormalizedNamed(written)
	if err != nil {
		n.drop("the artifact has no valid image name: give it one, here and in the manifests, and run init again")
		return
	}
	a := &Artifact{
		Key: n.key(), Image: reference.FamiliarName(named), written: written, nameTemplate: nameTemplate,
		Context: under(n.dir(), n.get("context", "workspace").text()),
		Args:    map[string]*string{}, ArgKeys: map[string]*Key{}, Secrets: map[string]Secret{},
	}
	r.Artifacts = append(r.Artifacts, a)
	if !exists(a.Context) {
		n.drop("the artifact's context is not on disk")
		return
	}
	r.buildHooks(n.get("hooks").get("before"), Prepare, a)
	r.buildHooks(n.get("hooks").get("after"), Pre, a)
	if custom := n.get("custom"); custom != nil {
		a.custom(custom)
	} else if ko := n.get("ko"); ko != nil {
		a.ko(ko)
	} else if jib := n.get("jib", "jibMaven", "jibGradle"); jib != nil {
		a.jib(jib)
	} else if buildpacks := n.get("buildpacks", "buildpack"); buildpacks != nil {
		a.buildpacks(buildpacks)
	} else if n.get("bazel", "plugin") == nil {
		a.docker(n)
		return
	}
	if sync := n.get("sync"); sync != nil {
		sync.drop("sync follows a Dockerfile, so `shipit dev` builds this image again at each change")
	}
}

func (a *Artifact) docker(artifact *node) {
	n := artifact.get("docker", "kaniko")
	// Skaffold looks for the Dockerfile in the context first, and then beside its own file.
	name := cmp.Or(n.get("dockerfile", "dockerfilePath"), artifact.get("dockerfilePath")).text()
	path := under(a.Context, cmp.Or(name, "Dockerfile"))
	if !exists(path) && name != "" {
		path = under(artifact.dir(), name)
	}
	if !exists(path) {
		artifact.drop("the artifact's Dockerfile is not on disk")
		return
	}
	a.Dockerfile = path
	if target, _ := n.get("target").template(); target.hasVariables() {
		n.get("target").mark("init cannot tell which stage the template names: set target yourself")
	} else {
		a.Target = target.join(unchanged)
	}
	for name, value := range cmp.Or(n.get("buildArgs"), artifact.get("buildArgs")).entries {
		if t, ok := value.template(); value.isNull() {
			a.Args[name] = nil
		} else if ok && value.kind == yaml.ScalarNode {
			a.Args[name], a.ArgKeys[name] = new(t.setting()), value.key()
		}
	}
	for _, base := range artifact.get("requires").items() {
		image := base.get("image").text()
		if name := cmp.Or(base.get("alias").text(), image); name != "" {
			a.Args[name] = new(escaped(image))
		}
	}
	a.SSH = escaped(n.get("ssh").text())
	for _, secret := range append([]*node{n.get("secret")}, n.get("secrets").items()...) {
		a.secret(secret)
	}
	a.sync(artifact.get("sync"))
}

func (a *Artifact) secret(n *node) {
	id, source := n.get("id").text(), Secret{Env: n.get("env").text()}
	if file := n.get("src"); file != nil {
		source = Secret{File: file.path(n.dir())}
	} else if source.Env == "" {
		source.Env = id
	}
	if id != "" && source != (Secret{}) {
		a.Secrets[id] = source
	}
}

func (a *Artifact) sync(n *node) {
	var commands []string
	for _, hook := range n.get("hooks").get("after").items() {
		if command := hook.get("container").get("command").texts(); len(command) > 0 {
			commands = append(commands, strings.Join(quotedAll(command), " "))
		}
	}
	a.SyncRun = strings.Join(commands, " && ")
}
