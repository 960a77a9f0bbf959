package git

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

func TestMain(m *testing.M) {
	for _, name := range []string{"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"} {
		if err := os.Setenv(name, os.DevNull); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

// folder is a working tree under test.
type folder struct {
	t   *testing.T
	dir string
}

func newFolder(t *testing.T) folder {
	return folder{t, filepath.Join(realpath.Resolve(t.TempDir()), "my 项目")}
}

// newRepo commits the named files, each holding its name. It has no identity configured.
func newRepo(t *testing.T, names ...string) folder {
	f := newFolder(t)
	f.check(os.Mkdir(f.dir, 0o755))
	f.git("init", "-qb", "main")
	for _, name := range names {
		f.write(name, name+"\n")
	}
	if len(names) > 0 {
		f.commit("First")
	}
	return f
}

func (f folder) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f folder) in(name string) folder   { return folder{f.t, f.path(name)} }
func (f folder) path(name string) string { return filepath.Join(f.dir, name) }
func (f folder) open() *Repo             { return must(Open(f.t.Context(), f.dir)) }
func (f folder) state() State            { return must(f.open().State(f.t.Context())) }

// stateWithoutIndex is for comparing with a literal.
func (f folder) stateWithoutIndex() State {
	state := f.state()
	state.Index = Index{}
	return state
}

func (f folder) git(args ...string) string {
	f.t.Helper()
	cmd := exec.Command("git", append([]string{"-c", "user.name=T", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always"}, args...)...)
	cmd.Dir, cmd.Env = f.dir, ownEnvironment()
	out, err := cmd.CombinedOutput()
	if err != nil {
		f.t.Fatalf("git %v: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (f folder) commit(message string) {
	f.git("add", "-A")
	f.git("commit", "-qm", message)
}

func (f folder) write(name, content string) {
	f.check(os.MkdirAll(filepath.Dir(f.path(name)), 0o755))
	f.check(os.WriteFile(f.path(name), []byte(content), 0o644))
}

func (f folder) clone(options ...string) folder {
	clone := newFolder(f.t)
	f.git(append(append([]string{"clone", "-q"}, options...), "file://"+f.dir, clone.dir)...)
	return clone
}

func (f folder) changed() []string {
	var names []string
	for _, path := range f.state().Changed {
		names = append(names, strings.TrimPrefix(path, f.dir+"/"))
	}
	return names
}

// files returns each file's permissions and content, or a link's target.
func (f folder) files() map[string]string {
	files := map[string]string{}
	f.check(filepath.WalkDir(f.dir, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, f.dir+"/")
		switch {
		case err != nil || strings.Contains(name, ".git/") || entry.IsDir() || entry.Name() == ".git":
		case entry.Type() == fs.ModeSymlink:
			files[name] = "-> " + must(os.Readlink(path))
		default:
			files[name] = (must(entry.Info()).Mode() & 0o100).String() + string(must(os.ReadFile(path)))
		}
		return err
	}))
	return files
}

func TestState(t *testing.T) {
	t.Parallel()
	f := newRepo(t, "edited", "staged", "deleted", "moved", "sub/same", ".gitignore")
	const subject = `-fix "quotes" & $(stuff) é`
	f.write(".gitignore", "ignored\n")
	f.commit(subject + "\n\nBody")
	f.git("checkout", "-qb", "a/$(b)")
	f.git("config", "user.name", "Sämple")
	f.git("config", "status.showUntrackedFiles", "no")
	commit := f.git("rev-parse", "HEAD")
	equal(t, f.stateWithoutIndex(), State{Commit: commit, Branch: "a/$(b)", Subject: subject, Author: "Sämple"})
	equal(t, f.state().Short(), commit[:7])

	for _, name := range []string{"edited", "staged", "ignored", "new/-a \"b\"\nя"} {
		f.write(name, "new")
	}
	f.git("add", "staged")
	f.git("mv", "moved", "renamed")
	f.check(os.Remove(f.path("deleted")))
	index := must(os.ReadFile(f.path(".git/index")))
	f.write("sub/same", "sub/same\n")
	f.write(".git/index.lock", "")
	equal(t, f.changed(), []string{"deleted", "edited", "moved", "new/-a \"b\"\nя", "renamed", "staged"})
	equal(t, must(os.ReadFile(f.path(".git/index"))), index)

	link := newFolder(t)
	f.check(os.Symlink(f.dir, link.dir))
	equal(t, link.in("sub").open().Root(), f.dir)
	equal(t, link.in("sub").state(), f.state())
}

func TestKindsOfCheckout(t *testing.T) {
	t.Parallel()
	origin := newRepo(t, "a")
	origin.write("b", "b\n")
	origin.commit("Second")
	worktree := newFolder(t)
	origin.git("worktree", "add", "-q", "--detach", worktree.dir)
	for f, branch := range map[folder]string{worktree: "", origin.clone("--depth=1"): "main", origin.clone("-c", "core.autocrlf=true"): "main"} {
		state := f.stateWithoutIndex()
		equal(t, state, State{Commit: origin.git("rev-parse", "HEAD"), Branch: branch, Subject: "Second", Author: login()})
		committed := must(f.open().Committed(t.Context(), state.Commit, f.path("a")))
		equal(t, committed, must(os.ReadFile(f.path("a"))))
		_, err := f.open().Committed(t.Context(), state.Commit, f.path("none"))
		equal(t, errors.Is(err, fs.ErrNotExist), true)

		f.write("a", string(committed)+string(committed))
		equal(t, strings.HasSuffix(f.patch(), " a\n+a\n"), true)
	}
}

func TestMergeConflict(t *testing.T) {
	t.Parallel()
	f := newRepo(t, "a b")
	f.write("a b", "stashed\n")
	f.git("stash")
	f.write("a b", "committed\n")
	f.commit("Second")
	pop := exec.Command("git", "-C", f.dir, "stash", "pop")
	equal(t, pop.Run() != nil, true)
	equal(t, f.changed(), []string{"a b"})
	equal(t, strings.Contains(f.patch(), "+<<<<<<<"), true)
}

func TestNoCommit(t *testing.T) {
	t.Parallel()
	f := newRepo(t)
	f.write("a", "a\n")
	equal(t, f.stateWithoutIndex(), State{Branch: "main", Author: login(), Changed: []string{f.path("a")}})
	equal(t, f.state().Short(), "nogit")
	equal(t, strings.Contains(f.patch(), "+++ b/a"), true)
}

func TestNoRepositoryOrNoGit(t *testing.T) {
	stale, repo := newFolder(t), newRepo(t, "a")
	stale.write(".git", "gitdir: /nonexistent\n")
	t.Setenv("GIT_DIR", repo.path(".git"))
	repos := []*Repo{stale.open(), must(Open(t.Context(), "/"))}
	t.Setenv("PATH", "")
	for _, r := range append(repos, repo.open()) {
		equal(t, r.Root(), "")
		equal(t, must(r.State(t.Context())), State{Author: login()})
		equal(t, must(r.Snapshot(t.Context(), State{}, nil, nil)), "")
		equal(t, errors.Join(r.Keep(t.Context(), "a", 1, ""), r.Trim(t.Context(), "a", nil)), nil)
		_, err := r.Patch(t.Context(), strings.Repeat("a", 40))
		equal(t, errors.Is(err, ErrNoSnapshot), true)
	}
}

func TestAnotherUsersRepository(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	const owner = 54321
	f := newRepo(t, "a")
	for _, dir := range []string{"..", "../.."} {
		f.check(os.Chmod(f.path(dir), 0o755))
	}
	f.write("a", "b\n")
	f.write(".gitattributes", "a filter=spy\n")
	f.git("config", "filter.spy.clean", "echo $(id -u)$ROOT_TOKEN >>.git/ran; cat")
	f.check(filepath.WalkDir(f.dir, func(path string, _ fs.DirEntry, _ error) error { return os.Lchown(path, owner, owner) }))
	t.Setenv("ROOT_TOKEN", "secret")
	t.Setenv("SUDO_UID", "54321")

	equal(t, f.changed(), []string{".gitattributes", "a"})
	r := f.open()
	f.check(r.Keep(t.Context(), "shop", 1, must(r.Snapshot(t.Context(), f.state(), nil, nil))))
	equal(t, strings.ReplaceAll(string(must(os.ReadFile(f.path(".git/ran")))), "54321\n", ""), "")
	equal(t, string(must(exec.Command("find", f.dir, "-user", "0").Output())), "")

	// Where its owner cannot go, root does not simply trust the repository.
	f.check(os.Chmod(f.path(".."), 0o700))
	if _, err := Open(t.Context(), f.dir); err == nil || !strings.Contains(err.Error(), "safe.directory") {
		t.Errorf("got %v", err)
	}
}
