package scaffold

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// build is a candidate way to make an image. The chosen one becomes the image's entry under `images`.
type build struct {
	tooling.Build  // its File is "" unless a tool states the build
	file           *dockerfile
	quality        quality
	label          string // the name that matched
	reason         string
	missing        []string          // the paths that it copies and the context lacks
	bases          map[string]string // maps a named context to the project's image that fills it
	prepare        []prepareHook
	doubts         []string
	forDevelopment bool // only development environments run the image
}

func (b *build) doubt(format string, args ...any) {
	b.doubts = appendNew(b.doubts, fmt.Sprintf(format, args...))
}

// makesSame reports whether two builds make the same image.
func (b *build) makesSame(other *build) bool {
	return b.file == other.file && b.Context == other.Context && b.stage() == other.stage() &&
		maps.EqualFunc(b.Args, other.Args, ptr.Equal[string])
}

func (b *build) stage() *stage { return b.file.stages.target(b.Target) }

// inputs returns the build's stage as it is with the build's arguments.
func (b *build) inputs() *stage { return evaluate(b.file.commands, b.Args, nil).target(b.Target) }

// candidates returns the builds that match an image's name, the likeliest first.
func (p *project) candidates(i *image) (all []*build) {
	if !buildable(i.name) {
		return nil
	}
	for _, d := range p.dockerfiles {
		for _, stated := range p.statementsOf(d) {
			if quality, label := i.matchStated(stated); quality > unrelated {
				all = append(all, p.stateBuild(d, stated).matched(quality, label))
				for _, other := range p.deployedVersions(d, stated) {
					all = append(all, p.usualBuild(other, "").matched(quality, label))
				}
			}
		}
		if quality, label := i.matchDockerfile(d); quality > unrelated {
			all = append(all, p.usualBuild(d, "").matched(quality, label))
			if quality >= byName { // then its last stage makes the image, whatever the other stages are called
				continue
			}
		}
		for _, s := range d.stages {
			name := strings.Join(without(words(s.name), finalStages), "-")
			if quality := i.match(name); quality >= byPart && !s.compiles() && !overlap(words(s.name), variants) {
				all = append(all, p.usualBuild(d, s.name).matched(quality, name))
			}
		}
	}
	// A Dockerfile that starts from the image cannot be the one that makes it.
	all = filter(all, func(b *build) bool {
		return !slices.ContainsFunc(b.inputs().images, i.isNamed)
	})
	slices.SortStableFunc(all, likelier)
	return all
}

// developmentBuild is how Skaffold or Tilt builds an image for the development environment that it deploys.
// It is nil unless the build has a Dockerfile of its own, and the project has another environment.
func (p *project) developmentBuild(e *environment, i *image) *build {
	if len(p.environments) == 1 || !overlap(words(e.name), developments) || !e.uses(i) || !buildable(i.name) {
		return nil
	}
	for _, d := range filter(p.dockerfiles, func(d *dockerfile) bool { return d.variant }) {
		for _, stated := range p.statementsOf(d) {
			if quality, label := i.matchStated(stated); quality == byStatement && e.isDeployedBy(stated.Origin) {
				b := &build{Build: stated, file: d, reason: "as in " + p.relative(stated.File), forDevelopment: true}
				b.missing = missing(b.Context, b.inputs().specific())
				return b.matched(quality, label)
			}
		}
	}
	return nil
}

// developmentBuilds returns an image's development builds, or nil if any other kind of environment runs the image too.
func (p *project) developmentBuilds(i *image) []*build {
	var builds []*build
	for _, e := range filter(p.environments, func(e *environment) bool { return e.uses(i) }) {
		b := p.developmentBuild(e, i)
		if b == nil {
			return nil
		}
		builds = append(builds, b)
	}
	return builds
}

func likelier(a, b *build) int {
	deploys := func(b *build) bool { return b.Tool >= tooling.Script && b.quality >= byStatedName }
	return cmp.Or(
		cmp.Compare(min(b.quality, byName), min(a.quality, byName)),
		trueFirst(!a.file.variant, !b.file.variant),
		trueFirst(len(a.missing) == 0, len(b.missing) == 0),
		trueFirst(deploys(a), deploys(b)),
		trueFirst(a.file.production, b.file.production),
		cmp.Compare(b.quality, a.quality),
		cmp.Compare(len(b.label), len(a.label)),
		trueFirst(a.Target != "" && a.File == "", b.Target != "" && b.File == ""),
		likelierStatement(a.Build, b.Build),
		cmp.Compare(len(a.file.path), len(b.file.path)),
	)
}

func likelierStatement(a, b tooling.Build) int {
	return cmp.Or(trueFirst(!forDevelopment(a), !forDevelopment(b)), cmp.Compare(b.Tool, a.Tool),
		trueFirst(overlap(words(stem(a.File)), productions), overlap(words(stem(b.File)), productions)))
}

func forDevelopment(b tooling.Build) bool {
	return b.Mounted || overlap(words(b.Target), variants) ||
		b.Tool == tooling.Compose && overlap(words(stem(b.File)), append([]string{"override"}, variants...))
}

func (b *build) matched(q quality, label string) *build {
	match := *b
	match.quality, match.label = q, label
	return &match
}

func (i *image) matchStated(b tooling.Build) (best quality, label string) {
	best, label = i.match(b.Name), b.Name
	for _, name := range b.Images {
		base := path.Base(name)
		switch quality := i.match(base); {
		case i.isNamed(name):
			return byStatement, base
		case base == path.Base(i.name):
			best, label = byStatedName, base
		case quality > best:
			best, label = quality, base
		}
	}
	return best, label
}

