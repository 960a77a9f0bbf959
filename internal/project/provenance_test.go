package project

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

// checkout is a committed project with the source file src/a, in which git ignores out.
type checkout struct {
	t   *testing.T
	dir string
}

func newCheckout(t *testing.T) checkout {
	c := checkout{t, realpath.Resolve(t.TempDir())}
	c.sh(`mkdir k8s src; echo a >src/a; echo out >.gitignore
		echo '{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}' >k8s/c.yaml
		echo '{name: app, overlay: k8s, hooks: {pre: [{run: "true", when: src}]}}' >deploy.yaml
		git init -q; git add -A; git commit -qm First`)
	return c
}

// command waits for the file system's clock to advance, before and after a script.
func (c checkout) command(script string) *exec.Cmd {
	cmd := exec.Command("sh", "-ec", "sleep 0.02; "+script+"\nsleep 0.02")
	cmd.Dir = c.dir
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_AUTHOR_NAME=T", "GIT_AUTHOR_EMAIL=t@example.com",
		"GIT_COMMITTER_NAME=T", "GIT_COMMITTER_EMAIL=t@example.com")
	return cmd
}

func (c checkout) sh(script string) {
	c.t.Helper()
	if out, err := c.command(script).CombinedOutput(); err != nil {
		c.t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func (c checkout) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// open uses a new cache each time, on which no verdict may depend.
func (c checkout) open() *Project {
	p, err := Open(c.t.Context(), Options{Path: filepath.Join(c.dir, "deploy.yaml"), CacheDir: c.t.TempDir()})
	c.check(err)
	return p
}

// verdict lists why some inputs, separated by spaces, are not the commit's.
func (c checkout) verdict(p *Project, inputs string) string {
	ctx := c.t.Context()
	var paths []string
	for input := range strings.FieldsSeq(inputs) {
		paths = append(paths, filepath.Join(c.dir, input))
	}
	tree, err := p.Read(ctx, Target{})
	c.check(err)
	state, err := tree.State(ctx)
	c.check(err)
	found, err := tree.NewComparer(ctx, state).Compare(ctx, Inputs{
		Dirs: []string{c.dir}, Files: paths, Reads: func(path string) bool { return slices.Contains(paths, path) },
	})
	c.check(err)
	if len(found.Ignored) > 0 {
		return "ignored"
	}
	return tree.Project.List(found.Uncommitted)
}

func TestProvenanceOfAnInput(t *testing.T) {
	const (
		edit    = "echo b >src/a"
		undo    = "git restore src"
		commit  = "git add -A; git commit -qm Next"
		compile = "cp src/a out"
		hook    = "hook: " + compile
		// Like make, this hook leaves alone an output that is newer than its source.
		incremental = "hook: [ out -nt src/a ] || " + compile
		ifAbsent    = "hook: [ -e out ] || " + compile
	)
	for name, test := range map[string]struct {
		input string
		steps []string // the input is judged after each hook, and at the end
		want  string
	}{
		"committed":                   {"src/a", []string{"echo b >README"}, ""},
		"edited":                      {"src/a", []string{edit}, "src/a"},
		"assumed unchanged":           {"src/a", []string{"git update-index --assume-unchanged src/a"}, ""},
		"edited behind git's back":    {"src/a", []string{"git update-index --skip-worktree src/a", edit}, "src/a"},
		"outside a sparse checkout":   {"src/a", []string{"git sparse-checkout set k8s"}, "src/a"},
		"in an ignored repository":    {"out/src/a", []string{"git clone -q . out"}, ""},
		"edited in such a repository": {"out/src/a", []string{"git clone -q . out; echo b >out/src/a"}, "out/src/a"},
		"outside any repository":      {"../loose", []string{"echo b >../loose"}, "../loose"},

		"compiled by hand":                {"out", []string{compile}, "ignored"},
		"by hand from an unseen edit":     {"out", []string{hook, edit, compile, undo, ifAbsent}, "ignored"},
		"and then made again":             {"out", []string{edit, compile, undo, incremental}, ""},
		"by hand, with the time set back": {"out", []string{hook, "touch -r out ../t; echo b >out; touch -r ../t out"}, "ignored"},
		"by a hook":                       {"out", []string{hook}, ""},
		"by a hook, before an edit":       {"out", []string{hook, edit}, ""},
		"by a hook that then failed":      {"out", []string{hook + "; false", incremental}, ""},
		"left by an incremental hook":     {"out", []string{incremental, "echo b >README", commit, incremental}, ""},
		"by a hook that is gone":          {"out", []string{hook, "git revert --no-edit HEAD"}, "ignored"},
		"with a damaged log":              {"out", []string{hook, "echo { >.git/shipit-prepare.json", ifAbsent}, "ignored"},
		"with a log that is not stored":   {"out", []string{"mkdir .git/shipit-prepare.json", hook}, ""},
		"from an edit":                    {"out", []string{edit, hook}, "src/a"},
		"from an edit during the hook":    {"out", []string{"hook: " + edit + "; " + compile}, "src/a"},
		"undone during the hook":          {"out", []string{edit, "hook: " + compile + "; " + undo}, "ignored"},
		"whose edit was committed":        {"out", []string{edit, hook, commit, ifAbsent, "echo c >src/a"}, ""},
		"whose deletion was committed":    {"out", []string{"rm src/a", "hook: touch out", commit}, ""},
		"whose edit was undone":           {"out", []string{edit, hook, undo, ifAbsent}, "ignored"},
		"whose edit was stashed":          {"out", []string{edit, hook, "git stash -q", ifAbsent}, "ignored"},
		"whose source was removed":        {"out", []string{"echo b >src/b", hook, "rm src/b", incremental}, "ignored"},
		"from a draft":                    {"out", []string{edit, hook, "echo c >src/a", commit, ifAbsent}, "ignored"},
		"from a draft, and made again":    {"out", []string{edit, hook, "echo c >src/a", commit, incremental}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, got := newCheckout(t), ""
			c.sh(`sed 's/hooks: {/&prepare: [make], /' deploy.yaml >new; mv new deploy.yaml; ` + commit)
			for i, step := range test.steps {
				if script, isHook := strings.CutPrefix(step, "hook: "); isHook {
					p := c.open()
					_ = p.Generate(t.Context(), c.command(script).Run) // one hook fails
					got = c.verdict(p, test.input)
					continue
				}
				c.sh(step)
				if i == len(test.steps)-1 {
					got = c.verdict(c.open(), test.input)
				}
			}
			if got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestAHookNeedsTheSubmodulesUnderItsWhen(t *testing.T) {
	for path, refused := range map[string]bool{"src/sql": true, "theme": false} {
		c := newCheckout(t)
		c.sh("git -c protocol.file.allow=always submodule -q add ./ " + path + "; git commit -qm Second; git submodule -q deinit --all")
		tree, err := c.open().Read(t.Context(), Target{})
		c.check(err)
		state, err := tree.State(t.Context())
		c.check(err)
		if err := tree.CheckSubmodules(state); (err != nil) != refused {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestWhenFollowsLinkedFolders(t *testing.T) {
	c := newCheckout(t)
	c.sh("mkdir shared; echo 1 >shared/1.sql; ln -s ../shared src/shared; ln -s ../src shared/cycle")
	sum := func() string {
		sums, err := c.open().WhenSums(t.Context())
		c.check(err)
		return sums["src"]
	}
	before := sum()
	c.sh("echo ignored >shared/out")
	if sum() != before {
		t.Error("an ignored file counts")
	}
	c.sh("echo 2 >shared/2.sql")
	if sum() == before {
		t.Error("a new file behind the link does not count")
	}
}

func TestSecretsAreRecognisedByContent(t *testing.T) {
	c := newCheckout(t)
	tree, err := c.open().Read(t.Context(), Target{})
	c.check(err)
	masked := func(text string) string { return strings.ReplaceAll(text, "masked-value", "***") }
	values := []string{"another-value", "db://user:in-a-url@host"}
	for _, test := range []struct {
		name, content string
		secret        bool
	}{
		{"a.go", "x := \"masked-value\"", true},
		{"utf16.txt", "\xff\xfe" + strings.Join(strings.Split("masked-value ", ""), "\x00") + "\x00", true},
		{"large.bin", strings.Repeat("x", 4<<20-4) + "masked-value", true},
		{"a.txt", "YW5vdGhlci12YWx1ZQ==", true},
		{"key.json", `{"k": "-----BEGIN PRIVATE KEY-----\nAAAA"}`, true},
		{"cert.pem", "-----BEGIN CERTIFICATE-----", false},
		{"a.yaml", "auth:\n  adminPassword: hunter2", true},
		{"a.yaml", "kind: Secret\ndata: {a: Yg==}", true},
		{"a.yaml", "password: ENC[AES256_GCM,data:x]", false},
		{"a.yaml", "automountServiceAccountToken: false\ntoken: ${{ secrets.T }}\npassword: \"\"", false},
		{"kubeconfig.txt", "client-key-data: LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0tCk1IY0NBUUVFSUFBQUFBQUFBQUFB", true},
		{"kubeconfig.txt", "client-certificate-data: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJBQUFBQUFBQUFBQUFBQUFB", false},
		{"wg0.conf", "PrivateKey = aGVsbG8=", true},
		{"package.json", `{"jsonwebtoken": "^9.0.2", "csrf-token": "1.0.3"}`, false},
		{"ci.yml", "permissions: {id-token: write}", false},
		{"program", "\x00password=%s", false},
		{"a.py", "token = read()", false},
		{"a.txt", "tok_4fGh7Jk2Lm9Np3Qr5St8\r\n", true},
		{"a.txt", "9f86d081884c7d659a2feaa0c55ad015\n", true},
		{"a.txt", "3f2b8c1e-7a4d-4e9b-b1c6-5d0e8a7f2c94", true},
		{"CNAME", "documentation.k8s.example.com\n", false},
		{"VERSION", "1.12.0-beta.3+build.2041\n", false},
	} {
		path := filepath.Join(c.dir, test.name)
		c.check(os.WriteFile(path, []byte(test.content), 0o644))
		if got := tree.holdsSecret(path, masked, values); got != test.secret {
			t.Errorf("%s with %.60q: got %v", test.name, test.content, got)
		}
	}
	if !feedsValue("db: {login: in-a-url}", values) || feedsValue("in-a-url: other", values) {
		t.Error("a chart's values are misjudged")
	}
}

func TestASnapshotLeavesOutACopyOfAnotherEnvironmentsSecret(t *testing.T) {
	c := newCheckout(t)
	c.sh(`echo '{name: app, overlay: k8s, environments: {prod: {secrets: {s: {envFile: out}}}}}' >deploy.yaml
		git commit -qam Second; echo A=sesame-1234 >out; echo sesame-1234 >notes.md; echo b >src/a`)
	if note := c.snapshotNote(); !strings.HasSuffix(note, ": notes.md") {
		t.Errorf("got %q", note)
	}
}

func TestASnapshotLeavesOutTheFilesOfAnEnvironmentThatDoesNotRender(t *testing.T) {
	c := newCheckout(t)
	c.sh(`mkdir prod; echo 'secretGenerator: [{name: s, files: [word.txt, absent.txt]}]' >prod/kustomization.yaml
		echo '{name: app, overlay: k8s, environments: {prod: {overlay: prod}}}' >deploy.yaml
		git add -A; git commit -qm Second; echo sesame >prod/word.txt; echo b >src/a`)
	if note := c.snapshotNote(); !strings.HasSuffix(note, ": prod/word.txt") {
		t.Errorf("got %q", note)
	}
}

// snapshotNote takes a snapshot, and returns what the user is told of it.
func (c checkout) snapshotNote() (note string) {
	ctx := c.t.Context()
	tree, err := c.open().Read(ctx, Target{})
	c.check(err)
	state, err := tree.State(ctx)
	c.check(err)
	_, err = tree.Snapshot(ctx, state, KnownSecrets{Masked: strings.Clone}, func(text string) { note = text })
	c.check(err)
	return note
}
