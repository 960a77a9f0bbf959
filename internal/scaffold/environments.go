package scaffold

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/scaffold/skaffold"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

type environment struct {
	name    string
	sources []*source // the environment is named after the first source
	secrets []secret
	doubts  []string
	// pipeline is nil unless the environment is converted from Skaffold, which then also decides its namespace.
	pipeline        *skaffold.Pipeline
	statedNamespace string
}

func (e *environment) doubt(format string, args ...any) {
	e.doubts = appendNew(e.doubts, fmt.Sprintf(format, args...))
}

func (e *environment) folders() []string { return appendNew(nil, mapped(e.sources, (*source).dir)...) }

func (e *environment) renders() bool {
	return !slices.ContainsFunc(e.sources, func(s *source) bool { return s.err != nil })
}

// isDeployedBy reports whether a file of Skaffold or Tilt deploys one of the environment's sources.
func (e *environment) isDeployedBy(tool tooling.Origin) bool {
	return slices.ContainsFunc(e.sources, func(s *source) bool {
		return s.evidence == configured && s.stated.Origin == tool
	})
}

func (p *project) chooseEnvironments(sources, encryptedManifests []*source) {
	sources = p.chooseSources(sources)
	labelAlternatives(sources)
	all := p.group(sources)
	p.leaveOutUnused(sources, all)
	for _, e := range all {
		p.keepListed(e)
		p.leaveOutUnscripted(e)
	}
	p.environments = p.named(all)
	for _, e := range p.environments {
		p.addEncryptedManifests(e, encryptedManifests)
	}
	p.reportEnvironments()
}

// group makes an environment for each label, and for each unlabelled source that runs pods and fits no other.
// It sorts the sources, so that the likelier of two that conflict is taken.
func (p *project) group(sources []*source) (all []*environment) {
	slices.SortStableFunc(sources, func(a, b *source) int {
		return cmp.Or(trueFirst(a.runsPods(), b.runsPods()), trueFirst(a.err == nil, b.err == nil),
			cmp.Compare(b.evidence, a.evidence), trueFirst(a.included, b.included),
			cmp.Compare(len(a.objects), len(b.objects)), cmp.Compare(len(a.path), len(b.path)))
	})
	common := filter(sources, func(s *source) bool { return s.label == "" })
	for _, s := range without(sources, common) {
		at := slices.IndexFunc(all, func(e *environment) bool {
			return sameEnvironment(e.name, s.label) && !conflicts(e.sources, s)
		})
		if at >= 0 {
			all[at].sources = append(all[at].sources, s)
		} else if s.kind != plainFile || !slices.ContainsFunc(all, func(e *environment) bool {
			return e.name == s.label && e.sources[0].dir() == s.dir()
		}) {
			all = append(all, &environment{name: s.label, sources: []*source{s}})
		}
	}
	for _, e := range all {
		e.fill(common)
	}
	for _, s := range common {
		// Two files that define the same object are seldom two environments, unless their names say so.
		repeated := s.kind == plainFile &&
			slices.ContainsFunc(all, func(e *environment) bool { return e.sources[0].label == "" })
		if s.runsPods() && !takes(all, s) && !s.spare && !repeated {
			e := &environment{name: p.distinctName(s, false), sources: []*source{s}}
			e.fill(common)
			all = append(all, e)
		}
	}
	return filter(all, func(e *environment) bool { return runPods(e.sources) })
}

func takes(environments []*environment, s *source) bool {
	return slices.ContainsFunc(environments, func(e *environment) bool { return slices.Contains(e.sources, s) })
}

// leaveOutUnused records the sources that no environment takes.
func (p *project) leaveOutUnused(sources []*source, all []*environment) {
	unused := filter(sources, func(s *source) bool { return !takes(all, s) && !s.spare })
	repeats := filter(unused, func(s *source) bool { return s.kind == plainFile && s.runsPods() && s.err == nil })
	if len(repeats) > 0 && len(all) > 0 {
		all[0].doubt("these repeat other workloads, and may be another environment: %s", p.list(pathsOf(repeats)))
	}
	failing := filter(unused, func(s *source) bool { return s.err != nil })
	p.leaveOut(without(unused, failing), "they repeat the objects of other manifests or run no pods")
	for _, s := range failing {
		p.leaveOut([]*source{s}, "rendering fails ("+strings.ReplaceAll(p.reason(s.err), "\n", " ")+")")
	}
}

// fill adds the sources that belong to no single environment, where they do not conflict with the environment's own.
func (e *environment) fill(common []*source) {
	for _, s := range common {
		if !conflicts(e.sources, s) {
			e.sources = append(e.sources, s)
		}
	}
}

// labelAlternatives assigns an environment to each plain file whose name has one, such as app-dev.yaml.
// Some file of that environment has to be an alternative to another file, since local-storage.yaml is none.
func labelAlternatives(sources []*source) {
	plain := filter(sources, func(s *source) bool { return s.kind == plainFile && s.label == "" })
	named := filter(plain, func(s *source) bool { return len(environmentsIn(stem(s.path))) == 1 })
	label := func(s *source) string { return environmentsIn(stem(s.path))[0] }
	rest := func(s *source) []string { return without(words(stem(s.path)), environmentWords) }
	alternatives := filter(named, func(s *source) bool {
		others := without(plain, []*source{s})
		return conflicts(others, s) || s.runsPods() && slices.ContainsFunc(others, func(other *source) bool {
			return other.dir() == s.dir() && slices.Equal(rest(s), rest(other))
		})
	})
	for _, s := range named {
		if slices.Contains(mapped(alternatives, label), label(s)) {
			s.label = label(s)
		}
	}
}

func runSameImage(a, b *source) bool {
	return overlap(filter(a.images, func(name string) bool { return buildable(name) || !validImage(name) }), b.images)
}

