package scaffold

import (
	"context"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/render"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/overlay"
)

// renderTimeout bounds the wait for a remote base or a chart dependency.
const renderTimeout = time.Minute

// render returns copies of the sources, with their objects and images. If a source does not render,
// its copy has the error, and the images that its text names.
func (p *project) render(ctx context.Context, sources []*source) (rendered []*source) {
	for _, original := range sources {
		if ctx.Err() != nil {
			break
		}
		s := *original
		o, err := p.load(ctx, original)
		if err == nil {
			s.objects, err = o.Objects(ctx, nil)
			s.images, s.files, s.namespace = o.Images(), o.Files(), o.Namespace()
		}
		if err == nil && s.kind == helmChart {
			s.objects = slices.DeleteFunc(s.objects, func(object *manifest.Object) bool {
				return strings.Contains(object.GetAnnotations()[manifest.HelmHookAnnotation], "test")
			})
			deployed := overlay.FromObjects(s.objects)
			s.images, s.files, s.namespace = deployed.Images(), nil, deployed.Namespace()
		}
		s.err = err
		if err != nil {
			s.images = scanImages(original)
		}
		rendered = append(rendered, &s)
	}
	return rendered
}

// load renders a source as a deploy would, without asking the cluster.
func (p *project) load(ctx context.Context, s *source) (*render.Manifests, error) {
	c := &config.Config{Dir: p.dir, Overlays: []string{s.path}}
	if s.kind == helmChart {
		chart := config.Chart{Path: s.path, Values: s.stated.Values}
		for _, path := range slices.Sorted(maps.Keys(s.stated.Set)) {
			value := s.stated.Set[path]
			typed := typedValue().MatchString(value)
			chart.Set = append(chart.Set, config.ChartValue{Path: path, Value: value, Typed: typed})
		}
		if r := s.release; r != nil && r.Remote != "" {
			chart.Path, chart.Remote, chart.Repo, chart.Version = "", r.Remote, r.Repo, withDefaults(r.Version)
		}
		c.Overlays, c.Charts = nil, map[string]config.Chart{s.stated.Release: chart}
		c.Namespace = config.Label(withDefaults(s.stated.Namespace))
	}
	return p.loadConfig(ctx, c)
}

func (p *project) loadConfig(ctx context.Context, c *config.Config) (*render.Manifests, error) {
	ctx, cancel := context.WithTimeout(ctx, renderTimeout)
	defer cancel()
	withoutKeys := secrets.Reader{}.Preview().WithoutPrompts() // placeholders, so that init asks for no passphrase
	return render.Load(ctx, c, render.Options{Top: p.top, CacheDir: p.cacheDir, Secrets: withoutKeys, Quick: true})
}

// typedValue matches the values that helm's --set reads as a boolean, a number or null.
var typedValue = tooling.Pattern(`^(true|false|null|0|-?[1-9]\d*)$`)

func scanImages(s *source) []string {
	switch s.kind {
	case kustomization:
		return scanKustomization(s.path, nil)
	case helmChart:
		return scanChart(s)
	}
	return scanFile(s.path)
}

var imageLine = tooling.Pattern(
	`(?m)(?:^[ \t-]*|^[^#\n]*[{,] *)image: *["']?((?:\{\{.*?\}\}|\$\{.*?\}|[^\s"'#,{}])+)`)

func scanFile(path string) (names []string) {
	for _, match := range imageLine().FindAllStringSubmatch(tooling.ReadText(path), -1) {
		names = appendNew(names, tooling.Untagged(match[1]))
	}
	return names
}

func scanKustomization(dir string, includers []string) (names []string) {
	for _, file := range konfig.RecognizedKustomizationFileNames() {
		if !exists(filepath.Join(dir, file)) || slices.Contains(includers, dir) {
			continue
		}
		k, parts := readKustomization(filepath.Join(dir, file))
		for _, part := range parts {
			names = appendNew(names, slices.Concat(scanFile(part), scanKustomization(part, append(includers, dir)))...)
		}
		for _, rename := range k.Images {
			if at := slices.Index(names, tooling.Untagged(rename.Name)); at >= 0 && rename.NewName != "" {
				names[at] = rename.NewName
			}
		}
	}
	return names
}

func scanChart(s *source) (names []string) {
	values := map[string]string{}
	for _, file := range append([]string{filepath.Join(s.path, "values.yaml")}, s.stated.Values...) {
		if document := readYAML[yaml.Node](file); len(document.Content) > 0 {
			maps.Copy(values, flatten("", document.Content[0]))
		}
	}
	maps.Copy(values, s.stated.Set)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		parent, field := key[:strings.LastIndexByte(key, '.')+1], key[strings.LastIndexByte(key, '.')+1:]
		if field == "image" || field == "repository" || field == "name" && strings.HasSuffix("."+parent, ".image.") {
			name := values[parent+"registry"] + "/" + tooling.Untagged(values[key])
			names = appendNew(names, strings.TrimPrefix(name, "/"))
		}
	}
	_ = filepath.WalkDir(filepath.Join(s.path, "templates"), func(path string, _ fs.DirEntry, _ error) error {
		names = appendNew(names, scanFile(path)...)
		return nil
	})
	return filter(names, validImage)
}

// flatten returns the scalars of nested mappings, keyed by their dotted paths.
func flatten(path string, node *yaml.Node) map[string]string {
	if node.Kind == yaml.ScalarNode {
		return map[string]string{path: node.Value}
	}
	values := map[string]string{}
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		maps.Copy(values, flatten(strings.TrimPrefix(path+"."+node.Content[i].Value, "."), node.Content[i+1]))
	}
	return values
}
