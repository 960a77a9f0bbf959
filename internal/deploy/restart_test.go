package deploy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func TestRestarts(t *testing.T) {
	file := filepath.Join(t.TempDir(), "deploy.yaml")
	if err := os.WriteFile(file, []byte("name: shop\noverlay: k8s\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	edited, reverted := &project.ChangedError{What: "main.go"}, &project.ChangedError{What: "main.go", Reverted: true}
	for name, c := range map[string]struct {
		results []error
		// prepared has, for each attempt, whether it may skip the prepare hooks.
		prepared, wantErr string
		notes             int
	}{
		"a failure ends it":            {[]error{errors.New("refused")}, "[false]", "refused", 0},
		"an edit runs the hooks again": {[]error{edited, reverted, nil}, "[false false true]", "", 2},
		"endless edits":                {[]error{edited, edited, edited}, "[false false false]", "in each of 3 tries", 2},
		"other deploys are no edits": {
			[]error{errOvertaken, errBaseReplaced, errBaseReplaced, edited, nil}, "[false true true true false]", "", 4,
		},
	} {
		t.Run(name, func(t *testing.T) {
			var output strings.Builder
			var prepared []bool
			console := ui.New(&output, ui.Options{})
			opts := target.Options{File: file, CacheDir: t.TempDir(), Console: console}
			_, err := WithRestarts(t.Context(), opts, UpOptions{}, func(_ *target.App, skip bool) (*Result, error) {
				prepared = append(prepared, skip)
				return nil, c.results[len(prepared)-1]
			})
			console.Close()
			if (err == nil) != (c.wantErr == "") || err != nil && !strings.Contains(err.Error(), c.wantErr) {
				t.Errorf("got the error %v, not %q", err, c.wantErr)
			}
			if got := fmt.Sprint(prepared); got != c.prepared || strings.Count(output.String(), "starting over") != c.notes {
				t.Errorf("the attempts were %s, and the output:\n%s", got, &output)
			}
		})
	}
}
