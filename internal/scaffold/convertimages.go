package scaffold

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/scaffold/skaffold"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// convertImages gives the images of each environment the builds of its pipeline. It reports whether that leaves
// nothing to guess, since every pipeline has artifacts and every artifact has its image.
func (p *project) convertImages() bool {
	if p.environments[0].pipeline == nil {
		return false
	}
	plain, used := p.images, map[*skaffold.Key]bool{}
	p.images = nil
	for _, e := range p.environments {
		images := filter(plain, e.uses)
		for _, a := range e.pipeline.Artifacts {
			if i := p.imageOf(e, a, images); i != nil {
				p.convertImage(e, i, a, used)
			}
		}
		for _, i := range images {
			p.addVersion(e, i, nil)
		}
	}
	for _, i := range p.images {
		if len(filter(p.images, func(other *image) bool { return other.isNamed(i.name) })) == 1 {
			i.only = nil
		}
	}
	slices.SortStableFunc(p.images, func(a, b *image) int { return cmp.Compare(a.name, b.name) })
	complete, placed := true, len(used) > 0
	for _, pipeline := range p.skaffold.Pipelines {
		for _, a := range filter(pipeline.Artifacts, func(a *skaffold.Artifact) bool { return !used[a.Key] }) {
			if a.Dockerfile+a.Command != "" { // any other is reported already
				a.Key.Mark("no environment with this artifact runs its image")
			}
			elsewhere := p.warnOfOtherFields(a)
			complete, placed = complete && (elsewhere || p.image(a.Image) != nil), placed || elsewhere
		}
	}
	return complete && placed
}

// warnOfOtherFields reports whether the manifests name an artifact in a field that a resourceSelector lists.
func (p *project) warnOfOtherFields(a *skaffold.Artifact) (found bool) {
	for _, o := range objectsOf(p.converted) {
		manifest.EachString(o.Object, func(field, text string) {
			if slices.Contains(p.skaffold.ImageFields, field) && familiar(text) == a.Image {
				found = true
				p.warn("%s has %s in %s, and shipit sets only fields named image, so it is not built\n"+
					"  name it in such a field too, copy that with a kustomize replacement, and add it under images",
					kindAndName(o), a.Image, field[1:])
			}
		})
	}
	return found
}

// imageOf finds the image that an artifact builds, or returns nil.
func (p *project) imageOf(e *environment, a *skaffold.Artifact, images []*image) *image {
	if named := filter(images, func(i *image) bool { return i.isNamed(a.Image) }); len(named) > 0 {
		return named[0]
	}
	similar := filter(images, func(i *image) bool { // as --default-repo names it
		return path.Base(i.name) == path.Base(a.Image) && buildable(i.name) && artifactOf(e, i.name) == nil
	})
	switch {
	case len(similar) == 1:
		a.Key.Mark("no manifest has this name, so the artifact is taken to be %s", similar[0].name)
		return similar[0]
	case !e.renders(): // the source that does not render may use it
		return &image{name: a.Image}
	}
	return nil
}

func artifactOf(e *environment, ref string) *skaffold.Artifact {
	return cmp.Or(filter(e.pipeline.Artifacts, func(a *skaffold.Artifact) bool { return a.Image == familiar(ref) })...)
}

func (p *project) dockerfileOf(a *skaffold.Artifact) *dockerfile {
	return cmp.Or(filter(p.dockerfiles, func(d *dockerfile) bool { return d.path == a.Dockerfile })...)
}

// addVersion adds an environment to the version of an image that has this artifact, unless it has another version.
// Environments may build an image in different ways, and each way is an entry of p.images.
func (p *project) addVersion(e *environment, i *image, a *skaffold.Artifact) (version *image) {
	for _, other := range filter(p.images, func(other *image) bool { return other.isNamed(i.name) }) {
		if slices.Contains(other.only, e) {
			return nil
		} else if skaffold.Same(other.artifact, a) {
			version = other
		}
	}
	if version == nil {
		version = new(*i)
		version.artifact = a
		p.images = append(p.images, version)
	}
	version.only = append(version.only, e)
	return version
}

// convertImage adds an image with its artifact's build, and the artifacts that it starts from.
func (p *project) convertImage(e *environment, i *image, a *skaffold.Artifact, used map[*skaffold.Key]bool) {
	file := p.dockerfileOf(a)
	if file == nil && a.Command == "" {
		return // the artifact is marked, or its Dockerfile is reported as unreadable
	}
	used[a.Key] = true
	if i = p.addVersion(e, i, a); i == nil || file == nil {
		return
	}
	args := maps.Clone(a.Args)
	for name, key := range a.ArgKeys {
		if isStamp(name, args[name]) {
			key.Mark("a commit, version or date makes a new image at each deploy: add it under args if you want that")
			delete(args, name)
		}
	}
	i.build = &build{file: file, Build: tooling.Build{
		Origin:  tooling.Origin{File: "skaffold.yaml", Tool: tooling.Skaffold},
		Context: a.Context, Dockerfile: a.Dockerfile, Target: a.Target, Args: args,
	}}
	if file.stages.find(a.Target) == nil && a.Target != "" {
		i.build.doubt("%s has no stage %s", p.relative(a.Dockerfile), a.Target)
	}
	i.build.missing = missing(a.Context, i.build.inputs().specific())
	for _, ref := range i.build.inputs().images {
		if base := artifactOf(e, ref); base != nil {
			p.convertImage(e, &image{name: base.Image}, base, used)
		}
	}
}

// commanded returns the images that a command builds.
func (p *project) commanded() []*image {
	return filter(p.images, func(i *image) bool { return i.artifact != nil && i.artifact.Command != "" })
}

type secretEntry struct {
	File string `yaml:",omitempty"`
	Env  string `yaml:",omitempty"`
}

// artifact adds to an image's entry what only Skaffold states.
func (w *writer) artifact(entry *imageEntry, a *skaffold.Artifact) {
	entry.Command, entry.Inputs, entry.Secrets = a.Command, mapped(a.Inputs, w.path), map[string]secretEntry{}
	for _, path := range a.Ignored {
		entry.Inputs = append(entry.Inputs, "!"+w.path(path))
	}
	for id, secret := range a.Secrets {
		entry.Secrets[id] = secretEntry{Env: literal(secret.Env)}
		if secret.File != "" {
			entry.Secrets[id] = secretEntry{File: w.path(secret.File)}
		}
	}
	if a.SSH != "" {
		entry.SSH = []string{a.SSH}
	}
}
