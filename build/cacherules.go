package build

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/moby/buildkit/solver/pb"
)

// This file decides which RUN steps may have which cache. Any doubt leaves a step alone.

// tool is a program whose cache can be kept between builds.
type tool struct {
	name string
	// runs matches a command that uses the cache.
	runs *regexp.Regexp
	// managed matches a sign that the project places, fills, empties or relies on the cache itself.
	managed *regexp.Regexp
	// variables are set to the cache's folder. With none, the cache is in its usual place.
	variables []string
	settings  []string
	// kept has the subfolders of the cache that outlast the step, and fresh those that each step finds empty.
	kept, fresh []string
	// usual has the folders that differ with the cache, from the home or else the working folder. The first is the tool's own.
	usual   []string
	sharing pb.CacheSharingOpt
	// remembers says that the tool refuses to go on with another cache, so all steps after its first have the same one.
	remembers bool
}

var tools = sync.OnceValue(func() []*tool {
	re := regexp.MustCompile
	calls := func(program, verbs string) *regexp.Regexp {
		return re(`(?m)\b` + program + `( -\S+( \S+)?)*(` + verbs + `)`)
	}
	managed := func(pattern string) *regexp.Regexp {
		return re(`(?im)xdg_cache_home|/\.cache/?([\s"';*]|$)|` + pattern)
	}
	// node-gyp writes every setting of the package manager into the modules that it compiles. So npm gets no variable,
	// and the node_modules of pnpm and Yarn must not reach the image.
	return []*tool{{
		name: "go", runs: calls(`go`, ` (build|install|run|generate|vet|tool)\b`),
		// A test whose result is cached would not run.
		managed:   managed(`gocache|/go-build|\bgo (clean|test)\b`),
		variables: []string{"GOCACHE"}, kept: []string{"."}, usual: []string{"~/.cache/go-build"},
	}, {
		// Without its index, npm finds a package only by its checksum, and no outdated list of versions. The rest of its
		// folder has what npx has installed, which it would use in place of a newer version.
		name: "npm", runs: calls(`npm`, ` (ci|clean-install|install|i)\b`),
		// Of the two ways to be offline, --prefer-offline does not rely on the cache.
		managed: re(`(?im)npm_config_cache|\.npm\b|npm cache|--cache\b|^\s*cache\s*=|[gs]et cache|(^|[^r]-|[^-])offline`),
		kept:    []string{"_cacache"}, fresh: []string{"_cacache/index-v5"}, usual: []string{"~/.npm"},
	}, {
		// What pnpm installs globally can be links into the store.
		name: "pnpm", runs: re(`\bpnpm [-a-z]`), remembers: true,
		managed: re(`(?i)store[-_]?dir|pnpm[-/ ]store|offline|virtual-?store|\bcd .*\bpnpm\b|` +
			`\bpnpm( [^\s&;]+)* (deploy|fetch|setup|self-update|-C|--dir|--prefix|-g|--global)\b`),
		variables: []string{"npm_config_store_dir", "pnpm_config_store_dir"}, kept: []string{"."},
		settings: []string{"npm_config_side_effects_cache=false", "pnpm_config_side_effects_cache=false"},
		usual:    []string{"~/.local/share/pnpm", "$XDG_DATA_HOME/pnpm", "$PNPM_HOME/store", "/.pnpm-store", "node_modules"},
	}, {
		// Only Yarn 1 reads this variable. Later versions run programs from their cache, so it has to stay where it is.
		// Yarn knows a tarball by its address alone, and two that run at once damage their cache.
		name: "yarn", runs: calls(`yarn`, ` (install|add)\b| ?($|&|;)`),
		managed:   managed(`cache[-_]folder|yarn cache|\.cache/yarn|\.yarn\b|offline|pnp\b|\.(tgz|tar\.gz)"`),
		variables: []string{"npm_config_cache_folder"}, kept: []string{"."},
		usual:   []string{"~/.cache/yarn", "/usr/local/share/.cache/yarn", "node_modules"},
		sharing: pb.CacheSharingOpt_PRIVATE,
	}, {
		// The rest of pip's folder has the wheels that it has compiled, which depend on the system's libraries.
		name: "pip", runs: calls(`pip[\d.]*`, ` (install|wheel|download)\b`),
		managed:   managed(`cache[-_]dir|pip[\d.]* cache|\.cache/pip`),
		variables: []string{"PIP_CACHE_DIR"}, kept: []string{"http", "http-v2"}, fresh: []string{"."}, usual: []string{"~/.cache/pip"},
	}}
})

// stepSigns match what a step's text may say that bears on any tool's cache.
type stepSigns struct{ script, changesOrPrintsEnv, addsUser, takesFolders, noCgo, cLibrary *regexp.Regexp }

var signs = sync.OnceValue(func() (s stepSigns) {
	s.script = regexp.MustCompile(`\b(make|mage|task|just|xcaddy|goreleaser)\b|\.sh\b`)
	s.changesOrPrintsEnv = regexp.MustCompile(
		`\b(su|sudo|gosu|runuser|setpriv|chroot|HOME=\S*|printenv)\s|\benv *($|[>|;&])`)
	s.addsUser = regexp.MustCompile(`adduser|useradd|usermod|passwd`)
	s.takesFolders = regexp.MustCompile(`\b(cp|mv|ln|tar|cpio|zip|rsync|find|du|ls|mksquashfs)\s`)
	s.noCgo = regexp.MustCompile(`(?m)CGO_ENABLED="?0\b`)
	s.cLibrary = regexp.MustCompile(
		`-dev\b|-devel\b|-headers\b|\b(cmake|meson|configure|make install)\b|/include\b|CGO_C[A-Z]*FLAGS`)
	return s
})

