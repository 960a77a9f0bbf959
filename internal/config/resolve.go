package config

import (
	"cmp"
	"iter"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/distribution/reference"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// ResolvePartly merges an environment over the file, expands ${} with lookup, fills in defaults and validates the
// result. The environment "" is the default one, if the file has that. It does not ask whether paths exist: a hook
// may create them later.
func (f *File) ResolvePartly(env string, lookup func(name string) (string, bool)) Partial {
	env = cmp.Or(env, f.DefaultEnvironment())
	root, err := f.environment(env)
	if err != nil {
		return Partial{Fault: err.in(f.path)}
	}
	var s settings
	d := decoder{expander: &expander{lookup: lookup}, vars: root.get("vars")}
	d.decode(root, reflect.ValueOf(&s).Elem(), nil, false)
	var past history
	d.decode(f.root, reflect.ValueOf(&past).Elem(), nil, false)
	for _, u := range d.unknown {
		u.Err.File = f.path
	}
	r := resolver{dir: filepath.Dir(f.path), lookup: lookup, err: d.fault}
	r.require("name", s.Name, f, env)
	if len(s.Charts) == 0 && !slices.ContainsFunc(s.Overlay, text.given) {
		r.require("overlay", cmp.Or(s.Overlay...), f, env)
	}
	c := &Config{
		File:        f.path,
		Dir:         r.dir,
		Environment: env,
		IsDefault:   env != "" && env == f.DefaultEnvironment(),
		Name:        r.label("name", s.Name),
		Formerly:    r.label("former name", past.Formerly),
		Overlays:    r.overlays(s.Overlay),
		Charts:      r.charts(s.Charts),
		Vars:        r.vars(s.Vars, s.VarsFile),
		VarsFile:    r.path(s.VarsFile),
		Exclude:     r.exclusions(s.Exclude),
		Regenerate:  r.regenerate(s.Regenerate),
		Namespace:   r.label("namespace", s.Namespace),
		Timeout:     r.duration(s.Timeout, DefaultTimeout),
		Settle:      r.settle(s.Settle),
		SettleGiven: s.Settle.Value != "",
		Keep:        r.integer("keep", s.Keep, 1000, DefaultKeep),
		Protect:     r.boolean("protect", s.Protect),
		Mirror:      r.boolean("mirror", s.Mirror),
		Images:      r.images(s.Images),
		Builder:     r.builder(s.Builder),
		BuilderTLS:  r.builderTLS(s.BuilderTLS),
		SSH:         SSH{User: r.word("ssh.user", s.SSH.User), Port: r.integer("ssh.port", s.SSH.Port, 65535, 0)},
		Via:         cmp.Or(s.Via.Value, "auto"),
		Nodes:       r.nodes(s.Nodes),
		HelperImage: r.helperImage(s.HelperImage),
		Secrets:     r.secrets(s.Secrets),
		Hooks:       r.hooks(s.Hooks, s.Images),
		Tasks:       r.tasks(s.Tasks),
		Ports:       r.ports(s.Ports),
		Backups:     r.backups(s.Backups),
		BackupDir:   r.backupDir(s.BackupDir),
	}
	c.KubeContext = r.kubeContext(s, c.SSH)
	if c.Formerly != "" && c.Formerly == c.Name {
		if f.root.get("environments").get(env).get("name") == nil {
			r.fail(past.Formerly.Line, "formerly and name are both %s\n  give the new name under name, and the earlier one under formerly", c.Name)
		}
		c.Formerly = "" // This environment keeps the earlier name.
	}
	c.Registry, c.RegistryInsecure = r.registry(s.Registry)
	if c.Mirror && c.Registry != "" {
		r.fail(s.Mirror.Line, "mirror and registry cannot both be set: with a registry, no image is sent to the nodes\n  remove one of them; an environment removes a key by setting it to null")
	}
	partial := Partial{Config: c, Unknown: d.unknown}
	if r.err != nil {
		partial.Fault = r.err.in(f.path)
	}
	return partial
}

// resolver converts specs to settings and keeps the first error.
type resolver struct {
	dir    string
	lookup func(string) (string, bool)
	err    *Error
}

func (r *resolver) fail(line int, format string, args ...any) {
	r.err = cmp.Or(r.err, faultf(line, format, args...))
}

// sorted iterates over a map in key order, so that every run reports the same error first.
func sorted[V any](m map[string]V) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}

func (r *resolver) require(key string, t text, f *File, env string) {
	if t.given() {
		return
	}
	advice := map[string]string{"name": "add the app's name, as in name: shop", "overlay": "add the folder of the manifests, as in overlay: k8s, or list Helm charts under charts"}[key]
	if names := f.Environments(); env == "" && len(names) > 0 {
		if first := f.root.get("environments").get(names[0]); first.get(key) != nil || key == "overlay" && first.get("charts") != nil {
			advice = "choose an environment: " + strings.Join(names, ", ")
		}
	}
	r.fail(cmp.Or(t.Line, f.root.line), "%s is missing\n  %s", key, advice)
}

func (r *resolver) label(key string, t text) string {
	if t.Value != "" {
		r.err = cmp.Or(r.err, checkLabel(key, t.Value, t.Line))
	}
	return t.Value
}

func (r *resolver) word(key string, t text) string {
	if t.Value != "" && !isWord(t.Value) {
		r.fail(t.Line, "%s cannot be %q: it must have no spaces and not start with a hyphen", key, t.Value)
	}
	return t.Value
}

