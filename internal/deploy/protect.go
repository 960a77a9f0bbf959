package deploy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// risk is a way in which a deploy may undo what is live, or run what no commit describes.
type risk struct {
	what, advice string
	// quiet suppresses the warning in an environment without protect.
	quiet bool
}

// checkRisks warns of what a deploy would undo. Under protect it refuses that, and a dirty source too. It
// returns whether the environment is protected afterwards: only a deploy with no risk can end that.
func (r *upRun) checkRisks(ctx context.Context, found survey, secrets []*manifest.Object) (protected bool, err error) {
	risks, err := r.lostCommits(ctx, found)
	if err != nil {
		return false, err
	}
	for _, change := range plan.SecretChanges(secrets, found.live) {
		risks = append(risks, risk{what: "this deploy " + change.String(), advice: "check that the values here are the newer ones"})
	}
	risks = append(risks, r.uncommitted(found)...)
	current, console := found.history.Current(), r.app.Console
	protected = r.app.Config.Protect || current != nil && current.Protected && len(risks) > 0
	if protected && !r.opts.Force && r.mode != previewing && len(risks) > 0 {
		return true, r.refusal(risks)
	}
	for _, risk := range risks {
		if protected || !risk.quiet {
			console.Warn(risk.what + "\n  " + risk.advice)
		}
	}
	if protected && r.mode == previewing && len(risks) > 0 {
		console.Warn("protect is set, so `up` would refuse this without --force")
	}
	return protected, nil
}

func (r *upRun) refusal(risks []risk) error {
	name := r.session.Owner.App
	if env := r.session.Owner.Environment; env != "" {
		name = "the environment " + env
	}
	name += " is protected"
	if !r.app.Config.Protect {
		name += " by the deploy.yaml of its current release"
	}
	text := name + ", and nothing was changed:"
	for _, risk := range risks {
		text += fmt.Sprintf("\n  - %s\n    %s", risk.what, risk.advice)
	}
	return fmt.Errorf("%s\n  to deploy it as it is, add --force", text)
}

func (r *upRun) uncommitted(found survey) (risks []risk) {
	switch {
	case found.state.Commit == "":
		risks = append(risks, risk{"no commit describes the working tree", "commit it to git", true})
	case len(found.state.Changed) > 0:
		risks = append(risks, risk{"the working tree has uncommitted changes: " + r.app.Project.List(found.state.Changed), "commit or stash them", true})
	}
	if ignored := found.state.Ignored; len(ignored) > 0 {
		what, advice := r.app.Project.ExplainIgnored(ignored)
		risks = append(risks, risk{what: what, advice: advice})
	}
	if from := found.origin.Promoted; from != nil && from.Dirty {
		what := fmt.Sprintf("release %d of %s was built from uncommitted changes", from.Release, from.Environment)
		risks = append(risks, risk{what, "commit them, and deploy there again", true})
	}
	return risks
}

// lostCommits finds the live commits that the commits being deployed do not contain.
func (r *upRun) lostCommits(ctx context.Context, found survey) (risks []risk, err error) {
	type question struct{ name, commit, live string }
	var asked []question
	for _, record := range liveReleases(found.history) {
		live := record.Effective()
		head, images := question{"HEAD", found.origin.Commit, live.Commit}, question{"HEAD", found.origin.Commit, live.Commit}
		if live.Promoted != nil {
			images.live = live.Promoted.Commit
		}
		if from := found.origin.Promoted; from != nil && from.Commit != head.commit {
			images.name, images.commit = "the promoted commit", from.Commit
		}
		for _, q := range []question{head, images} {
			if q.live == "" || slices.Contains(asked, q) {
				continue
			}
			asked = append(asked, q)
			answer, err := r.app.Project.Repo.Contains(ctx, q.commit, q.live)
			if err != nil {
				return nil, err
			}
			if answer != git.Contained {
				risks = append(risks, lostCommit(answer, q.name, q.commit, q.live, record))
			}
		}
	}
	return risks, nil
}

// liveReleases returns the current release and, if that was made with --only, the releases that the rest comes from.
func liveReleases(history release.History) (records []*release.Record) {
	var replaced []string
	for record := history.Current(); record != nil; {
		origin := record.Effective()
		if origin.Only == nil || slices.ContainsFunc(origin.Only, func(name string) bool { return !slices.Contains(replaced, name) }) {
			records = append(records, record)
		}
		replaced = append(replaced, origin.Only...)
		if origin.Base >= record.Number {
			break
		}
		record = history.Find(origin.Base)
	}
	return records
}

func lostCommit(answer git.Ancestry, name, commit, live string, record *release.Record) risk {
	short := release.Origin{Commit: live}.Short()
	ours := fmt.Sprintf("%s (%s)", name, release.Origin{Commit: commit}.Short())
	author, _, _ := strings.Cut(record.Author, " <")
	theirs := fmt.Sprintf("the live commit %s, which %s deployed as release %d", short, author, record.Number)
	switch answer {
	case git.Shallow:
		return risk{what: fmt.Sprintf("this clone is shallow, so it is unknown whether %s contains %s", ours, theirs),
			advice: "run `git fetch --unshallow`; with actions/checkout, set fetch-depth: 0"}
	case git.NoHistory:
		return risk{what: fmt.Sprintf("it is unknown whether %s contains %s: git has no history for it here", ours, theirs),
			advice: "deploy from a clone that has both commits"}
	case git.NotFetched:
		return risk{what: fmt.Sprintf("%s does not contain %s", ours, theirs), advice: "this clone lacks that commit: `git pull` may bring it"}
	default:
		return risk{what: fmt.Sprintf("%s does not contain %s", ours, theirs),
			advice: fmt.Sprintf("this shows what would be undone: git log %s..%s", release.Origin{Commit: commit}.Short(), short)}
	}
}

// noteManifestSecrets names the values that change in the Secrets which the manifests have.
func (r *upRun) noteManifestSecrets(p plan.Plan) {
	for _, change := range plan.SecretChanges(p.Facts.Manifests, p.Facts.Live) {
		r.app.Console.Note("this deploy " + change.String())
	}
}
