package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// Step is one thing that a deploy does. `diff` prints a plan's steps, and `up` and `rollback` run them in turn.
//
// To add a kind of step, give it a type in this file, and a place in Plan.Steps (order.go). If it has to do
// something new to the cluster, add a method to Executor.
type Step interface {
	// String says what the step does, in one line.
	String() string
	Run(ctx context.Context, x Executor) error
}

// Executor is all that steps can do outside the process. It remembers what earlier steps have written.
type Executor interface {
	// Note tells the user something.
	Note(text string)
	// Apply writes the changes, in the order of their kinds.
	Apply(ctx context.Context, changes []Change) error
	// AddKeys adds the wanted keys that a live ConfigMap or Secret lacks. A failure before MarkApplied removes them.
	AddKeys(ctx context.Context, change Change) error
	// Reread returns the objects once their operators have dealt with the change. It fails if nothing shows that.
	Reread(ctx context.Context, written []Written) (manifest.Set, error)
	// Amend dry-runs the changes that have no action, and records them with their workloads' new configuration.
	Amend(ctx context.Context, changes []Change, configs map[string]release.Config) ([]Change, error)
	// Delete removes objects that have left the manifests. It fails if one of them has to be kept.
	Delete(ctx context.Context, refs []manifest.Ref) error
	// Await waits until the objects are ready.
	Await(ctx context.Context, changes []Change) error
	// Stalls waits like Await, and reports whether the workloads fail or stop making progress in a way that a hook could end.
	Stalls(ctx context.Context, changes []Change) bool
	// AwaitApp waits until all of the app is ready.
	AwaitApp(ctx context.Context) error
	// RestartBlocked replaces the workloads' pods that crashed or could not start.
	RestartBlocked(ctx context.Context, changes []Change) error
	// RunHooks runs one phase of hooks, without those that an Unblock step has run successfully.
	RunHooks(ctx context.Context, hooks RunHooks) error
	// Stop stops workloads for a hook, and waits until their pods are gone. A failure of the deploy starts them again.
	Stop(ctx context.Context, changes []Change) error
	// Start undoes Stop.
	Start(ctx context.Context, changes []Change) error
	// MarkApplied records that the pre hooks have passed, and the configuration that each workload is to get.
	MarkApplied(ctx context.Context, configs map[string]release.Config) error
	// BackUp takes the step's backups, and records them.
	BackUp(ctx context.Context, step BackUp) error
	// BeginRestore, LoadBackups and EndRestore are the steps of those names.
	BeginRestore(ctx context.Context, restore Restore) error
	LoadBackups(ctx context.Context, restore Restore) error
	EndRestore(ctx context.Context, restore Restore) error
	// Prune removes what has left the manifests. What it cannot remove is left for the next deploy.
	Prune(ctx context.Context)
}

// Apply writes objects. Its changes include unchanged ones, whose fields may have to be taken over.
type Apply struct {
	Changes []Change
	// Notes tell the user what is left for a later step, and why.
	Notes []string
}

func (s Apply) String() string { return "apply " + join(keysOf(s.changed())) }

func (s Apply) changed() []Change {
	return slices.DeleteFunc(slices.Clone(s.Changes), func(c Change) bool { return c.Action == Keep })
}

// Run implements Step.
func (s Apply) Run(ctx context.Context, x Executor) error {
	for _, note := range s.Notes {
		x.Note(note)
	}
	return x.Apply(ctx, s.Changes)
}

// AddKeys gives a workload that precedes the hooks the new keys of a ConfigMap or Secret whose other changes wait.
type AddKeys struct{ Change Change }

func (s AddKeys) String() string { return "add keys to " + s.Change.String() }

// Run implements Step.
func (s AddKeys) Run(ctx context.Context, x Executor) error { return x.AddKeys(ctx, s.Change) }

// MakeWay deletes an object that has left the manifests, and that holds a port, an address or a rule in another's way.
type MakeWay struct {
	Old manifest.Ref
	For manifest.Key
}

func (s MakeWay) String() string { return "delete " + s.Old.String() }

// Run implements Step.
func (s MakeWay) Run(ctx context.Context, x Executor) error {
	x.Note(fmt.Sprintf("%s has left the manifests and is in the way of %s, so it is deleted first", s.Old.Key, s.For))
	return x.Delete(ctx, []manifest.Ref{s.Old})
}

// Await waits for the objects that a later step depends on.
type Await struct {
	Changes []Change
	// Advice is added to a failure. It says what has been left undone, and how to get past the wait.
	Advice string
}

func (s Await) String() string { return "await " + join(keysOf(s.Changes)) }

// Run implements Step.
func (s Await) Run(ctx context.Context, x Executor) error {
	return withAdvice(x.Await(ctx, s.Changes), s.Advice)
}

func withAdvice(err error, advice string) error {
	if err == nil || advice == "" {
		return err
	}
	return fmt.Errorf("%w\n\n  %s", err, advice)
}

