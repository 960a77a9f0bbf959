package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/cluster/synced"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// unnamedEnvironment is what --from calls an app that is deployed with no environment.
const unnamedEnvironment = "default"

// parseFrom reads ENV[:N]. The number is zero if there is none.
func parseFrom(from string) (environment string, number int, err error) {
	environment, digits, numbered := strings.Cut(from, ":")
	if numbered {
		number, err = strconv.Atoi(digits)
	}
	if environment == "" || err != nil || numbered && number < 1 {
		return "", 0, target.Usage(fmt.Errorf("--from %q names no release\n  give an environment, as in --from dev, or one of its releases, as in --from dev:4", from))
	}
	return environment, number, nil
}

func (o UpOptions) checkFrom() error {
	if o.From == "" {
		return nil
	}
	if o.Rebuild {
		return target.Usage(errors.New("--from builds nothing, so it cannot be used with --rebuild"))
	}
	_, _, err := parseFrom(o.From)
	return err
}

// promotion is the release that --from names.
type promotion struct {
	source *environment
	record *release.Record
	to     *target.App
	force  bool
}

// findPromotion returns nil without --from. It takes no lock of the source: an image that is removed
// there meanwhile fails the upload, which comes before any change.
func findPromotion(ctx context.Context, a *target.App, opts UpOptions) (*promotion, error) {
	if opts.From == "" {
		return nil, nil
	}
	name, number, err := parseFrom(opts.From)
	if err != nil {
		return nil, err
	}
	if name == unnamedEnvironment && !slices.Contains(a.Project.File.Environments(), name) {
		name = ""
	}
	other, err := a.OtherEnvironment(ctx, name)
	var source *environment
	if err == nil {
		source, err = readEnvironment(ctx, a, other)
	}
	if err != nil {
		return nil, fmt.Errorf("--from %s: %w", opts.From, err)
	}
	p := &promotion{source: source, to: a, force: opts.Force}
	if p.record, err = source.choose(number); err != nil {
		return nil, err
	}
	if p.record.Status != release.Healthy {
		a.Console.Warn(fmt.Sprintf("%s is not healthy (%s), and its images are promoted all the same", p, p.record.Status))
	}
	if p.record == source.history.Current() {
		p.warnOfSyncedPods(ctx)
	}
	return p, nil
}

// choose finds a release by its number. Zero means the current release, which must be healthy.
func (e *environment) choose(number int) (*release.Record, error) {
	opts, current := e.session.App.Options, e.history.Current()
	if number > 0 {
		if record := e.history.Find(number); record != nil {
			return record, nil
		}
		return nil, fmt.Errorf("%s has no release %d\n  `%s` lists them", e.name(), number, opts.Command("history"))
	}
	if current == nil {
		return nil, fmt.Errorf("%s has no release in namespace %s of context %s\n  run `%s` first; if it is elsewhere, give it a kubeContext or namespace in deploy.yaml",
			e.name(), e.session.Owner.Namespace, e.session.Cluster.Context, opts.Command("up"))
	}
	if current.Status == release.Healthy {
		return current, nil
	}
	advice := fmt.Sprintf("to promote it all the same: --from %s:%d", e.name(), current.Number)
	if healthy := e.history.HealthyBefore(current.Number); healthy != nil {
		advice = fmt.Sprintf("for the last healthy one: --from %s:%d; %s", e.name(), healthy.Number, advice)
	}
	return nil, fmt.Errorf("%s, the current one, is not healthy (%s)\n  %s", e.describe(current), current.Status, advice)
}

func (p *promotion) String() string { return p.source.describe(p.record) }

// origin is what the record says of the promotion. Its commit is the one that the images were deployed
// from first, also after several promotions.
func (p *promotion) origin() release.Promotion {
	source := p.record.Effective()
	origin := release.Promotion{Environment: p.source.name(), Release: p.record.Number, Commit: source.Commit, Partial: len(source.Only) > 0}
	// The record's own Dirty also covers its manifests, and misses the images that --only left unchanged.
	origin.Dirty = slices.ContainsFunc(p.record.Images, func(image release.Image) bool { return image.Dirty })
	if earlier := source.Promoted; earlier != nil {
		origin.Commit, origin.Partial = earlier.Commit, origin.Partial || earlier.Partial
	}
	if p.source.remote {
		origin.Context = p.source.session.Cluster.Context
	}
	return origin
}

// warnOfSyncedPods warns if the source's pods run files that their images lack. It needs the right to list pods.
func (p *promotion) warnOfSyncedPods(ctx context.Context) {
	s := p.source.session
	objects, err := s.Records.Manifests(ctx, p.record)
	if err != nil {
		return
	}
	if pods, _ := synced.List(ctx, s.Cluster.Core, objects); len(pods) > 0 {
		p.to.Console.Warn(fmt.Sprintf("in %s, %s runs files from `shipit dev` that its image lacks, and they are not promoted\n  `%s` builds them in",
			p.source.name(), pods[0].Workload, s.App.Options.Command("up")))
	}
}

