package build

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/git"
	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
)

const copyAll = "FROM scratch\nCOPY . .\n"

// script runs shell commands in a folder, with a git that has no user's settings.
func script(t testing.TB, dir, commands string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", commands)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_ALLOW_PROTOCOL=file",
		"GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@b", "GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@b")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", commands, err, out)
	}
	return strings.TrimSpace(string(out))
}

// repositoryApp is a context with two commits, the first of them tagged.
func repositoryApp(t *testing.T, dockerfile string) Spec {
	spec := app(t, dockerfile, files{"page": "one"})
	spec.Context = realpath.Resolve(spec.Context)
	script(t, spec.Context, "git init -qb main; git add .; git commit -qm one; git tag -am v1 v1; echo two >page; git commit -qam two")
	return spec
}

// snapshot does to a repository what a dirty deploy does.
func snapshot(t *testing.T, dir string) string {
	t.Helper()
	repo, err := git.Open(t.Context(), dir)
	must(t, err)
	state, err := repo.State(t.Context())
	must(t, err)
	id, err := repo.Snapshot(t.Context(), state, nil, nil)
	must(t, err)
	must(t, repo.Keep(t.Context(), "app/default", 1, id))
	return id
}

func hashed(t *testing.T, store *Store, spec Spec) *Inputs {
	t.Helper()
	in, err := store.Inputs(t.Context(), spec, InputOptions{})
	must(t, err)
	return in
}

func TestWhatGitWritesInTheBackgroundIsNoChange(t *testing.T) {
	for _, dockerfile := range []string{copyAll, "FROM scratch\nCOPY .git /.git\n", "FROM scratch\nRUN --mount=source=.git,target=/.git true\n"} {
		store, spec := newStore(t, t.TempDir()), repositoryApp(t, dockerfile)
		upstream := t.TempDir()
		script(t, spec.Context, "git clone -q . "+upstream+"; echo dirty >page")
		before := hashed(t, store, spec)
		snapshot(t, spec.Context)
		for _, commands := range []string{
			"git status", "git add page", "git stash store $(git stash create)", "git branch other", "git gc -q",
			"git remote add origin " + upstream + "; git -C " + upstream + " commit -q --allow-empty -m theirs; git fetch -q",
			"git commit-graph write --reachable", "touch .git/index.lock",
		} {
			script(t, spec.Context, commands)
			if now := hashed(t, store, spec); !now.Same(before) {
				t.Fatalf("%q: the inputs changed with %q: %v", dockerfile, commands, now.Written(before))
			}
		}
	}
}

func TestWhatABuildCanSeeOfGitIsAChange(t *testing.T) {
	store, spec := newStore(t, t.TempDir()), repositoryApp(t, copyAll)
	script(t, spec.Context, "echo new >new")
	for _, commands := range []string{"git add new", "git commit -qm new", "git tag v2", "git checkout -qb other", "git checkout -q --detach"} {
		before := hashed(t, store, spec)
		script(t, spec.Context, commands)
		now := hashed(t, store, spec)
		if changed := now.Changed(before); now.Hash == before.Hash || !slices.Equal(changed, []string{spec.Context + "/.git"}) {
			t.Errorf("after %q, changed: %v", commands, changed)
		}
	}
}

func TestClonesAndWorktreesHaveTheSameInputs(t *testing.T) {
	store, spec := newStore(t, t.TempDir()), repositoryApp(t, copyAll)
	want := hashed(t, store, spec).Hash
	for _, command := range []string{"git clone -q . ", "git checkout -q --detach; git worktree add -q --checkout "} {
		other := Spec{Name: "app", Context: t.TempDir()}
		script(t, spec.Context, command+other.Context+"; git -C "+other.Context+" checkout -q main")
		if got := hashed(t, store, other).Hash; got != want {
			t.Errorf("%s: got another hash", command)
		}
	}
}

func TestGitFilesThatAreNoRepositoryAreOrdinaryFiles(t *testing.T) {
	store := newStore(t, t.TempDir())
	parts := repositoryApp(t, "FROM scratch\nCOPY .git/HEAD .git/refs /\n")
	ignored := repositoryApp(t, copyAll)
	script(t, ignored.Context, "echo .git >.dockerignore; git submodule -q add "+parts.Context+" lib")
	for name, spec := range map[string]Spec{
		"a damaged one":  app(t, copyAll, files{".git/HEAD": "x", "sub/.git/HEAD": "y"}),
		"a dangling one": app(t, copyAll, files{".git": "gitdir: /nonexistent"}),
		"parts of one":   parts, "the submodule of an ignored one": ignored,
	} {
		if len(hashed(t, store, spec).repositories) > 0 {
			t.Errorf("%s is not hashed as files", name)
		}
	}
	before := hashed(t, store, parts)
	snapshot(t, parts.Context)
	if now := hashed(t, store, parts); !now.Same(before) {
		t.Errorf("a snapshot changed %v", now.Written(before))
	}
}

