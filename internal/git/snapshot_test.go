package git

import (
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
)

func (f folder) patch(exclude ...string) string {
	r := f.open()
	return string(must(r.Patch(f.t.Context(), must(r.Snapshot(f.t.Context(), f.state(), exclude, nil)))))
}

func (f folder) apply(patch string) folder {
	file := newFolder(f.t)
	file.write("patch", patch)
	f.git("apply", file.path("patch"))
	return f
}

func TestPatchRebuildsTheTree(t *testing.T) {
	t.Parallel()
	f := newRepo(t, "edited", "deleted", "script", "becomes-folder", "becomes-link/a", "other/a", "tracked.env", "untracked-now.log")
	f.write(".gitignore", "*.log\n")
	f.commit("Second")
	clone := f.clone()
	f.git("config", "diff.noprefix", "true")
	f.git("config", "commit.gpgSign", "true")
	f.git("rm", "-q", "--cached", "untracked-now.log")
	f.check(errors.Join(os.Remove(f.path("deleted")), os.Remove(f.path("becomes-folder")), os.RemoveAll(f.path("becomes-link")),
		os.Symlink("other", f.path("becomes-link")), os.Chmod(f.path("script"), 0o755), os.Symlink("keys/real", f.path("linked.env"))))
	for _, name := range []string{"edited", "becomes-folder/a", ":(glob)*\nя", "forced.log"} {
		f.write(name, "new\x00"+name)
	}
	f.git("add", "-f", "forced.log")
	for _, name := range []string{"ignored.log", "tracked.env", "[new].env", "keys/real", "private/a"} {
		f.write(name, "hunter2")
	}
	f.git("add", "tracked.env")
	want := f.files()
	for _, name := range []string{"ignored.log", "untracked-now.log", "[new].env", "keys/real", "linked.env", "private/a"} {
		delete(want, name)
	}
	want["tracked.env"] = clone.files()["tracked.env"]

	before := f.git("status", "--porcelain") + f.git("for-each-ref")
	patch := f.patch(f.path("tracked.env"), f.path("[new].env"), f.path("linked.env"), f.path("private"), "/nonexistent/elsewhere")
	equal(t, clone.apply(patch).files(), want)
	equal(t, f.git("status", "--porcelain")+f.git("for-each-ref"), before)
}

func TestSubmodules(t *testing.T) {
	t.Parallel()
	deep, library, f := newRepo(t, "d"), newRepo(t, "a", "b", "c", "same"), newRepo(t, "top")
	library.git("submodule", "add", "-q", deep.dir, "deep")
	library.commit("Add deep")
	f.git("submodule", "add", "-q", library.dir, "libs/one")
	f.git("submodule", "update", "-q", "--init", "--recursive")
	f.commit("Add one")
	f.git("config", "submodule.libs/one.ignore", "all")
	clone := f.clone("--recurse-submodules")
	equal(t, f.changed(), nil)
	equal(t, f.clone().changed(), nil)

	one := f.in("libs/one")
	one.git("commit", "-q", "--allow-empty", "-m", "Nothing")
	equal(t, f.changed(), []string{"libs/one"})
	equal(t, strings.Contains(f.patch(), "+Subproject commit"), true)

	one.write("a", "committed\n")
	one.commit("Change a")
	for _, name := range []string{"b", "new", "deep/d", "../../unregistered/u"} {
		one.write(name, "edited\n")
	}
	f.in("unregistered").git("init", "-q")
	f.check(os.Remove(one.path("c")))
	equal(t, f.changed(), []string{"libs/one/a", "libs/one/b", "libs/one/c", "libs/one/deep/d", "libs/one/new", "unregistered/u"})
	equal(t, clone.apply(f.patch()).files(), f.files())
	equal(t, string(must(f.open().Committed(t.Context(), f.state().Commit, one.path("a")))), "a\n")
	f.git("fsck", "--no-dangling")
}

func TestSnapshotIsOnTheCommitThatWasSeen(t *testing.T) {
	t.Parallel()
	f := newRepo(t, "a")
	clone, state, r := f.clone(), f.state(), f.open()
	f.write("b", "b\n")
	f.commit("Meanwhile")
	f.write("c", "c\n")
	patch := must(r.Patch(t.Context(), must(r.Snapshot(t.Context(), state, nil, nil))))
	equal(t, clone.apply(string(patch)).files(), f.files())
}

func TestKeepAndTrim(t *testing.T) {
	t.Parallel()
	f := newRepo(t, "a")
	f.write("a", "edited\n")
	r, state, ctx := f.open(), f.state(), t.Context()
	ids, errs := make([]string, 5), make([]error, 5)
	var deploys sync.WaitGroup
	for i := range ids {
		deploys.Go(func() {
			ids[i], errs[i] = r.Snapshot(ctx, state, nil, nil)
			errs[i] = errors.Join(errs[i], r.Keep(ctx, "shop/dev", i, ids[i]), r.Keep(ctx, "shop", 9, ids[i]), r.Trim(ctx, "shop/dev", []int{1, 3}))
		})
	}
	deploys.Wait()
	f.check(errors.Join(append(errs, r.Trim(ctx, "shop", nil))...))
	equal(t, f.git("for-each-ref", "--format=%(refname)", "refs/shipit"), "refs/shipit/v1/shop/dev/1\nrefs/shipit/v1/shop/dev/3")
	f.git("gc", "-q", "--prune=now")
	equal(t, strings.Contains(string(must(r.Patch(ctx, ids[1]))), "+edited"), true)

	for _, id := range []string{strings.Repeat("a", 40), "--output=x", "HEAD"} {
		_, err := r.Patch(ctx, id)
		equal(t, errors.Is(err, ErrNoSnapshot), true)
	}
	equal(t, r.Keep(ctx, "../heads", 1, ids[1]) != nil, true)
}
