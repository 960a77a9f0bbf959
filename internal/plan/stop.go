package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
)

// Stop stops the workloads that a hook lists, and waits until their pods are gone. Applying one starts it again.
type Stop struct{ Changes []Change }

func (s Stop) String() string { return "stop " + join(keysOf(s.Changes)) }

// Run implements Step.
func (s Stop) Run(ctx context.Context, x Executor) error { return x.Stop(ctx, s.Changes) }

// Start undoes a Stop step, without changing the workloads otherwise.
type Start struct{ Changes []Change }

func (s Start) String() string { return "start " + join(keysOf(s.Changes)) }

// Run implements Step.
func (s Start) Run(ctx context.Context, x Executor) error { return x.Start(ctx, s.Changes) }

// means reports whether a name such as api or deploy/api means a workload that can be stopped.
func means(name string, key manifest.Key) bool {
	return key.CanStop() && (key.Name == name || key.String() == manifest.LongName(name))
}

// stops reports whether a hook lists the workload under `stop`.
func (h ScheduledHook) stops(key manifest.Key) bool {
	return slices.ContainsFunc(h.Stop, func(name string) bool { return means(name, key) })
}

// stops reports whether one of the hooks runs, and lists the workload under `stop`.
func (s HookSchedule) stops(key manifest.Key) bool {
	return slices.ContainsFunc(s, func(h ScheduledHook) bool { return h.State == HookRuns && h.stops(key) })
}

// StopsSource reports whether a hook stops the workload that its pod is made from.
func StopsSource(hook config.Hook, source manifest.Key) bool {
	return ScheduledHook{Hook: hook}.stops(source)
}

// CheckStops refuses a name under `stop` unless it means exactly one workload that can be stopped.
func (p Plan) CheckStops(hooks []config.Hook) error {
	for _, hook := range hooks {
		for _, name := range hook.Stop {
			switch found := p.where(func(c Change) bool { return means(name, c.Key) }); len(found) {
			case 0:
				known := join(keysOf(p.where(Change.CanStop)))
				return fmt.Errorf("deploy.yaml has `stop: %s`, but the manifests have no such workload that can be stopped\n"+
					"  they have: %s", name, cmp.Or(known, "none"))
			case 1:
			default:
				return fmt.Errorf("deploy.yaml has `stop: %s`, which could be %s or %s\n"+
					"  give its kind too, or give one of them another name", name, Locate(found[0].Key), Locate(found[1].Key))
			}
		}
	}
	return nil
}

// withStops puts the steps that stop and start workloads around one phase of hooks. After a pre hook, a workload that
// the deploy changes stays stopped until it is applied, so that its old pods never meet the migrated data. The
// exception is a database that a later hook connects to.
func (p Plan) withStops(hooks RunHooks) (steps []Step) {
	if !slices.ContainsFunc(hooks.Own, func(h ScheduledHook) bool { return len(h.Stop) > 0 }) {
		return []Step{hooks}
	}
	isPost, graph := hooks.Phase == Post, p.newAhead(hooks)
	isFinal := func(c Change) bool { return isPost || c.Action == Keep }
	stopped := map[manifest.Key]bool{}
	start := func(match func(Change) bool) []Change {
		changes := p.where(func(c Change) bool { return stopped[c.Key] && match(c) })
		for _, c := range changes {
			stopped[c.Key] = false
		}
		if len(changes) > 0 {
			steps = append(steps, Start{changes})
		}
		return changes
	}
	for i, hook := range hooks.Own {
		started := start(func(c Change) bool {
			return !hook.stops(c.Key) && (isFinal(c) || has(graph.reached, c.Key) && !graph.runsBuiltImage(c))
		})
		steps = appendAwait(steps, started, "")
		due := p.where(func(c Change) bool {
			return hook.stops(c.Key) && !stopped[c.Key] && (c.Live != nil || isFinal(c))
		})
		for _, c := range due {
			stopped[c.Key] = true
		}
		if len(due) > 0 {
			steps = append(steps, Stop{due})
		}
		one := hooks
		one.Own, one.Before, one.After = hooks.Own[i:i+1], i, len(hooks.Own)-i-1
		steps = append(steps, one)
	}
	if started := start(isFinal); isPost { // After the pre hooks, the rollout's wait covers them.
		steps = appendAwait(steps, started, "")
	}
	return steps
}

// MayRunPods is true of a custom resource, unless its kind is known to be only configuration.
func MayRunPods(key manifest.Key) bool { return IsCustomResource(key) && mayManageVolumes(key) }

// Backends finds the workloads that run no built image and that another connects to, such as a database. They are
// started first and stopped last.
func (f Facts) Backends() map[manifest.Key]bool {
	objects, found := slices.Concat(Ordinary(f.Manifests), f.Secrets), map[manifest.Key]bool{}
	g := newGraph(objects, nil)
	for _, caller := range objects {
		for _, key := range g.keysFrom(caller, calls) {
			if key.RunsPods() && key != manifest.KeyOf(caller) {
				found[key] = len(UsedBy([]*manifest.Object{g.objects[key]}, f.Images)) == 0
			}
		}
	}
	return found
}

// MissingReplicas is the replica count that the manifests give a live workload which somebody has scaled to zero. It is
// 0 for any other object, for nil, and for a workload that may have no pods: one that an autoscaler can scale to zero,
// or that is not waited for.
func (f Facts) MissingReplicas(live *manifest.Object) int64 {
	if live == nil {
		return 0
	}
	key := manifest.KeyOf(live)
	if replicas, _ := manifest.Replicas(live); !key.Scales() || replicas > 0 {
		return 0
	}
	declared := manifest.SetOf(f.Manifests)[key]
	if declared == nil || manifest.SkipsWait(declared) {
		return 0
	}
	for _, scaler := range f.Live {
		least, stated, _ := unstructured.NestedInt64(scaler.Object, "spec", "minReplicas")
		isKEDA := manifest.KeyOf(scaler).Is(manifest.ScaledObject) || scaler.GetLabels()["scaledobject.keda.sh/name"] != ""
		if manifest.ScalesWorkload(scaler, key) && (isKEDA || stated && least == 0) {
			return 0
		}
	}
	if count, stated := manifest.Replicas(declared); stated {
		return count
	}
	return 1
}