func TestChangedAndWrittenNameThePaths(t *testing.T) {
	spec := app(t, "FROM scratch\nCOPY src /\n", files{"src/edited": "a", "src/touched": "a", "src/gone": "a", "src/dir/kept": "a", "other": "a"})
	dir := realpath.Resolve(spec.Context)
	store := newStore(t, t.TempDir())
	before := hashed(t, store, spec)
	script(t, dir, "echo '# x' >>Dockerfile; echo b >other; cd src; echo b >edited; touch -t 200101010000 touched; rm gone; chmod 700 dir; ln -s x new")
	now := hashed(t, store, spec)
	want := []string{dir + "/Dockerfile", dir + "/src/dir", dir + "/src/edited", dir + "/src/gone", dir + "/src/new"}
	if got := now.Changed(before); !slices.Equal(got, want) {
		t.Errorf("changed: %v", got)
	}
	if got := now.Written(before); !slices.Equal(got, append(want, dir+"/src/touched")) {
		t.Errorf("written: %v", got)
	}
	if !now.Has(dir+"/src/edited") || now.Has(dir+"/src/gone") || now.Has(dir+"/Dockerfile") {
		t.Error("Has is wrong")
	}
}

// eachEntry calls visit for all that is in an image's layers.
func (b *bench) eachEntry(image ocispec.Descriptor, visit func(*tar.Header, io.Reader)) {
	for _, layer := range buildtest.Manifest(b, b.store, image, "").Layers {
		blob, err := b.store.ReaderAt(b.Context(), layer)
		must(b, err)
		plain, err := compression.DecompressStream(content.NewReader(blob))
		must(b, err)
		for archive := tar.NewReader(plain); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			must(b, err)
			visit(header, archive)
		}
		must(b, errors.Join(plain.Close(), blob.Close()))
	}
}

// unpack writes an image's folders and regular files to a new folder.
func (b *bench) unpack(image ocispec.Descriptor) string {
	dir := b.TempDir()
	b.eachEntry(image, func(header *tar.Header, r io.Reader) {
		data, err := io.ReadAll(r)
		must(b, err)
		if path := filepath.Join(dir, header.Name); header.Typeflag == tar.TypeDir {
			must(b, os.MkdirAll(path, 0o755))
		} else {
			must(b, os.WriteFile(path, data, header.FileInfo().Mode()))
		}
	})
	return dir
}

func TestGitWorksInTheImage(t *testing.T) {
	b := labBench(t)
	const questions = "git describe --always --dirty; git log --format=%s; git ls-files; git rev-parse --abbrev-ref HEAD; git status --porcelain | cut -c4-; git submodule status"
	origin, library := repositoryApp(t, copyAll).Context, repositoryApp(t, copyAll).Context
	script(t, origin, "git config uploadpack.allowFilter true; mkdir deep; echo x >deep/x; git add .; git commit -qm three")
	for name, commands := range map[string]string{
		"clean":           "git clone -q $origin .",
		"dirty":           "git clone -q $origin .; echo edit >page; echo new >added; git add added; echo new >untracked",
		"a worktree":      "git -C $origin worktree add -q -b feature/x $PWD",
		"a submodule":     "git clone -q $origin .; git submodule -q add $library lib/x; git commit -qm lib; git -C lib/x tag v2",
		"shallow":         "git clone -q --depth 1 file://$origin .",
		"partial, sparse": "git clone -q --filter=tree:0 --sparse file://$origin .",
		"shared objects":  "git clone -q --shared $origin .; git checkout -q --detach v1",
		"SHA-256":         "git init -q --object-format=sha256; cp $origin/Dockerfile .; git add .; git commit -qm one",
	} {
		spec := Spec{Name: "app", Context: t.TempDir()}
		script(t, spec.Context, "origin="+origin+" library="+library+"; "+commands)
		want := script(t, spec.Context, questions)
		if got := script(t, b.unpack(b.build(spec)), questions); got != want {
			t.Errorf("%s: git in the image says\n%s\nwant\n%s", name, got, want)
		}
	}
}

