package scaffold

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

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

// encode writes a value at the current depth.
func (w *writer) encode(value any) {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	_ = encoder.Encode(value) // maps, lists and structs of strings always encode
	for line := range strings.Lines(text.String()) {
		w.line("%s", strings.TrimSuffix(line, "\n"))
	}
}

func (w *writer) set(key string, value any) { w.encode(map[string]any{key: value}) }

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
	w.set("name", name)
	first, several := p.environments[0], len(p.environments) > 1
	w.check("", p.passedOver()...)
	if !several {
		w.sources(first)
	}
	sameSettings := sameInAll(p.environments, (*environment).settings)
	if sameSettings {
		w.settings(first.settings())
	}
	if !sameSettings || first.settings().KubeContext == "" {
		w.comment("kubeContext: home  # deploy only there, whatever the current context is")
	}

	w.section("What to build, by the name in the manifests. Paths are relative to this file.")
	built := without(p.images, p.unpaired())
	if len(built) == 0 {
		w.comment("images:\n  shop/api: services/api")
	}
	w.images(filter(built, func(i *image) bool { return !p.isForSome(i) }))

	sameHooks := sameInAll(p.environments, p.hookCommands)
	if sameHooks && len(p.hookCommands(first)) > 0 {
		w.section("Commands around a deploy.")
		w.hooks(first)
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
		if doubts := p.otherDefaults(); len(doubts) > 0 {
			w.check("", doubts...)
		} else if risk(first.name) >= unknownRisk {
			w.check("", "a plain `shipit up` deploys "+first.name)
		}
		w.set("defaultEnvironment", first.name)
		w.under("environments", func() {
			for _, e := range p.environments {
				w.under(e.name, func() {
					w.sources(e)
					if !sameSettings {
						w.settings(e.settings())
					}
					w.images(filter(built, func(i *image) bool { return p.isForSome(i) && e.uses(i) }))
					if !sameHooks {
						w.hooks(e)
					}
					if !sameSecrets {
						w.secrets(e.secrets)
					}
				})
			}
		})
	}
	w.gaps()
	return []byte(w.out.String()), w.doubts
}

// sameInAll reports whether all environments have the same value for something, which then goes at the top level.
func sameInAll[T any](environments []*environment, of func(*environment) T) bool {
	return len(filter(environments, func(e *environment) bool {
		return reflect.DeepEqual(of(e), of(environments[0]))
	})) == len(environments)
}

// isForSome reports whether an image is written under the environments that use it, and not at the top level.
func (p *project) isForSome(i *image) bool {
	return i.only != nil || i.artifact == nil && p.isRenamed(i)
}

// isRenamed reports whether an image is the same build as an image of the default environment, under another name.
func (p *project) isRenamed(i *image) bool {
	first := p.environments[0]
	isSame := func(other *image) bool { return first.uses(other) && other.build.makesSame(i.build) }
	buildsOnIt := func(other *image) bool { return other != i && p.buildsOn(other, i) }
	return !first.uses(i) && slices.ContainsFunc(p.built(), isSame) && !slices.ContainsFunc(p.built(), buildsOnIt)
}

type chartEntry struct {
	Chart     string
	Repo      string         `yaml:",omitempty"`
	Version   string         `yaml:",omitempty"`
	Namespace string         `yaml:",omitempty"`
	Values    []string       `yaml:",omitempty"`
	Set       map[string]any `yaml:",omitempty"`
}

func (w *writer) sources(e *environment) {
	w.check("", e.doubts...)
	if overlays := mapped(e.overlays(), w.path); len(overlays) == 1 {
		w.set("overlay", overlays[0])
	} else if len(overlays) > 1 {
		w.set("overlay", overlays)
	}
	if charts := filter(e.sources, func(s *source) bool { return s.kind == helmChart }); len(charts) > 0 {
		w.under("charts", func() {
			var releases takenNames
			for _, s := range charts {
				w.set(releases.add(s.stated.Release), w.chart(e, s))
			}
		})
	}
	if namespace := e.namespace(); namespace != "" {
		w.set("namespace", namespace)
	}
	w.vars(e)
}

func (w *writer) chart(e *environment, s *source) chartEntry {
	if s.release != nil {
		return w.release(e, s.release)
	}
	entry := chartEntry{Chart: w.path(s.path), Values: mapped(s.stated.Values, w.path), Set: map[string]any{}}
	if s.stated.Namespace != cmp.Or(e.namespace(), "default") {
		entry.Namespace = literal(s.stated.Namespace)
	}
	for path, value := range s.stated.Set {
		entry.Set[path] = literal(value)
		if typedValue().MatchString(value) {
			entry.Set[path] = &yaml.Node{Kind: yaml.ScalarNode, Value: value} // without quotes
		}
	}
	return entry
}

