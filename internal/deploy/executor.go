package deploy

import (
	"context"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/pause"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// applyOptions say how a plan is applied.
type applyOptions struct {
	holder     string // the ID of the lock's holder
	origin     release.Origin
	cause      string
	rollbackOf int
	keep       int
	encrypted  release.Encrypted
	timeout    time.Duration
	onRollout  func(progress.Workload)
}

// executor applies one plan as a release. The interfaces let the model test run it against a cluster in memory.
type executor struct {
	opts applyOptions

	objects  objectWriter
	records  recordWriter
	rollouts rolloutWaiter
	hooks    hookRunner
	pauser   pause.Client
	pruner   pruner
	storage  storage
	data     keeper

	console target.Console
	command func(words string) string
	clock   *clock
}

// objectWriter is the part of apply.Client that the executor uses.
type objectWriter interface {
	Apply(ctx context.Context, changes []plan.Change, cause string) (manifest.Set, error)
	Check(ctx context.Context, p plan.Plan) ([]plan.Change, error)
	Nearby(ctx context.Context, query plan.Query) (plan.Nearby, error)
	AddMissingKeys(ctx context.Context, live, wanted *manifest.Object) (remove func(context.Context) error, err error)
	AwaitJobs(ctx context.Context, changes []plan.Change, timeout time.Duration, waiting func(manifest.Key)) error
	AwaitStall(ctx context.Context, workloads []manifest.Ref, patience time.Duration)
	LackImages(ctx context.Context, workloads []*manifest.Object) bool
	RestartBlocked(ctx context.Context, workloads []*manifest.Object) error
	DescribeRevision(ctx context.Context, namespace, name, cause string) error
}

// recordWriter is the part of release.Store that the executor uses.
type recordWriter interface {
	Create(ctx context.Context, record *release.Record, objects []*manifest.Object) error
	Save(ctx context.Context, record *release.Record) error
	Retire(ctx context.Context, record *release.Record) error
	Forget(ctx context.Context, record *release.Record) error
	Sweep(ctx context.Context, history release.History) error
}

type rolloutWaiter interface {
	// Wait waits for the workloads among the live objects, changed or not.
	Wait(ctx context.Context, objects []*manifest.Object) ([]rollout.Result, error)
	// WaitAsTheyAre waits for workloads that have new pods from their live templates, whatever the manifests say.
	WaitAsTheyAre(ctx context.Context, workloads []*manifest.Object) ([]rollout.Result, error)
}

// hookRunner is the part of hook.Runner that the executor uses.
type hookRunner interface {
	RunStep(ctx context.Context, step plan.RunHooks, observer hook.Observer, succeeded func(plan.ScheduledHook)) error
	AwaitOrphans(ctx context.Context, namespaces []string, helm []release.Hook) error
	CleanUp(ctx context.Context, namespaces []string) error
}

// pruner is the part of prune.Pruner that the executor uses.
type pruner interface {
	Leftovers(ctx context.Context, leftovers []manifest.Ref, kept release.History) (plan.Decisions, error)
	CheckReplacements(ctx context.Context, changes []plan.Change) error
	Delete(ctx context.Context, decisions plan.Decisions) error
}

// storage holds the images and snapshots of releases.
type storage interface {
	// Nodes are those that have been given this release's images.
	Nodes() []string
	// FillInUse finds the images of earlier releases that still run, and gives them to the nodes that lack them.
	FillInUse(ctx context.Context, history release.History) ([]release.Image, error)
	KeepSnapshot(ctx context.Context, number int, snapshot string) error
	// KeepLocally and KeepOnNodes remove what the kept releases do not need.
	KeepLocally(ctx context.Context, kept release.History)
	KeepOnNodes(ctx context.Context, kept, retired release.History) error
}
