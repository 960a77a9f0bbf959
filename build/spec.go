// Package build turns a Dockerfile into an OCI image in a local content store.
//
// [Store.Inputs] hashes what a build would read, with no builder. [Connect] finds or starts a
// BuildKit, and [Builder.Build] builds with it. A [Store] is the content.Provider of what was built,
// and a [Registry] can push from it.
package build

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/platforms"
	"github.com/moby/patternmatcher/ignorefile"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/build/internal/inputs"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// Spec describes one image.
type Spec struct {
	Name       string // for messages, and to tell this image's files from others' in the builder's cache
	Context    string // a folder
	Dockerfile string // by default, Dockerfile in Context
	Target     string
	Args       map[string]string
	Secrets    map[string]Secret             // by id
	SSH        []string                      // "default", or "id=socket" or "id=key,key"
	Contexts   map[string]string             // named contexts that are folders
	Images     map[string]ocispec.Descriptor // named contexts that are images in the store
	Platforms  []ocispec.Platform            // none: the builder's own
	Refresh    bool                          // look for newer base images
	Caches     Caches                        // it is no part of the hash of the inputs

	// Omit has absolute paths of files and folders that count as absent from every context, such as
	// the caller's log file. The store's own folder always does.
	Omit []string
	// OmitUnlessNamed has absolute paths of files that count as absent unless the Dockerfile names them.
	OmitUnlessNamed []string
	// Inputs, if set, is what [Store.Inputs] has just returned for this Spec. It saves Build a scan.
	Inputs *Inputs
}

// Secret says where a build secret's value is: in a file, or else in an environment variable.
type Secret struct {
	File, Env string
	// Value, if it is not nil, is the secret itself, in place of either.
	Value *string
}

// job is a Spec with its Dockerfile read, paths absolute and names spelled as BuildKit does.
type job struct {
	Spec
	dockerfile []byte
	ignore     []byte            // the build context's ignore file
	ignoreFile string            // where that is, or would be
	folders    map[string]string // by context name, inputs.Main included
}

// maxDockerfile is BuildKit's own limit, for the ignore file as well.
const maxDockerfile = 16 << 20

func newJob(spec Spec) (j *job, err error) {
	j = &job{Spec: spec, folders: map[string]string{inputs.Main: spec.Context}}
	for name, dir := range spec.Contexts {
		j.folders[inputs.ContextName(name)] = dir
	}
	for name, dir := range j.folders {
		if j.folders[name], err = filepath.Abs(dir); err != nil {
			return nil, err
		}
		if info, err := os.Stat(j.folders[name]); err != nil || !info.IsDir() {
			return nil, fmt.Errorf("the build context %s is not a folder", j.folders[name])
		}
	}
	j.Context = j.folders[inputs.Main]
	j.Images = map[string]ocispec.Descriptor{}
	for name, image := range spec.Images {
		j.Images[inputs.ContextName(name)] = image
	}
	j.Platforms = distinct(spec.Platforms)
	if err := j.readDockerfile(); err != nil {
		return nil, fmt.Errorf("reading the Dockerfile: %w", err)
	}
	for _, j.ignoreFile = range []string{j.Dockerfile + ".dockerignore", filepath.Join(j.Context, ".dockerignore")} {
		j.ignore, err = readSmall(j.ignoreFile)
		if !errors.Is(err, fs.ErrNotExist) {
			return j, err
		}
	}
	return j, nil
}

func (j *job) readDockerfile() (err error) {
	if j.Dockerfile == "" {
		j.Dockerfile = filepath.Join(j.Context, "Dockerfile")
	}
	if j.Dockerfile, err = filepath.Abs(j.Dockerfile); err != nil {
		return err
	}
	j.dockerfile, err = readSmall(j.Dockerfile)
	if dir, name := filepath.Split(j.Dockerfile); name == "Dockerfile" && errors.Is(err, fs.ErrNotExist) {
		if data, lower := readSmall(dir + "dockerfile"); lower == nil {
			j.Dockerfile, j.dockerfile, err = dir+"dockerfile", data, nil
		}
	}
	return err
}

func readSmall(path string) ([]byte, error) { return textfile.ReadBytes(path, maxDockerfile) }

// ignored returns the patterns that apply to a context, and the file that they come from.
func (j *job) ignored(context string) (patterns []string, file string, err error) {
	data, file := j.ignore, j.ignoreFile
	if context != inputs.Main {
		file = filepath.Join(j.folders[context], ".dockerignore")
		data, err = readSmall(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, "", err
		}
	}
	if patterns, err = ignorefile.ReadAll(bytes.NewReader(data)); err != nil {
		return nil, "", fmt.Errorf("%s: %w", file, err)
	}
	return patterns, file, nil
}

// distinct normalises platforms and sorts them, so that their order changes no digest.
func distinct(list []ocispec.Platform) (sorted []ocispec.Platform) {
	byName := map[string]ocispec.Platform{}
	for _, p := range list {
		p = normalize(p)
		byName[platforms.FormatAll(p)] = p
	}
	for _, name := range sortedKeys(byName) {
		sorted = append(sorted, byName[name])
	}
	return sorted
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