// cacheRules has what the rules need to know besides the steps.
type cacheRules struct {
	caches Caches
	// settings is the text of the tools' own configuration files among the inputs, and tarballs that of package.json.
	settings, tarballs string
	hasCHeaders        bool
}

func newCacheRules(caches Caches, files []string) cacheRules {
	rules := cacheRules{caches: caches}
	for _, file := range files {
		switch name := filepath.Base(file); {
		case slices.Contains([]string{".npmrc", ".yarnrc", "pnpm-workspace.yaml", "pip.conf"}, name):
			data, _ := readSmall(file) // the build reports a file that cannot be read
			rules.settings += "\n" + string(data)
		case name == "package.json" && !strings.Contains(file, "node_modules"):
			data, _ := readSmall(file)
			for line := range strings.Lines(string(data)) {
				if strings.Contains(line, `.tgz"`) || strings.Contains(line, `.tar.gz"`) {
					rules.tarballs += line
				}
			}
		case slices.Contains([]string{".h", ".hh", ".hpp", ".hxx"}, filepath.Ext(name)):
			rules.hasCHeaders = true
		}
	}
	return rules
}

// usedBy reports whether a step may run the tool. In an image with Go, a script or a Makefile is taken to.
func (t *tool) usedBy(v *vertex) bool {
	if v.meta() == nil {
		return false
	}
	for earlier := range v.layers {
		if (earlier == v || t.remembers) && t.runs.MatchString(earlier.command()) {
			return true
		}
	}
	hasGo := v.getenv("GOLANG_VERSION") != "" || strings.Contains(v.getenv("PATH"), "/go/bin")
	return t.name == "go" && hasGo && signs().script.MatchString(v.command())
}

// allow reports whether a step may have the tool's cache, if its user has one of these home folders.
func (r cacheRules) allow(g graph, v *vertex, t *tool, homes []string) bool {
	if !t.remembers {
		return r.allowStep(g, v, t, homes)
	}
	return !slices.ContainsFunc(g.where(t.usedBy), func(other *vertex) bool {
		return other.user() != v.user() || !r.allowStep(g, other, t, homes)
	})
}

func (r cacheRules) allowStep(g graph, v *vertex, t *tool, homes []string) bool {
	if g.isFinal(v) && r.caches != CachesInAllStages || signs().changesOrPrintsEnv.MatchString(v.command()) {
		return false
	}
	stage := g.where(func(other *vertex) bool { return v.layers[other] || other.layers[v] })
	if t.managed.MatchString(stage.text() + r.settings + "\n" + r.tarballs) {
		return false
	}
	isOffline := func(other *vertex) bool { return other.op.GetExec().GetNetwork() == pb.NetMode_NONE }
	if t.name == "go" && r.mayCompileC(g, v) || t.name != "go" && slices.ContainsFunc(stage, isOffline) {
		return false
	}
	for _, home := range homes {
		for _, folder := range t.usual {
			folder = absolute(os.Expand(folder, v.getenv), home, v.meta().Cwd)
			if v.mounts(folder) || g.takes(v, folder, home) {
				return false
			}
		}
	}
	return true
}

// mayCompileC reports whether cgo may read headers other than the base image's. Go's cache misses a change in them.
func (r cacheRules) mayCompileC(g graph, v *vertex) bool {
	own := graph{v}.text()
	if signs().noCgo.MatchString(own) && !strings.Contains(own, "CGO_ENABLED=1") {
		return false
	}
	return r.hasCHeaders || signs().cLibrary.MatchString(g.before(v).text())
}

func (g graph) isFinal(v *vertex) bool { return g[len(g)-1].layers[v] }

// mounts reports whether a step has a mount of its own at, in or above the folder.
func (v *vertex) mounts(folder string) bool {
	return slices.ContainsFunc(v.op.GetExec().Mounts, func(m *pb.Mount) bool { return m.Dest != "/" && overlaps(m.Dest, folder) })
}

// takes reports whether the folder, as a step leaves it, may be copied, mounted, packed or listed.
func (g graph) takes(v *vertex, folder, home string) bool {
	for _, later := range g {
		if slices.ContainsFunc(later.reads, func(r read) bool { return r.from.layers[v] && overlaps(r.path, folder) }) {
			return true
		}
		if !later.layers[v] || !signs().takesFolders.MatchString(later.command()) {
			continue
		}
		variable := func(name string) string {
			if name == "HOME" {
				return home
			}
			return cmp.Or(later.getenv(name), "*") // the shell may have set it to anything
		}
		isSeparator := func(r rune) bool { return strings.ContainsRune(" \t\n\"';&|()<>=", r) }
		for _, word := range strings.FieldsFunc(os.Expand(later.command(), variable), isSeparator) {
			if overlaps(absolute(word, home, later.meta().GetCwd()), folder) {
				return true
			}
		}
	}
	return false
}

// absolute resolves a path as a shell would.
func absolute(name, home, cwd string) string {
	if rest, fromHome := strings.CutPrefix(name, "~"); fromHome {
		return path.Join(home, rest)
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", cwd, name)
}

// homeIn finds a user's home folder in /etc/passwd. The runtime gives an unknown user the root.
func homeIn(passwd, user string) string {
	for line := range strings.Lines(passwd) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) > 5 && (fields[0] == user || fields[2] == user) {
			return path.Join("/", fields[5])
		}
	}
	return "/"
}
