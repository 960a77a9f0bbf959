package build

import (
	"path/filepath"
	"testing"

	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
)

func TestListedInputs(t *testing.T) {
	source := files{
		"app/go.mod": "", "app/cmd/main.go": "", "app/cmd/out/bin": "", "app/pkg/deep/a.go": "", "app/pkg/notes.md": "",
		"app/deploy.yaml": "", "app/cmd/.git/HEAD": "", "lib/b.go": "",
	}
	list := func(root string, include ...string) (*Inputs, error) {
		dir := filepath.Join(root, "app")
		l := Listing{Dir: dir, Exclude: []string{dir + "/cmd/out"}, OmitUnlessNamed: []string{dir + "/deploy.yaml"}}
		for _, pattern := range include {
			l.Include = append(l.Include, filepath.Join(dir, pattern))
		}
		return emptyStore(t).ListedInputs(t.Context(), l, InputOptions{})
	}
	patterns := []string{"cmd", "go.*", "**/*.go", "../lib"}
	before, err := list(buildtest.Folder(t, source), patterns...)
	must(t, err)
	for name, counts := range map[string]bool{
		"app/go.mod": true, "app/go.sum": true, "app/cmd/new.txt": true, "app/pkg/deep/a.go": true, "app/top.go": true,
		"lib/b.go": true, "app/cmd/out/bin": false, "app/pkg/notes.md": false, "app/cmd/.git/HEAD": false, "other": false,
	} {
		root := buildtest.Folder(t, source)
		buildtest.Write(t, root, files{name: "edited"})
		after, err := list(root, patterns...)
		must(t, err)
		if changed := after.Hash != before.Hash; changed != counts || after.Reads(filepath.Join(root, name)) != counts {
			t.Errorf("an edit of %s changes the hash: %t, want %t", name, changed, counts)
		}
	}
	root := buildtest.Folder(t, source)
	for pattern, counts := range map[string]bool{".": false, "deploy.yaml": true} {
		in, err := list(root, pattern)
		if err != nil || in.Has(root+"/app/deploy.yaml") != counts {
			t.Errorf("with %s, deploy.yaml should count: %t (%v)", pattern, counts, err)
		}
	}
	for _, typo := range []string{"cdm", "pkg/*.rs", "cmd/main.og"} {
		_, err = list(root, "cmd", typo)
		wantError(t, err, typo+" matches no file")
	}
}