func (w *writer) images(images []*image) {
	if len(images) > 0 {
		w.under("images", func() {
			for _, i := range images {
				if i.build != nil {
					w.check(i.name, i.build.doubts...)
				}
				w.set(i.name, w.image(i))
			}
		})
	}
}

type imageEntry struct {
	Context    string
	Dockerfile string                 `yaml:",omitempty"`
	Target     string                 `yaml:",omitempty"`
	Args       map[string]any         `yaml:",omitempty"`
	Contexts   map[string]string      `yaml:",omitempty"`
	Secrets    map[string]secretEntry `yaml:",omitempty"`
	SSH        []string               `yaml:",omitempty"`
	Command    string                 `yaml:",omitempty"`
	Inputs     []string               `yaml:",omitempty,flow"`
	Sync       *syncEntry             `yaml:",omitempty"`
}

// image returns an imageEntry, or only the context if there is nothing else to say.
func (w *writer) image(i *image) any {
	b := i.build
	if b == nil {
		b = &build{Build: tooling.Build{Context: i.artifact.Context, Args: i.artifact.Args}}
	}
	entry := imageEntry{
		Context: w.path(b.Context), Target: literal(b.Target),
		Args: map[string]any{}, Contexts: map[string]string{}, Sync: i.sync,
	}
	if i.artifact != nil {
		w.artifact(&entry, i.artifact)
	}
	if b.file != nil && b.Dockerfile != filepath.Join(b.Context, "Dockerfile") {
		entry.Dockerfile = w.path(b.Dockerfile)
	}
	for name, value := range b.Args {
		entry.Args[name] = value
		if value == nil {
			entry.Args[name] = &yaml.Node{Kind: yaml.ScalarNode, Value: "null", LineComment: "from the environment"}
		}
	}
	for from, base := range b.bases {
		entry.Contexts[from] = "image:" + base
	}
	if entry.Dockerfile+entry.Target+entry.Command == "" && entry.Sync == nil &&
		len(b.Args)+len(b.bases)+len(entry.Secrets)+len(entry.SSH) == 0 {
		return entry.Context
	}
	return entry
}

// secrets writes the `secrets` key. A Secret for which no file was found is written as a comment.
func (w *writer) secrets(secrets []secret) {
	entry := func(s secret) string {
		text := scalar(s.name) + ": {envFile: " + scalar(w.path(cmp.Or(s.envFile, filepath.Join(w.dir, ".env"))))
		keys := slices.Sorted(maps.Keys(s.keys))
		withSource := func(key string) string { return scalar(key) + ": {from: " + scalar(s.keys[key]) + "}" }
		if slices.ContainsFunc(keys, func(key string) bool { return s.keys[key] != key }) {
			text += ", keys: {" + strings.Join(mapped(keys, withSource), ", ") + "}"
		} else if s.keys != nil {
			text += ", keys: [" + strings.Join(mapped(keys, scalar), ", ") + "]"
		}
		return text + "}"
	}
	if len(secrets) == 0 {
		return
	}
	if !slices.ContainsFunc(secrets, func(s secret) bool { return s.envFile != "" }) {
		w.check("", lacksSecrets(mapped(secrets, func(s secret) string { return s.name })...))
		w.comment("secrets:\n  " + strings.Join(mapped(secrets, entry), "\n  "))
		return
	}
	w.under("secrets", func() {
		for _, s := range secrets {
			if s.envFile == "" {
				w.check("", lacksSecrets(s.name))
				w.comment(entry(s))
				continue
			}
			w.check("", "the values in "+w.relative(s.envFile)+" will replace those of a live Secret "+s.name)
			w.line("%s", entry(s))
		}
	})
}

func lacksSecrets(names ...string) string {
	return "the pods need " + strings.Join(names, ", ") +
		": create each Secret in the cluster, or write a .env and uncomment its lines"
}

// path formats a path relative to deploy.yaml, so that nothing in it is expanded. A path that starts with ~/ stays so.
func (w *writer) path(path string) string {
	relative := w.relative(path)
	if filepath.IsAbs(path) && relative[0] == '~' {
		relative = "./" + relative
	}
	return literal(relative)
}

// literal escapes a text, so that nothing in it is expanded when deploy.yaml is read.
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

var plain = tooling.Pattern(`^([\pL_/]|\.$|\.[\pL./])[\pL\pN_./-]*$`)

// scalar quotes a text where that is needed, for the lines that are written in flow style.
func scalar(s string) string {
	if plain().MatchString(s) && !slices.Contains(strings.Fields("null true false yes no on off y n .inf .nan"),
		strings.ToLower(s)) {
		return s
	}
	return strconv.Quote(s)
}
