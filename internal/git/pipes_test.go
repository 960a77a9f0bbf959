package git

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestAPipeThatGitWouldWaitForIsRefused(t *testing.T) {
	for _, name := range []string{".gitignore", "sub/.gitattributes", ".git/info/exclude"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newRepo(t, "sub/a")
			f.write("sub/a", "other\n") // the size is the same, so git has to read the file and its attributes
			f.check(os.RemoveAll(f.path(name)))
			f.check(syscall.Mkfifo(f.path(name), 0o600))
			_, err := f.open().State(t.Context())
			if err == nil || !strings.Contains(err.Error(), f.path(name)+": this is a named pipe") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestATrackedFileThatBecameAPipeIsDeletedInASnapshot(t *testing.T) {
	f := newRepo(t, "a")
	f.check(os.Remove(f.path("a")))
	f.check(syscall.Mkfifo(f.path("a"), 0o600))
	id := must(f.open().Snapshot(t.Context(), f.state(), nil, nil))
	if patch := string(must(f.open().Patch(t.Context(), id))); !strings.Contains(patch, "deleted file") {
		t.Errorf("got %s", patch)
	}
}
