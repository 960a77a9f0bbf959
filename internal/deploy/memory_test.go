package deploy

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	"pgregory.net/rapid"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/plan"
)

var (
	errKilled   = errors.New("killed")
	errInjected = errors.New("injected failure")
)

// memoryCluster stores what the executor sends it. Its Deployments keep revisions as Kubernetes
// does, and a revision's pods replace the running ones only in a rollout that succeeds.
type memoryCluster struct {
	mu        sync.Mutex
	live      manifest.Set
	records   release.History
	manifests map[int][]*manifest.Object
	images    map[string]digest.Digest // every name that the nodes have
	revisions map[string][]revision
	running   map[string]pods
}

type revision struct {
	template, cause string
	pods            pods
}

// pods is what a service's pods were started with.
type pods struct {
	ref      string
	image    digest.Digest
	settings string
}

// fault is what goes wrong in one deploy.
type fault struct {
	// at is "pre", "rollout", "post" or "".
	at string
	// killAfter is how many writes succeed; negative for all.
	killAfter int
}

// connection is one deploy's access to the cluster. It is all of an executor's dependencies.
type connection struct {
	// The model has no custom resources and stops nothing, so the executor never calls what it needs only for those.
	objectWriter
	pruner
	rolloutWaiter

	t       *rapid.T
	cluster *memoryCluster
	fault   fault
}

// write runs do unless the deploy has been killed.
func (c *connection) write(do func()) error {
	c.cluster.mu.Lock()
	defer c.cluster.mu.Unlock()
	if c.fault.killAfter == 0 {
		return errKilled
	}
	c.fault.killAfter--
	do()
	return nil
}

func (c *connection) Apply(_ context.Context, changes []plan.Change, cause string) (manifest.Set, error) {
	written := manifest.Set{}
	for _, change := range slices.Concat(plan.Stages(changes, func(c plan.Change) manifest.Key { return c.Key })...) {
		if change.Action == plan.Keep {
			continue
		}
		if err := c.write(func() { written[change.Key] = c.store(change.Request(cause), cause) }); err != nil {
			return written, err
		}
	}
	return written, nil
}

func (c *connection) store(object *manifest.Object, cause string) *manifest.Object {
	key, cluster := manifest.KeyOf(object), c.cluster
	switch last := cluster.records.Last(); {
	case last == nil || !slices.Contains(last.Inventory(), manifest.RefOf(object)):
		c.t.Errorf("%s was written before a record listed it", key)
	case !last.Applied && cluster.live[key] != nil && c.released(key):
		c.t.Errorf("%s was changed before the pre hooks had passed", key)
	}
	cluster.live[key] = object
	if !key.HasRevisions() {
		return object
	}
	template := manifest.Template(object)
	next := revision{template: template.String(), cause: object.GetAnnotations()[manifest.CauseAnnotation]}
	all := cluster.revisions[key.Name]
	// A new revision has the cause of its deploy, and a running one keeps its own.
	if n := len(all); n > 0 && all[n-1].template == next.template {
		if all[n-1].cause != next.cause {
			c.t.Errorf("the running revision's cause went from %q to %q", all[n-1].cause, next.cause)
		}
		return object
	}
	if next.cause != cause {
		c.t.Errorf("a new revision has the cause %q, not %q", next.cause, cause)
	}
	next.pods = pods{ref: template.Spec.Containers[0].Image, image: cluster.images[template.Spec.Containers[0].Image]}
	for _, use := range manifest.ConfigUses(&template.Spec) {
		next.pods.settings = manifest.Data(cluster.live[use.Key(key.Namespace)])["level"]
	}
	cluster.revisions[key.Name] = append(all, next)
	return object
}

// released reports whether the current release has an object.
func (c *connection) released(key manifest.Key) bool {
	current := c.cluster.records.Current()
	return current != nil && slices.ContainsFunc(current.Objects, func(e release.Entry) bool { return e.Key == key })
}

