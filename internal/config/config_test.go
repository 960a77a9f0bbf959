package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

const minimal = "name: shop\noverlay: k8s\n"

func variablesOf(values map[string]string) func(string) (string, bool) {
	return func(name string) (string, bool) {
		value, ok := values[name]
		return value, ok
	}
}

var testVariables = variablesOf(map[string]string{"GIT_COMMIT": "1ded273", "EMPTY": "", "NESTED": "${GIT_COMMIT}"})

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
		t.Fatal(err)
	}
	return path
}

// resolveAll fails on the first value that is unknown or wrong.
func (f *File) resolveAll(env string, lookup func(string) (string, bool)) (*Config, error) {
	partial := f.ResolvePartly(env, lookup)
	if len(partial.Unknown) > 0 {
		return nil, partial.Unknown[0].Err
	}
	return partial.Config, partial.Fault
}

func resolve(t *testing.T, content, env string) (*Config, error) {
	t.Helper()
	file, err := Load(write(t, filepath.Join(t.TempDir(), "deploy.yaml"), content))
	if err != nil {
		return nil, err
	}
	return file.resolveAll(env, testVariables)
}

func TestEveryKey(t *testing.T) {
	t.Setenv("HOME", "/nonexistent/me")
	dir, none := must(realpath.Of("testdata")), map[string]string{}
	equal(t, must(must(Load("testdata/every-key.yaml")).resolveAll("", testVariables)), &Config{
		File: dir + "/every-key.yaml", Dir: dir, Name: "shop", Overlays: []string{dir + "/k8s/overlays/home"},
		KubeContext: "home", Namespace: "store", Timeout: 90 * time.Second, Keep: 3,
		Images: map[string]Image{
			"shop/base": {
				Line: 10, Context: dir + "/base", Dockerfile: dir + "/base/Dockerfile",
				Args: none, Secrets: map[string]BuildSecret{}, Contexts: none, ImageContexts: none,
			},
			"shop/api": {
				Line: 11, Context: dir, Dockerfile: dir + "/services/api/Dockerfile", Target: "runtime",
				Args:     map[string]string{"GO": "1.10", "DEBUG": "yes", "MODE": "0755", "NODE_ENV": "production", "COMMIT": "1ded273", "PRICE": "$5"},
				Secrets:  map[string]BuildSecret{"npmrc": {File: "/nonexistent/me/.npmrc"}, "token": {Env: "NPM_TOKEN"}},
				SSH:      []string{"default", "deploy=" + dir + "/keys/id"},
				Contexts: map[string]string{"docs": dir + "/docs"}, ImageContexts: map[string]string{"base": "shop/base"},
			},
		},
		Builder:    "tcp://builder.lan:1234",
		BuilderTLS: BuilderTLS{CA: dir + "/tls/ca.pem", Cert: dir + "/tls/cert.pem", Key: dir + "/tls/key.pem", ServerName: "builder"},
		SSH:        SSH{User: "deploy", Port: 2222}, Via: "ssh", HelperImage: "registry.lan/buildkit:v1",
		Nodes:    map[string]Node{"pi-1": {SSH: "pi@pi-1.lan", Socket: "/run/k3s/containerd/containerd.sock"}, "talos-1": {Via: "pod"}},
		Registry: "registry.lan:5000/shop", RegistryInsecure: true,
		Secrets: map[string]Secret{
			"all":          {EnvFile: dir + "/.env"},
			"shop-secrets": {EnvFile: dir + "/.env", Keys: map[string]SecretKey{"DB_PASSWORD": {From: "DB_PASSWORD"}, "API_KEY": {From: "API_KEY"}}},
			"db":           {Keys: map[string]SecretKey{"PASSWORD": {From: "DEPLOY_DB_PASSWORD"}, "HOST": {Value: "postgres"}}},
		},
		Hooks: Hooks{
			Prepare: []Hook{{Line: 40, Run: "echo ${UNSET} $$", Env: none, OnFailure: "abort", Timeout: 10 * time.Minute}},
			Pre: []Hook{{
				Line: 42, From: "deployment/api", Container: "app", Command: []string{"./migrate", "${UNSET}", "1.0", "null"},
				Env: map[string]string{"COMMIT": "1ded273"}, OnFailure: "retry", Timeout: time.Minute,
			}},
			Post: []Hook{{Line: 49, Run: "curl -fsS http://shop.lan/healthz", Env: none, OnFailure: "abort", Timeout: 10 * time.Minute}},
		},
		Tasks: map[string]Task{"psql": {Run: "psql ${UNSET}"}},
	})
}

