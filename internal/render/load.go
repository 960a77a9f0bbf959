package render

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/render/chart"
	"github.com/shipit-k8s/shipit/internal/render/replay"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/overlay"
)

// Options are what a render depends on besides deploy.yaml.
type Options struct {
	// Top is the folder in which any kustomization may read any file.
	Top      string
	CacheDir string
	// Secrets decrypts the encrypted files.
	Secrets secrets.Reader
	// Shell runs the commands of `vars`. It may be nil with SkipCharts.
	Shell secrets.Shell
	// Skip picks the files that shipit itself writes to, such as its log. It may be nil.
	Skip func(path string) bool

	// Namespace is the one of -n, and DefaultNamespace that of the context.
	Namespace, DefaultNamespace string
	// SkipCharts leaves out `charts`, for a caller that only wants to know of the overlays.
	SkipCharts bool
	// Quick gives charts stand-ins for keys and password hashes, which are slow to make. It is ignored with a Cluster.
	Quick bool

	// With no Cluster, each chart is rendered as for an install, with new generated values.
	Cluster chart.Cluster
	// OpenAPI decodes the cluster's OpenAPI v3 document that has a kind, if it has one. It may be nil.
	OpenAPI func(ctx context.Context, kind schema.GroupVersionKind, into any) error
	// Earlier is asked only if there are charts and a Cluster. It is given the app's namespace.
	Earlier func(ctx context.Context, namespace string) (Earlier, error)
	// Pending returns a Secret of `secrets:` as this deploy will write it, or nil. It may be nil itself.
	Pending func(ctx context.Context, namespace, name string) (*manifest.Object, error)
}

// Earlier is what earlier deploys have left of an app's charts.
type Earlier struct {
	States map[string]chart.State
	Memory replay.Memory
	// Damaged names the Secret that should hold the Memory, if it cannot be read.
	Damaged *manifest.Key
	// Deployed are the objects of the last healthy release.
	Deployed map[manifest.Key]bool
}

// StatedNamespace is the namespace of the first overlay, if that is known without rendering it.
func StatedNamespace(c *config.Config) string {
	if len(c.Overlays) == 0 {
		return ""
	}
	if stated := overlay.StatedNamespace(c.Overlays[0]); !variable.MatchString(stated) {
		return stated
	}
	return ""
}

// loader is one call of Load.
type loader struct {
	Options
	config *config.Config
	now    time.Time
	vars   *variables
	// namespace is the app's, for objects that name none. It is "" until the overlays have been read.
	namespace string
	earlier   Earlier
	// earlierIn is the namespace from which that was read.
	earlierIn string
	// instances counts the entries of helmCharts that have the same names.
	instances map[string]int
}

// part is an overlay or an entry of `charts`, with the releases that it has.
type part struct {
	source
	releases []*release
	// assemble returns the part's objects, given an output for each of its releases.
	assemble func(ctx context.Context, outputs []replay.Output) (*overlay.Overlay, error)
}

// release is one chart, and what it has rendered.
type release struct {
	*chart.Release
	chart.Rendered
	// offersCRDs says that those of crds/ are applied only if nobody else has made them.
	offersCRDs bool
}

// Load renders an environment's overlays and charts.
func Load(ctx context.Context, c *config.Config, opts Options) (*Manifests, error) {
	opts.DefaultNamespace = cmp.Or(opts.DefaultNamespace, "default")
	l := &loader{Options: opts, config: c, now: time.Now(), instances: map[string]int{}}
	values, varsErr := opts.Secrets.Vars(ctx, c, opts.Shell)
	if varsErr != nil && !opts.SkipCharts {
		return nil, varsErr
	}
	l.vars = newVariables(c.Vars, values)
	var parts []*part
	namespace := cmp.Or(opts.Namespace, c.Namespace)
	for _, path := range c.Overlays {
		p, err := l.readOverlay(ctx, path, cmp.Or(namespace, StatedNamespace(c)))
		if err != nil {
			return nil, err
		}
		// The namespace can often be told without the values, so that `logs` needs no key.
		if varsErr != nil && variable.MatchString(p.Namespace()) {
			return nil, varsErr
		}
		if name := l.vars.computedNamespaces[p.Namespace()]; name != "" && namespace == "" {
			return nil, &config.Error{File: c.File, Line: c.Vars[name].Line, Msg: fmt.Sprintf(
				"vars: the app's namespace depends on the command of %s, which `down` and `logs` do not run\n"+
					"  take %[1]s from the environment, as in %[1]s: ${%[1]s}", name)}
		}
		parts, namespace = append(parts, p), cmp.Or(namespace, p.Namespace())
	}
	l.namespace = cmp.Or(namespace, opts.DefaultNamespace)
	for _, p := range parts {
		if err := l.renderHelmCharts(ctx, p); err != nil {
			return nil, err
		}
	}
	if !opts.SkipCharts && len(c.Charts) > 0 {
		charts, err := l.renderCharts(ctx, parts)
		if err != nil {
			return nil, err
		}
		parts = append(parts, charts...)
	}
	m, err := l.manifests(ctx, parts, func(r *release) chart.Version { return r.Changed })
	if err == nil && l.differsFromRepeat(parts) {
		m.Repeat, err = l.manifests(ctx, parts, func(r *release) chart.Version { return r.Repeat })
	}
	return m, err
}

