package scaffold

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/scaffold/skaffold"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// sourceKind is the form of a source. init prefers a lower value.
type sourceKind int

const (
	kustomization sourceKind = iota
	helmChart
	plainFile
)

// evidence is how clearly the project says that it deploys a source.
type evidence int

const (
	unmentioned evidence = iota
	mentioned            // its docs or tests deploy the source
	scripted
	configured // Skaffold or Tilt deploys it
)

// source is something that could be deployed: a kustomization, a chart with its values, or one file.
type source struct {
	kind  sourceKind
	path  string
	label string // the environment that its name stands for, if any
	// included is set if another kustomization builds on this one. spare is set for a chart without a values
	// file, when its values files already make several environments.
	included, spare bool

	evidence evidence
	stated   tooling.Deploy    // for a chart, its release and values are filled in even if no tool states them
	release  *skaffold.Release // for a chart that is converted from Skaffold

	objects       []*manifest.Object
	images, files []string
	namespace     string
	err           error // why the source does not render; images then comes from a scan of its text
}

func (s *source) dir() string {
	if s.kind == plainFile {
		return filepath.Dir(s.path)
	}
	return s.path
}

// runsPods reports whether a source has images. A kustomization or chart that does not render is assumed to have some.
func (s *source) runsPods() bool { return len(s.images) > 0 || s.err != nil && s.kind != plainFile }

func runPods(sources []*source) bool { return slices.ContainsFunc(sources, (*source).runsPods) }

// readSources renders whatever could be deployed. Tests and examples count only if there is nothing else.
func (p *project) readSources(ctx context.Context) []*source {
	all := slices.Concat(p.kustomizations(), p.charts(), p.plainFiles())
	side := filter(all, func(s *source) bool { return s.evidence < configured && p.isSide(s.dir()) })
	main := p.render(ctx, without(all, side))
	if len(side) > 0 && !runPods(main) {
		return append(main, p.render(ctx, side)...)
	}
	p.leaveOut(side, "they are tests or examples")
	return main
}

func (p *project) parts(dir string) []string {
	if dir == p.dir {
		return nil
	}
	return strings.Split(strings.ToLower(p.relative(dir)), "/")
}

// isSide reports whether a folder holds tests, examples or docs, as test/k8s does.
// overlays/test is an environment, and so is a k8s/test that stands beside k8s/prod.
func (p *project) isSide(dir string) bool {
	parts := p.parts(dir)
	for i, part := range parts {
		if slices.Contains(environmentFolders, part) {
			return false
		}
		amongEnvironments := part == "test" && overlap(parts[:i], manifestFolders) &&
			slices.ContainsFunc(without(environmentWords, []string{"test"}), func(name string) bool {
				return exists(filepath.Join(p.dir, filepath.Join(parts[:i]...), name))
			})
		if slices.Contains(sideFolders, part) && !amongEnvironments {
			return true
		}
	}
	return false
}

// labelOf names the environment that a folder belongs to, as for overlays/x, k8s/prod and k8s-dev.
func (p *project) labelOf(dir string) string {
	parts := p.parts(dir)
	for _, part := range slices.Backward(parts) {
		if rest := without(words(part), manifestFolders); len(rest) == 1 && slices.Contains(environmentWords, rest[0]) {
			return rest[0]
		}
	}
	for i, part := range parts {
		if i > 0 && slices.Contains(environmentFolders, parts[i-1]) && !slices.Contains(baseNames, part) {
			return config.Label(part)
		}
	}
	return ""
}

// rootOf is the top of the tree of manifests that a source is in.
func (p *project) rootOf(s *source) string {
	parts := p.parts(s.dir())
	for i, part := range parts {
		if overlap(words(part), manifestFolders) {
			return filepath.Join(append(parts[:i:i], strings.Join(without(words(part), environmentWords), "-"))...)
		}
		if slices.Contains(slices.Concat(environmentFolders, environmentWords, baseNames), part) {
			return filepath.Join(parts[:i]...)
		}
	}
	return filepath.Join(parts...)
}

var checkWords = strings.Fields("test tests e2e lint validate check smoke")

func (p *project) evidenceOf(d tooling.Deploy) evidence {
	switch {
	case d.Tool == tooling.Docs || d.OnlyRendered || overlap(words(p.relative(d.File)), checkWords) ||
		p.isSide(filepath.Dir(d.File)):
		return mentioned
	case d.Tool == tooling.Skaffold || d.Tool == tooling.Tilt:
		return configured
	}
	return scripted
}

// newSource makes a source, with the strongest evidence among the commands and tools that deploy it.
func (p *project) newSource(kind sourceKind, path string, deploys func(tooling.Deploy) bool) *source {
	s := &source{kind: kind, path: path}
	s.label = p.labelOf(s.dir())
	for _, d := range filter(p.stated.Deploys, deploys) {
		if e := p.evidenceOf(d); e > s.evidence || e == s.evidence && s.stated.OnlyRendered {
			s.evidence, s.stated = e, d
		}
	}
	return s
}

var baseNames = strings.Fields("base bases common shared components")

// kustomizationFile has only the fields that init needs, so it decodes even if kustomize refuses another field.
type kustomizationFile struct {
	Kind                                                   string
	Resources, Bases, Components, Transformers, Generators []string
	Images                                                 []struct {
		Name    string
		NewName string `yaml:"newName"`
	}
}

func readKustomization(path string) (k kustomizationFile, parts []string) {
	k = readYAML[kustomizationFile](path)
	for _, part := range slices.Concat(k.Resources, k.Bases, k.Components, k.Transformers, k.Generators) {
		parts = append(parts, filepath.Join(filepath.Dir(path), part))
	}
	return k, parts
}

