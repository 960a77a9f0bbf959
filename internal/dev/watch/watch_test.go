package watch

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
}

func expect(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func names(keys []Key) (names []string) {
	for _, key := range keys {
		names = append(names, key.Name)
	}
	return names
}

func awaitEvent(t *testing.T, b *Notifier, why string) {
	t.Helper()
	select {
	case <-b.Events():
	case <-time.After(time.Minute):
		t.Fatalf("no event for %s", why)
	}
	for { // the rest of the burst
		select {
		case <-b.Events():
		case <-time.After(50 * time.Millisecond):
			return
		}
	}
}

func TestNotifierFollowsAFolderThatComesAndIsReplaced(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "src", "pages")
	b := NewNotifier(func(text string) { t.Log(text) })
	defer b.Close()
	b.Watch([]string{dir})
	awaitEvent(t, b, "a new watch")
	write(t, dir+"/a", "1")
	awaitEvent(t, b, "the folder's creation")
	b.Watch([]string{dir})
	awaitEvent(t, b, "a new watch")

	check(t, os.Rename(root+"/src", root+"/old"))
	write(t, dir+"/a", "2")
	b.Watch([]string{dir})
	awaitEvent(t, b, "a new folder of the same name")
	write(t, dir+"/a", "3")
	awaitEvent(t, b, "a write in the new folder")
}

func TestViewsTellAChangeFromAWrite(t *testing.T) {
	dir := t.TempDir()
	var files Files
	look := func() View {
		view := View{}
		for _, name := range []string{"edited", "gone", "new", "never", "touched"} {
			view[Key{File, name}] = files.Fact(filepath.Join(dir, name))
		}
		return view
	}
	for _, name := range []string{"edited", "gone", "touched"} {
		write(t, filepath.Join(dir, name), "1")
	}
	before := look()
	info, err := os.Stat(dir + "/edited")
	check(t, err)
	write(t, dir+"/edited", "2")
	check(t, os.Chtimes(dir+"/edited", info.ModTime(), info.ModTime().Add(time.Nanosecond)))
	check(t, os.Remove(dir+"/gone"))
	write(t, dir+"/new", "")
	check(t, os.Chtimes(dir+"/touched", time.Time{}, time.Unix(1, 0)))
	expect(t, "changed", names(look().Changed(before)), "edited", "gone", "new")
	expect(t, "written", names(look().Written(before)), "edited", "gone", "new", "touched")
}

func TestProjectLeavesOutWhatIsIgnored(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"a/b/source", "a/.source.swp", "dist/out", "node_modules/x"} {
		write(t, filepath.Join(dir, name), "")
	}
	check(t, os.Mkdir(dir+"/empty", 0o755))
	t.Setenv("GIT_CEILING_DIRECTORIES", filepath.Dir(dir))
	files, _ := Project(t.Context(), dir)
	expect(t, "files with no repository", files, dir+"/a/b/source", dir+"/dist/out")

	write(t, dir+"/.gitignore", "dist\nnode_modules\n")
	check(t, exec.Command("git", "init", "-q", dir).Run())
	files, dirs := Project(t.Context(), dir)
	expect(t, "files", files, dir+"/.gitignore", dir+"/a/b/source")
	expect(t, "folders", dirs, dir, dir+"/a", dir+"/a/b", dir+"/empty")
}

func TestAHookCannotCauseALoop(t *testing.T) {
	var authors Authors
	all := []Key{{File, "generated"}, {File, "source"}, {File, "unseen"}}
	expect(t, "the first run", names(authors.MaybeEdited(all[:1], false)))
	authors.Edited(all[1:2])
	expect(t, "after a save", names(authors.MaybeEdited(all, true)), "source", "unseen")
	for range maxEditsDuringHooks - 1 {
		expect(t, "while the saving goes on", names(authors.MaybeEdited(all, true)), "source")
	}
	expect(t, "a hook that rewrites its source", names(authors.MaybeEdited(all, true)))
}