func TestDefaults(t *testing.T) {
	c := must(resolve(t, minimal+"images:\n  api:\n", ""))
	equal(t, []any{c.Timeout, c.Keep, c.Builder, c.Via, c.HelperImage}, []any{5 * time.Minute, 5, "auto", "auto", DefaultHelperImage})
	equal(t, c.Images["api"].Dockerfile, c.Dir+"/Dockerfile")
}

func TestSettle(t *testing.T) {
	const content = minimal + "settle: 30s\nenvironments: {dev: {settle: 0}, qa: {settle: null}}\n"
	for env, want := range map[string]time.Duration{"": 30 * time.Second, "dev": 0, "qa": 0} {
		equal(t, must(resolve(t, content, env)).Settle, want)
	}
}

func TestEnvironments(t *testing.T) {
	file := must(Load("testdata/every-key.yaml"))
	before := must(file.resolveAll("", testVariables))
	equal(t, file.Environments(), []string{"2024", "dev", "prod"})
	equal(t, file.Tasks("dev"), []string{"psql", "seed"})

	dev := must(file.resolveAll("dev", testVariables))
	equal(t, []string{dev.Environment, dev.Overlays[0], dev.Registry, dev.KubeContext}, []string{"dev", dev.Dir + "/k8s/overlays/dev", "", "home"})
	base, api := dev.Images["shop/base"], dev.Images["shop/api"]
	equal(t, []string{base.Context, base.Target, api.Args["MODE"], api.Args["GO"]}, []string{dev.Dir + "/base", "debug", "dev", "1.10"})
	equal(t, api.Secrets["npmrc"], BuildSecret{Env: "NPMRC"})
	equal(t, []int{len(api.SSH), len(dev.Hooks.Pre), len(dev.Hooks.Post), len(dev.Secrets)}, []int{0, 0, 1, 2})
	equal(t, dev.Secrets["shop-secrets"].Names(), []string{"API_KEY"})
	equal(t, dev.Secrets["db"].Keys, map[string]SecretKey{"PASSWORD": {Value: "dev"}, "HOST": {Value: "postgres"}})

	equal(t, must(file.resolveAll("2024", testVariables)).Images, before.Images)
	equal(t, must(file.resolveAll("", testVariables)), before)
	for env, want := range map[string]string{"prod": ":66: UNSET is not set", "Dev": "letter case", "qa": "has 2024, dev, prod"} {
		if _, err := file.resolveAll(env, testVariables); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", env, err, want)
		}
	}
}

func TestExpansion(t *testing.T) {
	for text, want := range map[string]string{
		"a${GIT_COMMIT}b": "a1ded273b", "${EMPTY}": "", "${EMPTY:-x}": "x", "${EMPTY-x}": "", "${NO-x}": "x", "${NO:-}": "",
		"${NO:-${GIT_COMMIT}}": "1ded273", "${GIT_COMMIT:-${NO}}": "1ded273", `${NO:-{"a":1}}`: `{"a":1}`,
		"${GIT_COMMIT:+-${GIT_COMMIT}}": "-1ded273", "${EMPTY:+x}": "", "${EMPTY+x}": "x", "${NO+${NO}}": "",
		"$${NO}": "${NO}", "$$$$": "$$", "$2a$10$": "$2a$10$", "${NESTED}": "${GIT_COMMIT}",
	} {
		equal(t, must((&expander{lookup: testVariables}).expand(text, 0)), want)
	}
}

func TestFormsThatReadAlike(t *testing.T) {
	const plain = minimal + "images:\n  x-ray:\n    args:\n      A: 1.10\n      GIT_COMMIT: 1ded273\n"
	for name, content := range map[string]string{
		"CRLF and a mark": "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":          "\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00",
		"markers":         "%YAML 1.2\n---\n" + plain + "...\n---\n# nothing\n",
		"JSON":            "{\n\t\"name\": \"shop\", \"overlay\": \"k8s\",\n\t\"images\": {\"x-ray\": {\"args\": {\"A\": 1.10, \"GIT_COMMIT\": null}}}}",
		"a list":          minimal + "images: {x-ray: {args: [A=1.10, GIT_COMMIT, UNSET]}}",
		"merge keys": minimal + "x-a: &a {A: 1.10}\nx-b: &b {A: 2, GIT_COMMIT: 1ded273}\n" +
			"images:\n  x-shared: &shared {args: {<<: [*a, *b]}}\n  x-ray: {<<: *shared, x-note: hello}\n",
	} {
		c, err := resolve(t, content, "")
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		equal(t, len(c.Images), 1)
		equal(t, c.Images["x-ray"].Args, map[string]string{"A": "1.10", "GIT_COMMIT": "1ded273"})
	}
}

