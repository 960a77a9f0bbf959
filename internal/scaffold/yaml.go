package scaffold

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// writer writes YAML with comments.
type writer struct {
	*project
	out    strings.Builder
	depth  int
	doubts []string
}

func (w *writer) line(format string, args ...any) {
	w.out.WriteString(strings.Repeat("  ", w.depth) + fmt.Sprintf(format, args...) + "\n")
}

// comment writes text as a comment, even if a file name in it has a line break or a control character.
func (w *writer) comment(text string) {
	for line := range strings.SplitSeq(text, "\n") {
		w.line("# %s", strings.Map(func(c rune) rune {
			if unicode.IsPrint(c) {
				return c
			}
			return '?'
		}, line))
	}
}

func (w *writer) section(comment string) {
	w.out.WriteString("\n")
	w.comment(comment)
}

func (w *writer) check(subject string, doubts ...string) {
	for _, doubt := range doubts {
		w.comment("CHECK: " + doubt)
		w.doubts = appendNew(w.doubts, strings.TrimPrefix(subject+": "+doubt, ": "))
	}
}

func (w *writer) under(key string, body func()) {
	w.line("%s:", scalar(key))
	w.depth++
	body()
	w.depth--
}

func (p *project) yaml(name string) (content []byte, doubts []string) {
	w := &writer{project: p}
	w.comment("`shipit up` builds the images, imports them and applies the manifests.")
	for _, warning := range p.warnings {
		w.comment("WARNING: " + warning)
	}
	w.line("name: %s", scalar(name))
	first, several := p.environments[0], len(p.environments) > 1
	for _, reason := range p.unreadableReasons() {
		w.check("", "init could not read "+reason)
	}
	if len(p.found.bake) > 0 {
		w.check("", "init does not read bake files, so compare the images with the targets of "+p.list(p.found.bake))
	}
	if paths := p.unusedEncrypted(); len(paths) > 0 {
		w.check("", "these SOPS files are not used; name them under secrets, overlay or a chart's values: "+p.list(paths))
	}
	if paths := p.undeployedPaths(); len(paths) > 0 {
		w.check("", "these do not seem to be part of the app, and are not deployed: "+p.list(paths))
	}
	if !several {
		w.sources(first)
	}
	w.comment("kubeContext: home  # deploy only there, whatever the current context is")

	w.section("What to build, by the name in the manifests. Paths are relative to this file.")
	built := p.built()
	if len(built) == 0 {
		w.comment("images:\n  shop/api: services/api")
	}
	w.images(filter(built, func(i *image) bool { return !p.isRenamed(i) }))

	hooks := p.prepareHooks(first)
	sameHooks := !slices.ContainsFunc(p.environments, func(e *environment) bool {
		return !slices.EqualFunc(p.prepareHooks(e), hooks, func(a, b prepareHook) bool { return a.run == b.run })
	})
	if sameHooks && len(hooks) > 0 {
		w.section("Commands that make what the Dockerfiles copy.")
		w.hooks(hooks)
	}

	sameSecrets := !slices.ContainsFunc(p.environments, func(e *environment) bool {
		return !slices.EqualFunc(e.secrets, first.secrets, func(a, b secret) bool {
			return a.name == b.name && a.envFile == b.envFile && maps.Equal(a.keys, b.keys)
		})
	})
	if sameSecrets && len(first.secrets) > 0 {
		w.section("Secrets that the pods read, and that no manifest provides.")
		w.secrets(first.secrets)
	}
	if several {
		w.section("Deploy an environment with `shipit up NAME`. Each has its own releases.")
		if risk(first.name) >= unknownRisk {
			w.check("", "a plain `shipit up` deploys "+first.name)
		}
		w.line("defaultEnvironment: %s", scalar(first.name))
		w.under("environments", func() {
			for _, e := range p.environments {
				w.under(e.name, func() {
					w.sources(e)
					w.images(filter(built, func(i *image) bool { return p.isRenamed(i) && e.uses(i) }))
					if !sameHooks {
						w.hooks(p.prepareHooks(e))
					}
					if !sameSecrets {
						w.secrets(e.secrets)
					}
				})
			}
		})
	}
	return []byte(w.out.String()), w.doubts
}

// isRenamed reports whether an image is the same build as an image of the default environment, under another name.
func (p *project) isRenamed(i *image) bool {
	first := p.environments[0]
	return !first.uses(i) && slices.ContainsFunc(p.images, func(other *image) bool {
		return other.build != nil && first.uses(other) && other.build.makesSame(i.build)
	}) && !slices.ContainsFunc(p.images, func(other *image) bool {
		return other != i && other.build != nil &&
			p.buildsOn(other, i)
	})
}

func (w *writer) sources(e *environment) {
	w.check("", e.doubts...)
	if overlays := e.overlays(); len(overlays) == 1 {
		w.line("overlay: %s", w.path(overlays[0]))
	} else {
		w.paths("overlay", overlays)
	}
	if charts := filter(e.sources, func(s *source) bool { return s.kind == helmChart }); len(charts) > 0 {
		w.under("charts", func() {
			var releases []string
			for _, s := range charts {
				release := s.stated.Release
				for n := 2; slices.Contains(releases, release); n++ {
					release = fmt.Sprint(s.stated.Release, "-", n)
				}
				releases = append(releases, release)
				w.under(release, func() { w.chart(e, s) })
			}
		})
	}
	if namespace := e.namespace(); namespace != "" {
		w.line("namespace: %s", scalar(namespace))
	}
}

