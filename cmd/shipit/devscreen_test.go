package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/dev"
	"github.com/shipit-k8s/shipit/internal/dev/filesync"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func testScreen() (*devScreen, *strings.Builder) {
	var out strings.Builder
	return newDevScreen(ui.New(&out, ui.Options{}), ui.Colors(&out)), &out
}

func checkFooter(t *testing.T, s *devScreen, has, lacks string) {
	t.Helper()
	if footer := fmt.Sprint(s.footer()); !strings.Contains(footer, has) || strings.Contains(footer, lacks) {
		t.Errorf("the footer should have %q and not %q: %s", has, lacks, footer)
	}
}

func TestTheFooterBeginsAtTheFirstError(t *testing.T) {
	const noise = "\n1\n2\n3\n4\n5"
	for output, want := range map[string]string{
		"go: downloading a.b/errors v1.2\n# hello\n./main.go:12:2: undefined: x" + noise:         "./main.go:12:2: undefined: x",
		"> tsc\nsrc/a.ts(3,7): error TS2322: no number" + noise:                                  "src/a.ts(3,7): error TS2322: no number",
		"a.c:1:2: warning: unused\na.c:3:4: error: expected ';'" + noise:                         "a.c:3:4: error: expected ';'",
		"Compiling quick-error v1\nwarning: unused\n --> a.rs:1:2\nerror[E0425]: no `x`" + noise: "error[E0425]: no `x`",
		"Traceback (most recent call last):\n  File \"a.py\", line 1\nNameError: no x" + noise:   "NameError: no x",
		"nothing that is known" + noise:                                                          "2",
	} {
		s, _ := testScreen()
		err := errors.New("Dockerfile:6: RUN make: exit code: 1" + quoted + strings.ReplaceAll(output, "\n", quoted) + "\n  advice")
		if gist := s.commands.failure("failed", err).gist; gist[0] != "  "+want {
			t.Errorf("got %q, want %q first", gist, want)
		}
	}
}

func TestAFailedPrepareShowsItsOwnOutput(t *testing.T) {
	s, out := testScreen()
	for _, run := range [][2]string{{"web", "error: another"}, {"api", "a.go:1: mended"}, {"api", "main.go:2:2: undefined: x"}} {
		s.commands.Note("preparing " + run[0] + " with `make`")
		s.commands.Output(run[0], run[1])
	}
	s.syncFailed(&ship.ImageError{Name: "api", Err: fmt.Errorf("%w: exit status 1", ship.ErrPrepareFailed)})
	s.synced(filesync.Report{Paths: []string{"web/index.html"}})
	checkFooter(t, s, "[  main.go:2:2: undefined: x]", "another")
	s.preparing("api")
	checkFooter(t, s, "synced web/index.html", "undefined")
	out.Reset()
	s.pressed('e')
	if !strings.Contains(out.String(), "exit status 1\n    | main.go:2:2: undefined: x") {
		t.Errorf("e printed %q", out)
	}

	s.commands.Output("pre", "error: survived")
	s.deployed(nil, errors.New("the lock is taken"))
	checkFooter(t, s, "the lock is taken", "survived")
	s.deployed(nil, &hook.Failure{Err: errors.New("exit status 1"), Log: release.Log{Lines: []string{"error: no table"}}})
	checkFooter(t, s, "error: no table", "the lock")
}

func TestAnEndedProgramIsNotShownAsHealthy(t *testing.T) {
	s, _ := testScreen()
	s.console.Mask("hunter2")
	api := manifest.Key{Kind: "Deployment", Name: "api"}
	s.health([]dev.Workload{{Key: api, Ready: 2, Wanted: 2}})
	for _, pod := range []string{"a", "b"} {
		s.exited(dev.Exit{Workload: api, Pod: pod, Status: "exit status 2", Output: []string{"panic: hunter2 is wrong"}})
	}
	s.exited(dev.Exit{Workload: api, Pod: "a"})
	checkFooter(t, s, "panic: *** is wrong", "2/2 ready")
	s.exited(dev.Exit{Workload: api, Pod: "b"})
	checkFooter(t, s, "2/2 ready", "exit status 2")
}

func TestPausedLogsKeepTheNewestLines(t *testing.T) {
	s, out := testScreen()
	s.pressed('p')
	for i := range mostHeldLines + 3 {
		s.logs.line("api", fmt.Sprint(i))
	}
	if out.Len() > 0 {
		t.Errorf("printed %.50q while paused", out)
	}
	s.pressed('p')
	text := out.String()
	if !strings.HasPrefix(text, "  api | 3\n") || strings.Count(text, "api |") != mostHeldLines || !strings.Contains(text, "first 3 lines") {
		t.Errorf("printed %.50q … %q", text, text[len(text)-100:])
	}
}