// faults follow minimal, so they start on line 3.
var faults = map[string]string{
	"imagse: {}":                              `:3: unknown key "imagse"` + "\n" + `  did you mean "images"?`,
	"context: home":                           `did you mean "kubeContext"?`,
	"zzz: 1":                                  "the keys here are version, name",
	"kubecontext: a":                          "letter case is wrong",
	"images:\n  a:\n    Dockerfile: x":        `:5: unknown key "Dockerfile" in images.a: the letter case`,
	"environments:\n  dev:\n    overly: x":    `:5: unknown key "overly" in environments.dev`,
	"environments: {dev: {environments: }}":   `unknown key "environments"`,
	"images:\n\ta: b":                         ":4: this line is indented with a tab",
	"images:\n  a: b\n\n  \tc: d":             ":6: this line is indented with a tab",
	"keep:\u00a03\nvia: ssh":                  ":3: this line has a non-breaking space",
	"```":                                     ":3: this line is a Markdown fence",
	"images:\n  a:\n    dockerfile:x":         ":5: dockerfile needs a plain space",
	"name: again":                             `:3: duplicate key "name": line 1`,
	"---\nname: b":                            ":3: a second YAML document",
	"keep: *five":                             ":3: this alias has no anchor",
	"keep: !env X":                            ":3: YAML tags",
	"images: {a: {args: {A: ${B}}}}":          ":3: invalid YAML: ${...} needs quotes",
	"tasks:\n  a: echo a: b":                  ":4: invalid YAML",
	"tasks:\n  a: ! grep x y":                 ":4: YAML tags",
	"future: {a: 1, a: 2}\nversion: 2":        "upgrade shipit",
	"version: one":                            "must be 1",
	"images: [a]":                             "images must be a mapping, not a list",
	"timeout: 300":                            "with its unit",
	"settle: 30":                              "settle cannot be",
	"settle: -1s":                             "settle cannot be",
	"keep: 0":                                 "keep must be a whole number",
	"via: SSH":                                "letter case",
	"builder: podman":                         "use one of auto",
	"builderTLS: {cert: a}":                   "both cert and key",
	"namespace: ${UNSET}":                     ":3: UNSET is not set",
	"namespace: ${EMPTY:?ask Ops}":            "ask Ops",
	"namespace: ${NS}\nvars: {NS: a}":         "no key of deploy.yaml",
	"namespace: ${oops":                       "write $$ for a dollar",
	"namespace: " + strings.Repeat("a", 64):   "up to 63",
	"environments:\n  Prod_EU: {}":            "call it prod-eu",
	"ssh: {user: -oProxyCommand=x}":           "not start with a hyphen",
	"nodes: {\"a\\e[2J\": {ssh: a b}}":        `nodes."a\x1b[2J".ssh cannot be`,
	"nodes: {a: {socket: run/c.sock}}":        "absolute path",
	"registry: me:hunter2@registry.lan":       "docker login",
	"images: {Shop: .}":                       "not an image name",
	"images: {'a:latest': .}":                 "call it a",
	"images: {a: ., docker.io/library/a: .}":  "the same image",
	"images: {a: 'https://x/y.git'}":          "local folder",
	"images: {a: {secrets: {s: {}}}}":         "either file or env",
	"images: {a: {contexts: {b: 'image:b'}}}": "not under images",
	"images: {a: {contexts: {x: 'image:b'}}, b: {contexts: {x: 'image:a'}}}": "cycle: a -> b -> a",
	"hooks: {pre: [{run: a, from: b}]}":                                      "either run or from",
	"hooks: {pre: [{run: a, command: [b]}]}":                                 "go with from",
	"hooks: {pre: [{from: a, command: b c}]}":                                "command must be a list",
	"hooks: {prepare: [{run: a, stop: api}]}":                                "cannot stop a workload",
	"hooks: {pre: [{run: a, stop: [api, '']}]}":                              "stop has an empty entry",
	"formerly: Old_Shop":                                                     "call it old-shop",
	"environments: {dev: {formerly: store}}":                                 "formerly",
	"hooks: {prepare: [{from: deployment/a}]}":                               "move it to pre",
	"hooks: {failed: [{from: deployment/a}]}":                                "may be what failed",
	"hooks: {failed: [{run: x, when: [a]}]}":                                 "after every failed deploy",
	"hooks: {post: [{run: a, onFailure: skip}]}":                             "abort, retry, ignore",
	"secrets: {S: {envFile: a}}":                                             "cannot be called",
	"secrets: {s: {}}":                                                       "has no keys",
	"secrets: {s: {keys: {A: '${EMPTY}'}}}":                                  "A is empty",
	"secrets: {s: {keys: {A: 'hunter2${'}}}":                                 "write $$",
	"secrets: {s: {keys: {A: {from: '${B}'}}}}":                              "with no ${}",
	"secrets: {s: {keys: {A: {file: a, command: b}}}}":                       "only one of",
	"secrets: {s: {keys: {A: {command: ''}}}}":                               "A is empty",
	"secrets: {s: {type: tls, envFile: a}}":                                  "write kubernetes.io/tls",
	"secrets: {s: {type: kubernetes.io/tls, keys: [tls.crt]}}":               "needs the key tls.key",
	"tasks: {a: }": "has no command",
}