// offer gives the release's image to each request that does not restore one. A missing image is an error.
// pulled has the reference that the manifests give each pulled image.
func (p *promotion) offer(
	ctx context.Context, requests []ship.Request, state git.State, pulled map[string]string,
) ([]ship.Request, error) {
	offered := slices.Clone(requests)
	var warnings []string
	for i, r := range requests {
		if r.Restore != nil {
			continue
		}
		image, found := p.record.Image(r.Name)
		// The manifests here say which version of a third party's image runs here.
		if r.Pull && (image.Pulled == nil || image.Pulled.Ref != pulled[r.Name]) {
			p.to.Console.Note(fmt.Sprintf("%s is not promoted: %s has not pulled it", pulled[r.Name], p))
			continue
		}
		if !found {
			return nil, fmt.Errorf("%s has no image %s, which the manifests use\n  deploy it to %s first, or leave out --from to build it", p, r.Name, p.source.name())
		}
		if image.DevCaches || image.Supervised {
			return nil, fmt.Errorf("%s has %s as `shipit dev` built it, with other files than a deploy may give it\n"+
				"  run `%s` first, and promote that release", p, r.Name, p.source.session.App.Options.Command("up"))
		}
		if missing := r.Targets.MissingPlatforms(image); len(missing) > 0 {
			return nil, fmt.Errorf("%s has %s only for %s, and a node here needs %s\n  leave out --from to build it, or keep its workloads off that node with a nodeSelector",
				p, r.Name, strings.Join(slices.Sorted(maps.Keys(image.Variants)), ", "), strings.Join(missing, ", "))
		}
		if err := p.checkProtected(r, image); err != nil {
			return nil, err
		}
		other := p.source.session.App
		if theirs, known := other.Config.Images[r.Name]; known && cmp.Or(other.Project.CheckImageKnown(r.Name), p.to.Project.CheckImageKnown(r.Name)) == nil {
			if keys := differingKeys(p.to.Config.Images[r.Name], theirs); len(keys) > 0 {
				warnings = append(warnings, fmt.Sprintf("deploy.yaml builds %s with other settings here (%s): the promoted image has those of %s",
					r.Name, strings.Join(keys, ", "), p.source.name()))
			}
		}
		offered[i].Promote = new(p.source.offer(ctx, p.record, image))
	}
	origin := p.origin()
	p.to.Console.Note(fmt.Sprintf("promoting the images of %s, commit %s", p, origin.Short()))
	if origin.Dirty && !p.to.Config.Protect { // under protect, checkRisks has reported it
		warnings = append(warnings, p.String()+" has images that were built from uncommitted changes")
	}
	if origin.Partial {
		warnings = append(warnings, fmt.Sprintf("%s comes from a deploy with --only: some of its images may be older than commit %s", p, origin.Short()))
	}
	if state.Commit != origin.Commit {
		warnings = append(warnings, fmt.Sprintf("the images are from commit %s, and the manifests from the working tree, which is at %s", origin.Short(), state.Short()))
	}
	for _, warning := range warnings {
		p.to.Console.Warn(warning)
	}
	return offered, nil
}

// checkProtected refuses to replace an image by one that --only may have left behind in the source.
// Such an image may be older than the running one, even if the promoted commit contains the live commit.
func (p *promotion) checkProtected(r ship.Request, image release.Image) error {
	origin := p.origin()
	if !p.to.Config.Protect || p.force || !origin.Partial || r.Running.Ref == "" ||
		plan.SameContent(image, r.Running) || strings.HasPrefix(image.Tag, origin.Short()) {
		return nil
	}
	return fmt.Errorf("this environment is protected, and %s comes from a deploy with --only: its %s may be older than %s, which runs here\n"+
		"  deploy the whole app to %s first, leave that image out with --only, or add --force", p, image.Ref, r.Running.Ref, p.source.name())
}

// differingKeys names the keys of deploy.yaml in which two builds differ.
func differingKeys(a, b config.Image) (keys []string) {
	for key, same := range map[string]bool{
		"context": a.Context == b.Context, "dockerfile": a.Dockerfile == b.Dockerfile, "target": a.Target == b.Target,
		"args": maps.Equal(a.Args, b.Args), "secrets": maps.Equal(a.Secrets, b.Secrets), "ssh": slices.Equal(a.SSH, b.SSH),
		"command": a.Command == b.Command, "pull": a.Pull == b.Pull, "prepare": a.Prepare.Run == b.Prepare.Run,
		"contexts": maps.Equal(a.Contexts, b.Contexts) && maps.Equal(a.ImageContexts, b.ImageContexts),
	} {
		if !same {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// explain adds advice to an error of the upload. The promotion may be nil.
func (p *promotion) explain(err error) error {
	gone, ok := errors.AsType[*ship.UnavailableError](err)
	if !ok || p == nil {
		return err
	}
	what := p.String()
	if p.record.Parts == 0 {
		what += ", which is no longer kept,"
	}
	return fmt.Errorf("%s cannot be promoted: no node or registry has %s, and neither has this machine\n  check out commit %s and run `%s` to build it again",
		what, gone.Ref, p.origin().Short(), p.source.session.App.Options.Command("up"))
}

// describe adds the promotion to a release's origin. The default message is that of the promoted release.
func (p *promotion) describe(origin release.Origin, message string) release.Origin {
	if p != nil {
		origin.Promoted, origin.Message = new(p.origin()), cmp.Or(message, p.record.Message)
	}
	return origin
}

// treeState asks git. A promotion hashes no inputs, which need not even be on this machine.
func (r *upRun) treeState(ctx context.Context) (state git.State, err error) {
	if r.promotion != nil {
		state, err = r.tree.State(ctx)
	} else {
		state, err = r.builder.State(ctx, r.targets)
	}
	return state, cmp.Or(err, r.tree.CheckSubmodules(state))
}
