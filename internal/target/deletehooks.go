package target

import (
	"context"
	"fmt"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// DeleteHooks are the Helm hooks of one `down`.
type DeleteHooks struct {
	plan.DeleteHooks
	session *Session
	release *release.Record
	// last are the hooks of the last deploy, which may still run.
	last []release.Hook
}

// ListedHook is a hook as a command's result has it.
type ListedHook struct {
	manifest.Key
	Event plan.Event `json:"event"`
}

// DeleteHooks reads the hooks that go with a removal from the current release.
func (s *Session) DeleteHooks(ctx context.Context, history release.History, decisions plan.Decisions) (DeleteHooks, error) {
	d := DeleteHooks{session: s, release: history.Current()}
	if d.release == nil {
		return d, nil
	}
	d.last = history.Last().Hooks
	manifests, err := s.Records.Manifests(ctx, d.release)
	if err != nil && len(d.release.Hooks) > 0 {
		return d, fmt.Errorf("%w\n  to remove the app without its delete hooks: %s", err, s.App.Options.Command("down --no-hooks"))
	}
	d.DeleteHooks = plan.NewDeleteHooks(plan.Facts{Owner: s.Owner, Manifests: manifests, Images: d.release.Images})
	// An earlier `down` has got past the pre-delete hooks, and has removed what they work with.
	ordinary := manifest.RefsOf(plan.Ordinary(manifests))
	ordinary = slices.DeleteFunc(ordinary, func(ref manifest.Ref) bool { return ref.Shared() || ref.Is(manifest.Claim, manifest.Volume) })
	if deleted := decisions.With(plan.Delete).Keys(); len(ordinary) > 0 &&
		!slices.ContainsFunc(ordinary, func(ref manifest.Ref) bool { return slices.Contains(deleted, ref.Key) }) {
		d.Pre = nil
	}
	if decisions.Partial() { // they may count on the app being gone
		d.Post = nil
	}
	return d, nil
}

// List names the hooks in their order.
func (d DeleteHooks) List() (listed []ListedHook) {
	for _, h := range slices.Concat(d.Pre, d.Post) {
		listed = append(listed, ListedHook{h.Key, h.Event})
	}
	return listed
}

func (d DeleteHooks) runner() hook.Helm {
	s := d.session
	return hook.Helm{Pods: &hook.Pods{Client: s.Objects}, Report: s.App.Console, Timeout: s.App.Config.Timeout}
}

func (d DeleteHooks) run(ctx context.Context, hooks []plan.HelmHook, state string) error {
	s := d.session
	facts, err := s.FactsOf(ctx, release.History{d.release}, d.release) // it masks the Secrets
	if err == nil {
		s.MaskForeignSecrets(ctx, facts)
		err = d.runner().AwaitOrphans(ctx, d.last)
	}
	if err == nil {
		err = d.runner().Run(ctx, hooks, fmt.Sprint("release ", d.release.Number), nil)
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w\n  %s: run the command again, or skip the hooks with `%s`", err, state, s.App.Options.Command("down --no-hooks"))
	}
	return err
}

// RunPre runs the pre-delete hooks.
func (d DeleteHooks) RunPre(ctx context.Context) error {
	return d.run(ctx, d.Pre, "nothing was removed")
}

// RunPost runs the post-delete hooks, and then removes all the hook objects.
func (d DeleteHooks) RunPost(ctx context.Context) error {
	if len(d.Post) == 0 {
		return nil
	}
	if err := d.run(ctx, d.Post, "the app's objects are gone, and its releases and images are not"); err != nil {
		return err
	}
	return d.runner().Remove(ctx, d.Objects)
}

// WithoutHooks leaves out the decisions on hook objects that hold no data, which the pre-delete hooks may have created anew.
func (d DeleteHooks) WithoutHooks(decisions plan.Decisions) plan.Decisions {
	return slices.DeleteFunc(slices.Clone(decisions), func(decision plan.Decision) bool {
		return len(d.Pre) > 0 && slices.Contains(d.Objects, decision.Ref) && !decision.LosesData()
	})
}

// BeforePost leaves out the hook objects that a post-delete hook may count on, since Helm never deletes them.
func (d DeleteHooks) BeforePost(decisions plan.Decisions) plan.Decisions {
	return slices.DeleteFunc(slices.Clone(decisions), func(decision plan.Decision) bool {
		return len(d.Post) > 0 && slices.Contains(d.Objects, decision.Ref) && !decision.LosesData() && !decision.RunsPods() && !plan.IsCustom(decision.Key)
	})
}
