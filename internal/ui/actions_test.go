package ui

import (
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

func TestParallelBuildsGetAGroupEach(t *testing.T) {
	var b strings.Builder
	u := New(&b, Options{GitHubActions: true})
	u.Image(progress.Image{Name: "api", Stage: progress.Building})
	u.Image(progress.Image{Name: "web", Stage: progress.Building})
	u.Verbose("base", "FROM scratch")
	for _, line := range []string{"one", "hunter2"} {
		u.Verbose("api", line)
		u.Note("between")
		u.Verbose("web", line)
	}
	u.Mask("hunter2")
	u.Image(progress.Image{Name: "web", Stage: progress.Built, Tag: "1"})
	u.Verbose("api", "three")
	u.Image(progress.Image{Name: "api", Stage: progress.BuildFailed})
	u.Close()
	equal(t, b.String(), `  api           building
  web           building
  between
  between
::group::Log of web
  web | one
  web | ***
::endgroup::
  web           built 0ms    1
::group::Log of base
  base | FROM scratch
::endgroup::
::group::Log of api
  api | one
  api | ***
  api | three
::endgroup::
  api           failed

`)
}

func TestALongBuildsLogIsWrittenInParts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b strings.Builder
		u := New(&b, Options{GitHubActions: true})
		u.Verbose("api", "RUN sleep 600")
		time.Sleep(10 * time.Minute)
		synctest.Wait()
		equal(t, b.String(), "::group::Log of api\n  api | RUN sleep 600\n::endgroup::\n")

		b.Reset()
		for range mostHeld + 1 {
			u.Verbose("api", "x")
		}
		part := func(lines int) string {
			return "::group::Log of api (continued)\n" + strings.Repeat("  api | x\n", lines) + "::endgroup::\n"
		}
		equal(t, b.String(), part(mostHeld))
		b.Reset()
		u.Close() // as after Ctrl-C
		equal(t, b.String(), part(1)+"\n")
	})
}

func TestNoTextActsAsAWorkflowCommand(t *testing.T) {
	t.Setenv("GITHUB_ACTIONS", "true")
	for _, text := range []string{
		"::error::x", "a\n::endgroup::", "a\r::error::x", "a\n \t\u00a0::error::x", "a ##[error]x", "###[error]x",
		"#\x1b[0m#[error]x", ":\x1b[0m:error::x",
	} {
		var b strings.Builder
		u := New(&b, Options{GitHubActions: true})
		u.Start(progress.Header{App: text, Subject: text})
		u.Verbose("api", text)
		u.Image(progress.Image{Name: "api", Stage: progress.BuildFailed, Step: text})
		u.Workload(progress.Workload{Name: "deployment/api", Detail: text})
		u.Output(text, text)
		u.Note(text)
		u.Warn(text)
		u.Close()
		b.WriteString(EscapeCommands(u.Safe(text)) + "\n")
		if err := Diff(&b, "configmap/a", text+"\n", text+"\nmore\n"); err != nil {
			t.Fatal(err)
		}
		var encoded strings.Builder
		if err := JSON(&encoded, text); err != nil {
			t.Fatal(err)
		}

		// The runner's rules, from its ActionCommand.cs.
		var commands []string
		for _, line := range strings.FieldsFunc(b.String()+encoded.String(), func(r rune) bool { return r == '\n' || r == '\r' }) {
			if strings.HasPrefix(strings.TrimSpace(line), "::") || strings.Contains(line, "##[") {
				commands = append(commands, line)
			}
		}
		equal(t, strings.Join(commands, "\n"), "::group::Log of api\n::endgroup::")

		var decoded string
		if err := json.Unmarshal([]byte(encoded.String()), &decoded); err != nil || decoded != text {
			t.Errorf("%q came back from JSON as %q: %v", text, decoded, err)
		}
	}
	t.Setenv("GITHUB_ACTIONS", "")
	equal(t, EscapeCommands("::1 ##[a]"), "::1 ##[a]")
}

func TestMarkdownKeepsTextOutOfTheMarkup(t *testing.T) {
	u := New(nil, Options{})
	u.Mask("hunter2")
	m := u.Markdown()
	m.Table([]string{"None"}, nil)
	m.Table([]string{"A", "B", "C"}, [][]string{{m.Code("a|b\n<img> hunter2"), m.Code("`x`"), m.Code("")}})
	m.Block("```\n# hunter2\n")
	equal(t, m.String(), "| A | B | C |\n|---|---|---|\n| `a\\|b <img> ***` | `` `x` `` |  |\n\n````text\n```\n# ***\n````\n\n")

	m = u.Markdown()
	m.Block(strings.Repeat("é", 1<<20))
	if len(m.String()) > longestBlock+100 {
		t.Errorf("a block of %d bytes", len(m.String()))
	}
}
