package skaffold

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/distribution/reference"
	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v4/pkg/strvals"

	"github.com/shipit-k8s/shipit/internal/config"
)

// A chart's values get these in place of an image's tag and digest. shipit replaces them in each image field.
const (
	Tag    = "set-by-shipit"
	Digest = "sha256:0000000000000000000000000000000000000000000000000000000000000000"
)

// Release is a Helm release. It has either a Path or a Remote chart.
type Release struct {
	Key                         *Key
	Name, Namespace             string
	Path, Remote, Repo, Version string
	Values                      []string
	Set                         map[string]Value
}

// Value is an entry of a chart's set.
type Value struct {
	Key  *Key
	Text string
	// String says that the value is a string even if it looks like a number or a boolean.
	String bool
}

func (r *reader) release(n *node) {
	release := &Release{Key: n.key(), Namespace: n.get("namespace").setting(), Set: map[string]Value{}}
	if !release.chart(n) {
		return
	}
	name, ok := parseTemplate(n.get("name").text())
	for _, p := range name {
		release.Name += p.text
	}
	if !ok || name.hasVariables() || release.Name == "" {
		release.Name = cmp.Or(config.Label(release.Name), config.Label(path.Base(release.Path+release.Remote)))
		cmp.Or(n.get("name"), n).mark("a release's name cannot have variables, so it is %s", release.Name)
	}
	for _, file := range append([]*node{n.get("valuesFilePath")}, n.get("valuesFiles").items()...) {
		if path := file.path(n.dir()); path != "" {
			release.Values = append(release.Values, path)
		}
	}
	release.overrides(n.get("overrides"))
	n.get("setValues").leaves("", unchanged, func(path string, leaf *node) {
		release.set(path, leaf, template{{text: leaf.text()}})
	})
	n.get("setValueTemplates").leaves("", unchanged, func(path string, leaf *node) {
		if t, ok := r.withImages(r.withoutPolicy(leaf.text())); ok && !strings.Contains(path, "{{") {
			release.set(path, leaf, t)
		} else {
			leaf.mark(unknownTemplate)
		}
	})
	release.artifactOverrides(n)
	r.fixTags(release)
	// A config may list a release twice: under manifests to render it, and under deploy to install it.
	r.Releases = slices.DeleteFunc(r.Releases, func(other *Release) bool {
		repeated := other.Name == release.Name
		if repeated && !Same(other, release) {
			other.Key.Mark("a later release has the same name, and is the one under charts")
		}
		return repeated
	})
	r.Releases = append(r.Releases, release)
}

// chart reads where the chart comes from. It reports whether deploy.yaml can say that.
func (release *Release) chart(n *node) bool {
	local := n.get("chartPath")
	if local != nil && !n.get("remote").isTrue() && n.get("repo") == nil {
		if release.Path = local.path(n.dir()); release.Path == "" || !exists(release.Path) {
			n.drop("the release's chart is not on disk")
			return false
		}
		return true
	}
	release.Remote = cmp.Or(n.get("remoteChart"), local).setting()
	release.Repo, release.Version = n.get("repo").setting(), n.get("version").setting()
	if strings.Contains(release.Remote, "://") {
		release.Repo = ""
	} else if release.Remote == "" || !strings.Contains(release.Repo, "://") {
		n.drop("Skaffold also installs the chart %s, from a repository that only `helm repo add` names: "+
			"add its URL there as repo, and run init again", release.Remote)
		return false
	}
	return true
}

// set takes a value as `helm --set` does, which reads {a,b} as a list and a backslash as an escape.
func (release *Release) set(path string, leaf *node, t template) {
	if leaf.kind != yaml.ScalarNode {
		leaf.useAll() // Skaffold passes nothing for an empty list or mapping
		return
	}
	text := t.setting()
	if leaf.isNull() {
		text = "null"
	}
	parsed, err := strvals.ParseString("value=" + text)
	if err != nil || len(parsed) != 1 || strings.ContainsAny(path, "=,") {
		leaf.mark("set has one value for each key: put this one into a values file")
	} else if items, isList := parsed["value"].([]any); isList {
		for i, item := range items {
			release.Set[fmt.Sprintf("%s[%d]", path, i)] = Value{Key: leaf.key(), Text: fmt.Sprint(item)}
		}
	} else {
		release.Set[path] = Value{Key: leaf.key(), Text: fmt.Sprint(parsed["value"])}
	}
}

