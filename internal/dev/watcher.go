// Package dev has the commands for working on a running app: `up --watch`, `dev`, `exec` and `run`.
package dev

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shipit-k8s/shipit/internal/deploy"
	"github.com/shipit-k8s/shipit/internal/dev/watch"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/target"
)

const (
	// quiet is how long nothing must change for a save to count as finished.
	quiet = 50 * time.Millisecond
	// firstPause lets the writes of one save arrive before the first scan.
	firstPause = 10 * time.Millisecond
	// superviseInterval is the pause between the scans during a deploy.
	superviseInterval = 400 * time.Millisecond
	// maxScanPause bounds the pause between scans while some file that does not matter keeps changing.
	maxScanPause = time.Second
	// rolloutGrace is how long a rollout gets to become healthy before a newer save replaces it.
	rolloutGrace = 5 * time.Second
)

// ErrSuperseded ends a deploy that a newer save has made pointless.
var ErrSuperseded = errors.New("this deploy is superseded by a newer save")

// Events are called as `up --watch` goes along, one at a time.
type Events struct {
	// Changed comes before each deploy but the first, with the paths that caused it, and with the
	// reason if they could not be synced.
	Changed func(names []string, notSynced error)
	// Requested comes in place of Changed, before a deploy that the user has asked for.
	Requested func()
	// Deployed comes after each deploy, with what deploy.Up would have returned.
	Deployed func(*deploy.Result, error)
	// Waiting says that there is nothing more to deploy.
	Waiting func()
}

// watcher deploys whenever its view differs from the one that the last deploy began with.
type watcher struct {
	opts    target.Options
	scanner *scanner
	authors watch.Authors
	// controls is the zero value under `up --watch`.
	controls Controls

	deployed watch.View
	// duringDeploy is what changed during the last deploy, even if it has been changed back since.
	duringDeploy []watch.Key
	// duringHooks is what changed during its prepare hooks, and may not have been written by them.
	duringHooks []watch.Key
	hooksRan    hookRun
	// released is the last deploy that got as far as a release, even if it was interrupted.
	released *deploy.Result
	// finished gets, from work that has ended in the background, the part that is left to the watcher's goroutine.
	// That returns a trigger with notSynced if a deploy is needed.
	finished chan func() trigger
}

// betweenDeploys is what happens from the end of one deploy to the start of the next.
type betweenDeploys interface {
	start(ctx context.Context, result *deploy.Result, failure error)
	// sync tries to deal with a change without a deploy. edited says that a person has saved a file. If it
	// succeeds, it has called acceptSync.
	sync(ctx context.Context, changed []watch.Key, edited bool) (done bool, reason error)
	restart(ctx context.Context)
	stop()
}

type onlyWatch struct{}

func (onlyWatch) start(context.Context, *deploy.Result, error)          {}
func (onlyWatch) sync(context.Context, []watch.Key, bool) (bool, error) { return false, nil }
func (onlyWatch) restart(context.Context)                               {}
func (onlyWatch) stop()                                                 {}

// Watch deploys, and again after each change, until ctx ends. It shows the pods' logs meanwhile.
func Watch(ctx context.Context, opts target.Options, up deploy.UpOptions, events Events) error {
	w, err := newWatcher(ctx, opts, up)
	if err != nil {
		return err
	}
	defer w.close()
	return w.run(ctx, up, events, onlyWatch{})
}

func newWatcher(ctx context.Context, opts target.Options, up deploy.UpOptions) (*watcher, error) {
	if err := up.Check(); err != nil {
		return nil, err
	}
	a, err := target.Open(ctx, opts)
	if err != nil {
		return nil, err
	}
	opts.File = a.Config.File // a search could find another deploy.yaml while an editor has this one renamed
	opts.Connections, opts.Watching = &target.Connections{}, true
	return &watcher{opts: opts, scanner: newScanner(opts, a.Project), finished: make(chan func() trigger)}, nil
}

func (w *watcher) close() {
	w.scanner.notifier.Close()
	w.opts.Connections.Close()
}