func TestFaults(t *testing.T) {
	expect := func(content, want string) {
		t.Helper()
		_, err := resolve(t, content, "")
		if _, ok := errors.AsType[*Error](err); !ok || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.80q: got %v, want %q", content, err, want)
		}
	}
	for content, want := range faults {
		expect(minimal+content+"\n", want)
	}
	expect("# nothing\n", "empty")
	expect("overlay: k8s\n", "name is missing")
	expect("name: a\nenvironments: {dev: {overlay: a}}\n", "choose an environment: dev")
	expect("apiVersion: apps/v1\nkind: Deployment\n", "Kubernetes manifest")

	laughs := minimal + "x-0: &a0 [a, a]\n"
	for i := range 25 {
		laughs += fmt.Sprintf("x-%d: &a%d [*a%d, *a%d]\n", i+1, i+1, i, i)
	}
	expect(laughs, "limit of 100000 values")
	expect(minimal+"x-a: &a "+strings.Repeat("a", 100_000)+"\nx-b: ["+strings.Repeat("*a,", 100)+"]", "limit of 4 MiB")
	expect(minimal+"x-a: &a [*a]", "refers to itself")
	expect(minimal+"x-a: &a {<<: *a}", "refers to itself")
	expect(minimal+"x-a: "+strings.Repeat("[", 40)+strings.Repeat("]", 40), "limit of 32 levels")
	expect(minimal+"x-a: "+strings.Repeat("[", 100_000), "limit of 32 levels")
	expect(minimal+"namespace: "+strings.Repeat("${A:-", 40)+strings.Repeat("}", 40), "limit of 32 levels")
	expect(minimal+strings.Repeat("#", maxFileSize), "limit of 256 KiB")
}

func TestFind(t *testing.T) {
	top := realpath.Resolve(t.TempDir())
	write(t, top+"/deploy.yaml", minimal)
	write(t, top+"/repo/.git", "gitdir: elsewhere")
	write(t, top+"/repo/app/k8s/deploy.yaml", "apiVersion: apps/v1\nkind: Deployment\n")
	if _, err := Find(top + "/repo/app/k8s"); !errors.Is(err, ErrNotFound) {
		t.Errorf("got %v from beyond the repository", err)
	}
	want := write(t, top+"/repo/app/deploy.yml", minimal)
	equal(t, must(Find(top+"/repo/app/k8s")), want)
}

func TestPathsHaveNoLinks(t *testing.T) {
	top := realpath.Resolve(t.TempDir())
	write(t, top+"/я b/deploy.yaml", minimal+"images: {a: linked/later}\n")
	write(t, top+"/я b/real/file", "")
	if err := errors.Join(os.Symlink("я b", top+"/link"), os.Symlink("real", top+"/я b/linked")); err != nil {
		t.Fatal(err)
	}
	c := must(must(Load(top+"/link/deploy.yaml")).resolveAll("", testVariables))
	equal(t, c.Images["a"].Context, top+"/я b/real/later")
}

func FuzzLoad(f *testing.F) {
	f.Add(string(must(os.ReadFile("testdata/every-key.yaml"))))
	for content := range faults {
		f.Add(minimal + content)
	}
	f.Fuzz(func(t *testing.T, content string) {
		file, err := load("/nonexistent/deploy.yaml", content)
		errs := []error{err}
		if err == nil {
			for _, env := range append(file.Environments(), "") {
				_, err := file.resolveAll(env, testVariables)
				errs = append(errs, err)
			}
		}
		for _, err := range errs {
			if fault, ok := errors.AsType[*Error](err); err != nil && (!ok || fault.File == "" || strings.Contains(fault.Msg, "\x1b")) {
				t.Errorf("got %q", err)
			}
		}
	})
}