func (c *connection) Wait(_ context.Context, objects []*manifest.Object) ([]rollout.Result, error) {
	workloads := slices.DeleteFunc(slices.Clone(objects), func(o *manifest.Object) bool { return !manifest.KeyOf(o).HasRevisions() })
	if c.fault.at == "rollout" && len(workloads) > 0 {
		return nil, errInjected
	}
	for _, workload := range workloads {
		all := c.cluster.revisions[workload.GetName()]
		c.cluster.running[workload.GetName()] = all[len(all)-1].pods
	}
	return nil, nil
}

func (c *connection) RunStep(_ context.Context, step plan.RunHooks, _ hook.Observer, _ func(plan.ScheduledHook)) error {
	if c.fault.at == step.Phase {
		return errInjected
	}
	return c.write(func() {})
}

func (c *connection) Leftovers(_ context.Context, leftovers []manifest.Ref, _ release.History) (plan.Decisions, error) {
	live := manifest.Set{}
	for _, ref := range leftovers {
		if object := c.cluster.live[ref.Key]; object != nil {
			live[ref.Key] = object
		}
	}
	return plan.Removal{Owner: owner}.Decide(live), nil
}

func (c *connection) Delete(_ context.Context, decisions plan.Decisions) error {
	return c.write(func() {
		for _, object := range decisions.With(plan.Delete).Objects() {
			if key := manifest.KeyOf(object); key.Is(manifest.Claim) || c.fault.at != "" {
				c.t.Errorf("%s was pruned, with the fault %q", key, c.fault.at)
			}
			delete(c.cluster.live, manifest.KeyOf(object))
		}
	})
}

func (c *connection) Create(ctx context.Context, record *release.Record, objects []*manifest.Object) error {
	record.Parts, c.cluster.manifests[record.Number] = 1, objects
	return c.Save(ctx, record)
}

func (c *connection) Save(_ context.Context, record *release.Record) error {
	return c.write(func() {
		stored := *record
		stored.Configs = maps.Clone(record.Configs)
		if existing := c.cluster.records.Find(record.Number); existing != nil {
			*existing = stored
		} else {
			c.cluster.records = append(c.cluster.records, &stored)
		}
	})
}

func (c *connection) Retire(ctx context.Context, record *release.Record) error {
	record.Parts, record.Objects, record.Leftovers, record.Configs = 0, nil, nil, nil
	return c.Save(ctx, record)
}

func (c *connection) FillInUse(_ context.Context, history release.History) ([]release.Image, error) {
	return slices.DeleteFunc(plan.EarlierImages(history), func(image release.Image) bool { return c.cluster.running[image.Name].ref != image.Ref }), nil
}

func (c *connection) KeepOnNodes(_ context.Context, kept, _ release.History) error {
	return c.write(func() {
		maps.DeleteFunc(c.cluster.images, func(ref string, _ digest.Digest) bool {
			return kept.Newest(func(r *release.Record) bool {
				return slices.ContainsFunc(r.Images, func(image release.Image) bool { return image.Ref == ref })
			}) == nil
		})
	})
}

// The model has no Jobs, StatefulSets, hook pods or snapshots, and too few releases for one to be forgotten.

func (*connection) AddMissingKeys(context.Context, *manifest.Object, *manifest.Object) (func(context.Context) error, error) {
	return func(context.Context) error { return nil }, nil
}

func (*connection) AwaitJobs(context.Context, []plan.Change, time.Duration, func(manifest.Key)) error {
	return nil
}
func (*connection) DescribeRevision(context.Context, string, string, string) error { return nil }
func (*connection) AwaitStall(context.Context, []manifest.Ref, time.Duration)      {}
func (*connection) RestartBlocked(context.Context, []*manifest.Object) error       { return nil }
func (*connection) LackImages(context.Context, []*manifest.Object) bool            { return false }
func (*connection) Forget(context.Context, *release.Record) error                  { return nil }
func (*connection) Sweep(context.Context, release.History) error                   { return nil }
func (*connection) AwaitOrphans(context.Context, []string, []release.Hook) error   { return nil }
func (*connection) CleanUp(context.Context, []string) error                        { return nil }
func (*connection) Nodes() []string                                                { return nil }
func (*connection) KeepSnapshot(context.Context, int, string) error                { return nil }
func (*connection) KeepLocally(context.Context, release.History)                   {}
