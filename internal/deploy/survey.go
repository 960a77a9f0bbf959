package deploy

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shipit-k8s/shipit/internal/backup"
	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// survey is the cluster and the working tree, as they were ahead of the build.
type survey struct {
	history release.History
	draft   []*manifest.Object // normalized
	live    manifest.Set
	state   git.State
	origin  release.Origin
	// whenSums has a hash of each path under a hook's `when`.
	whenSums map[string]string
	// protected says that the environment is so after this deploy.
	protected bool
}

// survey reads the cluster and the working tree side by side, and checks what does not depend on the build.
func (r *upRun) survey(ctx context.Context, noNamespace bool) (found survey, err error) {
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if found.whenSums, err = r.app.Project.WhenSums(groupCtx); err == nil {
			found.state, err = r.treeState(groupCtx)
		}
		return err
	})
	group.Go(func() (err error) {
		found.history, found.draft, found.live, err = r.readCluster(groupCtx)
		return err
	})
	if err := group.Wait(); err != nil {
		return found, r.withOtherBlockers(ctx, err)
	}
	if err := r.selected.checkBase(found.history); err != nil {
		return found, err
	}
	found.origin = r.origin(found.state)
	r.app.Console.Start(progress.Header{
		App: r.session.Owner.App, Environment: r.session.Owner.Environment, Context: r.session.Cluster.Context, Nodes: len(r.nodes.Names()),
		Commit: found.state.Short(), Dirty: project.IsDirty(found.state), Subject: found.state.Subject,
		Images: slices.Sorted(maps.Keys(r.selected.draftRefs())), Workloads: workloadNames(found.draft),
	})
	r.clock.lap("survey")
	made, kept, err := r.selected.secrets(ctx, secrets.Deployed{History: found.history, Live: found.live}, r.taken)
	err = r.checkBlockers(ctx, found, made, err)
	if err == nil {
		err = r.checkDraft(ctx, found, made, kept, noNamespace)
	}
	if err == nil {
		found.protected, err = r.checkRisks(ctx, found, made)
	}
	return found, err
}

func (r *upRun) readCluster(ctx context.Context) (history release.History, draft []*manifest.Object, live manifest.Set, err error) {
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { history, err = r.session.Records.History(groupCtx); return err })
	group.Go(func() (err error) { draft, err = r.session.Objects.Normalize(groupCtx, r.draft); return err })
	if err = group.Wait(); err == nil {
		live, err = r.session.ReadLive(ctx, history, draft, r.selected.secretNames())
	}
	if err == nil {
		draft, err = r.app.Secrets.KeepLive(draft, secrets.Deployed{History: history, Live: live})
	}
	return history, draft, live, err
}

func (r *upRun) checkDraft(ctx context.Context, found survey, made []*manifest.Object, kept []secrets.Kept, noNamespace bool) error {
	r.app.Secrets.MaskDeployed(found.draft, secrets.Deployed{History: found.history, Live: found.live})
	r.app.Secrets.WarnOfLiterals(ctx)
	for _, secret := range kept {
		r.app.Console.Warn(secret.String())
	}
	facts := plan.Facts{Owner: r.session.Owner, Manifests: found.draft, Secrets: made, Live: found.live, RunHelmHooks: true, Taken: r.taken}
	p, err := plan.New(facts)
	for _, warning := range p.Warnings {
		r.app.Console.Warn(warning)
	}
	if err != nil {
		return errors.New(r.session.Cluster.Addressed(err.Error()))
	}
	if noNamespace {
		if err := r.session.Objects.CheckWithoutNamespace(ctx, p.WithHookChanges()); err != nil {
			return err
		}
	}
	pods, hooks := hook.Pods{Client: r.session.Objects, Wanted: p.Wanted()}, r.app.Config.Hooks
	mayRun := slices.DeleteFunc(slices.Concat(hooks.Pre, hooks.Post), func(h config.Hook) bool { return leavesOut(facts, h) })
	if err := cmp.Or(pods.Check(mayRun), p.CheckStops(mayRun)); err != nil {
		return target.Usage(err)
	}
	if r.taken == nil { // --only may leave out a new database
		if err := backup.CheckSources(r.app.DeclaredBackups().Sources, found.draft); err != nil {
			return target.Usage(err)
		}
	}
	if err := cmp.Or(plan.CheckMessage(found.origin.Message), r.selected.checkShared(facts)); err != nil {
		return err
	}
	if len(found.history) == 0 {
		r.warnOfOtherCopies(ctx)
	}
	return nil
}

func workloadNames(objects []*manifest.Object) (names []string) {
	for _, object := range plan.Ordinary(objects) {
		if key := manifest.KeyOf(object); key.RunsPods() || plan.IsCustomResource(key) {
			names = append(names, key.String())
		}
	}
	return names
}
