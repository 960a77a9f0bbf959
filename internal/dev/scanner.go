package dev

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/dev/watch"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/render"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// errorFact names, in a view, the reason why deploy.yaml or the manifests cannot be read.
const errorFact = ""

// scanner makes views of all that a deploy reads, and keeps the notifier on the folders that hold it.
type scanner struct {
	opts     target.Options
	notifier *watch.Notifier
	files    watch.Files

	// project, config and tree are the last that could be read; tree is nil until one could.
	project *project.Project
	config  *config.Config
	tree    *project.Tree
	err     error
	// stamps are those of the files that config and tree came from, from before they were read.
	stamps map[string]string

	// withoutTags has the files that --write edits, and rendered their sums when tree was read.
	withoutTags map[string][]byte
	rendered    map[string]string
	images      map[string]watchedImage
	last        watch.View
	// unselected has the images that --only leaves out.
	unselected []string
	// read has every file that a deploy itself has been seen to read.
	read map[string]bool
}

type watchedImage struct {
	inputs *build.Inputs
	writes int
	// deployed is the inputs as they were when the last deploy or sync began; nil if they were not known.
	deployed *build.Inputs
}

func newScanner(opts target.Options, p *project.Project) *scanner {
	return &scanner{
		opts: opts, project: p, config: p.Config, notifier: watch.NewNotifier(opts.Console.Warn),
		rendered: map[string]string{}, images: map[string]watchedImage{}, read: map[string]bool{},
	}
}

// scan has a fact for each file, by its path, and for each image, by its name.
func (s *scanner) scan(ctx context.Context) watch.View {
	s.reread(ctx)
	view := watch.View{}
	files, dirs := []string{s.config.File}, s.scannedDirs()
	for _, secret := range s.config.Secrets {
		files = append(files, secret.Files()...)
	}
	broken := s.err != nil
	if broken {
		view[errorFact] = watch.Fact{Sum: s.err.Error()}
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
		s.read[path] = true
	}
	// What a hook reads is unknown, and so is where an error will be fixed.
	if hasHooks := len(s.config.Hooks.Prepare) > 0; hasHooks || broken {
		all, allDirs := watch.Project(ctx, s.config.Dir)
		all, allDirs = slices.DeleteFunc(all, s.project.Owns), slices.DeleteFunc(allDirs, s.project.Owns)
		dirs = append(dirs, allDirs...)
		if hasHooks {
			files = append(files, all...)
		}
	}
	for _, path := range files {
		if path != "" {
			view[path], dirs = s.fileFact(path), append(dirs, filepath.Dir(path))
		}
	}
	s.notifier.Watch(union(dirs, nil))
	s.last = view
	return view
}

// onlyForHooks reports whether a name in a view is that of a file which is watched because a hook may read it.
func (s *scanner) onlyForHooks(name string) bool { return filepath.IsAbs(name) && !s.read[name] }

// fileFact ignores what --write writes.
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

// reread renders again only if it must, since that may run helm or clone a remote base.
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

// scanImages has a fact for each image. complete is false if the inputs of one cannot be found.
func (s *scanner) scanImages(ctx context.Context) (view watch.View, dirs []string, complete bool) {
	builder, err := ship.NewBuilder(s.tree, ship.BuilderOptions{CacheDir: s.opts.CacheDir})
	if err != nil {
		return watch.View{errorFact: {Sum: err.Error()}}, nil, false
	}
	defer builder.Close()
	view, complete = watch.View{}, true
	for _, name := range s.tree.Images {
		if slices.Contains(s.unselected, name) {
			continue
		}
		if _, err := builder.Inputs(ctx, name, nil); err != nil {
			view[name], complete = watch.Fact{Sum: err.Error()}, false
			image := s.tree.Project.Config.Images[name]
			dirs = append(dirs, image.Context, filepath.Dir(image.Dockerfile))
		}
	}
	for _, in := range builder.Hashed() {
		image := s.images[in.Spec.Name]
		if image.inputs != nil && !image.inputs.Same(in.Own) {
			image.writes++
		}
		s.images[in.Spec.Name] = watchedImage{in.Own, image.writes, image.deployed}
		view[in.Spec.Name] = watch.Fact{Sum: in.Own.Hash.String(), Stamp: strconv.Itoa(image.writes)}
		dirs = append(dirs, in.Own.Dirs()...)
	}
	return view, dirs, complete
}

// scanForDeploy is scan as a deploy begins. describe compares later scans with it.
func (s *scanner) scanForDeploy(ctx context.Context) watch.View {
	s.scan(ctx)
	return s.acceptLast()
}

// acceptLast takes the last scan as what the cluster has.
func (s *scanner) acceptLast() watch.View {
	for name, image := range s.images {
		image.deployed = image.inputs
		s.images[name] = image
	}
	return s.last
}

// describe turns the names in a view into the paths that have changed, relative to deploy.yaml.
func (s *scanner) describe(names []string) []string {
	var paths, unexplained []string
	for _, name := range names {
		if filepath.IsAbs(name) {
			paths = append(paths, name)
		} else if changed := s.images[name].changedPaths(); len(changed) > 0 {
			paths = append(paths, changed...)
		} else if pattern, ok := strings.CutPrefix(name, whenFact); ok {
			unexplained = append(unexplained, pattern)
		} else if name != errorFact {
			unexplained = append(unexplained, "the source of "+name)
		}
	}
	// An image also changes with its base or its arguments, and then their paths are the explanation.
	if len(paths) == 0 {
		return unexplained
	}
	for i, path := range paths {
		paths[i] = s.project.Relative(path)
	}
	return union(paths, nil)
}

// changedPaths falls back on the files that were saved as they are, or changed and changed back.
func (i watchedImage) changedPaths() []string {
	if i.inputs == nil || i.deployed == nil {
		return nil
	}
	if paths := i.inputs.Changed(i.deployed); len(paths) > 0 {
		return paths
	}
	return i.inputs.Written(i.deployed)
}