// kustomizations leaves out components, and the bases that are not deployed as they are.
func (p *project) kustomizations() (sources []*source) {
	includers := map[string][]string{}
	hasOverlays := slices.ContainsFunc(p.found.kustomizations, func(path string) bool {
		return p.labelOf(filepath.Dir(path)) != ""
	})
	for _, path := range p.found.kustomizations {
		_, parts := readKustomization(path)
		for _, part := range parts {
			if !p.isSide(filepath.Dir(path)) || p.isSide(part) {
				includers[part] = append(includers[part], filepath.Dir(path))
			}
		}
	}
	for _, path := range p.found.kustomizations {
		dir := filepath.Dir(path)
		if k, _ := readKustomization(path); k.Kind == types.ComponentKind {
			continue
		}
		s := p.newSource(kustomization, dir, func(d tooling.Deploy) bool { return d.Path == dir || d.Path == path })
		s.included = len(includers[dir]) > 0
		unusedBase := hasOverlays && s.evidence == unmentioned && s.label == "" && overlap(p.parts(dir), baseNames)
		if !s.included && !unusedBase || s.included && p.standsAlone(s, includers[dir]) {
			sources = append(sources, s)
		}
	}
	return sources
}

// standsAlone reports whether a kustomization is deployed itself, though others include it.
func (p *project) standsAlone(s *source, includers []string) bool {
	isBase := overlap(p.parts(s.path), baseNames)
	isAbove := func(dir string) bool { return realpath.Within(dir, s.path) && p.labelOf(dir) == s.label }
	switch {
	case slices.ContainsFunc(includers, isAbove):
		return s.evidence == configured // it is one part of the kustomization above it
	case isBase && !slices.Contains(baseNames, filepath.Base(s.path)):
		return s.evidence == configured // it is one of several bases
	case s.label != "" && !isBase:
		return true
	case s.evidence != unmentioned && !s.stated.OnlyRendered:
		return true
	}
	return !isBase && !slices.ContainsFunc(includers, func(dir string) bool {
		variant := filepath.Dir(dir) == filepath.Dir(s.path) && p.labelOf(dir) == "" && len(includers) > 1
		return !variant && !realpath.Within(s.path, dir)
	})
}

var (
	kindField = tooling.Pattern(`(?m)^([ -]*|(--- )?\{(.*, *)? *)kind:`)
	// toolFile matches files that look like manifests and must not be applied: the settings of local tools,
	// a chart's stray templates, and objects that would make another tool deploy the app.
	toolFile = tooling.Pattern(`(?m)^apiVersion: *["']?(skaffold/|kind\.x-k8s\.io|k3d\.io|eksctl\.io|` +
		`backstage\.io|ctlptl\.dev|kubeadm\.k8s\.io|k0sctl\.|kustomize\.config\.k8s\.io|` +
		`deploy\.cloud\.google\.com|tekton\.dev|(kustomize|source|image)\.toolkit\.fluxcd\.io)|` +
		`^kind: *["']?(Application|ApplicationSet|AppProject|Config)["']?\s*$|\{\{-? *\.Values\.`)
)

// withTopKeys adds a line for each key at the top of a file's documents, so that the patterns above fit any style of YAML.
// A file with placeholders may not parse, and they then see only its text.
func withTopKeys(text string) string {
	lines := []string{text}
	if !strings.Contains(text, "apiVersion") {
		return text
	}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document map[string]yaml.Node
		if decoder.Decode(&document) != nil {
			return strings.Join(lines, "\n")
		}
		for key, value := range document {
			lines = append(lines, key+": "+value.Value)
		}
	}
}

// plainFiles returns a source for each manifest file. Files in and below a kustomization's folder belong to that
// kustomization, unless Skaffold or Tilt applies a file that it does not list.
func (p *project) plainFiles() (sources []*source) {
	var listed, owned []string
	for _, path := range p.found.kustomizations {
		_, parts := readKustomization(path)
		listed, owned = append(listed, parts...), append(owned, filepath.Dir(path))
	}
	var examples []*source
	for _, path := range without(p.found.yaml, listed) {
		text := withTopKeys(tooling.ReadText(path))
		if !strings.Contains(text, "apiVersion:") || !kindField().MatchString(text) ||
			!strings.Contains(text, "metadata:") || toolFile().MatchString(text) {
			continue
		}
		isOwned := slices.ContainsFunc(owned, func(dir string) bool { return realpath.Within(dir, path) })
		s := p.newSource(plainFile, path, func(d tooling.Deploy) bool {
			return d.Path == path || d.Path == filepath.Dir(path) && !isOwned
		})
		switch {
		case isOwned && s.evidence < configured:
		case isExample(path, text) && (s.evidence < scripted || s.stated.Path != path):
			examples = append(examples, s)
		default:
			sources = append(sources, s)
		}
	}
	p.leaveOut(examples, "they are examples")
	return sources
}

func isExample(path, text string) bool {
	name := words(stem(path))
	return len(name) > 1 && (slices.Contains(exampleWords, name[len(name)-1]) ||
		overlap(name, exampleWords) && strings.Contains(text, "kind: Secret"))
}

// distinctName names an environment after the last distinctive part of a source's path, or after all such parts.
func (p *project) distinctName(s *source, whole bool) string {
	if s.kind == helmChart && !whole {
		return "base"
	}
	common := slices.Concat(environmentFolders, without(manifestFolders, []string{"deployment"}),
		[]string{"default", "config"})
	parts := without(p.parts(s.dir()), common)
	if !whole && len(parts) > 1 {
		parts = parts[len(parts)-1:]
	}
	return cmp.Or(config.Label(strings.Join(parts, "-")), "base")
}
