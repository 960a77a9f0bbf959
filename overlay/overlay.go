// Package overlay renders a kustomization in memory and points it at newly built images.
//
// It gives the objects of `kubectl kustomize`, in the same order, and changes no file unless Write is called.
// A folder of plain manifests works too. It runs no helm: Options.Helm renders helmCharts.
//
// A file that SOPS has encrypted is decrypted in memory, with the sops on the PATH.
//
// Kustomize has process-wide state, so renders take turns. It also prints warnings about
// deprecated fields straight to os.Stderr: while a kustomization with such fields renders,
// os.Stderr and the standard logger are pointed at the null device.
package overlay

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Overlay is a rendered set of manifests. It is safe for concurrent use.
type Overlay struct {
	root    root
	opts    Options
	built   nameSet
	files   *fileCache
	objects []*unstructured.Unstructured // as the manifests have them

	namespace    string
	spellings    map[string][]string // normalised image name to the ways the manifests write it
	edited       map[string][]string // normalised name or version to the references that Options.Edit has replaced
	local        []string
	copiesImages bool
	fromCharts   map[string]*unstructured.Unstructured // by HelmObject.ID

	mu          sync.Mutex
	lastTargets map[string]imageRef
	lastRender  []*unstructured.Unstructured
}

// Load renders path, which is a kustomization's folder or file, a folder of plain manifests, or
// one manifest. images names the images that the caller builds, without tags.
func Load(ctx context.Context, path string, images []string) (*Overlay, error) {
	return LoadWith(ctx, path, Options{Images: images})
}

// LoadWith is Load with more choices.
func LoadWith(ctx context.Context, path string, opts Options) (*Overlay, error) {
	root, err := findRoot(path)
	if err != nil {
		return nil, err
	}
	o := &Overlay{root: root, opts: opts, built: newNameSet(opts.Images), files: newFileCache()}
	first := o.newRender()
	first.findingClones = true
	if o.objects, err = first.run(ctx); err != nil {
		return nil, err
	}
	o.root.content = o.files.content[o.root.file]
	o.namespace, o.edited = o.editedNamespace(), first.edited
	o.spellings = spellingsIn(o.objects)
	o.local = o.files.localPaths()
	o.copiesImages, o.fromCharts = o.mayCopyImages(), first.fromCharts
	return o, nil
}

// Objects returns a fresh copy of the objects, as of the files that Load read.
//
// refs maps image names to references such as "shop/api:1ded273" or
// "registry.example/shop/api:1ded273@sha256:...". Each reference replaces every field named image
// that names its image, whatever the tag or spelling, and the copies that replacements and vars
// make of such fields. A key with a tag or digest, such as "postgres:15", replaces only that version.
// Other images stay as the manifests have them.
func (o *Overlay) Objects(ctx context.Context, refs map[string]string) ([]*unstructured.Unstructured, error) {
	targets, err := o.targets(refs)
	if err != nil {
		return nil, err
	}
	objects := o.objects
	if len(targets) > 0 && o.copiesImages {
		if objects, err = o.renderWith(ctx, targets); err != nil {
			return nil, err
		}
	}
	objects = clone(objects)
	for _, field := range imageFields(objects) {
		if target, ok := field.targetIn(targets); ok {
			field.set(target.String())
		}
	}
	return objects, nil
}

// targets parses refs, and returns those that the manifests use by their normalised names or versions.
func (o *Overlay) targets(refs map[string]string) (map[string]imageRef, error) {
	targets := map[string]imageRef{}
	for name, ref := range refs {
		target, err := parseRef(ref)
		if err != nil {
			return nil, fmt.Errorf("setting the image %s to %q: %w", name, ref, err)
		}
		switch bare := splitRef(name).name; {
		case !o.Uses(bare):
		case bare == name:
			targets[normalise(name)] = target
		default:
			targets[version(name)] = target
		}
	}
	return targets, nil
}

func clone(objects []*unstructured.Unstructured) []*unstructured.Unstructured {
	copies := make([]*unstructured.Unstructured, len(objects))
	for i, object := range objects {
		copies[i] = object.DeepCopy()
	}
	return copies
}

// Namespace returns the kustomization's namespace. If that sets none, it returns the namespace that the
// objects name, or "" if they name none or several.
func (o *Overlay) Namespace() string { return o.namespace }

func namespaceOf(kustomization []byte, objects []*unstructured.Unstructured) string {
	if k := parseKustomization(kustomization); k != nil && k.Namespace != "" {
		return k.Namespace
	}
	shared := ""
	for _, object := range objects {
		switch namespace := object.GetNamespace(); {
		case shared == "":
			shared = namespace
		case namespace != "" && namespace != shared:
			return ""
		}
	}
	return shared
}

// Uses reports whether the manifests name an image, in any spelling.
func (o *Overlay) Uses(image string) bool { return len(o.spellings[normalise(image)]) > 0 }

// Images returns the name of every image in the manifests, sorted and without tags.
func (o *Overlay) Images() []string {
	var names []string
	for spellings := range maps.Values(o.spellings) {
		names = append(names, spellings[0])
	}
	slices.Sort(names)
	return names
}

// References returns each text with which the manifests name an image, tag and digest included, sorted.
func (o *Overlay) References(image string) (refs []string) {
	for _, field := range imageFields(o.objects) {
		if normalise(field.name()) == normalise(image) {
			refs = append(refs, field.value())
		}
	}
	slices.Sort(refs)
	return slices.Compact(refs)
}

// Files returns every local file that Load read: absolute, sorted, with symbolic links resolved.
func (o *Overlay) Files() []string { return slices.Clone(o.local) }

// Kustomization returns the file that Write edits, and its content as Load read it. Plain manifests have none.
func (o *Overlay) Kustomization() (path string, content []byte) { return o.root.file, o.root.content }
