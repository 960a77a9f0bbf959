// Package filesync copies changed files into the running containers of one release.
//
// It keeps the files that differ from each image, and gives every container those that it lacks.
// The system's events start that at once, and the watcher's scan finds what they missed.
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

// Image is an image that runs, with the inputs that it was built from.
type Image struct {
	Built    release.Image
	Inputs   *build.Inputs
	Settings config.Sync
}

// Report describes one sync.
type Report struct {
	Paths      []string // absolute
	Containers int
	Took       time.Duration
}

type image struct {
	Image
	workloads []*manifest.Object
	mounts    []string
	owners    *owners
	files     map[string]*file // by absolute path

	list     func(context.Context) ([]listing, error)
	listings []listing // nil until a folder is deleted
}

// output is the user's side of a Syncer.
type output struct {
	report   func(Report)
	warn     func(string)
	relative func(path string) string
}

// Syncer is safe for concurrent use.
type Syncer struct {
	output
	cluster cluster
	images  map[string]*image

	wrote   atomic.Bool
	stop    func()
	running sync.WaitGroup

	hintsMu sync.Mutex
	hints   map[string]bool
	hinted  listwatch.Notifier

	mu         sync.Mutex
	version    int
	containers map[string]*container // by ID
	// unscanned says that something was synced on a hint alone. If that is undone in a way that gives no hint,
	// a scan finds nothing changed, so it is read again a little later.
	unscanned bool
}

// Start follows the pods of the workloads among objects, until Close. report is called for each sync.
func Start(ctx context.Context, session *target.Session, given []Image, objects []*manifest.Object, report func(Report)) (*Syncer, error) {
	var images []*image
	for _, one := range given {
		images = append(images, newImage(one, objects, session.App.Options.CacheDir))
	}
	live, err := openCluster(ctx, session, images)
	if err != nil {
		return nil, err
	}
	return start(ctx, live, images, output{report, session.App.Console.Warn, session.App.Project.Relative}), nil
}

func start(ctx context.Context, where cluster, images []*image, out output) *Syncer {
	s := &Syncer{
		output: out, cluster: where, images: map[string]*image{},
		hints: map[string]bool{}, hinted: listwatch.NewNotifier(),
	}
	for _, i := range images {
		s.images[i.Built.Name] = i
	}
	ctx, s.stop = context.WithCancel(ctx)
	podsChanged := listwatch.NewNotifier()
	podsChanged.Notify()
	s.running.Go(func() { where.follow(ctx, podsChanged.Notify) })
	s.running.Go(func() { s.run(ctx, podsChanged) })
	return s
}

func newImage(given Image, objects []*manifest.Object, cacheDir string) *image {
	stored := storedImage{cacheDir, given.Built}
	i := &image{Image: given, owners: &owners{stored.readFile, map[string]string{}}, files: map[string]*file{}, list: stored.listings}
	for _, object := range objects {
		if !target.ReplacesPods(object) {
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

// Hint says that a path may have changed. It does not block.
func (s *Syncer) Hint(path string) {
	s.hintsMu.Lock()
	defer s.hintsMu.Unlock()
	s.hints[path] = true
	s.hinted.Notify()
}

func (s *Syncer) run(ctx context.Context, podsChanged listwatch.Notifier) {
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
			_ = s.sync(ctx, paths, true) // the scan that follows meets the same error
		case <-podsChanged:
			s.catchUp(ctx)
		case <-retry.C:
			s.readAgain(ctx)
			s.catchUp(ctx)
		}
	}
}

// Sync brings the containers up to date with a scan, which found these paths changed in an image.
// The error says why that takes a deploy.
func (s *Syncer) Sync(ctx context.Context, changed map[string][]string, now map[string]*build.Inputs) error {
	var paths []string
	for name, some := range changed {
		i := s.images[name]
		for _, path := range some {
			if i.Inputs.Reads(path) != now[name].Reads(path) {
				return fmt.Errorf("what %s is built from has changed", name)
			}
		}
		paths = append(paths, some...)
		if len(i.workloads) == 0 {
			return fmt.Errorf("%s is not in a container that keeps running", name)
		}
		if err := s.checkCrashes(i); err != nil {
			return err
		}
	}
	return s.sync(ctx, paths, false)
}

// readAgain syncs what has changed of the paths that no scan has covered.
func (s *Syncer) readAgain(ctx context.Context) {
	s.mu.Lock()
	pending := s.unscanned
	s.mu.Unlock()
	if pending {
		_ = s.sync(ctx, nil, false) // if it matters, a scan meets the same error
	}
}

// sync takes all of the paths or none. With early, it leaves two things to the scan: an empty file, as its
// writer may not be done, and a folder, whose files may have come or gone with no event.
func (s *Syncer) sync(ctx context.Context, paths []string, early bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	began := time.Now()
	s.unscanned = s.unscanned && early
	found := map[*image]map[string]*file{}
	for _, i := range s.images {
		names := paths
		if !early {
			names = slices.AppendSeq(slices.Clone(paths), maps.Keys(i.files))
		}
		var err error
		if found[i], err = s.changes(ctx, i, names, early); err != nil {
			return err
		}
		if err := s.checkCrashes(i); err != nil && early && len(found[i]) > 0 {
			return err
		}
	}
	s.version++
	var report Report
	for i, files := range found {
		for name, f := range files {
			f.version, i.files[name] = s.version, f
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
				return nil, errors.New("too much has changed since the last deploy")
			}
		}
	}
	folders, err := i.deletableFolders(ctx, folders, changes)
	maps.Copy(changes, folders)
	return changes, err
}

// catchUp serves the containers that have started since the last sync.
func (s *Syncer) catchUp(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c, err := range s.updateAll(ctx) {
		if err != nil && ctx.Err() == nil && !c.warned {
			c.warned = true
			s.warn(fmt.Sprintf("pod %s is not in sync: %v", c.pod.Name, err))
		}
	}
}

// updateAll has an entry for each container that runs.
func (s *Syncer) updateAll(ctx context.Context) map[*container]error {
	s.findContainers()
	results := map[*container]error{}
	var mu sync.Mutex
	var updating sync.WaitGroup
	for _, c := range s.containers {
		updating.Go(func() {
			limited, cancel := context.WithTimeout(ctx, updateTimeout)
			defer cancel()
			if err := s.update(limited, c); err == nil || !s.cluster.ended(ctx, c) {
				mu.Lock()
				defer mu.Unlock()
				results[c] = err
			}
		})
	}
	updating.Wait()
	return results
}
