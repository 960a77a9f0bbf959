package render

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/render/chart"
	"github.com/shipit-k8s/shipit/internal/render/replay"
	"github.com/shipit-k8s/shipit/overlay"
)

// readOverlay renders an overlay with a sketch of each of its helmCharts. That is enough to learn the app's
// namespace, where the charts' generated values are stored. likely is that namespace, if it can be told already.
func (l *loader) readOverlay(ctx context.Context, path, likely string) (*part, error) {
	name, err := filepath.Rel(l.config.Dir, path)
	if err != nil {
		name = path
	}
	p := &part{source: source{name: "the overlay " + name}}
	entries := map[string]int{} // the index of each entry's release
	var sketches []replay.Output
	helm := func(outputs []replay.Output) overlay.HelmFunc {
		return func(ctx context.Context, entry overlay.HelmChart) (overlay.HelmOutput, error) {
			key, _ := json.Marshal(entry) // it came from JSON
			i, known := entries[string(key)]
			if !known {
				r, err := l.openHelmChart(ctx, entry, likely)
				if err != nil {
					return overlay.HelmOutput{}, err
				}
				i = len(p.releases)
				p.releases, entries[string(key)] = append(p.releases, r), i
				sketches = append(sketches, r.Changed.Output)
			}
			if i < len(outputs) {
				return p.releases[i].forKustomize(i, outputs[i]), nil
			}
			return p.releases[i].forKustomize(i, sketches[i]), nil
		}
	}
	opts := overlay.Options{Images: imageNames(l.config), Top: l.Top, CacheDir: l.CacheDir, Helm: helm(nil)}
	if len(l.vars.values) > 0 {
		opts.Edit = l.vars.edit
	}
	p.Overlay, err = l.Secrets.LoadOverlay(ctx, path, opts)
	if err != nil {
		return nil, err
	}
	if file, _ := p.Kustomization(); file == "" {
		p.dirs = []string{folderOf(path)}
	}
	for _, r := range p.releases {
		p.dirs = append(p.dirs, slices.DeleteFunc(slices.Clone(r.Dirs), func(dir string) bool {
			return !slices.ContainsFunc(p.Files(), func(file string) bool { return realpath.Within(dir, file) }) // it is in a clone
		})...)
	}
	p.assemble = func(ctx context.Context, outputs []replay.Output) (*overlay.Overlay, error) {
		if slices.EqualFunc(outputs, sketches, func(a, b replay.Output) bool { return a.Text == b.Text }) {
			return p.Overlay, nil
		}
		return p.Again(ctx, helm(outputs))
	}
	return p, nil
}

func (p *part) outputs() (outputs []replay.Output) {
	for _, r := range p.releases {
		outputs = append(outputs, r.Changed.Output)
	}
	return outputs
}

// openHelmChart reads an entry of helmCharts. With no cluster, its first output is also its last.
func (l *loader) openHelmChart(ctx context.Context, entry overlay.HelmChart, likely string) (r *release, err error) {
	namespace := (&editor{vars: l.vars}).expand(entry.Namespace) // what is left unreplaced is refused in the objects
	request := chart.Request{
		Release: cmp.Or(entry.ReleaseName, entry.Name), Namespace: cmp.Or(namespace, l.DefaultNamespace),
		Source: chart.Source{Path: entry.Dir}, Offline: true, ConfigHome: entry.ConfigHome,
		Unnamed: entry.ReleaseName == "" && entry.NameTemplate == "", NameTemplate: entry.NameTemplate,
		KubeVersion: entry.KubeVersion, APIVersions: entry.ApiVersions,
		OmitCRDs: entry.OmitCRDs, SkipTests: entry.SkipTests, SkipHooks: entry.SkipHooks,
	}
	if entry.Dir == "" {
		request.Source = chart.Source{Remote: entry.Name, Repo: entry.Repo, Version: entry.Version, Devel: entry.Devel}
	}
	for _, file := range entry.Values {
		values, _ := l.vars.inValues(chart.ValuesFile(file))
		request.Values = append(request.Values, values)
	}
	names := request.ID() + "/" + entry.Name
	l.instances[names]++
	request.Instance = fmt.Sprint("/", entry.Name, "/", l.instances[names])
	r = &release{offersCRDs: !entry.IncludeCRDs}
	if r.Release, err = chart.Open(ctx, request, l.chartOptions()); err != nil {
		return nil, err
	}
	if l.Cluster == nil {
		return r, l.render(ctx, r, nil, nil)
	}
	if err := l.readEarlier(ctx, cmp.Or(likely, request.Namespace)); err != nil {
		return nil, err
	}
	r.Changed.Output, err = r.Sketch(ctx, l.earlier.States[r.ID()])
	return r, err
}

func objectID(release int, object replay.Object) string { return fmt.Sprint(release, " ", object.ID) }

func (r *release) forKustomize(index int, output replay.Output) overlay.HelmOutput {
	result := overlay.HelmOutput{Files: r.Files}
	for _, object := range output.Objects {
		if !r.offersCRDs || !chart.InCRDsFolder(object) {
			result.Objects = append(result.Objects, overlay.HelmObject{ID: objectID(index, object), YAML: object.YAML})
		}
	}
	return result
}

// renderHelmCharts replaces the sketches of an overlay's charts with what is to be deployed.
func (l *loader) renderHelmCharts(ctx context.Context, p *part) error {
	if l.Cluster == nil || len(p.releases) == 0 {
		return nil
	}
	if err := l.readEarlier(ctx, l.namespace); err != nil {
		return err
	}
	sketches := p.outputs()
	for i, r := range p.releases {
		if err := l.render(ctx, r, nil, l.locatorIn(ctx, p, sketches, i)); err != nil {
			return err
		}
	}
	return nil
}

// locatorIn finds a release's objects by passing them through kustomize, which may rename, patch or drop them.
// It does that once for each set of names.
func (l *loader) locatorIn(ctx context.Context, p *part, sketches []replay.Output, index int) locator {
	known := map[string]map[string]replay.Location{}
	return func(out replay.Output) (map[string]replay.Location, error) {
		names := namesIn(out)
		if locations, ok := known[names]; ok {
			return locations, nil
		}
		outputs := slices.Clone(sketches)
		if names != namesIn(sketches[index]) {
			outputs[index] = out
		}
		assembled, err := p.assemble(ctx, outputs)
		if err != nil {
			return nil, err
		}
		locations := map[string]replay.Location{}
		for _, object := range outputs[index].Objects {
			final := assembled.ChartObject(objectID(index, object))
			if final == nil { // a patch has deleted it
				continue
			}
			at := replay.Location{Ref: l.refOf(ctx, final, l.namespace), Overridden: map[string]bool{}}
			deployed := replay.FieldsOf(final)
			for field, text := range replay.FieldsOf(object.Object) {
				at.Overridden[field] = !strings.Contains(deployed[field], text) // a patch may add to a list
			}
			locations[object.ID] = at
		}
		known[names] = locations
		return locations, nil
	}
}

func namesIn(out replay.Output) string {
	var names []any
	for _, object := range out.Objects {
		names = append(names, object.ID, manifest.KeyOf(object.Object).ID())
	}
	return fmt.Sprintln(names...)
}
