// Package filesync copies changed files into the running containers of one release.
//
// It keeps the files that differ from each image, and gives every container those that it lacks.
// A file system event starts a sync at once, and the watcher's scan later finds what the events missed.
package filesync

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/listwatch"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/target"
)

const (
	// quiet is how long no event must come for a save to count as finished.
	quiet = 10 * time.Millisecond
	// updateTimeout bounds one container's update, with its command.
	updateTimeout = time.Minute
	// retryInterval is how often a container that could not be updated is tried again.
	retryInterval = 2 * time.Second
)

// ErrReleaseReplaced is for Options.Allowed to wrap, once the release that is being synced is no longer the current one.
var ErrReleaseReplaced = errors.New("the app has been changed from elsewhere")

// Image is an image that runs, with the inputs that it was built from.
type Image struct {
	Built    release.Image
	Inputs   *build.Inputs
	Settings config.Sync
	// ByCommand says that it has no Dockerfile.
	ByCommand bool
}

// Report describes one sync.
type Report struct {
	Paths      []string // absolute
	Containers int
	Took       time.Duration
	// Restarted says that the programs were started again.
	Restarted bool
}

type image struct {
	Image
	workloads []*manifest.Object
	mounts    []string
	owners    *owners
	files     map[string]*file // by absolute path
	// version is that of its latest sync.
	version int

	// stored is the latest build that the containers have. built has its files that differ from the deployed image, by
	// processor and path.
	stored      storedImage
	built       map[string]map[string]*file
	indexes     map[digest.Digest]*layerIndex
	awaitsBuild bool

	// list reads the layers of stored, for each platform.
	list func(context.Context) ([]stack, error)
}

// Options say what a Syncer serves.
type Options struct {
	Images []Image
	// Objects include the workloads whose pods get the files.
	Objects []*manifest.Object
	// Allowed is asked before each sync. An error prevents the sync, and says why.
	Allowed func(context.Context) error
	// Report is called after each sync.
	Report func(Report)
	// Exited is called from any goroutine.
	Exited func(Exit)
}

// caller has the functions through which a Syncer asks and tells its caller.
type caller struct {
	allowed  func(context.Context) error
	report   func(Report)
	exited   func(Exit)
	warn     func(string)
	relative func(path string) string
}

// Syncer is safe for concurrent use.
type Syncer struct {
	caller
	cluster cluster
	images  map[string]*image

	wrote atomic.Bool
	// lifetime ends with Close. The connections to supervisors outlast the call that has made them.
	lifetime context.Context
	stop     func()
	running  sync.WaitGroup

	hintsMu sync.Mutex
	hints   map[string]bool
	hinted  listwatch.Notifier

	podsChanged listwatch.Notifier

	mu         sync.Mutex
	version    int
	containers map[string]*container // by ID
	// unscanned says that a file was synced on a hint alone. If that edit is undone in a way that gives no hint,
	// a scan finds nothing changed, so the synced files are read again a little later.
	unscanned bool
	paused    bool
}

// Start follows the pods of the workloads, and keeps them in sync until Close.
func Start(ctx context.Context, session *target.Session, opts Options) (*Syncer, error) {
	a := session.App
	var images []*image
	for _, given := range opts.Images {
		images = append(images, newImage(given, opts.Objects, a.Options.CacheDir))
	}
	live, err := openCluster(ctx, session, images)
	if err != nil {
		return nil, err
	}
	return start(ctx, live, images, caller{opts.Allowed, opts.Report, opts.Exited, a.Console.Warn, a.Project.Relative}), nil
}

func start(ctx context.Context, where cluster, images []*image, to caller) *Syncer {
	s := &Syncer{
		caller: to, cluster: where, images: map[string]*image{},
		hints: map[string]bool{}, hinted: listwatch.NewNotifier(), podsChanged: listwatch.NewNotifier(),
	}
	for _, i := range images {
		s.images[i.Built.Name] = i
	}
	ctx, s.stop = context.WithCancel(ctx)
	s.lifetime = ctx
	s.podsChanged.Notify()
	s.running.Go(func() { where.follow(ctx, s.podsChanged.Notify) })
	s.running.Go(func() { s.run(ctx) })
	return s
}

