package deploy

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func TestRecordedLogHoldsNoPartOfASecret(t *testing.T) {
	console := ui.New(io.Discard, ui.Options{})
	console.Mask("hunter2-hunter2", "two\nlines")
	lines := []string{"hunt\x1b[31mer2-hunter2", "two", "lines", strings.Repeat("x", longestLine-8) + "hunter2-hunter2 and more"}
	var record release.Record
	failure := &hook.Failure{Err: errors.New("hunter2-hunter2 is wrong\n  advice"), Log: release.Log{Lines: lines}}
	executor{console: console}.recordFailure(&record, fmt.Errorf("the hook failed: %w", failure))
	got := record.Error + "|" + strings.ReplaceAll(strings.Join(record.Log.Lines, "|"), "x", "")
	if want := "the hook failed: *** is wrong|***|***|*** and…"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCIRun(t *testing.T) {
	const github = "GITHUB_ACTIONS=true GITHUB_SERVER_URL=https://git.example GITHUB_REPOSITORY=me/shop GITHUB_RUN_ID=7 "
	for variables, want := range map[string]string{
		"":                              "",
		"BUILD_URL=dist":                "",
		github + "GITHUB_RUN_ATTEMPT=1": "https://git.example/me/shop/actions/runs/7",
		github + "GITHUB_RUN_ATTEMPT=2": "https://git.example/me/shop/actions/runs/7/attempts/2",
		"CI_JOB_URL=https://me:token@git.example/jobs/9 CI_PIPELINE_URL=https://git.example/1": "https://git.example/jobs/9",
	} {
		t.Run(variables, func(t *testing.T) {
			for _, name := range append([]string{"GITHUB_ACTIONS"}, ciVariables...) {
				t.Setenv(name, "")
			}
			for pair := range strings.FieldsSeq(variables) {
				name, value, _ := strings.Cut(pair, "=")
				t.Setenv(name, value)
			}
			if got := ciRun(); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}
