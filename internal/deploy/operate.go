package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/pause"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// OperateOptions adjust `restart`, `stop` and `start`, which act on the current release and record no other.
type OperateOptions struct {
	// Workloads are names such as api or deployment/api. None means all.
	Workloads []string
	Message   string
	Timeout   time.Duration // zero: deploy.yaml's
}

// Operated is what came of `restart`, `stop` or `start`.
type Operated struct {
	target.Where
	Release int `json:"release"`
	// Changed has the workloads that were written to.
	Changed []manifest.Key `json:"changedWorkloads"`
	// Workloads are those that were waited for. `stop` has none.
	Workloads []rollout.Result `json:"workloads"`
	Seconds   float64          `json:"seconds"`
}

// operation is one such command, under the app's lock.
type operation struct {
	session *target.Session
	opts    OperateOptions
	record  *release.Record
	facts   plan.Facts
	// workloads are the chosen ones, as they were live when the lock was taken.
	workloads []*manifest.Object
	pauser    pause.Client
	result    *Operated
}

// operate calls do with the chosen workloads. Once it has, there is a result with an error too.
func operate(
	ctx context.Context, opts target.Options, command string, with OperateOptions, do func(operation, context.Context) error,
) (*Operated, error) {
	started := time.Now()
	s, _, err := openToChange(ctx, opts, command)
	if err != nil {
		return nil, err
	}
	// The lock cannot be taken in a missing namespace, so this says first if the app is not deployed.
	if _, err := inspect.Workloads(ctx, s); err != nil {
		return nil, err
	}
	with.Timeout = cmp.Or(with.Timeout, s.App.Config.Timeout)
	return withLock(ctx, s, lock.Self(command), func(ctx context.Context, history release.History) (*Operated, error) {
		o, err := newOperation(ctx, s, history, command, with)
		if err != nil {
			return nil, err
		}
		s.App.Console.Start(progress.Header{
			App: s.Owner.App, Environment: s.Owner.Environment, Context: s.Cluster.Context, Commit: o.record.Short(),
			Dirty: o.record.Dirty, Subject: fmt.Sprintf("%s release %d", command, o.record.Number), Workloads: workloadNames(o.workloads),
		})
		err = do(o, ctx)
		o.result.Seconds = target.Seconds(time.Since(started))
		return o.result, err
	})
}

func newOperation(ctx context.Context, s *target.Session, history release.History, command string, opts OperateOptions) (operation, error) {
	o := operation{session: s, opts: opts}
	refs, err := inspect.Workloads(ctx, s)
	if err != nil {
		return o, err
	}
	o.record = cmp.Or(history.Current(), history.Last())
	o.pauser = pause.Client{Objects: s.Objects, App: history.Last().Inventory()}
	o.result = &Operated{Where: s.Where(), Release: o.record.Number, Changed: []manifest.Key{}, Workloads: []rollout.Result{}}
	if o.facts, err = s.FactsOf(ctx, history, o.record); err != nil {
		return o, err
	}
	if command == "start" { // A StatefulSet may have left the manifests while it was stopped, and been kept for its volumes.
		for _, ref := range history.Last().Leftovers {
			if ref.CanStop() && !slices.Contains(refs, ref) {
				refs = append(refs, ref)
			}
		}
	}
	o.workloads, err = chooseWorkloads(ctx, s, refs, opts.Workloads)
	return o, err
}

// chooseWorkloads reads the named workloads or, with no name, all of the app's that exist.
func chooseWorkloads(ctx context.Context, s *target.Session, refs []manifest.Ref, names []string) ([]*manifest.Object, error) {
	var named []manifest.Ref
	for _, name := range names {
		ref, err := inspect.ChooseOne(s, refs, "workload", name)
		if err != nil {
			return nil, err
		}
		named = append(named, ref)
	}
	if named != nil {
		refs = slices.DeleteFunc(refs, func(ref manifest.Ref) bool { return !slices.Contains(named, ref) })
	}
	live, err := s.Objects.Read(ctx, refs)
	if err != nil {
		return nil, err
	}
	var workloads []*manifest.Object
	for _, ref := range refs {
		if object := live[ref.Key]; object != nil && s.Owner.Owns(object) {
			workloads = append(workloads, object)
		} else if named != nil {
			return nil, fmt.Errorf("%s is missing\n  `%s` creates it again", ref.Key, s.App.Options.Command("up"))
		}
	}
	return workloads, nil
}

