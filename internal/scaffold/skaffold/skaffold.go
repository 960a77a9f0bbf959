// Package skaffold reads a skaffold.yaml of any apiVersion in the terms of deploy.yaml. It runs nothing.
// Each key of the file is either used for a Pipeline or reported as a Gap.
package skaffold

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// Project is a skaffold.yaml with the configs that it requires.
type Project struct {
	// Name is that of the file's only config, if it has one.
	Name string
	// Pipelines has the one with no profile first, then one for each profile that changes it, and last one for each
	// set of profiles that a command activates together.
	Pipelines []*Pipeline
	// Dev and Run are those of a plain `skaffold dev` and a plain `skaffold run`.
	Dev, Run *Pipeline
	// ImageFields are the paths at which a resourceSelector has Skaffold set images, such as .spec.package.
	ImageFields []string

	root    string
	configs map[string][]*node // by file
	// profiles has the definitions of each name, which several configs may share. profileNames has the files' order.
	profiles     map[string][]*node
	profileNames []string
}

// Pipeline is what Skaffold does with some profiles, or with none. Its paths are absolute.
// Its other texts are in deploy.yaml's syntax, where ${NAME} is a variable.
type Pipeline struct {
	// Profile has their names with commas between them, as in Skaffold's -p.
	Profile   string
	Artifacts []*Artifact
	Manifests []Manifest
	Releases  []*Release
	Ports     []Port
	Hooks     []Hook

	// Namespace is kubectl's default, for manifests that the file does not name.
	Namespace      string
	KubeContext    string
	TimeoutSeconds int
}

// Read reads a file. What it cannot read of a required file is a Gap, and no error.
func Read(path string) (*Project, error) {
	p := &Project{root: path, configs: map[string][]*node{}, profiles: map[string][]*node{}}
	configs, err := p.load(path)
	if err != nil {
		return nil, err
	}
	if len(configs) == 1 {
		p.Name = configs[0].get("metadata").get("name").text()
	}
	plain := p.pipeline()
	p.Pipelines = []*Pipeline{plain}
	for _, name := range slices.Sorted(maps.Keys(p.profiles)) {
		pipeline := p.pipeline(name)
		if Same(pipeline, plain) {
			p.MarkProfile(name, "the profile changes nothing that is carried over, so it is no environment")
			continue
		}
		pipeline.Profile = name
		p.Pipelines = append(p.Pipelines, pipeline)
	}
	p.Dev = p.pipelineOf("dev")
	p.Run = p.pipelineOf("run")
	return p, nil
}

// pipelineOf returns the pipeline with all the profiles that a command activates. It adds one if none is the same.
func (p *Project) pipelineOf(command string) *Pipeline {
	names := slices.DeleteFunc(slices.Clone(p.profileNames), func(name string) bool {
		return !slices.ContainsFunc(p.profiles[name], func(profile *node) bool { return activates(command, profile) })
	})
	if len(names) == 0 {
		return p.Pipelines[0]
	}
	combined := p.pipeline(names...)
	for _, other := range p.Pipelines {
		combined.Profile = other.Profile
		if (other.Profile == "" || slices.Contains(names, other.Profile) || other == p.Dev) && Same(combined, other) {
			return other
		}
	}
	combined.Profile = strings.Join(names, ",")
	p.Pipelines = append(p.Pipelines, combined)
	return combined
}

// Same reports whether two values of this package are equal, whichever keys they were read from.
func Same[T any](a, b T) bool {
	x, _ := json.Marshal(a) // the types have only texts, lists and maps; a Key has no exported field
	y, _ := json.Marshal(b)
	return string(x) == string(y)
}

// MarkProfile marks each definition of a profile.
func (p *Project) MarkProfile(name, reason string) {
	for _, profile := range p.profiles[name] {
		profile.mark("%s", reason)
	}
}

// Files returns the paths of the files that were read.
func (p *Project) Files() []string { return slices.Sorted(maps.Keys(p.configs)) }