// overrides takes the values that Skaffold writes into a last values file.
func (release *Release) overrides(n *node) {
	escape := strings.NewReplacer(`\`, `\\`, ".", `\.`, "[", `\[`).Replace
	n.leaves("", escape, func(path string, leaf *node) {
		value := Value{Key: leaf.key(), Text: escaped(leaf.text()), String: leaf.tag == "!!str"}
		if leaf.isNull() {
			value.Text = "null"
		}
		if leaf.kind != yaml.ScalarNode || leaf.tag == "!!float" || strings.ContainsAny(path, "=,") {
			leaf.mark("set cannot hold this value: put it into a values file")
			return
		}
		if strings.Contains(path, "[0]") && len(release.Values) > 0 {
			leaf.mark("under set, this list is merged with one of the same name in a values file")
		}
		release.Set[path] = value
	})
}

// artifactOverrides reads how versions before 3 pass images to a chart.
func (release *Release) artifactOverrides(n *node) {
	strategy := n.get("imageStrategy")
	strategy.get("fqn").take(yaml.MappingNode)
	split := strategy.get("helm")
	withRegistry := split.get("explicitRegistry").isTrue()
	n.get("artifactOverrides", "values").leaves("", unchanged, func(path string, leaf *node) {
		fields := imageFields(leaf.text())
		values := map[string]string{path: "IMAGE_FULLY_QUALIFIED"}
		if split != nil {
			values = map[string]string{path + ".repository": "IMAGE_REPO", path + ".tag": "IMAGE_TAG"}
		}
		if withRegistry {
			values[path+".registry"], values[path+".repository"] = "IMAGE_DOMAIN", "IMAGE_REPO_NO_DOMAIN"
		}
		if fields == nil {
			leaf.mark("this is no image's name")
			return
		}
		for path, field := range values {
			release.Set[path] = Value{Key: leaf.key(), Text: fields[field], String: true}
		}
	})
}

// imageFields returns the variables that Skaffold has for an image, or nil if the name is not valid.
func imageFields(image string) map[string]string {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return nil
	}
	name := reference.FamiliarName(named)
	return map[string]string{
		"IMAGE_NAME": name, "IMAGE_REPO": name, "IMAGE_DOMAIN": reference.Domain(named),
		"IMAGE_REPO_NO_DOMAIN": reference.Path(named), "IMAGE_FULLY_QUALIFIED": name + ":" + Tag,
		"IMAGE_TAG": Tag, "IMAGE_DIGEST": Digest, "DIGEST": name + ":" + Tag, "DIGEST_HEX": Tag,
	}
}

// withoutPolicy puts the first image's name where a value repeats the tag policy's template for it.
func (r *reader) withoutPolicy(text string) string {
	if len(r.Artifacts) > 0 && r.Artifacts[0].nameTemplate != "" {
		if rest, found := strings.CutPrefix(text, r.Artifacts[0].nameTemplate); found && (rest == "" || rest[0] == ':') {
			return r.Artifacts[0].Image + rest
		}
	}
	return text
}

// fixTags replaces a variable that gives a built image's tag, since a deploy sets that itself.
func (r *reader) fixTags(release *Release) {
	isBuilt := func(name string) bool {
		return slices.ContainsFunc(r.Artifacts, func(a *Artifact) bool { return a.Image == name || a.written == name })
	}
	for path, value := range release.Set {
		parent, isTag := strings.CutSuffix(path, "tag")
		if name, _, found := strings.Cut(value.Text, ":${"); found && isBuilt(name) {
			value.Text = name + ":" + Tag
		} else if isTag && strings.Contains(value.Text, "${") &&
			(isBuilt(release.Set[parent+"repository"].Text) || isBuilt(release.Set[parent+"name"].Text)) {
			value.Text = Tag
		}
		release.Set[path] = value
	}
}

// withImages parses a template, and fills in the variables about the pipeline's images. Each has two names:
// IMAGE_TAG2 for the second artifact, and IMAGE_TAG_shop_api for shop/api.
func (r *reader) withImages(text string) (template, bool) {
	values := map[string]string{}
	for i, a := range r.Artifacts {
		suffix := "_" + strings.NewReplacer(".", "_", "-", "_", "/", "_", ":", "_").Replace(a.written)
		for field, value := range imageFields(a.Image) {
			values[field+suffix] = value
			if i > 0 {
				field += strconv.Itoa(i + 1)
			}
			values[field] = value
		}
	}
	t, ok := parseTemplate(text)
	for i, p := range t {
		if value, known := values[p.variable]; known {
			t[i] = part{text: value}
		} else if isAboutImage(p.variable) {
			return nil, false
		}
		if i > 1 && t[i].text == Digest && t[i-1].text == "@" && t[i-2].text == Tag { // the tag alone will do
			t[i-1], t[i] = part{}, part{}
		}
	}
	return t, ok
}
