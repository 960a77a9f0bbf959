package project

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/project/chart"
)

// sources is the Manifests of one environment.
type sources struct {
	all []source
	// shared are the CRDs and namespaces that charts need, that no source defines, and that are this app's to apply.
	shared    []*manifest.Object
	namespace string // for objects that name none

	// store has no Cluster when there is none, and renderer is nil when there are no charts.
	store    chart.Store
	renderer *chart.Renderer
	earlier  func() (chart.Renders, error)

	mu       sync.Mutex
	warnings []string
	releases manifest.HelmReleases
	// generated is what the store is to hold, or nil if it does already.
	generated []*manifest.Object
}

func (s *sources) Objects(ctx context.Context, refs map[string]string) (all []*manifest.Object, err error) {
	for _, object := range s.shared {
		all = append(all, object.DeepCopy())
	}
	keeper := keeper{sources: s}
	for _, source := range s.all {
		objects, second, err := source.renders(ctx, refs)
		if err == nil && second != nil {
			_, mayLookUp := source.(chartSource)
			objects, err = keeper.keep(ctx, objects, second, mayLookUp)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, slices.DeleteFunc(objects, func(object *manifest.Object) bool {
			return isNamespace(object) && slices.ContainsFunc(all, func(earlier *manifest.Object) bool { return reflect.DeepEqual(earlier, object) })
		})...)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.generated = keeper.toStore()
	return all, nil
}

// keyOf gives an object the namespace that it will have, if its kind has one.
func (s *sources) keyOf(object *manifest.Object) manifest.Key {
	key := manifest.KeyOf(object)
	key.Namespace = cmp.Or(key.Namespace, s.namespace)
	if key.Shared() {
		key.Namespace = ""
	}
	return key
}

func isNamespace(object *manifest.Object) bool { return manifest.KeyOf(object).Is(manifest.Namespace) }

// checkDistinct refuses an object that two sources define. Overlays may repeat a Namespace exactly.
func (s *sources) checkDistinct(ctx context.Context) error {
	if len(s.all) < 2 {
		return nil
	}
	type definition struct {
		source    int
		namespace string
		object    *manifest.Object
	}
	defined := map[manifest.Key][]definition{}
	for i, source := range s.all {
		objects, _, err := source.renders(ctx, nil)
		if err != nil {
			return err
		}
		for _, object := range objects {
			key := s.keyOf(object)
			namespace := key.Namespace
			key.Namespace = ""
			for _, d := range defined[key] {
				_, firstIsOverlay := s.all[d.source].(overlaySource)
				if _, isOverlay := source.(overlaySource); d.source != i && firstIsOverlay && isOverlay && isNamespace(object) {
					if reflect.DeepEqual(d.object, object) {
						continue
					}
					return fmt.Errorf("%s is defined by both %s and %s, in different ways\n  make the two the same, or remove one", key, s.all[d.source], source)
				}
				if d.source != i && key.Name != "" && (d.namespace == namespace || s.isClusterScoped(ctx, object)) {
					return fmt.Errorf("%s is defined by both %s and %s\n  remove it from one of them, or give it another name", key, s.all[d.source], source)
				}
			}
			defined[key] = append(defined[key], definition{i, namespace, object})
		}
	}
	return nil
}

func (s *sources) isClusterScoped(ctx context.Context, object *manifest.Object) bool {
	if s.store.Cluster == nil {
		return false
	}
	kind, err := s.store.Cluster.Kind(ctx, object.GroupVersionKind())
	return err == nil && !kind.Namespaced
}

func (s *sources) collect(of func(source) []string) (all []string) {
	for _, source := range s.all {
		all = append(all, of(source)...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (s *sources) Images() []string      { return s.collect(source.Images) }
func (s *sources) Files() []string       { return s.collect(source.Files) }
func (s *sources) SecretFiles() []string { return s.collect(source.SecretFiles) }
func (s *sources) ScannedDirs() []string { return s.collect(source.ScannedDirs) }

func (s *sources) Uses(image string) bool {
	return slices.ContainsFunc(s.all, func(source source) bool { return source.Uses(image) })
}

func (s *sources) Namespace() (namespace string) {
	for _, source := range s.all {
		namespace = cmp.Or(namespace, source.Namespace())
	}
	return namespace
}

func (s *sources) warn(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.warnings, text) {
		s.warnings = append(s.warnings, text)
	}
}

func (s *sources) Warnings() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(slices.Values(s.warnings))
}

func (s *sources) CheckWrite(images []string, renamed bool) error {
	if len(s.WithoutTags()) == 0 {
		return errors.New("--write has no kustomization to edit, and no values file that gives a built image as repository and tag")
	}
	for _, source := range s.all {
		c, isChart := source.(chartSource)
		if !isChart {
			continue
		}
		for _, image := range images {
			if !c.Uses(image) {
				continue
			}
			if err := c.checkTag(image, renamed); err != nil {
				return fmt.Errorf("--write cannot store the tag of %s for %s: %w", image, c, err)
			}
		}
	}
	return nil
}

// Write goes on after a source that it cannot write to.
func (s *sources) Write(refs map[string]string) error {
	var errs []error
	for _, source := range s.all {
		if slices.ContainsFunc(slices.Collect(maps.Keys(refs)), source.Uses) {
			errs = append(errs, source.Write(refs))
		}
	}
	return errors.Join(errs...)
}

func (s *sources) WithoutTags() map[string][]byte {
	files := map[string][]byte{}
	for _, source := range s.all {
		maps.Copy(files, source.WithoutTags())
	}
	return files
}

func (s *sources) OnlyTagsDiffer(path string, other []byte) bool {
	return slices.ContainsFunc(s.all, func(source source) bool { return source.OnlyTagsDiffer(path, other) })
}

func (s *sources) SaveGenerated(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.generated == nil {
		return nil
	}
	if err := s.store.SaveGenerated(ctx, s.generated); err != nil {
		return fmt.Errorf("storing the values that the charts have generated: %w", err)
	}
	return nil
}

func (s *sources) SaveRenders(ctx context.Context) error {
	if s.renderer == nil || s.store.Cluster == nil {
		return nil
	}
	earlier, err := s.earlier()
	if renders := s.renderer.Renders(ctx); err == nil && !maps.EqualFunc(earlier, renders, chart.Render.Equal) {
		err = s.store.SaveRenders(ctx, renders)
	}
	return err
}