// eligible drops the workloads for which obstacle has a reason. That is an error if the user has named the workload,
// and otherwise a note, except for a Job that has ended.
func (o operation) eligible(obstacle func(*manifest.Object) string) (workloads []*manifest.Object, err error) {
	for _, workload := range o.workloads {
		switch key, reason := manifest.KeyOf(workload), obstacle(workload); {
		case reason == "":
			workloads = append(workloads, workload)
		case len(o.opts.Workloads) > 0:
			return nil, fmt.Errorf("%s %s", key, reason)
		case !manifest.HasEnded(workload):
			summary, _, _ := strings.Cut(reason, "\n")
			o.session.App.Console.Note(fmt.Sprintf("%s %s", key, summary))
		}
	}
	return workloads, nil
}

// inWaves separates the databases and their like from the workloads that connect to them.
func (o operation) inWaves(workloads []*manifest.Object) (backends, others []manifest.Ref) {
	isBackend := o.facts.Backends()
	for _, ref := range manifest.RefsOf(workloads) {
		if isBackend[ref.Key] {
			backends = append(backends, ref)
		} else {
			others = append(others, ref)
		}
	}
	return backends, others
}

func (o operation) noteChanged(written []*manifest.Object) {
	for _, object := range written {
		o.result.Changed = append(o.result.Changed, manifest.KeyOf(object))
	}
}

// await waits for the workloads as a deploy does. It reaches no node, so that it needs nothing but a kubeconfig.
func (o operation) await(ctx context.Context, workloads []*manifest.Object) error {
	if len(workloads) == 0 {
		return nil
	}
	s := o.session
	fleet := s.NewFleet()
	defer fleet.Close()
	nodes := ship.ConnectNodes(ctx, ship.NodesOptions{Fleet: fleet, Report: s.App.Console})
	defer nodes.Close()
	waiter := clusterRollouts{session: s, nodes: nodes, facts: o.facts, opts: applyOptions{timeout: o.opts.Timeout}}
	results, err := waiter.WaitAsTheyAre(ctx, workloads)
	o.result.Workloads = append(o.result.Workloads, results...)
	return err
}

// StopWorkloads stops workloads, and waits until their pods are gone.
func StopWorkloads(ctx context.Context, opts target.Options, with OperateOptions) (*Operated, error) {
	return operate(ctx, opts, "stop", with, operation.stop)
}

func (o operation) stop(ctx context.Context) error {
	workloads, err := o.eligible(func(workload *manifest.Object) string {
		if key := manifest.KeyOf(workload); !key.CanStop() {
			return "is not stopped, since it could not be started again\n  to end it: " +
				o.session.Cluster.Kubectl(key.Namespace, "delete "+key.String())
		}
		return ""
	})
	if err != nil {
		return err
	}
	for _, ref := range manifest.RefsOf(o.facts.LiveManifests()) {
		if len(o.opts.Workloads) == 0 && plan.MayRunPods(ref.Key) {
			o.session.App.Console.Note(fmt.Sprintf("%s is not stopped: any pods that its operator runs keep running", ref.Key))
		}
	}
	backends, others := o.inWaves(workloads)
	for _, wave := range [][]manifest.Ref{others, backends} {
		stopped, err := o.pauser.Stop(ctx, wave, manifest.StoppedByUser)
		o.noteChanged(stopped)
		if len(stopped) > 0 {
			o.session.App.Console.Note("stopping " + listRefs(manifest.RefsOf(stopped)))
		}
		if err == nil {
			err = o.pauser.AwaitStopped(ctx, wave, o.opts.Timeout)
		}
		if err != nil {
			return fmt.Errorf("%w\n  run the command again to go on; `%s` starts what has been stopped", err, o.session.App.Options.Command("start"))
		}
	}
	return nil
}

