package overlay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// renderLock is held while kustomize runs.
var renderLock = make(chan struct{}, 1)

// render is one run of kustomize, and the file system that it sees.
type render struct {
	filesys.FileSystem
	root  root
	opts  Options
	built nameSet
	files *fileCache

	findingClones bool   // the first render: find out where remote bases are cloned to
	verbatim      []byte // the root kustomization to use as it is, in place of the cached one
	images        []types.Image
	imagePaths    []types.FieldSpec

	ctx        context.Context
	virtual    map[string]func() []byte // files that are not on disk
	pending    *remote                  // the remote base that kustomize is about to clone
	refusal    error                    // what to report in place of kustomize's error
	parents    []parent
	staged     map[string]string      // copies of clones, with their places in the cache
	charted    map[string]*yaml.RNode // what Options.Helm has returned, by ID
	fromCharts map[string]*unstructured.Unstructured
	edited     map[string][]string
	muted      bool
	cleanups   []func()
}

func (o *Overlay) newRender() *render {
	return &render{
		FileSystem: disk, root: o.root, opts: o.opts, built: o.built, files: o.files, staged: map[string]string{},
		virtual: map[string]func() []byte{}, charted: map[string]*yaml.RNode{},
	}
}

// run returns as soon as ctx ends, though kustomize, which takes no context, stops only at its next file.
func (r *render) run(ctx context.Context) ([]*unstructured.Unstructured, error) {
	select {
	case renderLock <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	r.ctx = ctx
	var objects []*unstructured.Unstructured
	done := make(chan error, 1)
	go func() {
		defer func() { <-renderLock }()
		var err error
		objects, err = r.kustomize()
		if err != nil {
			err = r.explain(err)
		}
		done <- cmp.Or(r.refusal, err)
	}()
	select {
	case err := <-done:
		if ctx.Err() == nil {
			return objects, err
		}
	case <-ctx.Done():
	}
	return nil, ctx.Err()
}

func (r *render) kustomize() (objects []*unstructured.Unstructured, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("kustomize crashed on these manifests: %v", cause)
		}
		for _, cleanup := range slices.Backward(r.cleanups) {
			cleanup()
		}
	}()
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionUnspecified // the order that kubectl uses
	if r.unrestricted() {
		options.LoadRestrictions = types.LoadRestrictionsNone
	}
	if r.root.file == "" {
		r.serve(filepath.Join(r.root.dir, "kustomization.yaml"), types.Kustomization{Resources: r.root.manifests})
	}
	resources, err := krusty.MakeKustomizer(options).Run(r, r.root.dir)
	if r.root.file == "" && isRepeat(err) {
		if err := r.dropRepeats(); err != nil {
			return nil, r.refuse(err)
		}
		resources, err = krusty.MakeKustomizer(options).Run(r, r.root.dir)
	}
	if err != nil {
		return nil, err
	}
	r.keepClones()
	for _, resource := range resources.Resources() {
		object := &unstructured.Unstructured{}
		quoteKeys(resource.YNode())
		encoded, err := resource.MarshalJSON()
		if err == nil {
			err = json.Unmarshal(encoded, &object.Object)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w", resource.GetKind(), resource.GetName(), err)
		}
		objects = append(objects, object)
	}
	r.traceChartObjects(objects)
	r.edit(objects)
	return objects, nil
}

// quoteKeys makes text of keys such as the port numbers in an ingress controller's ConfigMap, as kubectl does.
// JSON has no other keys.
func quoteKeys(node *yaml.Node) {
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 && child.Kind == yaml.ScalarNode && child.Tag != yaml.MergeTag {
			child.Tag = yaml.NodeTagString
		}
		quoteKeys(child)
	}
}

// unrestricted reports whether checkAllowed replaces kustomize's own rule on which files may be read. It does for
// plain manifests too, since those may be links to anywhere.
func (r *render) unrestricted() bool { return r.root.file == "" || r.opts.Top != "" }

// refuse keeps the first such error, since kustomize would bury it, try the file as a folder, or say that there is
// no kustomization.
func (r *render) refuse(err error) error {
	r.refusal = cmp.Or(r.refusal, err)
	return err
}

// serve makes a file that only kustomize sees.
func (r *render) serve(path string, content any) {
	encoded, _ := json.Marshal(content) // kustomize's own types can always be encoded
	r.virtual[path] = func() []byte { return encoded }
}

// CleanedAbs is how kustomize finds a file or folder.
func (r *render) CleanedAbs(path string) (filesys.ConfirmedDir, string, error) {
	if err := r.ctx.Err(); err != nil {
		return "", "", err
	}
	if r.virtual[path] != nil {
		return filesys.ConfirmedDir(filepath.Dir(path)), filepath.Base(path), nil
	}
	if r.root.file == "" && isKustomizationName(path) {
		return "", "", os.ErrNotExist
	}
	l := r.files.locate(path)
	return l.dir, l.file, l.err
}

// ReadFile is how kustomize reads a file that it has found.
func (r *render) ReadFile(path string) ([]byte, error) {
	if content := r.virtual[path]; content != nil {
		return content(), nil
	}
	if r.unrestricted() { // kustomize has resolved no links
		dir, file, err := r.CleanedAbs(path)
		if err != nil {
			return nil, err
		}
		path = dir.Join(file)
		if r.virtual[path] != nil {
			return r.virtual[path](), nil
		}
		if err := r.checkAllowed(path); file != "" && err != nil {
			return nil, err
		}
	}
	content, err := r.files.read(path)
	if _, refused := errors.AsType[*textfile.Error](err); refused {
		return nil, r.refuse(err)
	}
	dir, isKustomization := r.files.kustomizations[path]
	if err != nil {
		return nil, err
	}
	if !isKustomization {
		return r.decrypt(path, content)
	}
	if r.pending != nil {
		r.files.remotes[*r.pending] = dir
		r.pending = nil
	}
	if path == r.root.file && r.verbatim != nil {
		content = r.verbatim
	}
	return r.adapt(path, dir, content)
}

// RemoveAll is how kustomize drops a clone.
func (r *render) RemoveAll(path string) error {
	r.files.temporary = append(r.files.temporary, path)
	r.stageClone(path)
	return disk.RemoveAll(path)
}

// mute silences kustomize for the rest of the render. It has no option for that.
func (r *render) mute() {
	if r.muted {
		return
	}
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return
	}
	stderr, logged := os.Stderr, log.Writer()
	os.Stderr, r.muted = null, true
	log.SetOutput(io.Discard)
	r.cleanups = append(r.cleanups, func() {
		os.Stderr = stderr
		log.SetOutput(logged)
		_ = null.Close()
	})
}
