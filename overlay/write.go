package overlay

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"

	"github.com/shipit-k8s/shipit/internal/files/replace"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
)

// Write sets refs under images: in the kustomization, so that `kubectl kustomize` names the same
// images as Objects. It keeps every other byte, and replaces the file atomically.
//
// A reference that moves an image to a registry must have a digest and end in the image's own
// name. By that, a later Load knows the entry from one that swaps the image for another.
func (o *Overlay) Write(refs map[string]string) error {
	if o.root.file == "" {
		return fmt.Errorf("writing the image tags: %s has no kustomization.yaml\n  add one that lists the manifests under resources", o.root.dir)
	}
	if err := o.write(refs); err != nil {
		return fmt.Errorf("writing the image tags to %s: %w", o.root.file, err)
	}
	return nil
}

func (o *Overlay) write(refs map[string]string) error {
	targets, err := o.targets(refs)
	if err != nil {
		return err
	}
	built := maps.Clone(o.built)
	for name := range targets {
		built[name] = true
	}
	for name, target := range targets {
		if entry := entryFor(name, target); entry.NewName != "" && !built.pushedByWrite(entry) {
			return fmt.Errorf("%s would not be recognised as %s: it needs a digest, and the same last part", target, o.spellings[name][0])
		}
	}
	before, err := textfile.ReadYAML(o.root.file) // the user may have edited it since Load
	if err != nil {
		return err
	}
	doc, err := parseDocument(before)
	if err != nil {
		return err
	}
	if err := updateEntries(doc, built, targets); err != nil {
		return err
	}
	if err := o.addEntries(doc, built, targets); err != nil {
		return err
	}
	after := doc.bytes()
	if bytes.Equal(before, after) {
		return nil
	}
	if !bytes.Equal(neutral(before, built), neutral(after, built)) {
		return errLayout
	}
	return replace.File(o.root.file, after)
}

// pushedByWrite reports whether an entry is how Write records a built image in a registry.
func (s nameSet) pushedByWrite(e types.Image) bool {
	return s.has(e.Name) && e.NewName != "" && !s.has(e.NewName) &&
		e.NewTag != "" && (e.Digest != "" || mirrorname.Is(e.NewName)) && strings.HasSuffix(e.NewName, path.Base(e.Name))
}

// subject returns the normalised name of the image that an entry gives a tag to, and whether the
// entry renames some other image to it.
func (s nameSet) subject(e types.Image) (name string, renames bool) {
	if e.NewName == "" || s.pushedByWrite(e) {
		return normalise(e.Name), false
	}
	return normalise(e.NewName), normalise(e.NewName) != normalise(e.Name)
}

func updateEntries(doc *document, built nameSet, targets map[string]imageRef) error {
	for i, entry := range doc.images() {
		name, renames := built.subject(entry)
		target, ok := targets[name]
		if !ok {
			continue
		}
		want := types.Image{Name: entry.Name, NewName: entry.NewName, NewTag: target.tag, Digest: target.digest}
		switch moved := normalise(target.name) != name; {
		case moved && renames:
			continue // this entry must still produce the built name, which a later entry renames to the registry
		case moved:
			want.NewName = target.name
		case built.pushedByWrite(entry):
			want.NewName = ""
		}
		if err := doc.setImage(i, want); err != nil {
			return err
		}
	}
	return nil
}

// addEntries renders the kustomization as kubectl would, and adds an entry for each name that is still wrong.
func (o *Overlay) addEntries(doc *document, built nameSet, targets map[string]imageRef) error {
	r := o.newRender()
	r.verbatim = doc.bytes()
	objects, err := r.run(context.Background())
	if err != nil {
		return err
	}
	wrong := map[string]imageRef{}
	for _, field := range imageFields(objects) {
		got := splitRef(field.value())
		if target, ok := targets[normalise(got.name)]; ok &&
			(normalise(target.name) != normalise(got.name) || got.tag != target.tag || got.digest != target.digest) {
			wrong[got.name] = target
		}
	}
	for _, spelling := range slices.Sorted(maps.Keys(wrong)) {
		if isLastForImage(doc.images(), built, spelling) {
			continue // a field that kustomize does not know
		}
		if err := doc.addImage(entryFor(spelling, wrong[spelling])); err != nil {
			return err
		}
	}
	return nil
}

func entryFor(name string, target imageRef) types.Image {
	entry := types.Image{Name: name, NewTag: target.tag, Digest: target.digest}
	if normalise(target.name) != normalise(name) {
		entry.NewName = target.name
	}
	return entry
}

// isLastForImage reports whether an entry for spelling follows every entry that renames to it.
func isLastForImage(entries []types.Image, built nameSet, spelling string) bool {
	for _, entry := range slices.Backward(entries) {
		if name, renames := built.subject(entry); name == normalise(spelling) && (renames || entry.Name == spelling) {
			return !renames
		}
	}
	return false
}
