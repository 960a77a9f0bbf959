package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// cost is what one `up` took, its child processes included.
type cost struct {
	time         time.Duration
	memory, read int64
}

func (c cost) String() string {
	return fmt.Sprintf("%.2f s, %d MB of memory, %d MB read", c.time.Seconds(), c.memory/1e6, c.read/1e6)
}

func measureUp(t *testing.T, app *harness.App) (c cost) {
	t.Helper()
	cmd := exec.Command("sh", "-c", `"$0" up >&2 && cat /proc/$$/io`, harness.Binary(t))
	cmd.Dir, cmd.Env = app.Dir, append(os.Environ(), "XDG_CACHE_HOME="+app.Cache, "GOGC=") // one set for compiling would count too
	var log strings.Builder
	cmd.Stderr = &log
	began := time.Now()
	counters, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &log)
	}
	c.time, c.memory = time.Since(began), cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss*1024
	_, err = fmt.Sscanf(string(counters), "rchar: %d", &c.read)
	harness.Check(t, err)
	return c
}

func TestSoakLargeImageStreams(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	// BuildKit would keep several copies, and later tests need the disk.
	t.Cleanup(func() { app.Exec("buildctl", "prune") })
	file, err := os.Create(app.Path("services/api/src/blob"))
	harness.Check(t, err)
	_, err = io.CopyN(file, rand.Reader, 2e9)
	harness.Check(t, err)
	harness.Check(t, file.Close())
	c := measureUp(t, app)
	t.Logf("a 2 GB image: %s", c)
	if c.memory >= 150e6 {
		t.Error("want under 150 MB of memory")
	}
	harness.Equal(t, "page", app.Page("api"), "api v1")
	app.Must("down", "--yes")
}

// The times are logged for docs/performance.md; what is asserted does not depend on the machine.
func TestSoakTenTimesTheUsual(t *testing.T) {
	labtest.Soak(t)
	for _, scale := range []int{1, 10} {
		services := make([]string, 3*scale)
		for i := range services {
			services[i] = fmt.Sprint("s", i)
		}
		app := harness.Sample(t, services...)
		var objects strings.Builder
		for i := range 27*scale - 1 {
			fmt.Fprintf(&objects, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: c%d}, data: {a: b}}\n", i)
		}
		app.AddManifest("many", objects.String())
		files := 10_000 * scale
		const fileSize = 4096
		for i := range files {
			app.Write(fmt.Sprintf("services/%s/deps/%d/%d", services[i%len(services)], i%100, i), strings.Repeat("x", fileSize))
		}
		app.Commit("Grow")
		first := measureUp(t, app)
		// shipit and git both trust a file's stamp only once they have seen it when it was no longer fresh.
		measureUp(t, app)
		app.Git("status", "--short")
		unchanged := measureUp(t, app)
		app.Edit("s0", "two")
		edit := measureUp(t, app)
		t.Logf("%d images, %d objects, %d files\n  first: %s\n  unchanged: %s\n  edit: %s", len(services), 30*scale, files, first, unchanged, edit)
		if content := int64(files * fileSize); unchanged.read > content/4 {
			t.Errorf("an unchanged deploy read %d bytes, and the files hold %d", unchanged.read, content)
		}
		harness.Equal(t, "page", app.Page("s0"), "two")
		app.Must("down", "--yes")
	}
}
