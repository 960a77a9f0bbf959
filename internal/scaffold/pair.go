package scaffold

import (
	"cmp"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/scaffold/skaffold"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

type image struct {
	name        string
	workloads   []string   // the workloads whose first container runs it
	programs    []program  // those of the containers that keep running it
	runsOnce    bool       // a Job, a bare Pod or an init container runs it
	sync        *syncEntry // nil for none
	neverPulled bool
	build       *build // nil if the nodes pull the image, or if its artifact has a command
	artifact    *skaffold.Artifact
	// only are the environments with this version of the image. It is nil unless Skaffold's profiles differ on it.
	only []*environment
}

// isNamed reports whether a reference is to this image, in any spelling and with any tag.
func (i *image) isNamed(ref string) bool { return familiar(ref) == familiar(i.name) }

// image finds an image by any spelling of its name, or returns nil.
func (p *project) image(name string) *image {
	return cmp.Or(filter(p.images, func(i *image) bool { return i.isNamed(name) })...)
}

// built returns the images that are paired with a build.
func (p *project) built() []*image {
	return filter(p.images, func(i *image) bool { return i.build != nil })
}

// unpaired returns the images that have no build so far.
func (p *project) unpaired() []*image { return without(without(p.images, p.built()), p.commanded()) }

func (p *project) collectImages() {
	for _, e := range p.environments {
		for _, s := range e.sources {
			for _, name := range s.images {
				if p.image(name) == nil {
					p.images = append(p.images, &image{name: name})
				}
			}
		}
		for _, object := range objectsOf(e.sources) {
			template := manifest.Template(object)
			if template == nil || len(template.Spec.Containers) == 0 {
				continue
			}
			c := template.Spec.Containers[0]
			if i := p.image(tooling.Untagged(c.Image)); i != nil {
				i.workloads = appendNew(i.workloads, object.GetName())
				i.neverPulled = i.neverPulled || c.ImagePullPolicy == corev1.PullNever
			}
			for at, c := range slices.Concat(template.Spec.Containers, template.Spec.InitContainers) {
				switch i := p.image(tooling.Untagged(c.Image)); {
				case i == nil:
				case strings.HasSuffix(object.GetKind(), "Job"), manifest.KeyOf(object).Is(manifest.Pod),
					at >= len(template.Spec.Containers) && c.RestartPolicy == nil:
					i.runsOnce = true
				default:
					i.programs = appendNew(i.programs, program{strings.Join(c.Command, " "), strings.Join(c.Args, " ")})
				}
			}
		}
	}
	slices.SortFunc(p.images, func(a, b *image) int { return strings.Compare(a.name, b.name) })
}

// pair assigns builds to images, the closest matches first, so that a looser match cannot take the same build.
func (p *project) pair() {
	candidates := map[*image][]*build{}
	for _, i := range p.images {
		candidates[i] = slices.Concat(p.developmentBuilds(i), p.candidates(i))
	}
	for _, least := range []quality{byName, byPart, byWorkload, bySynonym} {
		images := p.unpaired()
		slices.SortStableFunc(images, func(a, b *image) int { return trueFirst(p.looksOwn(a), p.looksOwn(b)) })
		for _, i := range images {
			fitting := filter(candidates[i], func(b *build) bool { return b.quality >= least && p.plausible(i, b) })
			if len(fitting) > 0 {
				p.assign(i, fitting[0])
			}
		}
	}
	p.addBases() // so that the Dockerfiles of base images do not count as left over
	for _, e := range p.environments {
		p.pairByWord(e)
		p.pairLeftovers(e)
	}
}

func (p *project) plausible(i *image, b *build) bool {
	if b.quality >= byName {
		return true
	}
	taken := slices.ContainsFunc(p.built(), func(other *image) bool {
		return other.build.makesSame(b) && path.Base(other.name) != path.Base(i.name) &&
			slices.ContainsFunc(p.environments, func(e *environment) bool { return e.uses(i) && e.uses(other) })
	})
	return !taken && (b.quality == byPart || !p.looksForeign(i))
}

// freeDockerfiles returns the Dockerfiles that are not yet paired with any of an environment's images.
func (p *project) freeDockerfiles(e *environment) []*dockerfile {
	return filter(p.dockerfiles, func(d *dockerfile) bool {
		return !d.variant && !slices.ContainsFunc(p.built(), func(i *image) bool {
			isBase := !slices.ContainsFunc(p.environments, func(e *environment) bool { return e.uses(i) })
			return (e.uses(i) || isBase) && slices.Equal(i.build.file.labels, d.labels)
		})
	})
}

// pairByWord pairs an image such as shop-todo-api with the only free Dockerfile that has todo in its name.
func (p *project) pairByWord(e *environment) {
	unpaired := filter(filter(p.unpaired(), e.uses), p.looksOwn)
	for _, i := range unpaired {
		own := words(path.Base(i.name))
		shared := 0 // the number of leading words that the name shares with another image's
		for _, other := range filter(unpaired, func(other *image) bool { return other != i }) {
			others := words(path.Base(other.name))
			for shared < min(len(own), len(others)) && slices.Equal(own[:shared+1], others[:shared+1]) {
				shared++
			}
		}
		own = without(own[shared:], append(words(p.folderName()), "service", "app"))
		files := filter(p.freeDockerfiles(e), func(d *dockerfile) bool { return overlap(words(d.labels[0]), own) })
		if len(files) == 1 {
			p.assign(i, p.usualBuild(files[0], "").matched(bySynonym, ""))
		}
	}
}

// pairLeftovers pairs an environment's only unpaired image with the only free Dockerfile.
func (p *project) pairLeftovers(e *environment) {
	images := filter(p.unpaired(), func(i *image) bool { return e.uses(i) && buildable(i.name) })
	if slices.ContainsFunc(p.built(), e.uses) {
		images = filter(images, func(i *image) bool { return !p.looksForeign(i) })
	}
	if len(images) > 1 {
		images = filter(images, p.looksOwn)
	}
	dockerfiles := p.freeDockerfiles(e)
	several := len(dockerfiles) > 1
	inScript := func(b tooling.Build) bool { return b.Tool >= tooling.Script }
	for _, likely := range []func(*dockerfile) bool{
		func(d *dockerfile) bool { return d.labels[0] == filepath.Base(p.dir) },
		func(d *dockerfile) bool { return slices.ContainsFunc(p.statementsOf(d), inScript) },
		func(d *dockerfile) bool { return d.production },
	} {
		if fewer := filter(dockerfiles, likely); len(fewer) > 0 {
			dockerfiles = fewer
		}
	}
	if len(images) != 1 || len(dockerfiles) != 1 {
		return
	}
	b := p.usualBuild(dockerfiles[0], "")
	b.reason = "nothing else was left to pair"
	if several || !p.looksOwn(images[0]) {
		b.doubt("paired with %s only because nothing else was left", p.relative(b.Dockerfile))
	}
	p.assign(images[0], b)
}

// selectingArgument matches the build arguments with which one Dockerfile makes several images.
var selectingArgument = tooling.Pattern(`(?i)^(build_|target_)?` +
	`(service|svc|app|application|module|component|package|pkg|project|cmd|bin|binary)_?(name|dir|path)?$`)

func (p *project) assign(i *image, candidate *build) {
	b := *candidate
	if b.quality > unrelated && (b.quality < byPart || b.quality < byStatedName && p.looksForeign(i)) {
		b.doubt("paired with %s only by a similar name", p.relative(b.Dockerfile))
	}
	if b.file.variant && !b.forDevelopment {
		b.doubt("%s seems to be for development or tests", p.relative(b.Dockerfile))
	}
	for _, e := range p.environments {
		if own := p.developmentBuild(e, i); own != nil && own.file != b.file {
			b.doubt("%s builds it from %s for %s: to do the same, set dockerfile in that environment",
				p.relative(own.File), p.relative(own.Dockerfile), e.name)
		}
	}
	if len(b.Unread) > 0 {
		b.doubt("%s builds it with %s, which init does not read: add the same under secrets, ssh or contexts",
			p.relative(b.File), strings.Join(b.Unread, " and "))
	}
	for _, name := range filter(slices.Sorted(maps.Keys(b.file.args)), selectingArgument().MatchString) {
		if _, given := b.Args[name]; !given && b.file.args[name] == "" {
			b.doubt("ARG %s has no value, and may select what to build: set it under args", name)
		}
	}
	i.build = &b
	what := p.relative(b.Dockerfile)
	if b.Target != "" {
		what = "the stage " + b.Target + " of " + what
	}
	p.guess("%s is built from %s in %s (%s)", i.name, what, p.describe(b.Context), b.reason)
}

var privateRegistry = tooling.Pattern(
	`^(localhost|[\d.]+|[^/]*\.(local|lan|home|internal|localhost|arpa|svc))(:\d+)?/|^[^/]+:\d+/`)

// looksOwn reports whether an image is likely to be made from this project.
func (p *project) looksOwn(i *image) bool {
	name := familiar(i.name)
	var own []string
	for _, b := range p.stated.Builds {
		own = append(own, b.Images...)
	}
	for _, other := range p.built() {
		own = append(own, other.name)
	}
	return buildable(name) && (i.neverPulled || account(name) == "." || privateRegistry().MatchString(name) ||
		p.namedForProject(name) || slices.Contains(mapped(own, account), account(name)))
}

// namedForProject matches me/shop-api in the folder shop, and me/shop in shop-v2.
func (p *project) namedForProject(name string) bool {
	image, folder := "-"+config.Label(path.Base(name))+"-", "-"+p.folderName()+"-"
	return len(p.dockerfiles) > 0 && (strings.Contains("-"+strings.Join(words(name), "-")+"-", folder) ||
		strings.HasPrefix(folder, image) ||
		strings.ReplaceAll(image, "-", "") == strings.ReplaceAll(folder, "-", ""))
}

// looksForeign reports whether the project's own images are known, and are under another account.
func (p *project) looksForeign(i *image) bool { return !p.looksOwn(i) && len(p.built()) > 0 }

// addBases connects a line such as FROM shop/base with the project's build of that image.
func (p *project) addBases() {
	for at := 0; at < len(p.images); at++ { // the loop appends the base images that it finds
		i := p.images[at]
		if i.build == nil {
			continue
		}
		i.build.bases = map[string]string{}
		for _, ref := range i.build.inputs().images {
			if base := p.baseFor(i, ref); base != nil && !p.buildsOn(base, i) {
				i.build.bases[strings.TrimSuffix(ref, ":latest")] = base.name
			}
		}
	}
}

// baseFor finds or adds the image that a FROM or COPY --from refers to. It is nil unless the project builds it.
func (p *project) baseFor(i *image, ref string) *image {
	base := &image{name: familiar(ref)}
	if known := filter(without(p.images, p.unpaired()), func(i *image) bool { return i.isNamed(ref) }); len(known) > 0 {
		return known[0]
	} else if p.image(base.name) != nil || strings.Contains(ref, "@") || !validImage(base.name) {
		return nil
	}
	builds := filter(p.candidates(base), func(b *build) bool {
		return !b.makesSame(i.build) && (b.quality == byStatement || b.quality >= byPart && p.looksOwn(base))
	})
	if len(builds) == 0 {
		return nil
	}
	p.assign(base, builds[0])
	p.images = append(p.images, base)
	return base
}

func (p *project) buildsOn(i, base *image) bool {
	return i.name == base.name || i.build != nil && slices.ContainsFunc(slices.Collect(maps.Values(i.build.bases)), func(name string) bool {
		return p.buildsOn(p.image(name), base)
	})
}

func (p *project) reportUnpaired() {
	unused := without(p.dockerfiles, mapped(p.built(), func(i *image) *dockerfile { return i.build.file }))
	nothingBuilt := len(p.unpaired()) == len(p.images) &&
		slices.ContainsFunc(unused, func(d *dockerfile) bool { return !d.variant }) &&
		!slices.ContainsFunc(p.images, p.looksOwn)
	var pulled []string
	for _, i := range p.unpaired() {
		switch {
		case !validImage(i.name) && validImage(strings.ToLower(i.name)) &&
			path.Base(i.name) != strings.ToUpper(path.Base(i.name)) && account(i.name) != ".":
			p.warn("the manifests have %s, but an image's name cannot have capitals\n"+
				"  write %s there, and add it under images", i.name, strings.ToLower(i.name))
		case !validImage(i.name):
			p.warn("the manifests have %s in place of an image's name\n"+
				"  give it a name there or under vars, such as %s, and add that under images", i.name, p.folderName())
		case i.only != nil:
			p.warn("Skaffold builds %s with some profiles, but not for %s, where the nodes will pull that name\n"+
				"  to build it there too, move its entry to the top-level images", i.name,
				strings.Join(mapped(i.only, func(e *environment) string { return e.name }), ", "))
		case p.looksOwn(i) || nothingBuilt && buildable(i.name):
			p.warn("%s looks like this project's own image, but no Dockerfile is paired with it\n"+
				"  add it under images, or the nodes will pull that name and run it in place of your code", i.name)
		default:
			pulled = append(pulled, i.name)
		}
	}
	if len(pulled) > 0 {
		p.guess("these images are not built, so the nodes pull them: %s", strings.Join(pulled, ", "))
	}
	if paths := mapped(unused, func(d *dockerfile) string { return d.path }); len(paths) > 0 {
		p.guess("these Dockerfiles are not used, since no image is paired with them: %s", p.list(paths))
	}
}
