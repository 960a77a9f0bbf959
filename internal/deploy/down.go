package deploy

import (
	"context"
	"errors"
	"fmt"

	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/prune"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Removal is what `down` removes and keeps.
type Removal struct {
	target.Where
	Removed []manifest.Key `json:"removed"`
	// Dependents are the volumes that Kubernetes or an operator deletes along with a removed object.
	Dependents []plan.Explained `json:"dependents"`
	Kept       []plan.Explained `json:"kept"`
	// Unknown says where volumes could not be looked for.
	Unknown  []string `json:"unknown"`
	Releases int      `json:"releases"`
	// Hooks are the Helm hooks that run, in their order.
	Hooks []plan.ListedHook `json:"hooks,omitempty"`
	// SkippedHooks are those that do not, each with its reason.
	SkippedHooks []plan.ListedHook `json:"skippedHooks,omitempty"`
	// Backups were taken before the volumes were deleted.
	Backups []release.Backup `json:"backups,omitempty"`

	Decisions plan.Decisions `json:"-"`
	// history has the releases to remove: none if part of the app stays.
	history release.History
	hooks   plan.DeleteHooks
}

// DownOptions adjust a removal.
type DownOptions struct{ Volumes, NoHooks bool }

// Down removes the app, once confirm has agreed. If confirm says that it showed the list to the user,
// Down removes nothing unless that list still covers all that would go.
func Down(ctx context.Context, opts target.Options, down DownOptions, confirm func(*Removal) (shown bool, err error)) (*Removal, error) {
	s, history, err := openToChange(ctx, opts, "down")
	if err != nil {
		return nil, err
	}
	listed, err := planRemoval(ctx, s, history, down)
	if err != nil || len(listed.Removed)+listed.Releases == 0 {
		if err == nil && !listed.Decisions.Partial() {
			removeUnrecordedImages(ctx, s)
		}
		return listed, err
	}
	warnOfOtherReaders(ctx, s, plan.ConfigRemovals(listed.Decisions.With(plan.Delete).Objects()), nil, "goes with the app")
	if down.Volumes {
		warnOfNoBackup(ctx, s, history)
	}
	shown, err := confirm(listed)
	if err != nil {
		return nil, err
	}
	removal, err := withLock(ctx, s, lock.Self("down"), func(ctx context.Context, now release.History) (*Removal, error) {
		return remove(ctx, s, now, down, listed, shown)
	})
	if errors.Is(err, lock.ErrNoNamespace) { // a PersistentVolume outlives the namespace, in which no deploy can be running
		return remove(ctx, s, nil, down, listed, shown)
	}
	return removal, err
}

// remove lists the app's objects again, now that the lock is held, and deletes them.
func remove(
	ctx context.Context, s *target.Session, history release.History, down DownOptions, listed *Removal, shown bool,
) (*Removal, error) {
	removal, err := planRemoval(ctx, s, history, down)
	if err != nil {
		return nil, err
	}
	added := plan.Unlisted(removal.Decisions, listed.Decisions, removal.history, listed.history)
	var backups []release.Backup
	if down.Volumes && (!shown || added == "") {
		if backups, err = backUpBeforeDown(ctx, s, history); err != nil {
			return nil, err
		}
	}
	if hooks := removal.hooks; len(hooks.Pre.Helm) > 0 && (!shown || added == "") {
		if err := runDeleteHooks(ctx, s, history, hooks.Pre, "nothing was removed"); err != nil {
			return nil, err
		}
		if removal, err = planRemoval(ctx, s, history, down); err != nil { // The hooks may have run for minutes.
			return nil, err
		}
		added = plan.Unlisted(hooks.WithoutHooks(removal.Decisions), listed.Decisions, removal.history, listed.history)
	}
	if shown && added != "" {
		return nil, fmt.Errorf("nothing was removed, because the app changed after it was listed. Not on the list: %s\n  run the command again to see the new list", added)
	}
	removal.Backups = backups
	if err := preserveGenerated(ctx, s, removal.Decisions, down.Volumes); err != nil {
		return nil, err
	}
	// What is kept may be a StatefulSet that still runs, so its images and records stay too.
	if err := removeObjects(ctx, s, removal.hooks.BeforePost(removal.Decisions)); err != nil || removal.Decisions.Partial() {
		return removal, err
	}
	if post := removal.hooks.Post; len(post.Helm) > 0 {
		err := runDeleteHooks(ctx, s, history, post, "the app's objects are gone, and its releases and images are not")
		if err == nil {
			err = deleteHookRunner(s).Remove(ctx, removal.hooks.Objects)
		}
		if err != nil {
			return removal, err
		}
	}
	return removal, removeReleases(ctx, s, removal.history)
}

func planRemoval(ctx context.Context, s *target.Session, history release.History, down DownOptions) (*Removal, error) {
	decisions, unknown, err := prune.Pruner{Objects: s.Objects}.All(ctx, history, down.Volumes)
	removal := &Removal{
		Where: s.Where(), Decisions: decisions, Unknown: unknown, Removed: decisions.With(plan.Delete).Keys(),
		Dependents: decisions.With(plan.Dependent).Explain(), Kept: decisions.Kept().Explain(),
	}
	if !decisions.Partial() {
		removal.Releases, removal.history = len(history), history
	}
	if err == nil && !down.NoHooks {
		removal.hooks, err = readDeleteHooks(ctx, s, history, decisions, down.Volumes)
		removal.Hooks, removal.SkippedHooks = removal.hooks.List(), removal.hooks.Skipped
	}
	return removal, err
}

func removeObjects(ctx context.Context, s *target.Session, decisions plan.Decisions) error {
	pruner, deleted := prune.Pruner{Objects: s.Objects}, decisions.With(plan.Delete)
	if err := pruner.DeleteInPhases(ctx, deleted, s.App.Config.Timeout); err != nil {
		return err
	}
	hooks, namespaces := deleteHookRunner(s), pruner.Namespaces(deleted.Refs())
	if err := errors.Join(hooks.CleanUp(ctx, namespaces), hooks.Pods.RemoveTasks(ctx, namespaces)); err != nil {
		return err
	}
	return pruner.AwaitGone(ctx, deleted.Objects(), s.App.Config.Timeout, func() { s.App.Console.Note("waiting for the pods to terminate") })
}
