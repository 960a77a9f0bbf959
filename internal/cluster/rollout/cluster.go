package rollout

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/shipit-k8s/shipit/internal/cluster/listwatch"
)

const parallelLists = 16

// cluster caches the kinds that some targets need, in their namespaces only.
type cluster struct {
	cfg      *rest.Config
	http     *http.Client
	core     coreclient.CoreV1Interface
	apps     appsclient.AppsV1Interface
	batch    batchclient.BatchV1Interface
	notifier listwatch.Notifier

	caches    map[cacheKey]*resourceCache
	resources map[cacheKey]*listByName                   // the clients of custom resources
	events    map[string]*listwatch.Cache[*corev1.Event] // by namespace

	mu       sync.Mutex
	arrivals map[types.UID]time.Time // when the watch last delivered each event
	goneJobs []*batchv1.Job
}

type cacheKey struct{ resource, namespace string }

// resourceCache is a cache of any kind.
type resourceCache struct {
	lister
	follow   func(context.Context)
	addTo    func(*snapshot)
	optional bool // the wait goes on if the user may not list this kind
	deferred bool // only a diagnosis needs this kind, so it is listed in the background
}

type lister interface {
	Load(context.Context) error
	Sync(context.Context) error
	Err() error
}

func connect(cfg *rest.Config, httpClient *http.Client, targets []Target) (*cluster, error) {
	cfg = rest.CopyConfig(cfg)
	cfg.QPS, cfg.RateLimiter = -1, nil
	c := &cluster{
		cfg:       cfg,
		http:      httpClient,
		notifier:  listwatch.NewNotifier(),
		caches:    map[cacheKey]*resourceCache{},
		events:    map[string]*listwatch.Cache[*corev1.Event]{},
		resources: map[cacheKey]*listByName{},
		arrivals:  map[types.UID]time.Time{},
	}
	var err error
	if c.core, err = coreclient.NewForConfigAndClient(cfg, httpClient); err != nil {
		return nil, err
	}
	if c.apps, err = appsclient.NewForConfigAndClient(cfg, httpClient); err != nil {
		return nil, err
	}
	if c.batch, err = batchclient.NewForConfigAndClient(cfg, httpClient); err != nil {
		return nil, err
	}
	for _, t := range targets {
		if err := c.need(t); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *cluster) need(t Target) error {
	if t.Custom != nil {
		return c.needResource(t)
	} else if t.Skip {
		return nil
	}
	ns := t.Namespace
	addCache[*corev1.Pod](c, cacheKey{"pods", ns}, c.core.Pods(ns))
	if c.events[ns] == nil {
		c.events[ns] = listwatch.New[*corev1.Event](c.core.Events(ns), metav1.ListOptions{})
	}
	if key := (cacheKey{resource: "nodes"}); c.caches[key] == nil || t.Kind == kindDaemonSet {
		nodes := addCache[*corev1.Node](c, key, c.core.Nodes())
		nodes.optional, nodes.deferred = true, t.Kind != kindDaemonSet
	}
	switch t.Kind {
	case kindDeployment:
		addCache[*appsv1.Deployment](c, cacheKey{"deployments", ns}, c.apps.Deployments(ns))
		addCache[*appsv1.ReplicaSet](c, cacheKey{"replicasets", ns}, c.apps.ReplicaSets(ns))
	case kindStatefulSet:
		addCache[*appsv1.StatefulSet](c, cacheKey{"statefulsets", ns}, c.apps.StatefulSets(ns))
		addCache[*appsv1.ControllerRevision](c, cacheKey{"controllerrevisions", ns}, c.apps.ControllerRevisions(ns))
	case kindDaemonSet:
		addCache[*appsv1.DaemonSet](c, cacheKey{"daemonsets", ns}, c.apps.DaemonSets(ns))
		addCache[*appsv1.ControllerRevision](c, cacheKey{"controllerrevisions", ns}, c.apps.ControllerRevisions(ns))
	case kindReplicaSet:
		addCache[*appsv1.ReplicaSet](c, cacheKey{"replicasets", ns}, c.apps.ReplicaSets(ns))
	case kindReplicationController:
		addCache[*corev1.ReplicationController](c, cacheKey{"replicationcontrollers", ns}, c.core.ReplicationControllers(ns))
	case kindJob:
		addCache[*batchv1.Job](c, cacheKey{"jobs", ns}, c.batch.Jobs(ns)).optional = false
	case kindCronJob:
		addCache[*batchv1.CronJob](c, cacheKey{"cronjobs", ns}, c.batch.CronJobs(ns)).optional = true
		if key := (cacheKey{"jobs", ns}); c.caches[key] == nil {
			addCache[*batchv1.Job](c, key, c.batch.Jobs(ns)).optional = true
		}
	case kindPod:
	default:
		return fmt.Errorf("waiting for %s: a %s has no rollout", t, t.Kind)
	}
	return nil
}

func addCache[T metav1.Object, L runtime.Object](c *cluster, key cacheKey, client listwatch.Client[L]) *resourceCache {
	if c.caches[key] == nil {
		m := listwatch.New[T](client, metav1.ListOptions{})
		c.caches[key] = &resourceCache{
			lister: m,
			follow: func(ctx context.Context) {
				m.Follow(ctx, func(change listwatch.Change[T]) { c.changed(change.Object, change.Removed) })
			},
			addTo: func(s *snapshot) {
				for _, item := range m.Items() {
					s.add(item)
				}
			},
		}
	}
	return c.caches[key]
}

// list fills the caches that readiness depends on.
func (c *cluster) list(ctx context.Context, how func(lister, context.Context) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLists)
	for key, f := range c.caches {
		if f.deferred {
			continue
		}
		group.Go(func() error {
			err := how(f.lister, groupCtx)
			switch {
			case err == nil:
				return nil
			case !apierrors.IsForbidden(err):
				return fmt.Errorf("listing %s in namespace %s: %w", key.resource, key.namespace, err)
			case f.optional:
				f.follow = func(context.Context) {}
				return nil
			}
			return fmt.Errorf("following the rollout: %w\n  allow this user to list and watch %s in namespace %s",
				err, key.resource, key.namespace)
		})
	}
	return group.Wait()
}

