package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// root is found from the folder in which `go test` starts a test.
var root = func() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}()

// Path is the absolute path of a file of this project, such as "examples/shop".
func Path(name string) string { return filepath.Join(root, name) }

// Binary is the path of shipit: $SHIPIT_BIN, else one compiled on first use.
func Binary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("SHIPIT_BIN"); path != "" {
		return path
	}
	Check(t, compile())
	return filepath.Join(binaryDir, "shipit")
}

var binaryDir string

var compile = sync.OnceValue(func() (err error) {
	// `go test` reuses a result until something that the test looked at changes.
	_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	if binaryDir, err = os.MkdirTemp("", "shipit"); err != nil {
		return err
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", binaryDir, "./cmd/shipit")
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("compiling shipit: %w\n%s", err, out)
	}
	return nil
})

// Main runs a package's tests, and removes the binary if one was compiled for them.
func Main(m *testing.M) {
	m.Run()
	_ = os.RemoveAll(binaryDir)
}
