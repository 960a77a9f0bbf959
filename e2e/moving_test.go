package e2e

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

// beforeBuild has the app reach its builder through a relay, which fires the trigger first. By then
// shipit has read the source, and the builder has not.
func beforeBuild(t *testing.T, app *harness.App) *trigger {
	t.Helper()
	socket := filepath.Join(app.Cache, "builder.sock")
	listener, err := net.Listen("unix", socket)
	harness.Check(t, err)
	connecting := &trigger{}
	relayEach(t, listener, func() (net.Conn, error) {
		connecting.fire()
		return net.Dial("unix", "/run/buildkit/buildkitd.sock")
	})
	app.Configure("builder: unix://" + socket)
	return connecting
}

func TestFilesEditedDuringTheBuild(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	before, during := beforeBuild(t, app), midBuild(t, app)
	save := func(page string) func() {
		return func() {
			if err := os.WriteFile(app.Path("services/api/src/index.html"), []byte(page+"\n"), 0o644); err != nil {
				t.Error(err)
			}
		}
	}

	// The builder alone sees the edit, which even has the same size.
	commit := app.Commit("Watch the build")
	before.arm(save("api v2"))
	during.arm(save("api v1"))
	convergesOn(t, app, "api v1").Says("changed back")
	harness.Equal(t, "tag", app.Tag("api"), commit)
	harness.Equal(t, "causes", app.Causes("api"), []string{"deploy " + commit + ": Watch the build"})

	// The tree is clean at the start, and not at the end.
	app.Edit("api", "committed")
	commit = app.Commit("Say committed")
	before.arm(save("saved meanwhile"))
	convergesOn(t, app, "saved meanwhile").Says("changed during the build")
	harness.Matches(t, "tag", app.Tag("api"), commit+"-dirty-[0-9a-f]{8}")
	harness.Equal(t, "cause", app.Causes("api")[1:], []string{"deploy " + commit + " (dirty): Say committed"})
	app.Must("show", "2", "--patch").Prints("-committed\n+saved meanwhile\n")
	harness.Equal(t, "images", len(app.NodeImages("node1")), 2)
	app.NoLeftovers()
}