// doubtAlternatives marks a file that has an environment's name, yet is deployed with another file that runs its image.
func (p *project) doubtAlternatives(e *environment) {
	for _, s := range e.sources {
		unassigned := s.kind == plainFile && s.label == "" && s.evidence < configured
		others := filter(e.sources, func(other *source) bool { return other != s && runSameImage(s, other) })
		if unassigned && len(others) > 0 && overlap(words(stem(s.path)), environmentWords) {
			e.doubt("%s is deployed together with %s, but may be an environment of its own", p.relative(s.path),
				p.list(pathsOf(others)))
		}
	}
}

// named gives each environment a unique name, and puts first the environment where a mistake costs least.
func (p *project) named(all []*environment) []*environment {
	labels := mapped(all, func(e *environment) string { return e.name })
	var taken takenNames
	for _, e := range all {
		if len(without(labels, []string{e.name})) < len(labels)-1 || e.name == "default" { // others have the name too
			e.name = p.distinctName(e.sources[0], true)
		}
		e.name = taken.add(shortLabel(e.name))
	}
	slices.SortStableFunc(all, func(a, b *environment) int {
		x, y := a.sources[0], b.sources[0]
		return cmp.Or(cmp.Compare(risk(a.name), risk(b.name)), trueFirst(x.err == nil, y.err == nil),
			cmp.Compare(y.evidence, x.evidence), trueFirst(x.included, y.included), cmp.Compare(a.name, b.name))
	})
	return all
}

const unknownRisk = 3

// risk ranks an environment by its name, from development (0) to production.
func risk(name string) int {
	for rank, group := range [][]string{developments, homes, trials, nil, productions} {
		if overlap(words(name), group) {
			return rank
		}
	}
	return unknownRisk
}

func (p *project) reportEnvironments() {
	for _, e := range p.environments {
		var paths []string
		for _, s := range e.sources {
			if s.err != nil {
				what := strings.TrimSuffix(p.describe(s.path)+" with "+p.list(s.stated.Values), " with ")
				p.warn("%s does not render, so init looked for image names in its text\n  %s", what, p.reason(s.err))
			}
			if s.kind == helmChart {
				paths = append(paths, s.path)
			}
		}
		p.warnOfRepeats(e)
		paths = append(paths, e.overlays()...)
		guessed := slices.ContainsFunc(e.sources, func(s *source) bool { return s.evidence == unmentioned })
		if guessed && len(e.folders()) > 1 {
			e.doubt("%s are taken to be parts of one app", p.list(paths))
		}
		p.doubtAlternatives(e)
		p.doubtMissingParts(e)
		if len(p.environments) == 1 {
			p.guess("the manifests are in %s", p.list(paths))
		}
	}
	if len(p.environments) > 1 {
		p.guess("there are %d environments, and `shipit up` with no name deploys %s",
			len(p.environments), p.environments[0].name)
	}
}

// warnOfRepeats finds a Namespace that sources define in different ways, which kubectl allows and shipit does not.
func (p *project) warnOfRepeats(e *environment) {
	files, first, differs := map[string][]string{}, map[string]*manifest.Object{}, map[string]bool{}
	for _, s := range e.sources {
		for _, o := range s.objects {
			if name := o.GetName(); manifest.KeyOf(o).Is(manifest.Namespace) {
				files[name], first[name] = append(files[name], s.path), cmp.Or(first[name], o)
				differs[name] = differs[name] || s.kind == helmChart || !reflect.DeepEqual(first[name], o)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if len(files[name]) > 1 && differs[name] {
			p.warn("the Namespace %s is defined in each of %s, "+
				"and shipit accepts that only for identical copies outside charts\n"+
				"  remove the Namespace from all but one of them", name, p.list(files[name]))
		}
	}
}

// reason is an error's whole message, with paths relative to the project.
func (p *project) reason(err error) string {
	return strings.ReplaceAll(strings.TrimSpace(err.Error()), p.dir+"/", "")
}

// typeField matches every file that shipit would read if `overlay` named its folder.
var typeField = tooling.Pattern(`(?m)(^|[{,])\s*["']?(apiVersion|kind)["']?\s*:`)

// overlays returns the paths for `overlay`. It names a folder in place of its files if all of its manifests are wanted.
func (e *environment) overlays() (paths []string) {
	files := pathsOf(e.sources)
	for _, s := range e.sources {
		entries, _ := os.ReadDir(s.dir()) // search has already read this folder
		whole := !slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
			path := filepath.Join(s.dir(), entry.Name())
			return (isYAML(entry.Name()) || filepath.Ext(path) == ".json") && !slices.Contains(files, path) &&
				(strings.HasPrefix(strings.ToLower(entry.Name()), "kustomization.") ||
					typeField().MatchString(tooling.ReadText(path)))
		})
		if s.kind == plainFile && !whole {
			paths = append(paths, s.path)
		} else if s.kind != helmChart {
			paths = appendNew(paths, s.dir())
		}
	}
	slices.Sort(paths)
	return paths
}

// namespace returns the namespace that the project's tools deploy to, or "" if an overlay sets its own.
func (e *environment) namespace() (name string) {
	if e.pipeline != nil {
		return e.statedNamespace
	}
	for _, s := range e.sources {
		if s.kind != helmChart && s.namespace != "" {
			return ""
		}
		if stated := s.stated.Namespace; config.Label(stated) == stated && stated != "default" {
			name = cmp.Or(name, stated)
		}
	}
	return name
}

func (e *environment) uses(i *image) bool {
	if i.only != nil {
		return slices.Contains(i.only, e)
	}
	return slices.ContainsFunc(e.sources, func(s *source) bool { return slices.ContainsFunc(s.images, i.isNamed) })
}
