package build

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/shipit-k8s/shipit/build/internal/inputs"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// InputOptions adjusts what [Store.Inputs] hashes.
type InputOptions struct {
	// Bases has the input hash of each named context that is an image. It stands in for the entry
	// of Spec.Images, which can then be left out, so the image need not have been built.
	Bases map[string]digest.Digest
	// Replace has content to hash in place of a file's own, by absolute path.
	Replace map[string][]byte
}

// Inputs is what a build reads.
type Inputs struct {
	// Hash covers the Dockerfile, arguments, target and platforms, and the names, modes, content
	// and links of the files that are read. It is the same in any folder and on any machine.
	// Of a git repository it covers HEAD, its branch, the tags and which files are tracked.
	// It leaves out the values of secrets, and what the tags of base images point to.
	Hash digest.Digest
	// Certain is false if the build can also depend on what cannot be hashed, such as a download
	// with no checksum. An equal Hash then does not mean that the image can be reused.
	Certain bool

	files []string // the Dockerfile and ignore files
	trees []rootedTree

	dockerfile    string
	dockerfileSum digest.Digest
	omitted       map[string]inputs.Omitted // by context
	ignoreFiles   map[string]string         // by context
	repositories  []gitDir
	layout        func() inputs.Layout // nil if there is no Dockerfile
	named         func() []string
}

type rootedTree struct {
	*inputs.Tree
	root, realRoot string // as given, and with links resolved
	context        string
}

func (t rootedTree) relative(absPath string) (string, bool) {
	if rel, ok := below(t.root, absPath); ok {
		return rel, true
	}
	return below(t.realRoot, absPath)
}

// fingerprint is what Inputs.Hash is the hash of. Any change to it, or to how trees are hashed,
// needs a new version; every image is then built once more.
type fingerprint struct {
	Version    int
	Dockerfile digest.Digest
	Target     string                   `json:",omitempty"`
	Args       map[string][]byte        `json:",omitempty"`
	Secrets    []string                 `json:",omitempty"`
	Platforms  []ocispec.Platform       `json:",omitempty"`
	Bases      map[string]digest.Digest `json:",omitempty"`
	Sources    []inputs.Source          `json:",omitempty"`
	Trees      []digest.Digest          `json:",omitempty"`

	Repositories []string `json:",omitempty"`
}

// Inputs hashes what building spec would read. It needs no builder, and reads only the files that
// have changed since the last call. Calls made at the same time share their work and limit their
// own parallelism, so make all of them at once.
//
// A base image's ONBUILD instructions can read files that the Dockerfile does not name. Build finds
// that out, and Inputs counts those files from then on. So a hash identifies an image only if
// the inputs from before and after the build are [Inputs.Same].
func (s *Store) Inputs(ctx context.Context, spec Spec, opts InputOptions) (*Inputs, error) {
	in, err := s.inputs(ctx, spec, opts)
	if err != nil {
		return nil, fmt.Errorf("finding the inputs of %s: %w", spec.Name, err)
	}
	return in, nil
}

