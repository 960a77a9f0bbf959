package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// Result is what one run of shipit gave.
type Result struct {
	Stdout, Stderr string
	// Code is the exit status, or -1 after a signal that shipit did not catch.
	Code int

	app *App
}

// Run runs shipit to its end, whatever its exit status. A failed test shows every run's output.
func (a *App) Run(args ...string) Result {
	a.t.Helper()
	p := a.Start(args...)
	_ = p.stdin.Close()
	return p.Wait()
}

// Must runs shipit, which must succeed.
func (a *App) Must(args ...string) Result {
	a.t.Helper()
	return a.Run(args...).Exits(0)
}

// Up runs `shipit up`, which must succeed.
func (a *App) Up(args ...string) Result {
	a.t.Helper()
	return a.Must(append([]string{"up"}, args...)...)
}

// Exits ends the test unless this was the exit status.
func (r Result) Exits(code int) Result {
	r.app.t.Helper()
	if r.Code != code {
		r.app.t.Fatalf("shipit's exit status is %d, want %d", r.Code, code)
	}
	return r
}

// Says fails the test unless standard error has each text.
func (r Result) Says(texts ...string) Result {
	r.app.t.Helper()
	r.app.expect("standard error", r.Stderr, texts, true)
	return r
}

// Prints fails the test unless standard output has each text.
func (r Result) Prints(texts ...string) Result {
	r.app.t.Helper()
	r.app.expect("standard output", r.Stdout, texts, true)
	return r
}

// Omits fails the test if either output has any of the texts.
func (r Result) Omits(texts ...string) Result {
	r.app.t.Helper()
	r.app.expect("the output", r.Stdout+r.Stderr, texts, false)
	return r
}

func (a *App) expect(what, output string, texts []string, want bool) {
	a.t.Helper()
	for _, text := range texts {
		text = a.expand(text)
		if strings.Contains(output, text) != want {
			a.t.Errorf("%s has %q: %t, want %t", what, text, !want, want)
		}
	}
}

// JSON decodes standard output, which must hold nothing else.
func (r Result) JSON(into any) {
	r.app.t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), into); err != nil {
		r.app.t.Fatalf("standard output is not JSON: %v", err)
	}
}

// Release is what `history -o json` promises of each entry, images aside.
type Release struct {
	Number                int
	Commit, Cause, Status string
	Dirty                 bool
}

// History is the app's releases, oldest first.
func (a *App) History(args ...string) (releases []Release) {
	a.t.Helper()
	a.Must(append([]string{"history", "-o", "json"}, args...)...).JSON(&releases)
	return releases
}

// Exec runs another program in the app's folder. It must succeed; its output is returned trimmed.
func (a *App) Exec(program string, args ...string) string {
	a.t.Helper()
	out, err := a.try(program, args...)
	Check(a.t, err)
	return out
}

// Baseline deploys a sample without shipit: "import" or "registry".
func (a *App) Baseline(kind string) {
	a.t.Helper()
	a.Exec(Path("e2e/baseline"), kind)
}

func (a *App) try(program string, args ...string) (string, error) {
	return output(a.command(append([]string{program}, args...)))
}

func (a *App) command(argv []string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = a.Dir
	// The settings of whoever runs the tests stay out, and above all their cluster.
	env := []string{"XDG_CACHE_HOME=" + a.Cache, "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "CAUSE=", "GITHUB_ACTIONS="}
	if labtest.Script() == "" {
		env = append(env, "KUBECONFIG="+os.DevNull, "KUBERNETES_SERVICE_HOST=", "HOME="+a.Cache)
	}
	cmd.Env = slices.Concat(cmd.Environ(), env, a.env)
	return cmd
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func mustOutput(t testing.TB, program string, args ...string) string {
	t.Helper()
	labtest.Require(t)
	out, err := output(exec.Command(program, args...))
	Check(t, err)
	return out
}
