package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/lock"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// RollbackOptions adjust a rollback.
type RollbackOptions struct {
	Number  int // zero: see defaultTarget
	Message string
	Timeout time.Duration
	// Restore also loads the data as it was when that release was replaced. Confirm and Force are as for a restore.
	Restore, Force bool
	Confirm        func(*Restoration) error
}

// Rollback makes an earlier release live again, as a new one. It needs no builder and no source.
func Rollback(ctx context.Context, opts target.Options, rollback RollbackOptions) (*Result, error) {
	if err := plan.CheckMessage(rollback.Message); err != nil {
		return nil, target.Usage(err)
	}
	s, history, err := openToChange(ctx, opts, "rollback")
	if err != nil {
		return nil, err
	}
	clock := newClock(time.Now())
	// Checked before the lock as well, which cannot be taken in a missing namespace.
	wanted, err := findTarget(ctx, s, history, rollback)
	if err != nil {
		return nil, err
	}
	data, err := rollbackData(ctx, s, history, wanted, rollback)
	if err != nil {
		return nil, err
	}
	run := rollbackRun{session: s, holder: lock.Self("rollback"), fleet: s.NewFleet(), clock: clock, opts: rollback, data: data}
	defer run.fleet.Close()
	return withLock(ctx, s, run.holder, func(ctx context.Context, now release.History) (*Result, error) {
		clock.lap("lock")
		wanted, err := findTarget(ctx, s, now, rollback)
		if err == nil && rollback.Restore {
			err = checkSameRelease(history, now)
		}
		if err != nil {
			return nil, err
		}
		result, err := run.restore(ctx, now, wanted)
		if err == nil && !result.Changed && rollback.Number == 0 {
			opts.Console.Warn(fmt.Sprintf("release %d is the same as what runs; to go further back, name a release\n%s",
				wanted.Number, choices(now)))
		}
		if err == nil && !rollback.Restore && len(result.NotUndone.Hooks) > 0 {
			if _, unusable := replacedData(history, wanted, data.Sources); unusable == nil {
				result.RestoreCommand = opts.Command(fmt.Sprintf("rollback %d --restore", wanted.Number))
			}
		}
		return result, err
	})
}

// defaultTarget is the last healthy release before the current one, or nil. If the last deploy got no further than its
// pre hooks, a restore is meant to undo what those did to the data, and so the current release counts too.
func defaultTarget(history release.History, restore bool) *release.Record {
	current := history.Current()
	migrated := history.Newest(func(r *release.Record) bool { return len(r.HooksRun) > 0 })
	if restore && migrated != nil && migrated.Number > max(current.Number, current.Resolves) {
		return history.HealthyBefore(migrated.Number)
	}
	return history.HealthyBefore(current.Number)
}

func findTarget(ctx context.Context, s *target.Session, history release.History, opts RollbackOptions) (*release.Record, error) {
	current, number := history.Current(), opts.Number
	if current == nil {
		return nil, fmt.Errorf("%s has no release to go back to%s", s.Owner, s.ElsewhereHint(ctx))
	}
	wanted := history.Find(number)
	if number == 0 {
		wanted = defaultTarget(history, opts.Restore)
	}
	var problem string
	switch {
	case wanted == nil && number == 0:
		problem = fmt.Sprintf("release %d is the current one, and none before it was healthy", current.Number)
	case wanted == nil:
		problem = fmt.Sprintf("there is no release %d", number)
	case wanted.Parts == 0:
		problem = fmt.Sprintf("release %d is no longer kept", wanted.Number)
	case !wanted.Applied:
		problem = fmt.Sprintf("release %d was never applied, and its pre hooks have not passed", wanted.Number)
	default:
		return wanted, nil
	}
	return nil, errors.New(problem + "\n  " + choices(history))
}

func choices(history release.History) string {
	var numbers []string
	for _, record := range history {
		if record.Parts > 0 && record.Applied {
			numbers = append(numbers, strconv.Itoa(record.Number))
		}
	}
	return "these can be rolled back to: " + strings.Join(numbers, ", ")
}

// rollbackRun is what restoring a release depends on, for `rollback` and `up --atomic`.
type rollbackRun struct {
	session   *target.Session
	holder    lock.Holder
	fleet     *fleet.Fleet
	clock     *clock
	opts      RollbackOptions
	data      plan.Backups
	onRollout func(progress.Workload)
	dryRun    bool
	// undoes is set for --atomic: what the failed deploy was planned from.
	undoes *plan.Facts
}

func (r rollbackRun) restore(ctx context.Context, history release.History, wanted *release.Record) (*Result, error) {
	facts, err := r.session.FactsOf(ctx, history, wanted)
	if err != nil {
		return nil, err
	}
	if r.undoes != nil {
		facts.Secrets = withSecretsPutBack(facts, *r.undoes)
	}
	return r.apply(ctx, facts, wanted)
}