func (s *Store) inputs(ctx context.Context, spec Spec, opts InputOptions) (*Inputs, error) {
	j, err := newJob(spec)
	if err != nil {
		return nil, err
	}
	fp := fingerprint{
		Version: 1, Dockerfile: digest.FromBytes(j.dockerfile), Target: j.Target, Args: map[string][]byte{},
		Secrets: sortedKeys(j.Secrets), Platforms: j.Platforms, Bases: map[string]digest.Digest{},
	}
	for name, value := range j.Args {
		fp.Args[name] = []byte(value) // JSON would mangle what is not UTF-8
	}
	for name, image := range j.Images {
		fp.Bases[name] = image.Digest
	}
	for name, hash := range opts.Bases {
		fp.Bases[inputs.ContextName(name)] = hash
	}
	analysis := j.analyze(sortedKeys(fp.Bases))
	if analysis.Err != nil {
		return nil, analysis.Err
	}
	fp.Sources = slices.DeleteFunc(inputs.Tidy(append(analysis.Sources, s.undeclaredReads(j)...)),
		func(src inputs.Source) bool { return j.folders[src.Context] == "" })

	in := &Inputs{
		Certain: analysis.Certain, omitted: map[string]inputs.Omitted{}, ignoreFiles: map[string]string{},
		dockerfile: filepath.Join(realpath.Resolve(filepath.Dir(j.Dockerfile)), filepath.Base(j.Dockerfile)), dockerfileSum: fp.Dockerfile,
	}
	in.layout = sync.OnceValue(func() inputs.Layout { return inputs.LayoutOf(j.recipe(sortedKeys(fp.Bases)), s.undeclaredReads(j)) })
	in.addFiles(j.Dockerfile, j.Dockerfile+".dockerignore", j.ignoreFile)
	in.named = sync.OnceValue(func() []string { return j.namedFiles(analysis.Named) })
	omit := slices.Clone(j.Omit)
	for _, path := range j.OmitUnlessNamed {
		if !j.mentions(filepath.Base(path)) && !in.Names(path) {
			omit = append(omit, path)
		}
	}
	for name, dir := range j.folders {
		in.omitted[name] = s.omitted(realpath.Resolve(dir), omit)
	}
	requests := make([]inputs.Request, len(fp.Sources))
	for i, src := range fp.Sources {
		if i > 0 && src.Context == fp.Sources[i-1].Context {
			requests[i] = requests[i-1]
		} else if requests[i], err = in.request(j, src.Context, opts); err != nil {
			return nil, err
		}
		requests[i].Source = src
	}
	if in.trees, in.repositories, err = s.scan(ctx, j, requests); err != nil {
		return nil, err
	}
	for _, r := range in.repositories {
		r.checkout.Omit(s.omitted(filepath.Dir(r.absolute), omit))
		fp.Repositories = append(fp.Repositories, fmt.Sprintf("%q %q %s", r.context, r.path, r.checkout.Sum()))
	}
	for _, tree := range in.trees {
		fp.Trees = append(fp.Trees, tree.Sum)
	}
	data, err := json.Marshal(fp)
	in.Hash = digest.FromBytes(data)
	return in, err
}

// omitted returns the paths that are inside a context, relative to it. The store's folder is always among the paths.
func (s *Store) omitted(root string, paths []string) (omitted inputs.Omitted) {
	if realpath.Within(root, realpath.Resolve(s.dir)) {
		_ = s.stat.Make() // otherwise the store's parent folders would appear as new inputs during the first build
	}
	for _, path := range append(slices.Clone(paths), s.dir) {
		if rel, ok := below(root, realpath.Resolve(path)); ok && rel != "." {
			omitted = append(omitted, rel)
		}
	}
	return omitted
}

// scan hashes the files of each request, and reads the repositories among them.
func (s *Store) scan(ctx context.Context, j *job, requests []inputs.Request) ([]rootedTree, []gitDir, error) {
	for plain := []string(nil); ; {
		trees := make([]rootedTree, len(requests))
		group, groupCtx := errgroup.WithContext(ctx)
		for i, req := range requests {
			for _, path := range plain {
				if rel, ok := below(req.Root, path); ok {
					req.Plain = append(req.Plain, rel)
				}
			}
			group.Go(func() error {
				tree, err := s.scanner.Scan(groupCtx, req)
				trees[i] = rootedTree{tree, j.folders[req.Source.Context], req.Root, req.Source.Context}
				return err
			})
		}
		if err := group.Wait(); errors.Is(err, fs.ErrPermission) {
			return nil, nil, fmt.Errorf("%w\n  make it readable, or list it in .dockerignore", err)
		} else if err != nil {
			return nil, nil, err
		}
		repositories, unreadable, err := readRepositories(ctx, trees)
		if err != nil || len(unreadable) == 0 {
			return trees, repositories, err
		}
		plain = append(plain, unreadable...)
	}
}

func (j *job) analyze(images []string) inputs.Analysis { return inputs.Analyze(j.recipe(images)) }

func (j *job) recipe(images []string) inputs.Recipe {
	return inputs.Recipe{
		Dockerfile: j.dockerfile, Target: j.Target, Args: j.Args, Platforms: j.Platforms,
		Contexts: append(sortedKeys(j.folders)[1:], images...), // inputs.Main sorts first
	}
}

