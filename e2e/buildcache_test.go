package e2e

import (
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestAnImageWithDevCachesIsNeitherReusedNorPromoted(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Append(apiDockerfile,
		`RUN ["/bin/busybox", "sh", "-c", `+
			`": go build; echo mounts $(/bin/busybox grep -c cache-go /proc/mounts) >/www/build"]`)
	views := withEnvironments(t, app, "dev", "prod")
	dev, prod := views[0], views[1]
	app.Commit("Compile")
	develop := func() {
		w := startDev(t, app, "dev", "-v")
		w.Interrupt()
		w.Wait().Exits(130)
	}
	develop()
	harness.Equal(t, "under dev", dev.Get("api", "/build"), "mounts 1")
	pods := dev.PodIDs("api")
	develop()
	harness.Equal(t, "pods after another dev", dev.PodIDs("api"), pods)

	app.Run("up", "prod", "--from", "dev").Exits(1).Says("as `shipit dev` built it")
	app.Up("prod")
	app.Up("dev")
	harness.Equal(t, "dev under up", dev.Get("api", "/build"), "mounts 0")
	harness.Equal(t, "prod", prod.Get("api", "/build"), "mounts 0")
	app.Up("prod", "--from", "dev")
}

func TestBuildCacheCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace(apiDockerfile, "FROM scratch\n", "FROM scratch\nCOPY runtime/ /bin/\n"+
		`RUN ["/bin/busybox", "sh", "-c", ": go build; echo >/out"]`+"\nFROM scratch\nCOPY --from=0 /out /\n")
	app.Commit("Compile")
	app.Up("-v").Says("added a cache for go to [stage-0 2/2] RUN")
	app.Replace("deploy.yaml", "Dockerfile\n", "Dockerfile\n    buildCache: false\n")
	app.Must("build", "-v").Omits("added a cache")
	app.Up().Prints("nothing changed")
}
