package overlay

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/yaml"
	"sigs.k8s.io/kustomize/kyaml/yaml/merge2"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// HelmChart is an entry of helmCharts, for Options.Helm.
type HelmChart struct {
	// The entry has the namespace that it inherits. Its values are all in Values.
	types.HelmChart
	// Dir is the chart's folder, or "" if it has to be pulled.
	Dir        string
	ConfigHome string
	// Values are in rising order of precedence.
	Values []HelmValues
	// Files are the local ones that Values came from.
	Files []HelmValues
	// OmitCRDs says that the kustomization spells out includeCRDs: false.
	OmitCRDs bool
}

// HelmValues is a values file. With InChart, Path is relative to the pulled chart, and there is no Content.
type HelmValues struct {
	Path    string
	Content []byte
	InChart bool
}

// parent is a kustomization whose bases are being read.
type parent struct {
	namespace string
	unread    []string // the folders of its bases, and "" for each remote one
}

// inheritedNamespace is the namespace that kustomize gives the charts of a kustomization: its own, or the
// nearest parent's. It relies on kustomize reading them depth first.
func (r *render) inheritedNamespace(k *types.Kustomization, dir string) string {
	self := parent{namespace: k.Namespace}
	for ; len(r.parents) > 0; r.parents = r.parents[:len(r.parents)-1] {
		p := &r.parents[len(r.parents)-1]
		i := slices.Index(p.unread, realpath.Resolve(dir))
		if i < 0 {
			i = slices.Index(p.unread, "")
		}
		if i >= 0 {
			p.unread, self.namespace = slices.Delete(p.unread, i, i+1), cmp.Or(k.Namespace, p.namespace)
			break
		}
	}
	for _, base := range slices.Concat(k.Resources, k.Components) {
		if l := r.files.locate(filepath.Join(dir, base)); l.err == nil && l.file == "" {
			self.unread = append(self.unread, string(l.dir))
		} else if l.err != nil && !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(base)) {
			self.unread = append(self.unread, "")
		}
	}
	r.parents = append(r.parents, self)
	return self.namespace
}

var omitsCRDs = regexp.MustCompile(`includeCRDs["']?\s*:\s*false`)

// renderCharts turns each of helmCharts into a resource.
func (r *render) renderCharts(k *types.Kustomization, dir, namespace string, content []byte) error {
	if len(k.HelmChartInflationGenerator) > 0 {
		k.FixKustomization()
	}
	globals := cmp.Or(k.HelmGlobals, &types.HelmGlobals{})
	for i, entry := range k.HelmCharts {
		entry.Namespace = cmp.Or(entry.Namespace, namespace)
		chart, err := r.describeChart(entry, globals, dir)
		if err != nil {
			return fmt.Errorf("helmCharts in %s: %w", dir, err)
		}
		chart.OmitCRDs = !entry.IncludeCRDs && omitsCRDs.Match(content)
		output, files, err := r.opts.Helm(r.ctx, chart)
		if err != nil {
			return err
		}
		if r.findingClones {
			r.files.chartFiles = append(r.files.chartFiles, files...)
		}
		if output, err = markAsHelms(output); err != nil {
			return fmt.Errorf("the chart %s does not give valid YAML\n  `helm template` shows its output", entry.Name)
		}
		name := fmt.Sprintf(".chart-%d-%s.yaml", i, filepath.Base(entry.Name))
		r.virtual[filepath.Join(dir, name)] = func() []byte { return output }
		k.Resources = append(k.Resources, name)
	}
	k.HelmCharts = nil
	return nil
}

// markAsHelms does as kustomize, whose namespace: then leaves the objects alone.
func markAsHelms(output []byte) ([]byte, error) {
	nodes, err := (&kio.ByteReader{Reader: strings.NewReader(string(output)), OmitReaderAnnotations: true}).Read()
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		if err := node.PipeE(yaml.SetAnnotation(konfig.HelmGeneratedAnnotation, "true")); err != nil {
			return nil, err
		}
	}
	text, err := kio.StringAll(nodes)
	return []byte(text), err
}