// request prepares the scans of one context.
func (i *Inputs) request(j *job, context string, opts InputOptions) (req inputs.Request, err error) {
	var ignoreFile string
	if req.Ignore, ignoreFile, err = j.ignored(context); err != nil {
		return req, err
	}
	i.addFiles(ignoreFile)
	i.ignoreFiles[context] = ignoreFile
	if req.Root, err = filepath.EvalSymlinks(j.folders[context]); err != nil {
		return req, err
	}
	req.Omit, req.Replace = i.omitted[context], replacements(req.Root, opts)
	return req, nil
}

// replacements has the entries of opts.Replace that are inside a folder, by their paths there.
func replacements(root string, opts InputOptions) map[string][]byte {
	inside := map[string][]byte{}
	for path, data := range opts.Replace {
		if rel, ok := below(root, realpath.Resolve(path)); ok {
			inside[rel] = data
		}
	}
	return inside
}

func (i *Inputs) addFiles(paths ...string) {
	for _, path := range paths {
		i.files = append(i.files, path, filepath.Join(realpath.Resolve(filepath.Dir(path)), filepath.Base(path)), realpath.Resolve(path))
	}
}

func below(root, path string) (string, bool) {
	rel, err := filepath.Rel(root, path)
	return rel, err == nil && filepath.IsLocal(rel)
}

// Same reports whether two calls of [Store.Inputs] for one Spec have the same Hash, and no file was
// written between them. An edit that was undone leaves the hash alone, but a build may have seen it.
func (i *Inputs) Same(other *Inputs) bool {
	return i.Hash == other.Hash && slices.EqualFunc(i.trees, other.trees, func(a, b rootedTree) bool { return a.Stamps == b.Stamps })
}

// Reads reports whether the build reads a path, or would if it existed. The Dockerfile and the
// ignore files count, and so do the folders on the way to a source.
func (i *Inputs) Reads(absPath string) bool {
	return slices.Contains(i.files, filepath.Clean(absPath)) || slices.ContainsFunc(i.trees, func(t rootedTree) bool {
		rel, ok := t.relative(absPath)
		return ok && t.Takes(rel)
	})
}

// Dirs lists every folder in which a change can change the inputs. Each is to be watched by itself,
// without its subfolders.
func (i *Inputs) Dirs() []string {
	dirs := map[string]bool{}
	for _, file := range i.files {
		dirs[realpath.Resolve(filepath.Dir(file))] = true
	}
	for _, tree := range i.trees {
		for _, dir := range tree.Dirs {
			dirs[dir] = true
		}
	}
	for _, r := range i.repositories {
		for _, dir := range r.checkout.Dirs() {
			dirs[dir] = true
		}
	}
	return sortedKeys(dirs)
}

// undeclaredReads returns the sources that a job's last build read and its Dockerfile does not name.
func (s *Store) undeclaredReads(j *job) (sources []inputs.Source) {
	data, err := os.ReadFile(s.notes.Path(j.undeclaredReadsNote()))
	if err != nil || json.Unmarshal(data, &sources) != nil {
		return nil
	}
	return sources
}

// recordUndeclaredReads compares what BuildKit asked for with what the Dockerfile was expected to read.
func (s *Store) recordUndeclaredReads(j *job, asked []inputs.Source) error {
	expected := j.analyze(sortedKeys(j.Images)).Sources
	undeclaredReads := slices.DeleteFunc(inputs.Tidy(asked), func(a inputs.Source) bool {
		return slices.ContainsFunc(expected, func(e inputs.Source) bool {
			return e.Context == a.Context && (e.Path == a.Path || e.Path == ".")
		})
	})
	if len(undeclaredReads) == 0 {
		_ = os.Remove(s.notes.Path(j.undeclaredReadsNote()))
		return nil
	}
	data, err := json.Marshal(undeclaredReads)
	if err != nil {
		return err
	}
	return s.notes.Write(j.undeclaredReadsNote(), data)
}

func (j *job) undeclaredReadsNote() string {
	return "reads-" + digest.FromString(fmt.Sprintf("%q %q %q", j.Name, j.Dockerfile, j.Target)).Encoded()
}
