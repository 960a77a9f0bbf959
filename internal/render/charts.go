package render

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/render/chart"
	"github.com/shipit-k8s/shipit/internal/render/replay"
	"github.com/shipit-k8s/shipit/overlay"
)

// parallelCharts bounds the memory that rendering takes.
const parallelCharts = 4

// renderCharts renders `charts` for the cluster as it will be with this deploy's CRDs. Otherwise the next deploy
// would find more APIs, and give other objects.
func (l *loader) renderCharts(ctx context.Context, overlays []*part) ([]*part, error) {
	if err := l.readEarlier(ctx, l.namespace); err != nil {
		return nil, err
	}
	var defined []string
	for _, p := range overlays {
		objects, err := p.Objects(ctx, nil)
		if err != nil {
			return nil, err
		}
		defined = append(defined, chart.APIsDefinedBy(objects)...)
	}
	parts, err := l.renderEach(ctx, defined)
	var more []string
	for _, p := range slices.DeleteFunc(slices.Clone(parts), func(p *part) bool { return p == nil }) {
		for _, object := range p.releases[0].Changed.Objects {
			more = append(more, chart.APIsDefinedBy([]*manifest.Object{object.Object})...)
		}
	}
	if len(more) == 0 || l.Cluster == nil {
		return parts, err
	}
	// This comes before the error, since a chart may have failed for want of another's CRD.
	if served, _ := l.Cluster.APIs(ctx); len(served.With(defined).With(more).Names) > len(served.With(defined).Names) {
		return l.renderEach(ctx, append(defined, more...))
	}
	return parts, err
}

// renderEach returns the first error in the order of the names, and nil for each chart that did not render.
func (l *loader) renderEach(ctx context.Context, defined []string) ([]*part, error) {
	names := slices.Sorted(maps.Keys(l.config.Charts))
	parts, errs := make([]*part, len(names)), make([]error, len(names))
	var group errgroup.Group
	group.SetLimit(parallelCharts)
	for i, name := range names {
		group.Go(func() error {
			parts[i], errs[i] = l.renderChart(ctx, name, defined)
			return nil
		})
	}
	return parts, cmp.Or(group.Wait(), cmp.Or(errs...))
}

func (l *loader) renderChart(ctx context.Context, name string, defined []string) (*part, error) {
	spec := l.config.Charts[name]
	values, err := readValues(spec, imageNames(l.config))
	if err != nil {
		return nil, &chart.Error{Release: name, Err: err}
	}
	r := &release{offersCRDs: true}
	r.Release, err = chart.Open(ctx, chart.Request{
		Release: name, Namespace: cmp.Or(spec.Namespace, l.namespace),
		Values: l.vars.forChart(values), Set: spec.Set, Tags: values.tags,
		Source: chart.Source{Path: spec.Path, Remote: spec.Remote, Repo: spec.Repo, Version: spec.Version, PlainHTTP: spec.PlainHTTP},
	}, l.chartOptions())
	if err != nil {
		return nil, err
	}
	err = l.render(ctx, r, defined, func(out replay.Output) (map[string]replay.Location, error) {
		refs := make([]manifest.Ref, len(out.Objects))
		err := kube.Each(ctx, out.Objects, func(ctx context.Context, i int, object replay.Object) error {
			refs[i] = l.refOf(ctx, object.Object, r.Namespace)
			return nil
		})
		locations := map[string]replay.Location{}
		for i, object := range out.Objects {
			locations[object.ID] = replay.Location{Ref: refs[i]}
		}
		return locations, err
	})
	if err != nil {
		return nil, err
	}
	return &part{
		source:   source{name: "the chart " + name, files: slices.Concat(r.Files, spec.Values), dirs: r.Dirs, values: &values},
		releases: []*release{r},
		assemble: func(_ context.Context, outputs []replay.Output) (*overlay.Overlay, error) {
			return overlay.FromObjects(l.inNamespace(outputs[0], r.Namespace)), nil
		},
	}, nil
}

// inNamespace puts the objects that name no namespace into the release's, as Helm does. It leaves out crds/.
func (l *loader) inNamespace(output replay.Output, namespace string) (objects []*manifest.Object) {
	for _, rendered := range slices.DeleteFunc(slices.Clone(output.Objects), chart.InCRDsFolder) {
		object := rendered.DeepCopy()
		if object.GetNamespace() == "" && namespace != l.namespace && !manifest.KeyOf(object).Shared() {
			object.SetNamespace(namespace)
		}
		objects = append(objects, object)
	}
	return objects
}
