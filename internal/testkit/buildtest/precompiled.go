package buildtest

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// CheckPrecompiled compiles the program of the package under test again, and compares it with the committed layers.
// name is the program's file in a layer.
func CheckPrecompiled(t *testing.T, name string) {
	t.Helper()
	dir := t.TempDir()
	if out, err := exec.Command("go", "run", "github.com/shipit-k8s/shipit/internal/precompile", name, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, layer := range []string{"amd64.tar.zst", "arm64.tar.zst"} {
		fresh, err := os.ReadFile(filepath.Join(dir, layer))
		Must(t, err)
		committed, err := os.ReadFile(layer)
		Must(t, err)
		if !bytes.Equal(fresh, committed) {
			t.Errorf("%s differs: run `go generate` in this package, or test with the Go version that has compiled it", layer)
		}
	}
}
