package deploy

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/preflight"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/ship"
)

func (r *upRun) findBlockers(ctx context.Context, objects, made []*manifest.Object, live manifest.Set) ([]preflight.Blocker, error) {
	return preflight.Find(ctx, preflight.App{
		Session: r.session, Objects: objects, Secrets: made, Live: live, Taken: r.taken, Nodes: r.nodeList,
		Built: slices.Collect(maps.Values(r.selected.draftRefs())),
	})
}

// checkBlockers refuses, ahead of the build, a deploy that cannot succeed. secretsErr is the failure to make the
// Secrets, if any. `diff` only warns.
func (r *upRun) checkBlockers(ctx context.Context, found survey, made []*manifest.Object, secretsErr error) error {
	blockers, err := r.findBlockers(ctx, found.draft, made, found.live)
	if err != nil || preflight.Refusal(blockers) == nil {
		return errors.Join(secretsErr, err)
	}
	if secretsErr != nil {
		return preflight.Refusal(append(blockers, preflight.BlockerOf("secrets", secretsErr)))
	}
	if r.mode != previewing {
		return preflight.Refusal(blockers)
	}
	for _, b := range blockers {
		if b.Certainty == preflight.Certain {
			r.app.Console.Warn("`up` would refuse this: " + b.Detail + "\n  " + b.Fix)
		}
	}
	return nil
}

// withOtherBlockers adds all the others to a blocker that has ended a deploy before checkBlockers. It returns any other
// error as it is.
func (r *upRun) withOtherBlockers(ctx context.Context, cause error) error {
	_, unknownKind := errors.AsType[*apply.UnknownKindError](cause)
	unschedulable, fitsNoNode := errors.AsType[*ship.UnschedulableError](cause)
	if !unknownKind && !fitsNoNode {
		return cause
	}
	// What cannot be read here is reported by a deploy that gets further.
	history, _ := r.session.Records.History(ctx)
	live, _ := r.session.ReadLive(ctx, nil, nil, r.selected.secretNames())
	made, _, secretsErr := r.selected.secrets(ctx, secrets.Deployed{History: history, Live: live}, r.taken)
	blockers, err := r.findBlockers(ctx, r.draft, made, nil)
	if err != nil || preflight.Refusal(blockers) == nil {
		return cause
	}
	if fitsNoNode {
		if b := preflight.BlockerOf("nodes", unschedulable); !slices.Contains(blockers, b) {
			blockers = append(blockers, b)
		}
	}
	if secretsErr != nil {
		blockers = append(blockers, preflight.BlockerOf("secrets", secretsErr))
	}
	return preflight.Refusal(blockers)
}