// follow keeps everything up to date, and notifies of each change, until ctx ends.
func (c *cluster) follow(ctx context.Context, running *sync.WaitGroup) {
	for _, f := range c.caches {
		running.Go(func() {
			if !f.deferred || f.Sync(ctx) == nil {
				f.follow(ctx)
			}
		})
	}
	for _, events := range c.events {
		running.Go(func() {
			// The events in the first list get no arrival time, since they may be from an earlier deploy.
			if events.Sync(ctx) != nil {
				return
			}
			c.notifier.Notify()
			events.Follow(ctx, func(change listwatch.Change[*corev1.Event]) { c.changed(change.Object, change.Removed) })
		})
	}
}

// loadDeferred lists the events and nodes for Check, which has no watch. An error only makes the diagnosis less detailed.
func (c *cluster) loadDeferred(ctx context.Context) {
	for namespace := range c.events {
		c.loadEvents(ctx, namespace)
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	for _, f := range c.caches {
		if f.deferred {
			_ = f.Load(ctx)
		}
	}
}

// loadEvents is for a diagnosis that cannot wait for the watch. An error only makes the diagnosis less detailed.
func (c *cluster) loadEvents(ctx context.Context, namespace string) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	_ = c.events[namespace].Load(ctx)
}

func (c *cluster) changed(object metav1.Object, removed bool) {
	c.mu.Lock()
	switch object := object.(type) {
	case *corev1.Event:
		c.arrivals[object.UID] = time.Now()
	case *batchv1.Job:
		if removed {
			c.goneJobs = append(c.goneJobs, object)
		}
	}
	c.mu.Unlock()
	c.notifier.Notify()
}

// stale says why the caches are out of date, if they are.
func (c *cluster) stale() error {
	for _, f := range c.caches {
		if err := f.Err(); err != nil && !f.optional {
			return err
		}
	}
	return nil
}

func (c *cluster) snapshot() *snapshot {
	s := newSnapshot(time.Now())
	for _, f := range c.caches {
		f.addTo(s)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s.goneJobs = c.goneJobs
	for _, events := range c.events {
		s.noEvents = s.noEvents || apierrors.IsForbidden(events.Err())
		for _, e := range events.Items() {
			s.addEvent(event{Event: e, arrived: c.arrivals[e.UID]})
		}
	}
	return s
}