func (w *watcher) run(ctx context.Context, up deploy.UpOptions, events Events, between betweenDeploys) error {
	pods := newPodLogs(w.controls.Logs)
	defer pods.stop()
	w.scanner.scan(ctx)
	for edited := false; ; {
		began := time.Now()
		result, err := w.deploy(ctx, up, edited)
		w.released = cmp.Or(result, w.released)
		if ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		events.Deployed(result, err)
		if result != nil {
			up.Rebuild = false
			w.ignoreUnselected(ctx, result)
			pods.follow(ctx, result.Session, result.Objects, began)
		}
		between.start(ctx, result, err)
		cause := w.idle(ctx, between, events, err != nil)
		between.stop()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if edited = cause.edited; cause.request == Redeploy {
			events.Requested()
		} else {
			events.Changed(w.scanner.describe(cause.changed), cause.notSynced)
		}
	}
}

// trigger is a change or a request.
type trigger struct {
	changed []watch.Key
	// edited says that a person's save is among the changes, and not only a hook's write.
	edited    bool
	request   Request
	notSynced error
}

// idle handles all that needs no deploy, and returns the first thing that does. failed is about the last deploy.
func (w *watcher) idle(ctx context.Context, between betweenDeploys, events Events, failed bool) trigger {
	waiting := sync.OnceFunc(events.Waiting)
	for {
		next := w.next(ctx, failed, waiting)
		if ctx.Err() != nil || next.request == Redeploy {
			w.scanner.scan(ctx)
			return next
		}
		if next.request == Restart {
			between.restart(ctx)
			waiting = sync.OnceFunc(events.Waiting)
			continue
		}
		next.changed = watch.Union(next.changed, w.scanner.last.Changed(w.deployed))
		if next.notSynced != nil {
			return next
		}
		var done bool
		if done, next.notSynced = between.sync(ctx, next.changed, next.edited); !done {
			return next
		}
	}
}

// acceptSync records that the containers have the last scan, or are about to get it from a build.
func (w *watcher) acceptSync() {
	w.deployed, w.hooksRan, w.duringDeploy = w.scanner.acceptLast(), hookRun{}, nil
}

// ignoreUnselected stops watching the images that --only has left out, unless another is built on them.
func (w *watcher) ignoreUnselected(ctx context.Context, result *deploy.Result) {
	if result.Taken == nil || w.scanner.tree == nil {
		return
	}
	selected := func(name string) bool { return slices.Contains(result.Selected, name) }
	unselected := slices.DeleteFunc(slices.Clone(w.scanner.tree.Images), selected)
	if slices.Equal(unselected, w.scanner.unselected) {
		return
	}
	w.scanner.unselected = unselected
	view := w.scanner.scan(ctx)
	ignored := func(key watch.Key) bool {
		_, watched := view[key]
		return (key.Kind == watch.Image || key.Kind == watch.Prepare) && !watched && slices.Contains(unselected, key.Name)
	}
	w.deployed, w.duringDeploy = maps.Clone(w.deployed), slices.DeleteFunc(w.duringDeploy, ignored)
	maps.DeleteFunc(w.deployed, func(key watch.Key, _ watch.Fact) bool { return ignored(key) })
}

// deploy runs one `up`. edited says that a person's save has caused it, and not a hook's write.
func (w *watcher) deploy(ctx context.Context, up deploy.UpOptions, edited bool) (*deploy.Result, error) {
	w.deployed, w.duringDeploy = w.scanner.acceptLast(), nil // a change after that scan has left an event to be handled
	started, attempted := time.Now(), false
	result, err := deploy.WithRestarts(ctx, w.opts, up, func(a *target.App, prepared bool) (*deploy.Result, error) {
		if attempted { // this attempt includes what changed during the last one
			w.authors.Edited(w.duringDeploy)
			w.scanner.scan(ctx)
			w.deployed, w.duringDeploy = w.scanner.acceptLast(), nil
		}
		attempted = true
		if !prepared {
			if err := w.prepareDeploy(ctx, a, edited); err != nil {
				return nil, err
			}
		}
		if err := w.prepareImages(ctx, a, &up); err != nil {
			return nil, err
		}
		var awaited rollouts
		up.OnRollout = awaited.update
		return w.supervise(ctx, &awaited, func(ctx context.Context) (*deploy.Result, error) { return deploy.UpOnce(ctx, a, up, started) })
	})
	if !attempted { // deploy.yaml cannot be read
		w.duringHooks, w.hooksRan = nil, hookRun{}
	}
	// Files that change during the build are no error here: the next deploy takes them.
	if _, changed := errors.AsType[*project.ChangedError](err); changed && len(w.duringDeploy) > 0 {
		err = ErrSuperseded
	}
	return result, err
}