func (i *image) matchDockerfile(d *dockerfile) (best quality, label string) {
	best, label = i.match(d.labels[0]), d.labels[0]
	if len(d.labels) > 1 {
		both := d.labels[1] + "-" + d.labels[0]
		if i.match(both) >= byPart && len(words(path.Base(i.name))) >= len(words(both)) {
			return max(best, i.match(both)), both
		}
		if above := min(i.match(d.labels[1]), byPart); above > best && above > bySynonym {
			return above, "" // the empty label lets any match with a nearer folder win
		}
	}
	return best, label
}

func (p *project) statementsOf(d *dockerfile) []tooling.Build {
	stated := filter(p.stated.Builds, func(b tooling.Build) bool { return b.Dockerfile == d.path })
	slices.SortStableFunc(stated, likelierStatement)
	return stated
}

// deployedVersions finds the Dockerfile to deploy in place of the one that a tool builds for development:
// Dockerfile for Dockerfile.dev, and Dockerfile.prod for the Dockerfile of Compose or Tilt.
func (p *project) deployedVersions(d *dockerfile, stated tooling.Build) []*dockerfile {
	return filter(p.dockerfiles, func(other *dockerfile) bool {
		return other != d && !other.variant && slices.Equal(other.labels, d.labels) &&
			(d.variant || other.production && stated.Tool <= tooling.Tilt)
	})
}

// usualBuild returns the build for a Dockerfile that is paired by name. If the project's tools build that
// Dockerfile in only one way, it follows them.
func (p *project) usualBuild(d *dockerfile, target string) *build {
	var ways []*build
	for _, stated := range p.statementsOf(d) {
		if b := p.stateBuild(d, stated); target == "" || strings.EqualFold(b.Target, target) {
			ways = append(ways, b)
		}
	}
	own := p.guessBuild(d, cmp.Or(target, d.deployedTarget()))
	ways = filter(ways, func(b *build) bool { return len(b.missing) <= len(own.missing) })
	if len(ways) == 0 {
		return own
	}
	if slices.ContainsFunc(ways, func(b *build) bool { return b.File == ways[0].File && !b.makesSame(ways[0]) }) {
		own.Context, own.missing = ways[0].Context, ways[0].missing
		return own
	}
	return ways[0]
}

func (p *project) guessBuild(d *dockerfile, target string) *build {
	sources := d.stages.target(target).specific()
	context := p.nearestContext(d, sources)
	return &build{
		Build: tooling.Build{Context: context, Dockerfile: d.path, Target: target},
		file:  d, missing: missing(context, sources), reason: "their names match",
	}
}

// missing returns the sources that a context lacks, except for patterns such as yarn.lock*, which are optional.
func missing(context string, sources []string) []string {
	return filter(lacking(context, sources), func(source string) bool { return !strings.HasSuffix(source, "*") })
}

var (
	// stampArgument matches build arguments that change with every commit, or that configure the builder.
	stampArgument = tooling.Pattern(`(?i)commit|revision|(^|_)(sha|ref|date|time|timestamp|tag|hash|branch)($|_)|` +
		`^(app_|build_|git_|release_)?version$|^build_?(id|number)$|^buildkit_|cache_?bust`)
	localAddress = tooling.Pattern(`localhost|127\.0\.0\.1`)
)

// isStamp reports whether a build argument has a value that only a run would give, and it or its variable has a stamp's name.
func isStamp(name string, value *string) bool {
	variable := shellVariable().FindStringSubmatch(ptr.Deref(value, "$"+name))
	return variable != nil && stampArgument().MatchString(variable[1]) ||
		stampArgument().MatchString(name) && (value == nil || strings.Contains(*value, "$"))
}

// stateBuild adopts a tool's build, without the arguments and the stage that are only for development.
func (p *project) stateBuild(d *dockerfile, stated tooling.Build) *build {
	b := &build{Build: stated, file: d, reason: "as in " + p.relative(stated.File)}
	b.Args = maps.Clone(b.Args)
	maps.DeleteFunc(b.Args, func(name string, value *string) bool {
		forDevelopment := stated.Tool <= tooling.Tilt && value != nil && (*value == "dev" || *value == "development")
		return forDevelopment || isStamp(name, value)
	})
	for _, name := range slices.Sorted(maps.Keys(b.Args)) {
		if value := b.Args[name]; value == nil && d.args[name] == "" {
			b.doubt("%s comes from the environment, so set it before a deploy", name)
		} else if value != nil && localAddress().MatchString(*value) {
			b.doubt("the value of %s is from %s, and points to localhost", name, p.relative(stated.File))
		}
	}
	s := d.stages.find(b.Target)
	otherTarget := func(other tooling.Build) bool { return other.File == b.File && other.Target != b.Target }
	unfinished := s != nil && s != d.stages.last() && !overlap(words(s.name), productions) &&
		(overlap(words(s.name), variants) || s.compiles() ||
			stated.Mounted && !slices.ContainsFunc(p.statementsOf(d), otherTarget))
	if s == nil || unfinished {
		b.Target = d.deployedTarget()
		if b.stage() != d.stages.target(stated.Target) {
			b.reason += ", without its development stage"
		}
	} else if overlap(words(s.name), variants) && d.deployedTarget() != "" {
		b.Target = d.deployedTarget()
	}
	b.missing = missing(b.Context, b.inputs().specific())
	return b
}