// Gaps returns the keys that are not carried over, or not in full, in the order of their files and lines.
func (p *Project) Gaps() (gaps []Gap) {
	for _, file := range p.Files() {
		for _, config := range p.configs[file] {
			if !config.origin.used && config.kind == yaml.MappingNode {
				config.mark("no config requires this one")
			}
			gaps = append(gaps, config.origin.gaps()...)
		}
	}
	return gaps
}

func (p *Project) load(path string) ([]*node, error) {
	if configs, loaded := p.configs[path]; loaded {
		return configs, nil
	}
	text, err := textfile.Read(path, textfile.MaxSize)
	if err = cmp.Or(err, textfile.CheckAliases([]byte(text))); err != nil {
		return nil, err
	}
	var configs []*node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			p.configs[path] = configs
			return configs, nil
		} else if err != nil {
			return nil, err
		}
		top := document.Content[0]
		if config := newNode(top, &Key{file: path, line: top.Line}); !config.isNull() {
			configs = append(configs, config)
		}
	}
}

// reader makes one Pipeline.
type reader struct {
	*Pipeline
	project  *Project
	profiles []string
	seen     map[*node]bool
	// configs have their profiles applied. Each comes after those that it requires.
	configs []*node
}

func (p *Project) pipeline(profiles ...string) *Pipeline {
	r := &reader{Pipeline: &Pipeline{}, project: p, profiles: profiles, seen: map[*node]bool{}}
	for _, config := range p.configs[p.root] {
		r.include(config, nil)
	}
	for _, config := range r.configs {
		r.build(config)
	}
	for _, config := range r.configs { // a release may name the artifact of any config
		r.deploy(config)
		r.ports(config)
	}
	return r.Pipeline
}

// include adds a config, with the given profiles and the pipeline's own, and the configs that it requires.
func (r *reader) include(config *node, wanted []string) {
	if r.seen[config] {
		return
	}
	r.seen[config] = true
	for name, value := range config.entries {
		if name == "apiVersion" || name == "kind" || strings.HasPrefix(name, ".") { // a dot key holds anchors
			value.useAll()
		}
	}
	config.get("metadata").get("name").text()
	config, active := r.applyProfiles(config, slices.Concat(wanted, r.profiles))
	if allowed := config.peek("resourceSelector").peek("allow"); allowed != nil { // it stays a Gap
		for _, kind := range allowed.children {
			for _, field := range cmp.Or(kind.peek("image"), &node{}).children {
				r.project.ImageFields = append(r.project.ImageFields, strings.ReplaceAll(field.value, ".*", ""))
			}
		}
	}
	for _, required := range config.get("requires").items() {
		r.require(required, active)
	}
	r.configs = append(r.configs, config)
}

func (r *reader) require(required *node, active []string) {
	if required.get("git", "googleCloudStorage", "googleCloudBuildRepoV2") != nil {
		required.drop("%s", reasonFor("git"))
		return
	}
	path := required.origin.file
	if named := required.get("path").text(); named != "" {
		path = realpath.Resolve(under(required.dir(), named))
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "skaffold.yaml")
	}
	configs, err := r.project.load(path)
	if err != nil {
		required.drop("init could not read that file: %v", err)
		return
	}
	var profiles []string
	for _, profile := range required.get("activeProfiles").items() {
		name, by := profile.get("name").text(), profile.get("activatedBy").texts()
		if len(by) == 0 || slices.ContainsFunc(by, func(name string) bool { return slices.Contains(active, name) }) {
			profiles = append(profiles, name)
		}
	}
	names := required.get("configs").items()
	for _, name := range names {
		at := slices.IndexFunc(configs, func(c *node) bool {
			own := c.peek("metadata").peek("name")
			return own != nil && own.value == name.text()
		})
		if at < 0 {
			name.mark("that file has no config of this name")
			continue
		}
		r.include(configs[at], profiles)
	}
	if len(names) == 0 {
		for _, config := range configs {
			r.include(config, profiles)
		}
	}
}

func under(dir, path string) string {
	if filepath.IsAbs(path) || strings.HasPrefix(path, "~/") {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
