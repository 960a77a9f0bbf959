package overlay

import (
	"cmp"
	"context"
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

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/yaml"
	"sigs.k8s.io/kustomize/kyaml/yaml/merge2"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// HelmFunc renders an entry of helmCharts. It is called again for each further render, and must then return
// the same objects.
type HelmFunc func(ctx context.Context, chart HelmChart) (HelmOutput, error)

// HelmOutput is a chart's objects, and the local files that were read for them.
type HelmOutput struct {
	Objects []HelmObject
	Files   []string
}

// HelmObject is one YAML document. Its ID is for [Overlay.ChartObject], and must be unique in the overlay.
type HelmObject struct{ ID, YAML string }

// HelmChart is an entry of helmCharts, for Options.Helm.
type HelmChart struct {
	// The entry has the namespace that it inherits. Its values are all in Values.
	types.HelmChart
	// Dir is the chart's folder, or "" if it has to be pulled.
	Dir        string
	ConfigHome string
	// Values are in rising order of precedence.
	Values []HelmValues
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

// renderCharts turns each of helmCharts, and each generator that is a chart, into a resource.
func (r *render) renderCharts(k *types.Kustomization, dir, namespace string, content []byte) error {
	if len(k.HelmChartInflationGenerator) > 0 {
		k.FixKustomization()
	}
	var entries []chartEntry
	for _, chart := range k.HelmCharts {
		chart.Namespace = cmp.Or(chart.Namespace, namespace)
		entries = append(entries, chartEntry{*cmp.Or(k.HelmGlobals, &types.HelmGlobals{}), chart, omitsCRDs.Match(content)})
	}
	k.HelmCharts = nil
	k.Generators = slices.DeleteFunc(k.Generators, func(generator string) bool {
		found := r.chartGenerators(dir, generator)
		entries = append(entries, found...)
		return len(found) > 0
	})
	if len(entries) > 0 && r.opts.Helm == nil {
		return fmt.Errorf("%s has Helm charts, and Options.Helm is not set", dir)
	}
	for i, entry := range entries {
		chart, err := r.describeChart(entry.HelmChart, &entry.HelmGlobals, dir)
		if err != nil {
			return fmt.Errorf("helmCharts in %s: %w", dir, err)
		}
		chart.OmitCRDs = !entry.IncludeCRDs && entry.omitsCRDs
		output, err := r.opts.Helm(r.ctx, chart)
		if err != nil {
			return err
		}
		if r.findingClones {
			r.files.chartFiles = append(r.files.chartFiles, output.Files...)
		}
		text, err := r.mark(output.Objects)
		if err != nil { // the parser's error is left out, since it may quote a Secret
			return fmt.Errorf("the chart %s gives YAML that kustomize cannot read\n  `helm template` shows its output", entry.Name)
		}
		name := fmt.Sprintf(".chart-%d-%s.yaml", i, filepath.Base(entry.Name))
		r.virtual[filepath.Join(dir, name)] = func() []byte { return []byte(text) }
		k.Resources = append(k.Resources, name)
	}
	return nil
}

// chartEntry has the fields of a HelmChartInflationGenerator.
type chartEntry struct {
	types.HelmGlobals
	types.HelmChart
	omitsCRDs bool
}

// chartGenerators reads an item of generators, which is a file or inline YAML. It returns nil unless every
// document in it is a chart.
func (r *render) chartGenerators(dir, generator string) (entries []chartEntry) {
	text := []byte(generator)
	if l := r.files.locate(absoluteIn(dir, generator)); l.err == nil && l.file != "" && r.checkAllowed(l.path()) == nil {
		text, _ = r.files.read(l.path()) // kustomize reports a file that cannot be read
	}
	nodes, _ := kio.FromBytes(text) // kustomize reports a file that cannot be parsed
	for _, node := range nodes {
		entry := chartEntry{omitsCRDs: omitsCRDs.Match(text)}
		encoded, err := node.MarshalJSON()
		if err != nil || node.GetKind() != "HelmChartInflationGenerator" || json.Unmarshal(encoded, &entry) != nil {
			return nil
		}
		entries = append(entries, entry)
	}
	return entries
}

// idAnnotation follows a chart's object through kustomize, and is removed afterwards.
const idAnnotation = "shipit-k8s.github.io/chart-object"

// mark returns the objects as YAML, each with its ID in an annotation. It also marks them as Helm's output, so that
// a kustomization's `namespace` leaves them alone.
func (r *render) mark(objects []HelmObject) (string, error) {
	var nodes []*yaml.RNode
	for _, object := range objects {
		node, err := yaml.Parse(object.YAML)
		if err != nil {
			return "", err
		}
		err = errors.Join(node.PipeE(yaml.SetAnnotation(konfig.HelmGeneratedAnnotation, "true")), node.PipeE(yaml.SetAnnotation(idAnnotation, object.ID)))
		if err != nil {
			return "", err
		}
		nodes, r.charted[object.ID] = append(nodes, node), node
	}
	return kio.StringAll(nodes)
}

// traceChartObjects notes what each of the charts' objects has become, and removes the marks.
func (r *render) traceChartObjects(objects []*unstructured.Unstructured) {
	r.fromCharts = map[string]*unstructured.Unstructured{}
	var unmarked []*unstructured.Unstructured
	for _, object := range objects {
		id, marked, _ := unstructured.NestedString(object.Object, "metadata", "annotations", idAnnotation)
		if !marked {
			unmarked = append(unmarked, object)
			continue
		}
		r.fromCharts[id] = object
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", idAnnotation)
		if len(object.GetAnnotations()) == 0 {
			object.SetAnnotations(nil)
		}
	}
	// A patch that replaces all annotations takes the mark with it. The name can only have grown since.
	for id, node := range r.charted {
		for _, object := range unmarked {
			earlier := r.fromCharts[id]
			closer := earlier == nil || slices.Contains(unmarked, earlier) && len(object.GetName()) < len(earlier.GetName())
			if closer && object.GetKind() == node.GetKind() && strings.Contains(object.GetName(), node.GetName()) {
				r.fromCharts[id] = object
			}
		}
	}
}

// ChartObject returns a copy of what kustomize has made of the HelmObject with this ID, or nil if it has dropped that.
func (o *Overlay) ChartObject(id string) *unstructured.Unstructured {
	return o.fromCharts[id].DeepCopy()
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
		chart.Dir = l.path()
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
		if err := cmp.Or(l.err, r.checkAllowed(l.path())); err != nil {
			return HelmValues{}, err
		}
		content, err := r.files.read(l.path())
		return HelmValues{Path: l.path(), Content: content}, err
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
	content, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, textfile.MaxSize))
	if err == nil {
		r.files.downloads[url] = content
	}
	return HelmValues{Path: url, Content: content}, err
}