func (l *loader) differsFromRepeat(parts []*part) bool {
	return slices.ContainsFunc(parts, func(p *part) bool {
		return slices.ContainsFunc(p.releases, func(r *release) bool { return r.Changed.Text != r.Repeat.Text })
	})
}

// readEarlier makes l.earlier that of the app in a namespace.
func (l *loader) readEarlier(ctx context.Context, namespace string) (err error) {
	if l.Cluster != nil && l.earlierIn != namespace {
		l.earlier, err = l.Earlier(ctx, namespace)
		l.earlierIn = namespace
	}
	return err
}

// manifests puts the parts together, with one version of each release.
func (l *loader) manifests(ctx context.Context, parts []*part, pick func(*release) chart.Version) (*Manifests, error) {
	m := &Manifests{built: imageNames(l.config), releases: manifest.HelmReleases{}, Charts: Charts{
		Changed: Record{l.earlier.Memory, map[string]chart.State{}}, Unchanged: Record{l.earlier.Memory, map[string]chart.State{}},
		Upgrades: map[string]bool{}, Notes: map[string]string{},
	}}
	m.vars, m.varsFile, m.exclude = l.vars, l.config.VarsFile, l.config.Exclude
	var offers []offer
	for _, p := range parts {
		var outputs []replay.Output
		for _, r := range p.releases {
			version := pick(r)
			outputs, offers = append(outputs, version.Output), append(offers, l.offersOf(r, version.Output)...)
			if err := l.describe(m, r, version); err != nil {
				return nil, err
			}
		}
		source := p.source
		var err error
		if source.Overlay, err = p.assemble(ctx, outputs); err != nil {
			return nil, err
		}
		if source.deployed, err = m.withoutExcluded(ctx, source.Overlay); err != nil {
			return nil, err
		}
		m.sources = append(m.sources, source)
	}
	if err := l.chooseTypes(ctx, m, offers); err != nil {
		return nil, err
	}
	offers = slices.DeleteFunc(offers, func(o offer) bool { return m.noteExcluded(o.object) })
	slices.Sort(m.Warnings)
	m.Warnings = slices.Compact(m.Warnings)
	if len(m.sources) < 2 && len(offers) == 0 {
		return m, nil
	}
	defined, err := l.checkDistinct(ctx, m.sources)
	if err == nil {
		m.shared, err = l.chooseOffers(ctx, offers, defined)
	}
	return m, err
}

// describe adds what a deploy needs to know of one release.
func (l *loader) describe(m *Manifests, r *release, version chart.Version) error {
	name, charts := r.Release.Release, &m.Charts
	m.rendered = append(m.rendered, r.Rendered)
	charts.Blocked = cmp.Or(charts.Blocked, r.Blocked)
	charts.Changed.add(r.ID(), r.Changed)
	charts.Unchanged.add(r.ID(), r.Repeat)
	charts.Upgrades[name] = charts.Upgrades[name] || r.Upgrade
	if !r.Upgrade && version.Notes != "" {
		charts.Notes[name] = version.Notes
	}
	for _, key := range version.State.Objects {
		m.releases.Add(key, name)
	}
	for _, events := range chart.SkippedHooks(version.Output) {
		m.Warnings = append(m.Warnings, fmt.Sprintf("the chart %s has an object with the unknown hook %q, which helm skips\n"+
			"  in %s, use pre- or post-install, -upgrade or -delete", name, events, manifest.HelmHookAnnotation))
	}
	if r.HelmRevision > 0 {
		m.Warnings = append(m.Warnings, fmt.Sprintf(
			"Helm still has a release %[1]s, whose objects shipit takes over: `helm uninstall %[1]s` would now delete the app\n"+
				"  to make Helm forget it, and delete nothing else: kubectl -n %[2]s delete secret -l owner=helm,name=%[1]s", name, r.Namespace))
	}
	damaged := l.earlier.Damaged
	if damaged == nil {
		return nil
	}
	for _, place := range r.New {
		if !slices.Contains(l.config.Regenerate, place.Object.String()) {
			return fmt.Errorf("%s is damaged, and %s is not live, so it would get a new value that may not open the app's volumes\n"+
				"  restore that Secret from a backup, or give the earlier value in the chart's values. "+
				"To allow a new one, set in deploy.yaml: regenerate: [%s]", damaged, place, place.Object)
		}
	}
	m.Warnings = append(m.Warnings, fmt.Sprintf("%s is damaged: a deploy writes it anew from the live values", damaged))
	return nil
}

