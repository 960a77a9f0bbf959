package overlay

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// Options adjust LoadWith. With none, it renders as kubectl does.
type Options struct {
	// Images names the images that the caller builds, without tags.
	Images []string
	// Top is a folder, such as a repository's root, in which any kustomization may read any file.
	Top string
	// CacheDir is where remote bases are kept, if their ref is a commit or a tag such as v1.2.3.
	CacheDir string
	// Decrypt is given each file that kustomize reads, other than kustomizations. It returns what kustomize is to
	// see, and the secret values in that, which errors then leave out. By default, SOPS files are decrypted with sops.
	Decrypt func(ctx context.Context, path string, content []byte) (plain []byte, secrets []string, err error)
	// Helm renders the entries of helmCharts. Without it, a kustomization that has any is refused.
	Helm HelmFunc
	// Edit changes each object in place once kustomize is done, and before its images are looked for. Write does
	// not see those changes.
	Edit func(*unstructured.Unstructured)
}

// FromObjects is an overlay of objects that were rendered elsewhere. It has no files.
func FromObjects(objects []*unstructured.Unstructured) *Overlay {
	return &Overlay{objects: clone(objects), spellings: spellingsIn(objects), namespace: namespaceOf(nil, objects)}
}

// edit applies Options.Edit, and notes the image fields that it changes.
func (r *render) edit(objects []*unstructured.Unstructured) {
	if r.opts.Edit == nil || r.verbatim != nil {
		return
	}
	fields := imageFields(objects)
	before := make([]string, len(fields))
	for i, field := range fields {
		before[i] = field.value()
	}
	for _, object := range objects {
		r.opts.Edit(object)
	}
	r.edited = map[string][]string{}
	for i, field := range fields {
		if now, ok := field.parent[field.path[len(field.path)-1]].(string); ok && now != before[i] {
			for _, key := range []string{normalise(field.name()), version(now)} {
				r.edited[key] = append(r.edited[key], before[i])
			}
		}
	}
}

// editedNamespace is what Options.Edit makes of the namespace that the kustomization sets.
func (o *Overlay) editedNamespace() string {
	stated := namespaceOf(o.root.content, nil)
	if stated == "" || o.opts.Edit == nil {
		return namespaceOf(o.root.content, o.objects)
	}
	sample := &unstructured.Unstructured{}
	sample.SetNamespace(stated)
	o.opts.Edit(sample)
	return sample.GetNamespace()
}

// Edited reports whether Options.Edit has changed a field that names the image. Kustomize does not know the image
// in that field, so Write cannot set its tag.
func (o *Overlay) Edited(image string) bool { return len(o.edited[normalise(image)]) > 0 }

// Again renders the files that o has read once more, with another Options.Helm.
func (o *Overlay) Again(ctx context.Context, helm HelmFunc) (_ *Overlay, err error) {
	again := &Overlay{
		root: o.root, opts: o.opts, built: o.built, files: o.files,
		namespace: o.namespace, local: o.local, copiesImages: o.copiesImages,
	}
	again.opts.Helm = helm
	r := again.newRender()
	if again.objects, err = r.run(ctx); err != nil {
		return nil, err
	}
	again.spellings, again.fromCharts, again.edited = spellingsIn(again.objects), r.fromCharts, r.edited
	return again, nil
}

// StatedNamespace returns the namespace that the kustomization at path sets, or "". It renders nothing.
func StatedNamespace(path string) string {
	root, err := findRoot(path)
	if err != nil || root.file == "" {
		return ""
	}
	content, _ := textfile.ReadYAML(root.file) // Load reports a file that cannot be read
	return namespaceOf(content, nil)
}
