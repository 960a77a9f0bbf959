package build

import (
	"path/filepath"
	"testing"
)

func TestFilesThatAreInputsOnlyByName(t *testing.T) {
	store := newStore(t, t.TempDir())
	for steps, want := range map[string]struct{ named, read bool }{
		"COPY . .":                                      {false, false},
		"COPY * ./":                                     {false, false},
		"# not deploy.yaml\nCOPY . .":                   {false, false},
		"COPY . .\nCOPY *.yaml /etc/":                   {true, true},
		"ARG F=deploy\nCOPY $F.yaml /":                  {true, true},
		"COPY . .\nRUN grep name deploy.yaml":           {false, true},
		"RUN --mount=source=deploy.yaml,target=/d true": {true, true},
	} {
		spec := app(t, "FROM scratch\n"+steps+"\n", files{"deploy.yaml": "name: a"})
		path := filepath.Join(spec.Context, "deploy.yaml")
		spec.OmitUnlessNamed = []string{path}
		in := hashed(t, store, spec)
		if in.Names(path) != want.named || in.Has(path) != want.read || in.Omits(path) == want.read {
			t.Errorf("%q: named %v, read %v, omitted %v", steps, in.Names(path), in.Has(path), in.Omits(path))
		}
	}
}

func TestGitDoesNotMissAnOmittedFile(t *testing.T) {
	store, spec := newStore(t, t.TempDir()), repositoryApp(t, copyAll)
	script(t, spec.Context, "echo a >deploy.yaml; git add -A; git commit -qm Add")
	spec.OmitUnlessNamed = []string{filepath.Join(spec.Context, "deploy.yaml")}
	export, err := store.export(t.Context(), hashed(t, store, spec).repositories[0])
	must(t, err)
	must(t, export.Close())
	script(t, spec.Context, `rm deploy.yaml; test -z "$(git --git-dir=`+export.Name()+` --work-tree=. status --short)"`)
}
