package harness

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// Tutorials has the apps of e2e/testdata/tutorials, each with the file in which its page says "first version".
var Tutorials = map[string]string{"go": "main.go", "node": "server.js", "vite": "index.html"}

// Tutorial makes one of the Tutorials, committed, with the deploy.yaml and manifests that `init` writes. Its
// Deployment and its Service have the app's name. It is built on the stand-ins for public images, which e2e/soak
// serves for tests with "StandIns" in their names.
func Tutorial(t testing.TB, name string) *App {
	t.Helper()
	labtest.Soak(t)
	if !strings.Contains(t.Name(), "StandIns") {
		t.Fatal("rename this test: e2e/soak serves the base images only for tests with StandIns in their names")
	}
	a := Empty(t).With("BUILDKIT_HOST=unix://" + os.Getenv("LAB_STATE") + "/builder.sock")
	a = a.In(a.Name) // `init` names all after the folder
	Check(t, os.CopyFS(a.Dir, os.DirFS(filepath.Join(filepath.Dir(labtest.Script()), "testdata", "tutorials", name))))
	a.Must("init")
	a.Configure("namespace: {{app}}")
	a.Commit("First version")
	return a
}
