package plan

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
)

// Part is what `--only` takes from the working tree. Everything else stays as a release has it.
type Part struct {
	// Names are the arguments of --only.
	Names []string
	// Images names the images that are built from the working tree. Kept has the others, as the release has them.
	Images []string
	Kept   []release.Image

	base     *release.Record
	recorded []*manifest.Object
	// Naming an image selects every object that runs it. Naming a workload selects only that workload and its images.
	namedImages    []string
	namedWorkloads []manifest.Key
	// newRefs are the images, built or not, that the named workloads run and that the release does not have.
	newRefs []string
}

// SelectPart finds the images and workloads that --only names. tree has the working tree's objects, and refs maps
// each built image's name to its reference in them. recorded has the manifests of the release base.
func SelectPart(names []string, tree []*manifest.Object, refs map[string]string, base *release.Record, recorded []*manifest.Object) (*Part, error) {
	p := &Part{Names: names, base: base, recorded: recorded}
	images := slices.Sorted(maps.Keys(refs))
	for _, name := range names {
		if err := p.add(name, tree, images); err != nil {
			return nil, err
		}
	}
	inTree, releasedRefs := manifest.SetOf(tree), imageRefs(recorded)
	for _, key := range p.namedWorkloads {
		for _, use := range manifest.Images(inTree[key]) {
			if !releasedRefs[use.Ref] {
				p.newRefs = append(p.newRefs, use.Ref)
			}
		}
	}
	for _, name := range images {
		_, released := base.Image(name)
		if slices.Contains(p.namedImages, name) || slices.ContainsFunc(tree, func(o *manifest.Object) bool {
			return manifest.Runs(o, []string{refs[name]}) && (slices.Contains(p.namedWorkloads, manifest.KeyOf(o)) || !released && p.selects(o, refs))
		}) {
			p.Images = append(p.Images, name)
		}
	}
	p.Kept = slices.DeleteFunc(slices.Clone(base.Images), func(image release.Image) bool { return slices.Contains(p.Images, image.Name) })
	merged := p.Merge(tree, refs).Manifests
	p.Kept = slices.DeleteFunc(p.Kept, func(image release.Image) bool { // The part may replace a pulled image by another version.
		runsIt := func(o *manifest.Object) bool { return manifest.Runs(o, []string{image.Ref}) }
		return image.Pulled != nil && refs[image.Name] == "" && !slices.ContainsFunc(merged, runsIt)
	})
	return p, nil
}

// add looks the name up as an image, else as a workload, else as the last part of an image's name.
func (p *Part) add(name string, tree []*manifest.Object, images []string) error {
	var known []string
	var workloads []manifest.Key
	for _, object := range Ordinary(tree) {
		if key := manifest.KeyOf(object); key.RunsPods() || IsCustomResource(key) && len(manifest.Images(object)) > 0 {
			known = append(known, key.String())
			if key.Name == name || key.String() == manifest.LongName(name) {
				workloads = append(workloads, key)
			}
		}
	}
	exact := slices.DeleteFunc(slices.Clone(images), func(image string) bool { return image != name && config.ImageKey(image) != name })
	endings := slices.DeleteFunc(slices.Clone(images), func(image string) bool { return path.Base(config.ImageKey(image)) != name })
	switch {
	case len(exact) > 0:
		p.namedImages = append(p.namedImages, exact...)
	case len(workloads) > 0:
		p.namedWorkloads = append(p.namedWorkloads, workloads...)
	case len(endings) > 0 && !slices.ContainsFunc(endings, func(s string) bool { return config.ImageKey(s) != config.ImageKey(endings[0]) }):
		p.namedImages = append(p.namedImages, endings...)
	default:
		return fmt.Errorf("--only %s: the app has no image or workload of that name\n  it has: %s", cmp.Or(name, `""`), strings.Join(slices.Concat(images, known), ", "))
	}
	return nil
}

// selects reports whether an object comes from the working tree: a named workload, one that runs a named image,
// a Helm hook that runs any selected or new image, or an object that passes such an image's reference on to a program.
func (p *Part) selects(object *manifest.Object, refs map[string]string) bool {
	images := p.namedImages
	if manifest.IsHelmHook(object) {
		if manifest.Runs(object, p.newRefs) { // The release's own hook would run the old version's migration.
			return true
		}
		images = slices.Concat(images, p.Images)
	}
	return slices.Contains(p.namedWorkloads, manifest.KeyOf(object)) || p.passesOn(object, refs) || slices.ContainsFunc(images, func(name string) bool {
		return refs[name] != "" && manifest.Runs(object, []string{refs[name]})
	})
}

func (p *Part) passesOn(object *manifest.Object, refs map[string]string) bool {
	return object != nil && slices.ContainsFunc(slices.Concat(p.namedImages, p.Images), func(name string) bool {
		return refs[name] != "" && manifest.PassesOn(object, refs[name])
	})
}

