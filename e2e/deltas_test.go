package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

const alwaysDeltas = "SHIPIT_DELTAS=always"

// assemblers are the app's containers on a node that rebuild a layer, or have done so.
func assemblers(t *testing.T, app *harness.App, node string) string {
	owner := manifest.Owner{App: app.Name, Namespace: app.Namespace}.ID()
	return harness.Ctr(t, node, "containers", "list", "-q", `labels."shipit-k8s.github.io/v1.assembler"==`+owner)
}

func noAssemblers(t *testing.T, app *harness.App) {
	t.Helper()
	for _, node := range harness.Nodes {
		harness.Equal(t, "containers on "+node, assemblers(t, app, node), "")
	}
}

// runningAssemblers returns the folders in /proc of the programs that are rebuilding a layer.
func runningAssemblers() (dirs []string) {
	names, _ := filepath.Glob("/proc/[0-9]*/comm")
	for _, path := range names {
		if name, _ := os.ReadFile(path); string(name) == "assemble\n" {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	return dirs
}

func TestEditInALargeLayerTravelsAsADelta(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api").With(alwaysDeltas)
	writeNoise(t, app, "services/api/src/noise", 1)
	app.Up().Omits("delta of")

	app.Edit("api", "two")
	app.Up().Says("kB (delta of 1.1 MB), node")
	harness.Equal(t, "page", app.Page("api"), "two")
	noAssemblers(t, app)
	app.NoLeftovers()
}

func TestSoakDeltasAndOtherMachines(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api").With(alwaysDeltas)
	writeNoise(t, app, "services/api/src/noise", 1)
	app.Up()
	app.Edit("api", "two")
	app.Up().Says("delta of")
	second := app.Image("api")

	t.Log("a machine with no cache sends a delta")
	app.Edit("api", "three")
	app.Elsewhere().With(alwaysDeltas).Up().Says("delta of")

	t.Log("a rollback takes an image from the node that got it as a delta")
	harness.Ctr(t, "node2", "images", "remove", "--sync", "docker.io/"+second)
	app.Elsewhere().Must("rollback").Says("node2 ")
	runsPage(t, app, "two")
	harness.Equal(t, "node2 has the image", nodeHasRunningImage(app, "node2"), true)

	app.Edit("api", "four")
	app.With("SHIPIT_DELTAS=never").Up().Says("node1 1.1 MB").Omits("delta of")
	app.Edit("api", "five")
	app.With("SHIPIT_DELTAS=yes").Up().Says(`$SHIPIT_DELTAS is "yes" and is ignored`)

	t.Log("the row counts a layer that goes whole on both sides")
	writeNoise(t, app, "services/api/deps/new", 20)
	app.Edit("api", "six")
	app.Up().Says("node1 22 MB (delta of 23 MB)")

	t.Log("a layer with nothing in common")
	writeNoise(t, app, "services/api/src/noise", 1)
	app.Must("up", "-v").Says("node1 gets a layer of 1 MB whole: too much of the layer has changed").Omits("delta of")
}

// Only node1 has the image, which it got as a delta. The machines that copy it have no cache and no builder.
func TestSoakFillAndPromoteFromANodeThatGotADelta(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api").With(alwaysDeltas)
	app.PodSpec("api", "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchFields: [{key: metadata.name, operator: In, values: [node1]}]}}]}}")
	writeNoise(t, app, "services/api/src/noise", 1)
	views := withEnvironments(t, app, "dev", "prod")
	dev, prod := views[0], views[1]
	app.Commit("Add environments")
	app.Up("dev")
	app.Edit("api", "two")
	app.Commit("Say two")
	app.Up("dev").Says("kB (delta of 1.1 MB), node2")
	image := dev.Image("api")

	removeNodeImage(t, "node2", image)
	withKubeconfigOnly(t, app).Must("fill", "--app", app.Name).Omits("warning:")
	harness.Equal(t, "node2's images after fill", app.NodeImages("node2"), app.NodeImages("node1"))

	removeNodeImage(t, "node2", image)
	withoutBuilder(app).Up("prod", "--from", "dev").Says("node2 ").Omits("building")
	harness.Equal(t, "prod's image and page", []string{prod.Image("api"), prod.Page("api")}, []string{image, "two"})
	harness.Equal(t, "node2's images after the promotion", app.NodeImages("node2"), app.NodeImages("node1"))
}

func TestSoakKillAndCutLinkDuringADelta(t *testing.T) {
	labtest.Soak(t)
	app := requestedApp(t).With(alwaysDeltas)
	writeNoise(t, app, "services/api/src/noise", 30)
	app.Up()
	converges := func(page string) {
		t.Helper()
		app.LeftoversExpire()
		before := bytesSentTo(t, "node2")
		convergesOn(t, app, page).Omits("warning")
		if sent := bytesSentTo(t, "node2") - before; sent > 5<<20 {
			t.Errorf("the next deploy sent %d bytes", sent)
		}
		harness.Equal(t, "node2 has the image", nodeHasRunningImage(app, "node2"), true)
		harness.Equal(t, "partial blobs", harness.PartialBlobs(t, "node2"), []string{})
		noAssemblers(t, app)
		app.NoLeftovers()
	}

	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		page := "after " + signal.String()
		app.Edit("api", page)
		p := app.Start("up")
		for p.Running() && len(runningAssemblers()) == 0 {
			time.Sleep(5 * time.Millisecond)
		}
		p.Signal(signal)
		if p.Wait().Code == 0 {
			t.Fatal("the deploy ended before it could be disturbed")
		}
		converges(page)
	}

	t.Log("a patch of 8 MiB is cut after 5, and resumes")
	app.Edit("api", "after the cut")
	writeNoise(t, app, "services/api/src/more", 8)
	p, fullSpeed := startImporting(t, app, 5)
	harness.Link(t, "node2", "cut")
	p.Wait().Exits(1).Says("node2")
	fullSpeed()
	awaitNode(t, app, "node2", true)
	converges("after the cut")
}

func TestSoakDeltaOfALargeLayer(t *testing.T) {
	labtest.Soak(t)
	t.Setenv("SHIPIT_DELTAS", "always")
	app := harness.Sample(t, "api")
	app.PodSpec("api", "nodeSelector: {kubernetes.io/hostname: node1}")
	file, err := os.Create(app.Path("services/api/src/blob"))
	harness.Check(t, err)
	_, err = io.CopyN(file, rand.Reader, 2e9)
	harness.Check(t, err)
	app.Up()
	_, err = file.WriteAt([]byte("changed"), 1e9)
	harness.Check(t, err)
	harness.Check(t, file.Close())
	app.Edit("api", "two")

	done, onNode := make(chan struct{}), make(chan int64)
	go func() {
		var peak int64
		for {
			for _, dir := range runningAssemblers() {
				status, _ := os.ReadFile(dir + "/status")
				_, line, _ := strings.Cut(string(status), "VmHWM:")
				var kilobytes int64
				_, _ = fmt.Sscan(line, &kilobytes)
				peak = max(peak, kilobytes<<10)
			}
			select {
			case <-done:
				onNode <- peak
				return
			case <-time.After(200 * time.Millisecond):
			}
		}
	}()
	var c cost
	sent := harness.Sent(t, func() {
		defer close(done)
		c = measureUp(t, app)
	})
	peak := <-onNode
	t.Logf("a delta of a 2 GB layer: %s; %d kB sent; %d MB on the node", c, sent/1e3, peak/1e6)
	if c.memory >= 200e6 || peak == 0 || peak >= 100e6 || sent > 5e6 {
		t.Error("want a delta, in under 200 MB here and 100 MB on the node")
	}
	harness.Equal(t, "page", app.Page("api"), "two")
	app.Must("down", "--yes")
}