func TestImagesHoldNothingThatIsPrivateToTheClone(t *testing.T) {
	b := labBench(t)
	spec := repositoryApp(t, copyAll)
	spec.Omit = []string{spec.Context + "/deploy.log"}
	b.store = newStore(t, spec.Context+"/.cache/store")
	script(t, spec.Context, "git remote add origin https://ci:hunter2@git.example/shop.git; echo private >page")
	id := snapshot(t, spec.Context)
	script(t, spec.Context, "git stash -q; git gc -q; echo one >deploy.log")
	before := hashed(t, b.store, spec)
	image := b.build(spec)
	got := script(t, b.unpack(image), "git fsck 2>/dev/null; git for-each-ref --format='%(refname)'; git config remote.origin.url; ! git cat-file -e "+id+"; find . -path ./.git -prune -o -type f -print | sort")
	if want := "refs/heads/main\nrefs/tags/v1\nhttps://git.example/shop.git\n./Dockerfile\n./page"; !strings.HasSuffix(got, want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	script(t, spec.Context, "echo two >>deploy.log; git status")
	if now := hashed(t, b.store, spec); !now.Same(before) || b.build(spec).Digest != image.Digest {
		t.Errorf("a repeat is another image; written: %v", now.Written(before))
	}
}

// Each edit is built on the builder's copy of the context from the edit before.
func TestEveryKindOfEditReachesTheImage(t *testing.T) {
	b := labBench(t)
	spec := app(t, "FROM scratch\nCOPY src /src\n", files{"src/dir/file": "a", "src/link": "-> aaa", "src/other/file": "b"})
	describe := func(image ocispec.Descriptor, name string) (found string) {
		b.eachEntry(image, func(h *tar.Header, _ io.Reader) {
			if strings.TrimSuffix(h.Name, "/") == name {
				found = strings.TrimSpace(h.FileInfo().Mode().String() + " " + h.Linkname)
			}
		})
		return found
	}
	script(t, spec.Context, "chmod 700 src/dir; chmod 755 src src/other")
	b.build(spec)
	for _, edit := range []struct{ commands, path, want string }{
		{"chmod 755 src/dir", "src/dir", "drwxr-xr-x"},
		{"chmod 700 src/dir", "src/dir", "drwx------"},
		{"chmod 1777 src/dir", "src/dir", "dtrwxrwxrwx"},
		{"chmod 750 src src/dir src/other; chmod -t src/dir", "src/other", "drwxr-x---"},
		{"chmod 4755 src/dir/file", "src/dir/file", "urwxr-xr-x"},
		{"mkdir -m 750 src/empty", "src/empty", "drwxr-x---"},
		{"rmdir src/empty; mkdir -m 777 src/empty", "src/empty", "drwxrwxrwx"},
		{"rmdir src/empty", "src/empty", ""},
		{"touch t; touch -h -r src/link t; ln -sfn bbb src/link; touch -h -r t src/link", "src/link", "Lrwxrwxrwx bbb"},
		{"rm src/link; mkdir -m 750 src/link", "src/link", "drwxr-x---"},
		{"rm -r src/other; ln -s dir src/other", "src/other", "Lrwxrwxrwx dir"},
	} {
		before := hashed(t, b.store, spec)
		script(t, spec.Context, edit.commands)
		if hashed(t, b.store, spec).Hash == before.Hash {
			t.Errorf("%s: the hash is the same", edit.commands)
		}
		if got := describe(b.build(spec), edit.path); got != edit.want {
			t.Errorf("%s: %s is %q, want %q", edit.commands, edit.path, got, edit.want)
		}
	}
}

func TestARunStepCanUseGit(t *testing.T) {
	b := labBench(t)
	tools := t.TempDir()
	script(t, tools, `git=$(command -v git); cp -L "$git" "$(command -v busybox)" .; cp -L --parents $(ldd "$git" | grep -o '/[^ ]*') .`)
	spec := repositoryApp(t, `FROM tools
SHELL ["/busybox", "sh", "-ec"]
RUN --mount=target=/src cd /src; /git describe --dirty >/version`)
	spec.Contexts = map[string]string{"tools": tools}
	for _, commands := range []string{"true", "echo edit >page", "git commit -qam three; git tag -am v2 v2"} {
		want := script(t, spec.Context, commands+"; git describe --dirty")
		b.wantFiles(b.build(spec), "", files{"version": want + "\n"})
	}
}

func TestOldExportsAreRemovedUnlessInUse(t *testing.T) {
	store, spec := newStore(t, t.TempDir()), repositoryApp(t, copyAll)
	export := func() *os.File {
		script(t, spec.Context, "git commit -q --allow-empty -m next")
		dir, err := store.export(t.Context(), hashed(t, store, spec).repositories[0])
		must(t, err)
		t.Cleanup(func() { _ = dir.Close() })
		must(t, os.Chtimes(dir.Name(), time.Time{}, time.Now().Add(-time.Hour)))
		return dir
	}
	inUse, finished := export(), export()
	must(t, finished.Close())
	export()
	if _, err := os.Stat(inUse.Name() + "/HEAD"); err != nil {
		t.Error(err)
	}
	if left, _ := os.ReadDir(store.exports.Path()); len(left) != 2 {
		t.Errorf("left: %v", left)
	}
}