func newImage(given Image, objects []*manifest.Object, cacheDir string) *image {
	i := &image{Image: given, built: map[string]map[string]*file{}, indexes: map[digest.Digest]*layerIndex{}}
	i.rebase(storedImage{cacheDir, given.Built}, given.Inputs)
	for _, object := range objects {
		if !manifest.ReplacesPods(object) {
			continue
		}
		for _, c := range lasting(&manifest.Template(object).Spec) {
			if c.Image == given.Built.Ref {
				i.workloads = append(i.workloads, object)
				for _, mount := range c.VolumeMounts {
					i.mounts = append(i.mounts, mount.MountPath)
				}
			}
		}
	}
	return i
}

// Close ends the syncing, and reports whether any pod has been changed.
func (s *Syncer) Close() (wrote bool) {
	s.stop()
	s.running.Wait()
	s.cluster.close()
	return s.wrote.Load()
}

// Pause leaves the containers and the connections to a deploy, until Resume. A container whose program has ended now ends
// too, since the deploy would wait in vain for it to be ready.
func (s *Syncer) Pause() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paused = true
	for _, c := range s.containers {
		if c.program != nil {
			c.program.detach()
			c.program = nil
		}
		c.access, c.connected = access{}, false
	}
	s.cluster.close()
}

// Resume undoes Pause.
func (s *Syncer) Resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paused = false
	s.cluster.open()
	s.podsChanged.Notify()
}

// Hint says that a path may have changed. It does not block.
func (s *Syncer) Hint(path string) {
	s.hintsMu.Lock()
	defer s.hintsMu.Unlock()
	s.hints[path] = true
	s.hinted.Notify()
}

func (s *Syncer) run(ctx context.Context) {
	retry := time.NewTicker(retryInterval)
	defer retry.Stop()
	var saved <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.hinted:
			saved = time.After(quiet)
		case <-saved:
			s.hintsMu.Lock()
			paths := slices.Sorted(maps.Keys(s.hints))
			clear(s.hints)
			s.hintsMu.Unlock()
			s.mu.Lock()
			_ = s.sync(ctx, paths, true) // the scan that follows meets the same error
			s.mu.Unlock()
		case <-s.podsChanged:
			s.catchUp(ctx)
		case <-retry.C:
			s.readAgain(ctx)
			s.catchUp(ctx)
		}
	}
}

// Change is what a scan has found changed in the inputs of one image.
type Change struct {
	Paths  []string      // absolute
	Inputs *build.Inputs // as they are now
}

// Sync brings the containers up to date with a scan. The changes are keyed by the image's name. It returns the images
// whose changes cannot simply be copied: nothing is copied for those until SyncBuilt. An error says why a deploy is needed.
func (s *Syncer) Sync(ctx context.Context, changes map[string]Change) (toBuild []string, err error) {
	if err := s.allowed(ctx); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var paths []string
	for name, change := range changes {
		i := s.images[name]
		if at := slices.IndexFunc(change.Paths, change.Inputs.DescribesBuild); at >= 0 {
			return nil, fmt.Errorf("%s: it describes the build", s.relative(change.Paths[at]))
		}
		if err := s.checkWorkloads(i); err != nil {
			return nil, err
		}
		if !i.readsSameFiles(change) {
			if !i.Built.Supervised {
				return nil, fmt.Errorf("%s is now built from a different set of files", name)
			}
			i.awaitsBuild = true
		}
		paths = append(paths, change.Paths...)
	}
	err = s.sync(ctx, paths, false)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(changes)), func(name string) bool { return !s.images[name].awaitsBuild }), err
}

func (i *image) readsSameFiles(change Change) bool {
	return !slices.ContainsFunc(change.Paths, func(path string) bool { return i.Inputs.Reads(path) != change.Inputs.Reads(path) })
}

// readAgain syncs what has changed of the paths that no scan has covered.
func (s *Syncer) readAgain(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unscanned {
		_ = s.sync(ctx, nil, false) // if it matters, a scan meets the same error
	}
}

