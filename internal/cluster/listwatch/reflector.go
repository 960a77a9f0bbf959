package listwatch

import (
	"context"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// source is the reflector's view of the API server. It allows one watch for each list: the reflector would
// otherwise retry a broken watch in silence, and only a list tells whether the copy is up to date.
func (c *Cache[T]) source() cache.ListerWatcher {
	watched := false
	return cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			watched = false
			c.mu.Lock()
			loaded := c.loaded
			c.loaded = nil
			c.mu.Unlock()
			if loaded != nil {
				return loaded, nil
			}
			return c.list(ctx)
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			if !watched {
				watched = true
				if w, err := c.watch(ctx, opts.ResourceVersion); err == nil {
					return w, nil
				}
			}
			return nil, io.EOF // the reflector then lists again
		},
	}, listsFirst{})
}

// listsFirst keeps the reflector from asking for the first list as a stream, which would bypass Load and Err.
type listsFirst struct{}

func (listsFirst) IsWatchListSemanticsUnSupported() bool { return true }

// reportingStore passes on each change that the reflector makes.
type reportingStore[T metav1.Object] struct {
	cache.Store
	changed func(Change[T])
}

func (s reportingStore[T]) Add(object any) error { return s.Update(object) }

func (s reportingStore[T]) Update(object any) error {
	defer s.changed(Change[T]{Object: object.(T)})
	return s.Store.Update(object)
}

func (s reportingStore[T]) Delete(object any) error {
	defer s.changed(Change[T]{Object: object.(T), Removed: true})
	return s.Store.Delete(object)
}

func (s reportingStore[T]) Replace(objects []any, version string) error {
	before, versions := s.List(), map[string]string{}
	if err := s.Store.Replace(objects, version); err != nil {
		return err
	}
	for _, object := range before {
		old := object.(T)
		versions[string(old.GetUID())] = old.GetResourceVersion()
		if _, exists, _ := s.Get(object); !exists {
			s.changed(Change[T]{Object: old, Removed: true})
		}
	}
	for _, object := range objects {
		if now := object.(T); versions[string(now.GetUID())] != now.GetResourceVersion() {
			s.changed(Change[T]{Object: now})
		}
	}
	return nil
}