// apply makes a release of the facts, which are those of the wanted one.
func (r rollbackRun) apply(ctx context.Context, facts plan.Facts, wanted *release.Record) (result *Result, err error) {
	s := r.session
	err = r.withImages(ctx, facts, wanted, func(with releaser, facts plan.Facts) error {
		p, err := checkedPlan(ctx, s, facts, r.clock)
		if err == nil {
			err = saveRotated(ctx, s, p)
		}
		if err != nil {
			return err
		}
		warnOfSideEffects(ctx, s, p)
		opts, values := r.applyOptions(ctx, facts.History, wanted), secretsOf(facts)
		if r.undoes != nil { // the values are again those of the ciphertext that was deployed before
			values.History = r.undoes.History
		}
		opts.encrypted = s.App.Secrets.RecordRollback(values, wanted)
		var history release.History
		if result, history, err = with.release(ctx, p, opts); result != nil {
			result.NotUndone = notUndone(history, wanted, facts)
		}
		return err
	})
	return result, err
}

// withImages calls do once the release's images are in place, with the facts as a rollback needs them.
func (r rollbackRun) withImages(ctx context.Context, facts plan.Facts, wanted *release.Record, do func(releaser, plan.Facts) error) error {
	s, a := r.session, r.session.App
	facts.Backups = r.data
	facts.RetryFailedJobs = true
	facts.Restores = wanted.Configs
	var unscaled []manifest.Key
	facts.Manifests, unscaled = plan.KeepVolumes(facts.Manifests, facts.Live)
	for _, key := range unscaled {
		a.Console.Warn(fmt.Sprintf("%s keeps its replicas: with whenScaled: Delete, fewer would delete volumes", key))
	}
	_, missing := secrets.FromLive(s.Owner.Namespace, wanted.Secrets, facts.Live)
	for _, name := range missing {
		a.Console.Warn(fmt.Sprintf("secret/%s is gone, and no release holds its values: `%s` makes it again", name, a.Options.Command("up")))
	}
	nodeList, err := s.Nodes().ListFor(ctx, wanted.Images)
	if err != nil {
		return err
	}
	timeout := cmp.Or(r.opts.Timeout, a.Config.Timeout)
	if r.dryRun {
		timeout = 0
	}
	nodeList, targets, err := s.Nodes().PlaceImports(ctx, nodeList, facts.Manifests, ship.Refs(ship.Imported(wanted.Images)), timeout)
	if err != nil {
		return err
	}
	store, err := build.OpenStore(a.Options.CacheDir)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()
	nodes := ship.ConnectNodes(ctx, ship.NodesOptions{
		Fleet: r.fleet, All: nodeList, Targets: targets, Store: store, Report: a.Console, DryRun: r.dryRun,
	})
	defer nodes.Close()
	releaser := releaser{session: s, clock: r.clock, nodeList: nodeList, fleet: r.fleet, nodes: nodes, store: store}

	if err := r.restoreImages(ctx, releaser, wanted, targets, facts); err != nil {
		return fmt.Errorf("release %d cannot be restored, and nothing was changed: %w", wanted.Number, err)
	}
	return do(releaser, facts)
}

// restoreImages gives every node, or the registry, the images under the names that they had.
func (r rollbackRun) restoreImages(ctx context.Context, with releaser, wanted *release.Record, targets map[string]ship.Targets, facts plan.Facts) error {
	s, console := r.session, r.session.App.Console
	header := progress.Header{
		App: s.Owner.App, Environment: s.Owner.Environment, Context: s.Cluster.Context, Nodes: len(with.nodes.Names()),
		Commit: wanted.Short(), Dirty: wanted.Dirty, Subject: fmt.Sprintf("back to release %d: %s", wanted.Number, wanted.Message),
		Workloads: workloadNames(facts.Manifests),
	}
	if wanted.Number == 0 {
		header.Commit, header.Subject = "", "back to "+wanted.Message
	}
	var requests []ship.Request
	for _, image := range wanted.Images {
		request := ship.Request{Name: image.Name, To: with.nodes.DestinationOf(image), Targets: targets[image.Name], Restore: &image}
		request.Running, _ = plan.Running(image.Name, facts.History, facts.Live)
		if image.Pushed {
			request.To = ship.NewRegistry(ship.RegistryOptions{PlainHTTP: image.PlainHTTP, Store: with.store, Report: console, DryRun: r.dryRun})
		}
		header.Images, requests = append(header.Images, image.Name), append(requests, request)
	}
	console.Start(header)
	defer r.clock.lap("import")
	_, err := ship.Shipper{Report: console, Store: with.store}.Ship(ctx, requests)
	if _, ok := errors.AsType[*ship.UnavailableError](err); ok {
		return fmt.Errorf("%w\n  check out its commit and run `%s` to build it again", err, s.App.Options.Command("up"))
	}
	return err
}

func (r rollbackRun) applyOptions(ctx context.Context, history release.History, wanted *release.Record) applyOptions {
	a, holder := r.session.App, r.holder
	origin := wanted.Origin
	origin.Message, origin.Author = cmp.Or(r.opts.Message, wanted.Message), holder.User+"@"+holder.Host
	if state, err := a.Project.Repo.State(ctx); err == nil { // a rollback does not depend on git
		origin.Author = state.Author
	}
	return applyOptions{
		holder: holder.ID, origin: origin, cause: plan.RollbackCause(origin, wanted.Number), rollbackOf: wanted.Number,
		keep: keepCount(a, history), timeout: cmp.Or(r.opts.Timeout, a.Config.Timeout), onRollout: r.onRollout,
	}
}
