package project

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/project/chart"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/overlay"
)

// Target is where the manifests are to go. Only charts depend on it.
type Target struct {
	// Cluster is nil for a render that asks no cluster.
	Cluster *kube.Cluster
	// Namespace is the one of -n, and DefaultNamespace that of the context.
	Namespace, DefaultNamespace string
	// Secrets decrypts the encrypted files.
	Secrets secrets.Reader
	// SkipCharts leaves out `charts`, for a caller that only wants to know of the overlays.
	SkipCharts bool
}

// LoadManifests renders the overlays and charts.
func (p *Project) LoadManifests(ctx context.Context, target Target) (Manifests, error) {
	return p.loadManifests(ctx, p.Config, target)
}

// StatedNamespace is the namespace of the first overlay, if that is known without rendering it.
func StatedNamespace(c *config.Config) string {
	if len(c.Overlays) == 0 {
		return ""
	}
	return overlay.StatedNamespace(c.Overlays[0])
}

func (p *Project) loadManifests(ctx context.Context, c *config.Config, target Target) (Manifests, error) {
	target.DefaultNamespace = cmp.Or(target.DefaultNamespace, "default")
	stated := cmp.Or(target.Namespace, c.Namespace)
	l := &loader{project: p, config: c, target: target, sources: &sources{namespace: stated}}
	if err := l.loadOverlays(ctx); err != nil {
		return nil, err
	}
	// The last renders are in the app's namespace, which the objects of helmCharts may be what decides.
	namespace := cmp.Or(stated, l.sources.Namespace(), target.DefaultNamespace)
	if l.sources.renderer != nil && target.Cluster != nil && l.sources.namespace != namespace {
		l = &loader{project: p, config: c, target: target, sources: &sources{namespace: namespace}}
		if err := l.loadOverlays(ctx); err != nil {
			return nil, err
		}
	}
	l.settle(namespace)
	if !target.SkipCharts {
		if err := l.loadCharts(ctx); err != nil {
			return nil, err
		}
	}
	if err := cmp.Or(l.sources.checkDistinct(ctx), l.chooseOffers(ctx)); err != nil {
		return nil, err
	}
	return l.sources, nil
}

// loader builds the sources of one environment.
type loader struct {
	project *Project
	config  *config.Config
	target  Target
	sources *sources
	offers  []offer
	// instances counts the charts of helmCharts that have the same names.
	instances map[string]int
}

// offer is an object that a chart needs, and that others may have made: a CRD from crds/, or its namespace.
type offer struct {
	object          *manifest.Object
	installedByHelm bool
}

// settle sets the app's namespace.
func (l *loader) settle(namespace string) {
	owner := manifest.Owner{App: l.config.Name, Environment: l.config.Environment, Namespace: namespace}
	l.sources.namespace, l.sources.store = namespace, chart.Store{Cluster: l.target.Cluster, Owner: owner}
}

// renderer is made for the first chart. likely is the app's namespace, if that is not yet known.
func (l *loader) renderer(ctx context.Context, likely string) *chart.Renderer {
	s := l.sources
	if s.renderer == nil {
		if s.namespace == "" {
			s.namespace = cmp.Or(StatedNamespace(l.config), s.Namespace(), likely)
		}
		l.settle(s.namespace)
		store := s.store
		s.earlier = sync.OnceValues(func() (chart.Renders, error) { return store.Renders(ctx) })
		s.renderer = chart.NewRenderer(ctx, chart.Options{CacheDir: l.project.cacheDir, Skip: l.project.Owns, Cluster: l.target.Cluster, Earlier: s.earlier, Secrets: l.target.Secrets})
	}
	return s.renderer
}

func (l *loader) loadOverlays(ctx context.Context) error {
	l.instances = map[string]int{}
	for _, path := range l.config.Overlays {
		charts := &helmCharts{loader: l, outputs: map[string]chart.Output{}}
		loaded, err := l.target.Secrets.LoadOverlay(ctx, path, overlay.Options{
			Images: imageNames(l.config), Top: cmp.Or(l.project.Repo.Root(), l.config.Dir), CacheDir: l.project.cacheDir, Helm: charts.first,
		})
		if err != nil {
			return err
		}
		source := overlaySource{rendered: rendered{Overlay: loaded, name: "the overlay " + l.project.Relative(path)}, dir: folderOf(path)}
		differs := loaded.HasHelmGenerator()
		for _, key := range slices.Sorted(maps.Keys(charts.outputs)) {
			out := charts.outputs[key]
			differs = differs || out.Second != ""
			source.chartDirs = append(source.chartDirs, slices.DeleteFunc(slices.Clone(out.Dirs), func(dir string) bool { return !holdsAny(dir, loaded.Files()) })...)
		}
		source.secretValues = charts.secretValues
		if differs && l.target.Cluster != nil {
			if source.second, err = loaded.Again(ctx, charts.second); err != nil {
				return err
			}
		}
		l.sources.all = append(l.sources.all, source)
	}
	return nil
}

// chooseOffers leaves an object to a source that defines it. As Helm does, it also leaves alone one that
// somebody else has installed. Unlike Helm, it updates the app's own.
func (l *loader) chooseOffers(ctx context.Context) error {
	if len(l.offers) == 0 {
		return nil
	}
	s := l.sources
	taken := map[manifest.Key]bool{}
	for _, source := range s.all {
		objects, _, err := source.renders(ctx, nil)
		if err != nil {
			return err
		}
		for _, object := range objects {
			taken[s.keyOf(object)] = true
		}
	}
	foreign := make([]bool, len(l.offers))
	err := kube.Each(ctx, l.offers, func(ctx context.Context, i int, o offer) error {
		if l.target.Cluster == nil {
			return nil
		}
		live, err := s.readLive(ctx, o.object)
		foreign[i] = apierrors.IsForbidden(err)
		if foreign[i] || live == nil && err == nil {
			return nil
		} else if err != nil {
			return err
		}
		foreign[i] = !s.store.Owner.Owns(live) && !slices.ContainsFunc(live.GetManagedFields(), func(m metav1.ManagedFieldsEntry) bool {
			return m.Manager == manifest.FieldManager+"-"+s.store.Owner.ID() || o.installedByHelm && m.Manager == "helm"
		})
		return nil
	})
	for i, o := range l.offers {
		if key := s.keyOf(o.object); !taken[key] && !foreign[i] {
			s.shared, taken[key] = append(s.shared, o.object), true
		}
	}
	return err
}