// AwaitApp waits for every workload and custom resource, changed or not. Advice is added to a failure.
type AwaitApp struct{ Advice string }

func (AwaitApp) String() string { return "await the whole app" }

// Run implements Step.
func (s AwaitApp) Run(ctx context.Context, x Executor) error {
	return withAdvice(x.AwaitApp(ctx), s.Advice)
}

// RunHooks runs one phase of hooks: deploy.yaml's, or those of the charts.
type RunHooks struct {
	// Phase is Pre or Post, or for the charts' hooks their events.
	Phase string
	Own   HookSchedule
	Helm  []HelmHook
	// Before and After count the phase's hooks that other steps run, if workloads are stopped in between.
	Before, After int
	// Attempt is the same for an interrupted deploy and those that resume it. It marks the objects that Helm hooks create.
	Attempt string
	// Pending marks the objects that are not yet as wanted. A hook's pod reads copies of those that are configuration.
	Pending map[manifest.Key]bool
	Held    []Held
}

func (s RunHooks) String() string {
	if s.Before+s.After > 0 {
		return fmt.Sprintf("run the %s hook %d", s.Phase, s.Before+1)
	}
	return "run the " + s.Phase + " hooks"
}

// Run implements Step.
func (s RunHooks) Run(ctx context.Context, x Executor) error {
	if err := x.RunHooks(ctx, s); err != nil {
		return fmt.Errorf("%w%s", err, describeHeld(s.Held, "the hook"))
	}
	return nil
}

func describeHeld(held []Held, failed string) string {
	if len(held) == 0 {
		return ""
	}
	var list strings.Builder
	for _, h := range held {
		fmt.Fprintf(&list, "\n    %s: %s", h.Key, h.Reason)
	}
	return fmt.Sprintf("\n  these changes are held back until the pre hooks pass:%s\n  if %s needs one, annotate that with %s",
		list.String(), failed, beforeHooks.annotation())
}

// Unblock runs the charts' post hooks before the rollout has ended, if the charts' workloads stall. Some charts'
// hooks need ready pods, as with `helm --wait`, and some charts' pods wait for a hook. Manifests do not say which.
type Unblock struct {
	Workloads []Change
	Hooks     RunHooks
}

func (s Unblock) String() string {
	return fmt.Sprintf("if the rollout of %s stalls, %s now", join(keysOf(s.Workloads)), s.Hooks)
}

// Run implements Step.
func (s Unblock) Run(ctx context.Context, x Executor) error {
	if !x.Stalls(ctx, s.Workloads) || ctx.Err() != nil {
		return ctx.Err()
	}
	x.Note(fmt.Sprintf("the rollout has stalled and may be waiting for the %s hooks, so they run now, as in Helm", s.Hooks.Phase))
	failure := s.Hooks.Run(ctx, x)
	if failure == nil {
		return x.RestartBlocked(ctx, s.Workloads)
	}
	if ctx.Err() != nil {
		return failure
	}
	// The pods may only be slow to start. The hooks then run again in their usual place.
	x.Note(fmt.Sprintf("%v; it runs again if the pods become ready without it", failure))
	if err := x.Await(ctx, s.Workloads); err != nil {
		return errors.Join(failure, err)
	}
	return nil
}

// MarkApplied follows the backups and the pre hooks. From here on, the release may change what is running.
type MarkApplied struct {
	Configs map[string]release.Config
	// NoHooks says that only backups precede it.
	NoHooks bool
}

func (s MarkApplied) String() string {
	if s.NoHooks {
		return "record that the backups are whole"
	}
	return "record that the pre hooks have passed"
}

// Run implements Step.
func (s MarkApplied) Run(ctx context.Context, x Executor) error { return x.MarkApplied(ctx, s.Configs) }

// PruneLeftovers is the last step of a deploy after which objects of earlier releases may still exist.
type PruneLeftovers struct{}

func (PruneLeftovers) String() string { return "prune what nothing needs any more" }

// Run implements Step.
func (PruneLeftovers) Run(ctx context.Context, x Executor) error {
	x.Prune(ctx)
	return nil
}

// Describe lists the steps for `diff`. It leaves out those that write only unchanged objects, and repeated ones.
func Describe(steps []Step) (lines []string) {
	var backedUp []Holder
	for _, step := range steps {
		if backUp, ok := step.(BackUp); ok {
			isListed := func(holder Holder) bool { return slices.Contains(backedUp, holder) }
			if backUp.Holders = slices.DeleteFunc(slices.Clone(backUp.Holders), isListed); len(backUp.Holders) == 0 {
				continue
			}
			step, backedUp = backUp, append(backedUp, backUp.Holders...)
		}
		if apply, ok := step.(Apply); !ok || len(apply.changed()) > 0 {
			lines = append(lines, step.String())
		}
	}
	return lines
}
