package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

func TestDisruptNewNodeWithASmallDisk(t *testing.T) {
	app := requestedApp(t)
	state := app.State()
	harness.AddNode(t, "node3", "200M")
	app.Up().Omits("building")
	harness.Equal(t, "node3 has the image", nodeHasRunningImage(app, "node3"), true)
	harness.Equal(t, "objects", app.State(), state)

	// Packed and unpacked, this takes 16 MiB. The kubelet evicts below 20.
	app.Edit("api", "two")
	writeNoise(t, app, "services/api/src/noise", 8)
	free := func() int {
		fields := strings.Fields(harness.Lab(t, "on", "node3", "df", "-k", "--output=avail", "/var/lib"))
		kibibytes, err := strconv.Atoi(fields[1])
		harness.Check(t, err)
		return kibibytes << 10
	}
	harness.Lab(t, "on", "node3", "fallocate", "-l", strconv.Itoa(free()-32<<20), "/var/lib/filler")
	app.Run("up").Exits(1).Says("node3", "the import needs", "MB is free", "the kubelet evicts pods")
	harness.Equal(t, "objects", app.State(), state)
	if left := free(); left < 30<<20 {
		t.Errorf("the refused import left only %d bytes of 32 MiB", left)
	}

	harness.Lab(t, "on", "node3", "fallocate", "-l", strconv.Itoa(free()), "/var/lib/rest")
	app.Run("up").Exits(1).Says("node3", "free some space")
	harness.Lab(t, "on", "node3", "rm", "/var/lib/filler", "/var/lib/rest")
	harness.Equal(t, "objects", app.State(), state)

	convergesOn(t, app, "two")
	app.NoLeftovers()
}

func TestDisruptLocalStoreFullCorruptAndDeleted(t *testing.T) {
	labtest.Disruptive(t)
	app := harness.Sample(t, "api")
	app.Graceful("api")
	app.Exec("mount", "-t", "tmpfs", "-o", "size=256k", "none", app.Cache)
	t.Cleanup(func() { app.Exec("umount", "--lazy", app.Cache) })
	app.Run("up").Exits(1).Says(app.Cache, "space")
	harness.Equal(t, "the Deployment exists", app.Exists("deployment/api"), false)
	app.Exec("mount", "-o", "remount,size=64m", app.Cache)

	// No node has these blobs yet. Their sizes stay, so only reading them shows the damage.
	app.Must("build")
	damage := func(change func(data []byte) []byte) {
		harness.Check(t, filepath.WalkDir(app.Cache, func(path string, entry os.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			data, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			return os.WriteFile(path, change(data), 0o600)
		}))
	}
	damage(func(data []byte) []byte {
		if len(data) > 100<<10 {
			data[len(data)/2] ^= 0xff
		}
		return data
	})
	convergesOn(t, app, "api v1")
	app.KeepRequesting("api")

	// As after a power cut: every file of every kind is cut short.
	damage(func(data []byte) []byte { return data[:len(data)/2] })
	app.Edit("api", "two")
	convergesOn(t, app, "two").Omits("warning")

	harness.Check(t, os.RemoveAll(filepath.Join(app.Cache, "shipit")))
	app.Edit("api", "three")
	convergesOn(t, app, "three")
	app.NoLeftovers()
}

// Two nodes meet the damage at once, and only one of them can be the one to drop the blob.
func TestSoakRollbackPassesOverADamagedLocalLayer(t *testing.T) {
	labtest.Soak(t)
	harness.AddNode(t, "node3", "")
	app := harness.Sample(t, "api")
	app.Replace("k8s/base/api.yaml", "replicas: 1", "replicas: 0")
	writeNoise(t, app, "services/api/src/noise", 3)
	app.Up()
	first := app.Image("api")
	blob := app.Exec("find", app.Cache, "-path", "*/blobs/sha256/*", "-size", "+2900k")
	app.Remove("services/api/src/noise")
	app.Up()

	app.Exec("dd", "if=/dev/zero", "of="+blob, "bs=1k", "seek=100", "count=1", "conv=notrunc")
	for _, node := range harness.Nodes {
		removeNodeImage(t, node, first)
	}
	app.Must("rollback")
	for _, node := range harness.Nodes {
		harness.Equal(t, node+"'s images", app.NodeImages(node), app.NodeImages("node3"))
	}
	harness.Equal(t, "image", app.Image("api"), first)
}
