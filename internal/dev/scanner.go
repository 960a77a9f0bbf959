package dev

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/dev/watch"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/render"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// scanner makes views of all that a deploy reads, and keeps the notifier on the folders that hold it.
type scanner struct {
	opts     target.Options
	notifier *watch.Notifier
	files    watch.Files

	// project, config and tree are from the last read that succeeded. tree is nil until the manifests have rendered.
	project *project.Project
	config  *config.Config
	tree    *project.Tree
	err     error
	// stamps has the stamp of each file that config and tree came from, taken before the file was read.
	stamps map[string]string

	// withoutTags has the text of each file that --write edits, with the tags removed.
	withoutTags map[string][]byte
	// rendered has the sum that each of those files had when tree was read.
	rendered map[string]string
	images   map[string]watchedImage
	last     watch.View
	// unselected has the images that --only leaves out.
	unselected []string
	// deployReads has every file that a deploy reads or has read, so a deleted manifest stays in it.
	deployReads map[string]bool
	// unlistedInputs says that a command with no inputs builds one of the images, so that a deploy may read any file.
	unlistedInputs bool
}

type watchedImage struct {
	inputs *build.Inputs
	writes int
	// deployed is the inputs as they were when the last deploy or sync began; nil if they were not known.
	deployed   *build.Inputs
	unprepared bool
}

func newScanner(opts target.Options, p *project.Project) *scanner {
	return &scanner{
		opts: opts, project: p, config: p.Config, notifier: watch.NewNotifier(opts.Console.Warn),
		rendered: map[string]string{}, images: map[string]watchedImage{}, deployReads: map[string]bool{},
	}
}

// failureView is a view that changes with the text of an error.
func failureView(err error) watch.View {
	return watch.View{{Kind: watch.Failure}: {Sum: err.Error()}}
}