// supervise runs a deploy, and notes what changes meanwhile. It lets hooks finish, and interrupts only a long wait
// for pods that a newer save has made obsolete. An outdated build ends by itself.
func (w *watcher) supervise(ctx context.Context, awaited *rollouts, up func(context.Context) (*deploy.Result, error)) (result *deploy.Result, err error) {
	deploying, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = up(deploying)
	}()
	tick := time.NewTicker(superviseInterval)
	defer tick.Stop()
	for notified := false; ; {
		select {
		case <-done:
			if notified {
				w.noteChanges(ctx)
			}
			if err != nil && errors.Is(context.Cause(deploying), ErrSuperseded) {
				err = ErrSuperseded
			}
			return result, err
		case <-w.scanner.notifier.Events():
			notified = true
		case <-tick.C:
			if notified {
				w.noteChanges(ctx)
			}
			notified = false
			if len(w.duringDeploy) > 0 && awaited.longestWait() > rolloutGrace {
				stop(ErrSuperseded)
			}
		}
	}
}

func (w *watcher) noteChanges(ctx context.Context) {
	w.duringDeploy = watch.Union(w.duringDeploy, w.scanner.scan(ctx).Changed(w.deployed))
}

// next waits for a request, or for a change and then until the files have stopped changing. After a failed deploy, saving a
// file with the same content counts as a change, which lets the user try again.
func (w *watcher) next(ctx context.Context, failed bool, waiting func()) trigger {
	idle := w.scanner.scan(ctx)
	view := idle
	changed := watch.Union(w.duringDeploy, view.Changed(w.deployed))
	if len(changed)+len(w.duringHooks) == 0 {
		waiting()
	}
	for pause := firstPause; len(changed)+len(w.duringHooks) == 0; pause = min(2*pause, maxScanPause) {
		since := time.Now()
		select {
		case <-ctx.Done():
			return trigger{}
		case request := <-w.controls.Requests:
			return trigger{request: request, edited: true}
		case finish := <-w.finished:
			if next := finish(); next.notSynced != nil {
				return next
			}
		case <-w.scanner.notifier.Events():
		}
		if time.Since(since) > maxScanPause {
			pause = firstPause
		}
		w.pause(ctx, pause)
		view = w.scanUntilStable(ctx, w.deployed)
		changed = watch.Union(w.duringDeploy, view.Changed(w.deployed))
		if failed {
			changed = watch.Union(changed, view.Written(idle))
		}
	}
	if maps.Equal(view, idle) {
		w.scanUntilStable(ctx, nil)
	}
	w.authors.Edited(changed)
	return trigger{changed: watch.Union(changed, w.duringHooks), edited: len(changed) > 0}
}

// scanUntilStable scans until a view equals the one before it. last is the view before the first scan.
func (w *watcher) scanUntilStable(ctx context.Context, last watch.View) watch.View {
	for {
		began := time.Now()
		view := w.scanner.scan(ctx)
		if len(view.Changed(last)) == 0 || !w.pause(ctx, quiet-time.Since(began)) {
			return view
		}
		last = view
	}
}

// pause waits, and reports whether a file system event came meanwhile.
func (w *watcher) pause(ctx context.Context, length time.Duration) (notified bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
	}
	select {
	case <-w.scanner.notifier.Events():
		return true
	default:
		return false
	}
}
