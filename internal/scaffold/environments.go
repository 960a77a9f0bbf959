package scaffold

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

type environment struct {
	name    string
	sources []*source // the environment is named after the first source
	secrets []secret
	doubts  []string
}

func (e *environment) doubt(format string, args ...any) {
	e.doubts = appendNew(slices.Clone(e.doubts), fmt.Sprintf(format, args...))
}

func (p *project) chooseEnvironments(sources, encryptedManifests []*source) {
	sources = p.withLabels(p.chooseSources(sources))
	slices.SortStableFunc(sources, func(a, b *source) int {
		return cmp.Or(trueFirst(a.runsPods(), b.runsPods()), trueFirst(a.err == nil, b.err == nil),
			cmp.Compare(b.evidence, a.evidence),
			trueFirst(a.included, b.included), cmp.Compare(len(a.objects), len(b.objects)), cmp.Compare(len(a.path), len(b.path)))
	})
	common := filter(sources, func(s *source) bool { return s.label == "" })
	var all []*environment
	for _, s := range filter(sources, func(s *source) bool { return s.label != "" }) {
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
	used := func(s *source) bool {
		return slices.ContainsFunc(all, func(e *environment) bool { return slices.Contains(e.sources, s) })
	}
	for _, s := range common {
		// Two files that define the same object are seldom two environments, unless their names say so.
		repeated := s.kind == plainFile && slices.ContainsFunc(all, func(e *environment) bool { return e.sources[0].label == "" })
		if s.runsPods() && !used(s) && !s.spare && !repeated {
			e := &environment{name: p.distinctName(s, false), sources: []*source{s}}
			e.fill(common)
			all = append(all, e)
		}
	}
	all = filter(all, func(e *environment) bool { return slices.ContainsFunc(e.sources, (*source).runsPods) })
	p.leaveOut(filter(sources, func(s *source) bool {
		return !used(s) && !s.spare && s.err == nil
	}), "they repeat the objects of other manifests or run no pods")
	for _, s := range filter(sources, func(s *source) bool { return !used(s) && !s.spare && s.err != nil }) {
		p.leaveOut([]*source{s}, "rendering fails ("+strings.ReplaceAll(p.reason(s.err), "\n", " ")+")")
	}
	for at, e := range all {
		all[at] = p.asListed(e)
	}
	p.environments = p.named(all)
	for _, e := range p.environments {
		p.addEncryptedManifests(e, encryptedManifests)
	}
	p.reportEnvironments()
}

// fill adds the sources that belong to no single environment, where they do not conflict with the environment's own.
func (e *environment) fill(common []*source) {
	for _, s := range common {
		if !conflicts(e.sources, s) {
			e.sources = append(e.sources, s)
		}
	}
}

// withLabels copies the sources, and assigns an environment to plain files that are alternatives to each other:
// app-dev.yaml beside app.yaml or app-main.yaml, or the files of aws/ beside those of gke/.
func (p *project) withLabels(sources []*source) (labelled []*source) {
	plain := filter(sources, func(s *source) bool { return s.kind == plainFile && s.label == "" })
	byName := func(s *source) string {
		if own := environmentsIn(stem(s.path)); len(own) == 1 {
			return own[0]
		}
		return ""
	}
	rest := func(s *source) []string { return without(words(stem(s.path)), environmentWords) }
	var names, folders []string
	branches := map[*source]string{}
	for _, s := range plain {
		for _, other := range filter(plain, func(other *source) bool { return other != s }) {
			repeats := conflicts([]*source{other}, s)
			branch := without(words(stem(other.path)), rest(s))
			if byName(s) != "" && other.dir() == s.dir() && len(branch) == 1 && slices.Contains(mainBranches, branch[0]) &&
				(repeats || runSameImage(s, other)) {
				names, branches[other] = appendNew(names, byName(s)), branch[0]
			} else if byName(s) != "" && (repeats || s.runsPods() && other.dir() == s.dir() && slices.Equal(rest(s), rest(other))) {
				names = appendNew(names, byName(s))
			} else if repeats && s.runsPods() && other.runsPods() && byName(other) == "" && !realpath.Within(s.dir(), other.dir()) {
				folders = appendNew(folders, firstApart(s.dir(), other.dir()))
			}
		}
	}
	for _, original := range sources {
		s := *original
		folder := slices.IndexFunc(folders, func(dir string) bool { return realpath.Within(dir, s.path) })
		if branch := branches[original]; branch != "" {
			s.label = branch
		} else if slices.Contains(plain, original) && slices.Contains(names, byName(original)) {
			s.label = byName(original)
		} else if slices.Contains(plain, original) && folder >= 0 {
			s.label = config.Label(filepath.Base(folders[folder]))
		}
		labelled = append(labelled, &s)
	}
	return labelled
}

func runSameImage(a, b *source) bool {
	return overlap(filter(a.images, func(name string) bool { return buildable(name) || !validImage(name) }), b.images)
}

// doubtAlternatives marks a file that has an environment's name, yet is deployed with another file that runs its image.
func (p *project) doubtAlternatives(e *environment) {
	for _, s := range filter(e.sources, func(s *source) bool {
		return s.kind == plainFile && s.label == "" && s.evidence < configured
	}) {
		others := filter(e.sources, func(other *source) bool { return other != s && runSameImage(s, other) })
		if len(others) > 0 && overlap(words(stem(s.path)), environmentWords) {
			e.doubt("%s is deployed together with %s, but may be an environment of its own", p.relative(s.path),
				p.list(pathsOf(others)))
		}
	}
}

// firstApart is the topmost folder on the way to dir that does not hold other.
func firstApart(dir, other string) string {
	for !realpath.Within(filepath.Dir(dir), other) {
		dir = filepath.Dir(dir)
	}
	return dir
}

// named gives each environment a unique name, and puts first the environment where a mistake costs least.
func (p *project) named(environments []*environment) (all []*environment) {
	var taken []string
	for _, original := range environments {
		e := *original
		if len(filter(environments, func(other *environment) bool { return other.name == e.name })) > 1 || e.name == "default" {
			e.name = p.distinctName(e.sources[0], true)
		}
		for n, base := 2, e.name; slices.Contains(taken, e.name); n++ {
			e.name = fmt.Sprintf("%s-%d", config.Label(base[:min(len(base), 55)]), n)
		}
		all, taken = append(all, &e), append(taken, e.name)
	}
	slices.SortStableFunc(all, func(a, b *environment) int {
		return cmp.Or(cmp.Compare(risk(a.name), risk(b.name)), trueFirst(a.sources[0].err == nil, b.sources[0].err == nil),
			cmp.Compare(b.sources[0].evidence, a.sources[0].evidence), trueFirst(a.sources[0].included, b.sources[0].included),
			cmp.Compare(a.name, b.name))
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
		folders := map[string]bool{}
		for _, s := range e.sources {
			folders[s.dir()] = true
		}
		if len(folders) > 1 && slices.ContainsFunc(e.sources, func(s *source) bool { return s.evidence == unmentioned }) {
			e.doubts = append(e.doubts, p.list(paths)+" are taken to be parts of one app")
		}
		p.doubtAlternatives(e)
		e.doubts = append(e.doubts, p.missingParts(e)...)
		if len(p.environments) == 1 {
			p.guess("the manifests are in %s", p.list(paths))
		}
	}
	if len(p.environments) > 1 {
		p.guess("there are %d environments, and `shipit up` with no name deploys %s", len(p.environments), p.environments[0].name)
	}
}

// warnOfRepeats finds a Namespace that several sources define in different ways. kubectl allows that, and shipit does not.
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
			p.warn("the Namespace %s is defined in each of %s, and shipit accepts that only for identical copies outside charts\n"+
				"  remove the Namespace from all but one of them", name, p.list(files[name]))
		}
	}
}

// reason is an error's whole message, with paths relative to the project.
func (p *project) reason(err error) string {
	return strings.ReplaceAll(strings.TrimSpace(err.Error()), p.dir+"/", "")
}

// typeField matches every file that shipit would read if `overlay` named its folder.
var typeField = regexp.MustCompile(`(?m)(^|[{,])\s*["']?(apiVersion|kind)["']?\s*:`)

// overlays returns the paths for `overlay`. It names a folder in place of its files if all of its manifests are wanted.
func (e *environment) overlays() (paths []string) {
	var files []string
	for _, s := range e.sources {
		files = append(files, s.path)
	}
	for _, s := range e.sources {
		entries, _ := os.ReadDir(s.dir()) // search has already read this folder
		whole := !slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
			path := filepath.Join(s.dir(), entry.Name())
			return (isYAML(entry.Name()) || filepath.Ext(path) == ".json") && !slices.Contains(files, path) &&
				(strings.HasPrefix(strings.ToLower(entry.Name()), "kustomization.") || typeField.MatchString(tooling.ReadText(path)))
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
	return slices.ContainsFunc(e.sources, func(s *source) bool {
		return slices.ContainsFunc(s.images, func(name string) bool { return familiar(name) == familiar(i.name) })
	})
}