func (r *resolver) integer(key string, t integer, most, fallback int) int {
	if t.Value == "" {
		return fallback
	}
	n, err := strconv.Atoi(t.Value)
	if err != nil || n < 1 || n > most {
		r.fail(t.Line, "%s must be a whole number from 1 to %d, not %q", key, most, t.Value)
	}
	return n
}

func (r *resolver) boolean(key string, t boolean) bool {
	value := strings.ToLower(t.Value)
	if value != "" && value != "true" && value != "false" {
		r.fail(t.Line, "%s must be true or false, not %q", key, t.Value)
	}
	return value == "true"
}

func (r *resolver) duration(t duration, fallback time.Duration) time.Duration {
	if t.Value == "" {
		return fallback
	}
	d, err := time.ParseDuration(t.Value)
	if err != nil || d <= 0 {
		r.fail(t.Line, "timeout cannot be %q\n  give a time above zero with its unit, such as 90s, 5m or 1h30m", t.Value)
	}
	return d
}

func (r *resolver) settle(t duration) time.Duration {
	d, err := time.ParseDuration(cmp.Or(t.Value, "0"))
	if err != nil || d < 0 {
		r.fail(t.Line, "settle cannot be %q\n  give 0, or a time with its unit, such as 30s or 2m", t.Value)
	}
	return d
}

// absolute expands ~ and anchors a path at deploy.yaml's folder.
func (r *resolver) absolute(t text) string {
	path := t.Value
	if first, rest, _ := strings.Cut(path, "/"); strings.HasPrefix(first, "~") {
		home, err := homeOf(first[1:])
		if err != nil {
			r.fail(t.Line, "expanding %q: %v", first, err)
		}
		path = filepath.Join(home, rest)
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(r.dir, path)
	}
	return filepath.Clean(path)
}

func homeOf(name string) (string, error) {
	if name == "" {
		return os.UserHomeDir()
	}
	u, err := user.Lookup(name)
	if err != nil {
		return "", err
	}
	return u.HomeDir, nil
}

func (r *resolver) path(t text) string {
	if t.Value == "" {
		return ""
	}
	return realpath.Resolve(r.absolute(t))
}

// namedFile resolves the links in the folder only. It is for a file whose own name matters, even if it is a link.
func (r *resolver) namedFile(t text) string {
	path := r.absolute(t)
	return filepath.Join(realpath.Resolve(filepath.Dir(path)), filepath.Base(path))
}

func (r *resolver) builder(t text) string {
	names := []string{"auto", "embedded", "docker", "cluster"}
	if t.Value != "" && !slices.Contains(names, t.Value) && !strings.Contains(t.Value, "://") {
		r.fail(t.Line, "builder cannot be %q%s\n  use one of %s, or an address such as unix:///run/buildkit/buildkitd.sock",
			t.Value, caseNote(t.Value, names), strings.Join(names, ", "))
	}
	return cmp.Or(t.Value, "auto")
}

func (r *resolver) builderTLS(s tlsSpec) BuilderTLS {
	if s.Cert.given() != s.Key.given() {
		r.fail(s.Line, "builderTLS needs both cert and key, or neither")
	}
	return BuilderTLS{CA: r.path(s.CA), Cert: r.path(s.Cert), Key: r.path(s.Key), ServerName: s.ServerName.Value}
}

func (r *resolver) nodes(specs map[string]nodeSpec) map[string]Node {
	nodes := map[string]Node{}
	for name, s := range sorted(specs) {
		key := "nodes." + printable(name)
		socket := strings.TrimPrefix(s.Socket.Value, "unix://")
		if socket != "" && !strings.HasPrefix(socket, "/") {
			r.fail(s.Socket.Line, "%s.socket must be an absolute path on the node, not %q", key, socket)
		}
		nodes[name] = Node{SSH: r.word(key+".ssh", s.SSH), Socket: socket, Via: s.Via.Value}
	}
	return nodes
}

func (r *resolver) helperImage(t text) string {
	image := cmp.Or(t.Value, DefaultHelperImage)
	if _, err := reference.ParseNormalizedNamed(image); err != nil {
		r.fail(t.Line, "helperImage %q is not an image reference", image)
	}
	return image
}

func (r *resolver) registry(t text) (registry string, insecure bool) {
	if t.Value == "" {
		return "", false
	}
	registry, insecure = strings.CutPrefix(t.Value, "http://")
	registry = strings.TrimRight(strings.TrimPrefix(registry, "https://"), "/")
	// The value is not quoted back, since the usual mistake is a password in it.
	if _, err := reference.ParseNormalizedNamed(registry + "/image"); err != nil {
		r.fail(t.Line, "registry must be a host and an optional lower-case path, such as registry.lan:5000/shop\n  credentials come from `docker login`")
	}
	return registry, insecure
}

// variables takes the value of a bare name from the environment, and leaves the name out if it is not set there.
func (r *resolver) variables(specs variables) map[string]string {
	values := map[string]string{}
	for name, t := range sorted(specs) {
		if !isWord(name) || strings.Contains(name, "=") {
			r.fail(t.Line, "this is not a variable's name\n  write NAME: value")
		}
		if t.Unknown != nil {
			continue
		}
		if t.Set {
			values[name] = t.Value
		} else if inherited, ok := r.lookup(name); ok {
			values[name] = inherited
		}
	}
	return values
}