// scan makes a new view, and watches the folders in which a change can affect it.
func (s *scanner) scan(ctx context.Context) watch.View {
	s.reread(ctx)
	view := watch.View{}
	files, dirs := []string{s.config.File}, s.scannedDirs()
	for _, secret := range s.config.Secrets {
		files = append(files, secret.Files()...)
	}
	broken := s.err != nil
	if broken {
		view = failureView(s.err)
	}
	if s.tree != nil {
		files = append(files, s.tree.Manifests.Files()...)
		images, imageDirs, complete := s.scanImages(ctx)
		maps.Copy(view, images)
		dirs, broken = append(dirs, imageDirs...), broken || !complete
	}
	when, whenDirs, complete := s.scanWhen(ctx)
	maps.Copy(view, when)
	dirs, broken = append(dirs, whenDirs...), broken || !complete
	for _, path := range files {
		s.deployReads[path] = true
	}
	// Watch the whole project, since a prepare hook or a command with no inputs may read any file, and any file may
	// fix an error.
	if readsAll := len(s.config.Hooks.Prepare) > 0 || s.unlistedInputs; readsAll || broken {
		all, allDirs := watch.Project(ctx, s.config.Dir)
		all, allDirs = slices.DeleteFunc(all, s.project.Owns), slices.DeleteFunc(allDirs, s.project.Owns)
		dirs = append(dirs, allDirs...)
		if readsAll {
			files = append(files, all...)
		}
	}
	for _, path := range files {
		if path != "" {
			view[watch.Key{Kind: watch.File, Name: path}] = s.fileFact(path)
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	s.notifier.Watch(sortedSet(dirs))
	s.last = view
	return view
}

// fileFact returns a file's state, which does not change when --write edits the tags in it.
func (s *scanner) fileFact(path string) watch.Fact {
	fact := s.files.Fact(path)
	if text, edited := s.withoutTags[path]; edited {
		if s.err == nil {
			s.rendered[path] = fact.Sum
		}
		if fact.Sum == s.rendered[path] {
			fact.Sum = digest.FromBytes(text).String()
		}
	}
	return fact
}

// scannedDirs are the folders in which a new file may become a manifest.
func (s *scanner) scannedDirs() []string {
	if s.tree == nil {
		return render.SourceDirs(s.config)
	}
	return s.tree.Manifests.ScannedDirs()
}

// reread renders again only if a manifest's file has changed, since rendering may fetch a chart or a remote base.
func (s *scanner) reread(ctx context.Context) {
	paths := []string{s.config.File}
	if s.tree != nil {
		paths = append(paths, s.tree.Manifests.Files()...)
	}
	for _, dir := range s.scannedDirs() {
		entries, _ := os.ReadDir(dir) // rendering reports a missing folder
		for _, entry := range entries {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	stamps := map[string]string{}
	for _, path := range paths {
		stamps[path] = watch.Stamp(path)
	}
	if s.err == nil && maps.Equal(stamps, s.stamps) {
		return
	}
	s.stamps = stamps
	a, err := target.Open(ctx, s.opts)
	s.err = err
	if err != nil {
		return
	}
	s.project, s.config = a.Project, a.Config
	tree, err := a.ReadTree(ctx)
	s.err = err
	if err == nil {
		s.tree, s.withoutTags = tree, tree.Manifests.WithoutTags()
	}
}

// scanImages returns a fact for each image. complete is false if an image's inputs cannot be read.
func (s *scanner) scanImages(ctx context.Context) (view watch.View, dirs []string, complete bool) {
	builder, err := ship.NewBuilder(s.tree, ship.BuilderOptions{CacheDir: s.opts.CacheDir})
	if err != nil {
		return failureView(err), nil, false
	}
	defer builder.Close()
	view, complete = watch.View{}, true
	for _, name := range s.tree.Images {
		if slices.Contains(s.unselected, name) {
			continue
		}
		if _, err := builder.Inputs(ctx, name, nil); err != nil {
			view[watch.Key{Kind: watch.Image, Name: name}] = watch.Fact{Sum: err.Error()}
			complete = false
			image := s.tree.Project.Config.Images[name]
			dirs = append(dirs, image.Context, filepath.Dir(image.Dockerfile))
		}
	}
	s.unlistedInputs = false
	for _, in := range builder.Hashed() {
		s.unlistedInputs = s.unlistedInputs || s.tree.Project.Config.Images[in.Spec.Name].ReadsAnyFile()
		image := s.images[in.Spec.Name]
		if image.inputs != nil && !image.inputs.Same(in.Own) {
			image.writes++
		}
		s.images[in.Spec.Name] = watchedImage{in.Own, image.writes, image.deployed, in.Unprepared()}
		key := watch.Key{Kind: watch.Image, Name: in.Spec.Name}
		view[key] = watch.Fact{Sum: in.Own.Hash.String(), Stamp: strconv.Itoa(image.writes)}
		dirs = append(dirs, in.Own.Dirs()...)
		if in.Prepare != nil {
			view[watch.Key{Kind: watch.Prepare, Name: in.Spec.Name}] = watch.Fact{Sum: in.Prepare.Hash.String()}
			dirs = append(dirs, in.Prepare.Dirs()...)
		}
	}
	return view, dirs, complete
}

// acceptLast records that the cluster has the last scan, or is about to get it, and returns that scan.
func (s *scanner) acceptLast() watch.View {
	for name, image := range s.images {
		image.deployed = image.inputs
		s.images[name] = image
	}
	return s.last
}

// describe turns changed keys into paths relative to deploy.yaml. The entries of `when` come first,
// since a long list is cut, and they are the reason why a hook runs.
func (s *scanner) describe(changed []watch.Key) []string {
	var entries, paths, images []string
	for _, key := range changed {
		switch key.Kind {
		case watch.File:
			paths = append(paths, key.Name)
		case watch.Image:
			paths = append(paths, s.images[key.Name].changedPaths()...)
			images = append(images, "the source of "+key.Name)
		case watch.Prepare:
			images = append(images, "the source of "+key.Name)
		case watch.When:
			entries = append(entries, key.Name)
		case watch.Failure:
		}
	}
	// An image also changes with its base image or its arguments. If any file has changed, that file is the cause.
	if len(paths) == 0 {
		return append(entries, sortedSet(images)...)
	}
	for _, path := range sortedSet(paths) {
		if path = s.project.Relative(path); !slices.Contains(entries, path) {
			entries = append(entries, path)
		}
	}
	return entries
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// changedPaths returns the image's files that differ from the deployed ones. If none does, it returns the
// files that were saved with the same content, or changed and changed back.
func (i watchedImage) changedPaths() []string {
	if i.inputs == nil || i.deployed == nil {
		return nil
	}
	if paths := i.inputs.Changed(i.deployed); len(paths) > 0 {
		return paths
	}
	return i.inputs.Written(i.deployed)
}
