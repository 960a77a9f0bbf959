package ui

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
)

func TestALogIsCleanedOnlyWhereARunnerMayReadIt(t *testing.T) {
	const log = "::error::hunter2\n\x1b[31m::add-mask::x\x1b[0m\nlast ##[error]"
	u := New(io.Discard, Options{})
	u.Mask("hunter2")
	pass := func(to io.Writer) {
		w := u.LogWriter(to)
		if _, err := io.Copy(w, iotest.OneByteReader(strings.NewReader(log))); err != nil || w.Close() != nil {
			t.Fatal(err)
		}
	}
	masked := strings.Replace(log, "hunter2", "***", 1)
	for actions, want := range map[string]string{"": masked, "true": "\\::error::***\n\\::add-mask::x\nlast ##\\[error]"} {
		t.Setenv("GITHUB_ACTIONS", actions)
		var pipe strings.Builder
		pass(&pipe)
		equal(t, pipe.String(), want)

		file, err := os.Create(filepath.Join(t.TempDir(), "dump"))
		if err != nil {
			t.Fatal(err)
		}
		pass(file)
		_ = file.Close()
		written, _ := os.ReadFile(file.Name())
		equal(t, string(written), masked)
	}
}
