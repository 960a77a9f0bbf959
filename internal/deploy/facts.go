package deploy

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/ship"
)

// facts tags the images, and renders the manifests with those tags.
func (r *upRun) facts(ctx context.Context, staged staged) (plan.Facts, error) {
	shipped, err := staged.uploaded.Tag(ctx)
	r.clock.lap("tag")
	if err != nil {
		return plan.Facts{}, r.promotion.explain(err)
	}
	facts, leftOut, err := r.repeatOrUpgrade(ctx, staged.found, shipped)
	if err != nil {
		return facts, err
	}
	return facts, r.selected.noteLeftOut(ctx, leftOut, facts)
}

// factsWith also returns the edited objects that --only leaves out.
func (r *upRun) factsWith(ctx context.Context, found survey, shipped []ship.Result) (plan.Facts, []manifest.Key, error) {
	facts := plan.Facts{
		Owner: r.session.Owner, History: found.history, Live: found.live, Images: ship.Images(shipped), Releases: r.tree.Manifests.Releases(),
		Upgrades: r.tree.Manifests.Charts.Upgrades, RetryFailedJobs: true, RunHelmHooks: true, SkipHelmHooks: r.opts.SkipHooks, Protected: &found.protected,
		Atomic: r.opts.Atomic, Formerly: r.app.Config.Formerly, Backups: r.app.DeclaredBackups(),
	}
	slices.SortFunc(facts.Images, func(a, b release.Image) int { return cmp.Compare(a.Name, b.Name) })
	for _, image := range facts.Images {
		if image.Supervised && slices.Contains(r.selected.images(), image.Name) {
			facts.Supervised = append(facts.Supervised, image.Ref)
		}
	}
	rendered, err := r.selected.render(ctx, ship.Refs(facts.Images))
	if err != nil {
		return facts, nil, err
	}
	facts.Taken = rendered.Taken
	if facts.Manifests, err = r.app.Secrets.KeepLive(rendered.Manifests, secrets.Deployed{History: found.history, Live: found.live}); err != nil {
		return facts, nil, err
	}
	// A build may have taken minutes, and a tag can end up in a generated name.
	draft := manifest.SetOf(found.draft)
	if slices.ContainsFunc(shipped, func(result ship.Result) bool { return result.Built }) ||
		slices.ContainsFunc(facts.Manifests, func(o *manifest.Object) bool { return draft[manifest.KeyOf(o)] == nil }) {
		if facts.Live, err = r.session.ReadLive(ctx, found.history, facts.Manifests, r.selected.secretNames()); err != nil {
			return facts, nil, err
		}
	}
	if facts.Secrets, _, err = r.selected.secrets(ctx, deployed(facts), facts.Taken); err != nil {
		return facts, nil, err
	}
	facts.Hooks = r.scheduleHooks(found, facts)
	return facts, rendered.LeftOut, r.selected.checkShared(facts)
}

func (r *upRun) applyOptions(p plan.Plan, staged staged) (applyOptions, error) {
	origin, source := r.explained(staged.found.origin, p.Facts), staged.source
	opts := applyOptions{
		holder: r.holder.ID, origin: origin, cause: plan.DeployCause(origin), keep: keepCount(r.app, p.Facts.History),
		timeout: cmp.Or(r.opts.Timeout, r.app.Config.Timeout), onRollout: r.opts.OnRollout,
		encrypted: r.app.Secrets.Record(secretsOf(p.Facts)),
	}
	if p.Idle() {
		return opts, nil
	}
	if err := source.unchanged(); err != nil {
		return opts, err
	}
	opts.origin.Snapshot, _ = source.snapshot() // unchanged has returned its error
	return opts, nil
}

// explained adds to the default message what has changed from outside the source, which is known only after the build.
func (r *upRun) explained(origin release.Origin, facts plan.Facts) release.Origin {
	if r.opts.Message == "" && r.promotion == nil {
		origin.Message = plan.DefaultMessage(origin, facts.Images, facts.History)
	}
	return origin
}

func deployed(facts plan.Facts) secrets.Deployed {
	return secrets.Deployed{History: facts.History, Live: facts.Live, Taken: facts.Taken}
}

func secretsOf(facts plan.Facts) secrets.Release {
	return secrets.Release{Deployed: deployed(facts), Manifests: facts.Manifests, Secrets: facts.Secrets}
}

// origin is what the release will say of its source.
func (r *upRun) origin(state git.State) release.Origin {
	host, _ := os.Hostname() // only a hint for where to find the snapshot
	if state.Commit == "" {
		state.Subject = "no commit"
	}
	origin := release.Origin{
		Author: state.Author, Host: host, Commit: state.Commit, Branch: state.Branch, Dirty: project.IsDirty(state),
		Message: cmp.Or(r.opts.Message, strings.ToValidUTF8(state.Subject, "\uFFFD")),
	}
	if part := r.selected.part; part != nil {
		origin.Only, origin.Base = part.Names, part.Base().Number
	}
	return r.promotion.describe(origin, r.opts.Message)
}
