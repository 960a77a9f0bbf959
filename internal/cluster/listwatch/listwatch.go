// Package listwatch keeps a typed copy of some of a cluster's objects up to date, with the reflector that drives
// client-go's informers. A whole informer would not do: its first list may be stale, it hides a lost connection,
// and its pause before a retry grows to a minute.
package listwatch

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

var backoff = wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Steps: 6, Cap: 2 * time.Second}

// Client is the part of a typed or dynamic client that a Cache uses. L is its list type.
type Client[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Cache is a copy of the objects of one kind. It is safe for concurrent use. The objects that it
// hands out are shared and must not be changed.
type Cache[T metav1.Object] struct {
	list  func(context.Context) (runtime.Object, error)
	watch func(ctx context.Context, version string) (watch.Interface, error)
	store cache.Store

	mu     sync.Mutex
	loaded runtime.Object // the list of the last Load, from which Follow starts
	err    error
}

// Change is one object that was added, modified or removed. A removed object is in the last state
// that was seen, which is its final one unless the watch was down at the time.
type Change[T metav1.Object] struct {
	Object  T
	Removed bool
}

// New returns an empty Cache of what opts selects, as in New[*corev1.Pod](pods, opts).
func New[T metav1.Object, L runtime.Object](client Client[L], opts metav1.ListOptions) *Cache[T] {
	c := &Cache[T]{store: cache.NewStore(func(object any) (string, error) { return string(object.(T).GetUID()), nil })}
	c.list = func(ctx context.Context) (runtime.Object, error) {
		list, err := client.List(ctx, opts)
		c.mu.Lock()
		defer c.mu.Unlock()
		if err == nil || ctx.Err() == nil {
			c.err = err
		}
		return list, err
	}
	c.watch = func(ctx context.Context, version string) (watch.Interface, error) {
		from := opts
		from.ResourceVersion, from.AllowWatchBookmarks = version, true
		return client.Watch(ctx, from)
	}
	return c
}

// Items returns the objects in order of name. A nil Cache has none.
func (c *Cache[T]) Items() (items []T) {
	if c == nil {
		return nil
	}
	for _, item := range c.store.List() {
		items = append(items, item.(T))
	}
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(a.GetName(), b.GetName()) })
	return items
}

// Err says why the last list failed, and so why the copy may be out of date. It is nil otherwise.
func (c *Cache[T]) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Load fills the Cache with one request.
func (c *Cache[T]) Load(ctx context.Context) error {
	list, err := c.list(ctx)
	if err != nil {
		return err
	}
	var items []any
	err = meta.EachListItem(list, func(item runtime.Object) error {
		items = append(items, item)
		return nil
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loaded = list
	return errors.Join(err, c.store.Replace(items, ""))
}

// Sync is Load, tried again for as long as the API server is unavailable. A refusal is returned at once.
// When ctx ends first, Err has the reason.
func (c *Cache[T]) Sync(ctx context.Context) error {
	refusalsLeft := 0
	return backoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		err := c.Load(ctx)
		switch {
		case err == nil:
			return true, nil
		case !refused(err):
			refusalsLeft = 2 // an API server that has just started refuses every request until it has read its roles
		case refusalsLeft == 0:
			return false, err
		default:
			refusalsLeft--
		}
		return false, nil
	})
}

// refused is true of an error that a retry will not change, unlike that of an absent or overloaded server.
func refused(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return false
	}
	code := status.Status().Code
	return code < http.StatusInternalServerError && code != http.StatusTooManyRequests && code != http.StatusGone
}

// Follow keeps the Cache up to date until ctx ends, and calls changed after each change. It continues
// from Load or Sync, or else lists first. It retries after every error: see Err.
func (c *Cache[T]) Follow(ctx context.Context, changed func(Change[T])) {
	var silent klog.Logger
	options := cache.ReflectorOptions{Name: "listwatch", Logger: &silent, Backoff: &backoff}
	reflector := cache.NewReflectorWithOptions(c.source(), nil, reportingStore[T]{c.store, changed}, options)
	reflector.RunWithContext(klog.NewContext(ctx, silent))
}

// Notifier wakes one loop for any number of changes.
type Notifier chan struct{}

// NewNotifier returns a Notifier with no notification pending.
func NewNotifier() Notifier { return make(Notifier, 1) }

// Notify makes the next receive succeed. It never blocks.
func (n Notifier) Notify() {
	select {
	case n <- struct{}{}:
	default:
	}
}