// refOf names an object as it will be in the cluster.
func (l *loader) refOf(ctx context.Context, object *manifest.Object, namespace string) manifest.Ref {
	ref := manifest.RefOf(object)
	ref.Name, ref.Namespace = manifest.HelmHookName(object), cmp.Or(ref.Namespace, namespace)
	if ref.Shared() || l.Cluster != nil && !ref.Is(manifest.Secret, manifest.ConfigMap) && l.Cluster.ClusterScoped(ctx, ref.GroupVersionKind()) {
		ref.Namespace = ""
	}
	return ref
}

// checkDistinct refuses an object that two sources define, and returns the keys of all. Overlays may repeat a
// Namespace exactly.
func (l *loader) checkDistinct(ctx context.Context, sources []source) (map[manifest.Key]bool, error) {
	type definition struct {
		source *source
		object *manifest.Object
	}
	byName, keys := map[manifest.Key][]definition{}, map[manifest.Key]bool{}
	for i := range sources {
		s := &sources[i]
		objects, err := s.deployed.Objects(ctx, nil)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			key := manifest.KeyOf(object)
			key.Namespace = ""
			for _, d := range byName[key] {
				switch {
				case d.source == s || key.Name == "":
				case d.source.values == nil && s.values == nil && isNamespace(object):
					if !reflect.DeepEqual(d.object, object) {
						return nil, fmt.Errorf("%s is defined by both %s and %s, in different ways\n  make the two the same, or remove one",
							key, d.source.name, s.name)
					}
				case l.refOf(ctx, d.object, l.namespace).Key == l.refOf(ctx, object, l.namespace).Key:
					return nil, fmt.Errorf("%s is defined by both %s and %s\n  remove it from one of them, or give it another name",
						key, d.source.name, s.name)
				}
			}
			byName[key], keys[key] = append(byName[key], definition{s, object}), true
		}
	}
	return keys, nil
}

// offer is an object that a chart needs, and that others may have made: a CRD from crds/, or its namespace.
type offer struct {
	object          *manifest.Object
	installedByHelm bool
}

func (l *loader) offersOf(r *release, output replay.Output) (offers []offer) {
	for _, object := range output.Objects {
		if r.offersCRDs && chart.InCRDsFolder(object) {
			offers = append(offers, offer{object.Object, r.HelmRevision > 0})
		}
	}
	if !r.Offline && r.Namespace != l.namespace {
		namespace := map[string]any{"apiVersion": "v1", "kind": manifest.Namespace.Kind, "metadata": map[string]any{"name": r.Namespace}}
		offers = append(offers, offer{object: &manifest.Object{Object: namespace}})
	}
	return offers
}

// chooseOffers leaves an object to a source that defines it. As Helm does, it also leaves alone one that
// somebody else has installed. Unlike Helm, it updates the app's own.
func (l *loader) chooseOffers(ctx context.Context, offers []offer, defined map[manifest.Key]bool) (chosen []*manifest.Object, err error) {
	owner := manifest.Owner{App: l.config.Name, Environment: l.config.Environment, Namespace: l.namespace}
	foreign := make([]bool, len(offers))
	err = kube.Each(ctx, offers, func(ctx context.Context, i int, o offer) error {
		if l.Cluster == nil {
			return nil
		}
		live, err := l.Cluster.Get(ctx, l.refOf(ctx, o.object, l.namespace))
		if apierrors.IsForbidden(err) {
			foreign[i] = true
			return nil
		}
		foreign[i] = live != nil && !owner.Owns(live) && !slices.ContainsFunc(live.GetManagedFields(), func(m metav1.ManagedFieldsEntry) bool {
			return m.Manager == manifest.FieldManager+"-"+owner.ID() || o.installedByHelm && m.Manager == "helm"
		})
		return err
	})
	taken := maps.Clone(defined)
	for i, o := range offers {
		key := manifest.KeyOf(o.object)
		key.Namespace = ""
		if !taken[key] && !foreign[i] {
			chosen, taken[key] = append(chosen, o.object), true
		}
	}
	return chosen, err
}

// render gives a release its outputs.
func (l *loader) render(ctx context.Context, r *release, defined []string, locate locator) (err error) {
	if l.Cluster == nil {
		r.Changed.Output, err = r.Preview(ctx, l.Quick)
		r.Repeat = r.Changed
		return err
	}
	r.Rendered, err = r.Render(ctx, chart.Deployment{
		Cluster: l.Cluster, Defined: defined, Pending: l.pendingSecret, Locate: locate,
		Earlier: l.earlier.States[r.ID()], Memory: l.earlier.Memory, Deployed: l.earlier.Deployed,
		Regenerate: l.config.Regenerate, Now: l.now,
	})
	return err
}

type locator = func(replay.Output) (map[string]replay.Location, error)

func (l *loader) pendingSecret(ctx context.Context, key manifest.Key) (*manifest.Object, error) {
	if _, declared := l.config.Secrets[key.Name]; !declared || key.Namespace != l.namespace || l.Pending == nil {
		return nil, nil
	}
	return l.Pending(ctx, key.Namespace, key.Name)
}

func (l *loader) chartOptions() chart.Options {
	return chart.Options{CacheDir: l.CacheDir, Secrets: l.Secrets, Skip: l.Skip}
}