// StartWorkloads brings back the pods of stopped workloads, and waits until they run.
func StartWorkloads(ctx context.Context, opts target.Options, with OperateOptions) (*Operated, error) {
	return operate(ctx, opts, "start", with, operation.start)
}

func (o operation) start(ctx context.Context) error {
	workloads := slices.DeleteFunc(slices.Clone(o.workloads), func(w *manifest.Object) bool { return !manifest.KeyOf(w).CanStop() })
	if len(o.opts.Workloads) > 0 && len(workloads) < len(o.workloads) {
		return errors.New("a Job or a bare Pod cannot be started\n  `" + o.session.App.Options.Command("up") + "` runs one again if it has failed")
	}
	// The hook for which they were stopped may have outlived its deploy.
	if last := o.facts.History.Last(); len(leftStopped(workloads)) > 0 {
		hooks := deleteHookRunner(o.session)
		if err := hooks.AwaitOrphans(ctx, apply.Namespaces(last.Inventory()), last.Hooks); err != nil {
			return err
		}
	}
	// The others are started even if a database does not become ready: it may be waiting for one of them.
	backends, others := o.inWaves(workloads)
	first := o.startWave(ctx, backends)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return errors.Join(first, o.startWave(ctx, others))
}

func (o operation) startWave(ctx context.Context, refs []manifest.Ref) error {
	started, err := o.pauser.Start(ctx, refs)
	o.noteChanged(started)
	if err != nil {
		return err
	}
	live, err := o.session.Objects.Read(ctx, refs)
	if err != nil {
		return err
	}
	var workloads []*manifest.Object
	for _, ref := range refs {
		workload := live[ref.Key]
		if count := o.facts.MissingReplicas(workload); count > 0 { // Nothing remembers the count of what kubectl has scaled.
			if workload, err = o.pauser.Scale(ctx, ref, count); err != nil {
				return err
			}
			if !slices.Contains(o.result.Changed, ref.Key) {
				o.result.Changed = append(o.result.Changed, ref.Key)
			}
		}
		if workload != nil {
			workloads = append(workloads, workload)
		}
	}
	return o.await(ctx, workloads)
}

// RestartWorkloads gives workloads new pods from the same template, and waits until they run.
func RestartWorkloads(ctx context.Context, opts target.Options, with OperateOptions) (*Operated, error) {
	if err := plan.CheckMessage(with.Message); err != nil {
		return nil, target.Usage(err)
	}
	return operate(ctx, opts, "restart", with, operation.restart)
}

func (o operation) restart(ctx context.Context) error {
	s := o.session
	workloads, err := o.eligible(o.obstacleToRestart)
	if err != nil {
		return err
	}
	if len(workloads) == 0 {
		return fmt.Errorf("%s has no running workload to restart\n  `%s` starts those that are stopped", s.Owner.App, s.App.Options.Command("start"))
	}
	cause := plan.RestartCause(o.record, o.opts.Message)
	var restarted []*manifest.Object
	for _, ref := range manifest.RefsOf(workloads) {
		workload, err := s.Objects.Restart(ctx, ref, cause)
		if err != nil {
			return err
		}
		restarted = append(restarted, workload)
		o.noteChanged([]*manifest.Object{workload})
	}
	return o.await(ctx, restarted)
}

func (o operation) obstacleToRestart(workload *manifest.Object) string {
	key := manifest.KeyOf(workload)
	replicas, scales := manifest.Replicas(workload)
	paused, _, _ := unstructured.NestedBool(workload.Object, "spec", "paused")
	switch {
	case key.Is(manifest.CronJob):
		return "is not restarted: each of its runs gets a new pod"
	case !key.HasRevisions():
		return "is not restarted: only a Deployment, StatefulSet or DaemonSet replaces its pods"
	case manifest.IsStopped(workload) || scales && replicas == 0:
		return "is not restarted: it has no pods\n  `" + o.session.App.Options.Command("start "+key.String()) + "` starts it"
	case paused:
		return "is not restarted: it is paused\n  to resume it: " + o.session.Cluster.Kubectl(key.Namespace, "rollout resume "+key.String())
	}
	return ""
}