// sync copies all of an image's paths or none. early means that an event, not a scan, has named them. Two kinds are
// then left to the scan: an empty file, whose writer may not be done, and a folder, whose files may have come
// or gone with no event. The caller holds s.mu.
func (s *Syncer) sync(ctx context.Context, paths []string, early bool) error {
	if s.paused {
		return ErrReleaseReplaced // or it is about to be
	}
	began := time.Now()
	s.unscanned = s.unscanned && early
	found := map[*image]map[string]*file{}
	for _, i := range s.images {
		if i.awaitsBuild {
			continue
		}
		names := paths
		if !early {
			names = slices.AppendSeq(slices.Clone(paths), maps.Keys(i.files))
		}
		switch files, err := s.changes(ctx, i, names, early); {
		case err == nil:
			found[i] = files
		case !i.Built.Supervised:
			return err
		case !early:
			i.awaitsBuild = true
		}
		if err := s.checkPods(i); err != nil && early && len(found[i]) > 0 {
			return err
		}
	}
	s.version++
	var report Report
	for i, files := range found {
		for name, f := range files {
			f.version, i.version, i.files[name] = s.version, s.version, f
			if !f.Mode.IsDir() {
				report.Paths = append(report.Paths, name)
			}
			s.unscanned = early
		}
	}
	for c, err := range s.updateAll(ctx) {
		if err != nil {
			return fmt.Errorf("pod %s: %w", c.pod.Name, err)
		}
		if len(found[c.image]) > 0 {
			report.Containers++
			report.Restarted = report.Restarted || c.program != nil
		}
	}
	if len(report.Paths) > 0 {
		slices.Sort(report.Paths)
		report.Paths, report.Took = slices.Compact(report.Paths), time.Since(began)
		s.report(report)
	}
	return nil
}

func (s *Syncer) changes(ctx context.Context, i *image, names []string, early bool) (map[string]*file, error) {
	changes, folders, size := map[string]*file{}, map[string]*file{}, 0
	for _, f := range i.files {
		size += len(f.data)
	}
	for _, name := range names {
		if len(i.workloads) == 0 || changes[name] != nil {
			continue
		}
		f, err := i.change(ctx, name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.relative(name), err)
		}
		switch {
		case f == nil || early && (f.Mode.IsDir() || !f.deleted && len(f.data) == 0):
		case f.deleted && f.Mode.IsDir():
			folders[name] = f
		default:
			if earlier := i.files[name]; earlier != nil {
				size -= len(earlier.data)
			}
			changes[name], size = f, size+len(f.data)
			if size > sizeLimit {
				return nil, errors.New("over 64 MB of files have changed since the last deploy")
			}
		}
	}
	folders, err := i.deletableFolders(ctx, folders, changes)
	maps.Copy(changes, folders)
	return changes, err
}

// catchUp updates the containers that have started since the last sync.
func (s *Syncer) catchUp(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.paused {
		return
	}
	for c, err := range s.updateAll(ctx) {
		// After another deploy, its pods are not meant to have these files. The next save says so.
		if err != nil && ctx.Err() == nil && !c.warned && !errors.Is(err, ErrReleaseReplaced) {
			c.warned = true
			s.warn(fmt.Sprintf("pod %s is not in sync: %v", c.pod.Name, err))
		}
	}
}

// updateAll updates the containers at the same time, and returns the outcome for each one that still runs.
func (s *Syncer) updateAll(ctx context.Context) map[*container]error {
	s.findContainers()
	allowed := sync.OnceValue(func() error { return s.allowed(ctx) })
	results := map[*container]error{}
	var mu sync.Mutex
	var updating sync.WaitGroup
	for _, c := range s.containers {
		updating.Go(func() {
			limited, cancel := context.WithTimeout(ctx, updateTimeout)
			defer cancel()
			if err := s.update(limited, c, allowed); err == nil || !s.cluster.ended(ctx, c) {
				mu.Lock()
				defer mu.Unlock()
				results[c] = err
			}
		})
	}
	updating.Wait()
	return results
}