func (w *writer) chart(e *environment, s *source) {
	w.line("chart: %s", w.path(s.path))
	if namespace := s.stated.Namespace; namespace != "" && namespace != cmp.Or(e.namespace(), "default") {
		w.line("namespace: %s", literal(namespace))
	}
	w.paths("values", s.stated.Values)
	mapping(w, "set", s.stated.Set, func(value string) string {
		if typedValue.MatchString(value) {
			return value
		}
		return literal(value)
	})
}

func (w *writer) paths(key string, paths []string) {
	if len(paths) > 0 {
		w.under(key, func() {
			for _, path := range paths {
				w.line("- %s", w.path(path))
			}
		})
	}
}

func (w *writer) images(images []*image) {
	if len(images) > 0 {
		w.under("images", func() {
			for _, i := range images {
				w.check(i.name, i.build.doubts...)
				w.image(i.name, i.build)
			}
		})
	}
}

func (w *writer) image(name string, b *build) {
	ownFile := b.Dockerfile != filepath.Join(b.Context, "Dockerfile")
	if !ownFile && !b.Sync && b.Target == "" && len(b.Args)+len(b.Contexts)+len(b.bases)+len(b.Secrets)+len(b.SSH) == 0 {
		w.line("%s: %s", scalar(name), w.path(b.Context))
		return
	}
	contexts := map[string]string{}
	for key, dir := range b.Contexts {
		contexts[key] = w.path(dir)
	}
	for key, base := range b.bases {
		contexts[key] = scalar("image:" + base)
	}
	w.under(name, func() {
		w.line("context: %s", w.path(b.Context))
		if ownFile {
			w.line("dockerfile: %s", w.path(b.Dockerfile))
		}
		if b.Target != "" {
			w.line("target: %s", literal(b.Target))
		}
		mapping(w, "args", b.Args, func(value *string) string {
			if value == nil {
				return "null  # from the environment"
			}
			return scalar(*value)
		})
		mapping(w, "contexts", contexts, func(text string) string { return text })
		mapping(w, "secrets", b.Secrets, func(s tooling.BuildSecret) string {
			if s.File != "" {
				return "{file: " + w.path(s.File) + "}"
			}
			return "{env: " + literal(s.Environment) + "}"
		})
		var agents []string
		for _, id := range slices.Sorted(maps.Keys(b.SSH)) {
			agents = append(agents, literal(strings.TrimSuffix(id+"="+w.relative(b.SSH[id]), "=")))
		}
		if len(agents) > 0 {
			w.line("ssh: [%s]", strings.Join(agents, ", "))
		}
		if b.Sync {
			w.line("sync: true")
		}
	})
}

// secrets writes the `secrets` key. A Secret for which no file was found is written as a comment.
func (w *writer) secrets(secrets []secret) {
	entry := func(s secret) string {
		text := scalar(s.name) + ": {envFile: " + w.path(cmp.Or(s.envFile, filepath.Join(w.dir, ".env")))
		var names, sources []string
		for _, key := range slices.Sorted(maps.Keys(s.keys)) {
			names, sources = append(names, scalar(key)), append(sources, scalar(key)+": {from: "+scalar(s.keys[key])+"}")
		}
		if slices.ContainsFunc(slices.Collect(maps.Keys(s.keys)), func(key string) bool { return s.keys[key] != key }) {
			text += ", keys: {" + strings.Join(sources, ", ") + "}"
		} else if s.keys != nil {
			text += ", keys: [" + strings.Join(names, ", ") + "]"
		}
		return text + "}"
	}
	if len(secrets) == 0 {
		return
	}
	if !slices.ContainsFunc(secrets, func(s secret) bool { return s.envFile != "" }) {
		var names, lines []string
		for _, s := range secrets {
			names, lines = append(names, s.name), append(lines, "  "+entry(s))
		}
		w.check("", lacksSecrets(names...))
		w.comment("secrets:\n" + strings.Join(lines, "\n"))
		return
	}
	w.under("secrets", func() {
		for _, s := range secrets {
			if s.envFile == "" {
				w.check("", lacksSecrets(s.name))
				w.comment(entry(s))
				continue
			}
			if !s.stated {
				w.check("", "the values in "+w.relative(s.envFile)+" will replace those of a live Secret "+s.name)
			}
			w.line("%s", entry(s))
		}
	})
}

func lacksSecrets(names ...string) string {
	return "the pods need " + strings.Join(names,
		", ") + ": create each Secret in the cluster, or write a .env and uncomment its lines"
}

func mapping[V any](w *writer, key string, values map[string]V, format func(V) string) {
	if len(values) > 0 {
		w.under(key, func() {
			for _, name := range slices.Sorted(maps.Keys(values)) {
				w.line("%s: %s", scalar(name), format(values[name]))
			}
		})
	}
}

// path formats a path relative to deploy.yaml, so that nothing in it is expanded. A path that starts with ~/ stays so.
func (w *writer) path(path string) string {
	relative := w.relative(path)
	if filepath.IsAbs(path) && relative[0] == '~' {
		relative = "./" + relative
	}
	return literal(relative)
}

func literal(text string) string { return scalar(strings.ReplaceAll(text, "$", "$$")) }

var plain = regexp.MustCompile(`^([\pL_/]|\.$|\.[\pL./])[\pL\pN_./-]*$`)

func scalar(s string) string {
	if plain.MatchString(s) && !slices.Contains(strings.Fields("null true false yes no on off y n .inf .nan"),
		strings.ToLower(s)) {
		return s
	}
	return strconv.Quote(s)
}