func absoluteIn(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func (r *render) describeChart(entry types.HelmChart, globals *types.HelmGlobals, dir string) (HelmChart, error) {
	home := absoluteIn(dir, cmp.Or(globals.ChartHome, types.HelmDefaultHome))
	if entry.Version != "" && entry.Repo != "" {
		home = filepath.Join(home, entry.Name+"-"+entry.Version)
	}
	chart, folder := HelmChart{HelmChart: entry, ConfigHome: globals.ConfigHome}, filepath.Join(home, entry.Name)
	switch l := r.files.locate(folder); {
	case entry.Name == "":
		return chart, errors.New("a chart has no name")
	case !slices.Contains([]string{"", "merge", "override", "replace"}, entry.ValuesMerge):
		return chart, errors.New("valuesMerge must be merge, override or replace")
	case l.err == nil:
		chart.Dir = l.dir.Join(l.file)
	case entry.Repo == "":
		return chart, fmt.Errorf("there is no chart at %s\n  put it there, or name its repo", folder)
	}
	read := func(path string) (HelmValues, error) {
		if strings.HasPrefix(path, "http://") || strings.HasPrefix(path, "https://") {
			return r.download(path)
		}
		if inner, ok := strings.CutPrefix(absoluteIn(dir, path), folder+"/"); ok && chart.Dir == "" {
			return HelmValues{Path: inner, InChart: true}, nil
		}
		l := r.files.locate(absoluteIn(dir, path))
		if err := cmp.Or(l.err, r.checkAllowed(l.dir.Join(l.file))); err != nil {
			return HelmValues{}, err
		}
		content, err := r.files.read(l.dir.Join(l.file))
		file := HelmValues{Path: l.dir.Join(l.file), Content: content}
		chart.Files = append(chart.Files, file)
		return file, err
	}
	if entry.ValuesFile != "" || entry.ValuesMerge == "merge" && len(entry.ValuesInline) > 0 {
		file, err := read(cmp.Or(entry.ValuesFile, filepath.Join(folder, "values.yaml")))
		if err != nil {
			return chart, err
		}
		chart.Values = []HelmValues{file}
	}
	if len(entry.ValuesInline) > 0 {
		chart.Values = joinValues(chart.Values, entry)
	}
	for _, path := range entry.AdditionalValuesFiles {
		file, err := read(path)
		if err != nil {
			return chart, err
		}
		chart.Values = append(chart.Values, file)
	}
	return chart, nil
}

// joinValues joins valuesInline and the values file, if there is one. Kustomize merges the two itself,
// and a null there removes the file's value but not the chart's default.
func joinValues(file []HelmValues, entry types.HelmChart) []HelmValues {
	inline := func(values map[string]any) []HelmValues {
		text, _ := json.Marshal(values) // they came from JSON
		return []HelmValues{{Path: "valuesInline", Content: text}}
	}
	if entry.ValuesMerge == "replace" {
		return inline(entry.ValuesInline)
	}
	if len(file) > 0 && !file[0].InChart && sops.Recognize(file[0].Path, file[0].Content) == nil {
		under, err := yaml.Parse(string(file[0].Content))
		over, _ := yaml.FromMap(entry.ValuesInline) // they came from JSON
		if entry.ValuesMerge == "merge" {
			under, over = over, under
		}
		if err == nil {
			if merged, err := merge2.Merge(over, under, yaml.MergeOptions{}); err == nil {
				if values, err := merged.Map(); err == nil {
					return inline(values)
				}
			}
		}
	}
	if entry.ValuesMerge == "merge" {
		return append(inline(entry.ValuesInline), file...)
	}
	return append(file, inline(withoutNulls(entry.ValuesInline))...)
}

func withoutNulls(values map[string]any) map[string]any {
	kept := maps.Clone(values)
	for key, value := range values {
		if below, isMap := value.(map[string]any); isMap {
			kept[key] = withoutNulls(below)
		} else if value == nil {
			delete(kept, key)
		}
	}
	return kept
}

func (r *render) download(url string) (HelmValues, error) {
	if content, known := r.files.downloads[url]; known {
		return HelmValues{Path: url, Content: content}, nil
	}
	request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, url, nil)
	if err != nil {
		return HelmValues{}, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return HelmValues{}, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return HelmValues{}, fmt.Errorf("fetching %s: %s", request.URL.Redacted(), response.Status)
	}
	content, err := io.ReadAll(response.Body)
	if err == nil {
		r.files.downloads[url] = content
	}
	return HelmValues{Path: url, Content: content}, err
}