// Merged is a whole release, made of a part of the working tree and the rest of an earlier release.
type Merged struct {
	Manifests []*manifest.Object
	// Taken are the objects that come from the working tree, and the Secrets of `secrets:` that they read.
	Taken map[manifest.Key]bool
	// LeftOut are the other objects of the working tree that the release lacks, or has in another form.
	LeftOut []manifest.Key
}

// Merge combines the selected objects of the working tree with the rest of the release. refs has each image's reference.
func (p *Part) Merge(tree []*manifest.Object, refs map[string]string) Merged {
	recorded, inTree := manifest.SetOf(p.recorded), manifest.SetOf(tree)
	m := Merged{Taken: map[manifest.Key]bool{}}
	for _, object := range tree {
		readsNewTag := slices.ContainsFunc(slices.Collect(maps.Keys(readsOf(object))), func(key manifest.Key) bool {
			return p.passesOn(inTree[key], refs)
		})
		if !readsNewTag && !p.selects(object, refs) {
			continue
		}
		m.Taken[manifest.KeyOf(object)] = true
		for key := range readsOf(object) {
			m.Taken[key] = true
		}
		for _, key := range append(podRefs(object), manifest.Key{Kind: manifest.Namespace.Kind, Name: object.GetNamespace()}) {
			if recorded[key] == nil && inTree[key] != nil { // The pods cannot start without this new claim or account.
				m.Taken[key] = true
			}
		}
	}
	// Keep the working tree's order, so that a whole deploy of the same manifests has the same hash.
	for _, object := range tree {
		key := manifest.KeyOf(object)
		if m.Taken[key] {
			m.Manifests = append(m.Manifests, object)
			continue
		}
		if was := recorded[key]; was != nil {
			m.Manifests = append(m.Manifests, was.DeepCopy())
		}
		if was := recorded[key]; was == nil || !equality.Semantic.DeepEqual(was.Object, object.Object) {
			m.LeftOut = append(m.LeftOut, key)
		}
	}
	for _, object := range p.recorded {
		// A release has one version of an image, so a Job that had the old tag in its name is left out.
		key := manifest.KeyOf(object)
		replaced := (key.Is(manifest.Job) || manifest.IsHelmHook(object)) && manifest.Runs(object, p.earlierRefs())
		if inTree[key] == nil && !replaced {
			m.Manifests = append(m.Manifests, object.DeepCopy())
		}
	}
	return m
}

// earlierRefs are the references that the selected images have in the release.
func (p *Part) earlierRefs() (refs []string) {
	for _, name := range p.Images {
		if image, ok := p.base.Image(name); ok {
			refs = append(refs, image.Ref)
		}
	}
	return refs
}

// Base is the release from which the unselected objects are taken.
func (p *Part) Base() *release.Record { return p.base }

// WithImages returns copies in which the selected images have the references in refs, even in objects that
// --only leaves out. The caller uses them to find the nodes that need each image.
func (p *Part) WithImages(objects []*manifest.Object, refs map[string]string) (copies []*manifest.Object) {
	for _, object := range objects {
		object = object.DeepCopy()
		for _, name := range p.Images {
			if image, ok := p.base.Image(name); ok {
				manifest.ReplaceImage(object, image.Ref, refs[name])
			}
		}
		copies = append(copies, object)
	}
	return copies
}

// CheckShared refuses a part that changes an image or configuration which the rest of the app uses too.
// Before the build, the facts have no images, so only the configuration is checked.
func (p *Part) CheckShared(facts Facts) error {
	wanted := manifest.SetOf(slices.Concat(facts.Manifests, facts.Secrets))
	var conflicts, missing []string
	for _, object := range Ordinary(facts.Manifests) {
		key := manifest.KeyOf(object)
		if facts.Taken[key] {
			continue
		}
		var shared []string
		for _, image := range facts.Images {
			if was, ok := p.base.Image(image.Name); ok && was.Ref != image.Ref && manifest.Runs(object, []string{was.Ref}) {
				shared = append(shared, image.Name)
			}
		}
		for read, uses := range readsOf(object) {
			if facts.Taken[read] && wanted[read] != nil && differs(facts.Live[read], wanted[read], uses, uses) {
				shared = append(shared, read.String())
			}
		}
		if len(shared) > 0 {
			slices.Sort(shared)
			conflicts, missing = append(conflicts, fmt.Sprintf("%s uses %s", key, strings.Join(shared, " and "))), append(missing, key.String())
		}
	}
	if len(conflicts) == 0 {
		return nil
	}
	return fmt.Errorf("--only %s would change what the rest of the app uses too: %s\n  deploy the whole app, or these together: --only %s",
		strings.Join(p.Names, ","), strings.Join(conflicts, "; "), strings.Join(slices.Concat(p.Names, missing), ","))
}
