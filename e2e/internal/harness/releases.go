package harness

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// ReleasedCommits are those that e2e/released.txt lists, oldest first.
func ReleasedCommits(t testing.TB) (commits []string) {
	t.Helper()
	text, err := os.ReadFile(Path("e2e/released.txt"))
	Check(t, err)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 0 && !strings.HasPrefix(line, "#") {
			commits = append(commits, fields[0])
		}
	}
	if len(commits) == 0 {
		t.Fatal("e2e/released.txt lists no commit")
	}
	return commits
}

// Released is the same app, run with the binary of a released commit. e2e/test compiles those.
func (a *App) Released(commit string) *App {
	a.t.Helper()
	binary := filepath.Join(os.Getenv("LAB_TOOLS"), "release-"+commit, "shipit")
	if _, err := os.Stat(binary); err != nil {
		a.t.Fatalf("%v\n  run e2e/lab install releases outside the lab", err)
	}
	return a.Through("sh", "-c", `shift; exec "$0" "$@"`, binary) // drops today's binary from the command line
}
