package e2e

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

type nodeImage struct{ Node, Ref string }

type listedApp struct {
	App, Environment, Namespace string
	Release                     struct{ Number int }
	Healthy                     bool
	MissingImages               []nodeImage
}

func TestFillRestoresWhatANodeLacks(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace("k8s/base/api.yaml", "replicas: 1", "replicas: 0")
	views := withEnvironments(t, app, "dev", "prod")
	old := app.Name + "/api:" + app.Commit("Add environments")
	app.Up("dev")
	app.Edit("api", "two")
	commit := app.Commit("Say two")
	current := app.Name + "/api:" + commit
	app.Up("dev")
	app.Up("prod", "--from", "dev")
	removeNodeImage(t, "node2", old)
	removeNodeImage(t, "node2", current)

	bare := withKubeconfigOnly(t, app)
	var listed []listedApp
	bare.Must("list", "--app", app.Name, "-o", "json").JSON(&listed)
	lacking := []nodeImage{{"node2", current}}
	harness.Equal(t, "list", listed, []listedApp{
		{app.Name, "dev", views[0].Namespace, struct{ Number int }{2}, true, lacking},
		{app.Name, "prod", views[1].Namespace, struct{ Number int }{1}, true, lacking},
	})
	bare.Must("list", "-n", views[1].Namespace).Prints(commit+" from dev", "1 on node2", "shipit fill").Omits(views[0].Namespace)
	app.Must("status", "dev").Prints("node2 lacks "+current, "`shipit fill -e dev`")
	bare.Run("fill", "--app", app.Name, "-e", "absent").Exits(2).Says("no release of {{app}} in the environment absent")

	var filled []struct{ FilledImages []nodeImage }
	bare.Must("fill", "--app", app.Name, "-o", "json").Omits("warning:").JSON(&filled)
	harness.Equal(t, "filled for dev", filled[0].FilledImages, []nodeImage{{"node2", current}, {"node2", old}})
	harness.Equal(t, "node2's images", app.NodeImages("node2"), app.NodeImages("node1"))
	harness.Equal(t, "releases", releaseStatuses(app, "dev"), "healthy healthy")

	// prod found the image there already, and has claimed it all the same.
	app.Must("down", "dev", "--yes")
	harness.Equal(t, "node2's images without dev", app.NodeImages("node2"), []string{current})
}

func TestSoakFillRepairsEveryAppOnANewNode(t *testing.T) {
	labtest.Soak(t)
	const agent = `{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {selector: {matchLabels: {app: agent}},
  template: {metadata: {labels: {app: agent}}, spec: {terminationGracePeriodSeconds: 1, containers: [{name: app, image: {{app}}/api}]}}}}`
	lost, first, second := harness.Sample(t, "api"), harness.Sample(t, "api"), harness.Sample(t, "api")
	lost.Replace("deploy.yaml", "name: {{app}}", "name: a-{{app}}") // its turn comes first
	writeNoise(t, first, "services/api/src/noise", 16)
	for _, app := range []*harness.App{lost, first, second} {
		app.Replace("k8s/base/api.yaml", "replicas: 1", "replicas: 0")
		if app != lost {
			app.AddManifest("agent", agent)
		}
		app.Up()
	}
	for _, node := range harness.Nodes {
		removeNodeImage(t, node, lost.Image("api"))
	}
	harness.AddNode(t, "node3", "")
	for _, app := range []*harness.App{first, second} {
		harness.Eventually(t, "a pod that lacks its image", func() bool { return strings.Contains(app.Kubectl("get", "pods"), "ErrImageNeverPull") })
	}
	first.Must("status").Prints("node3 lacks", "`shipit fill`")
	bare := withKubeconfigOnly(t, first)
	bare.Must("list").Prints(first.Name, second.Name, "1 problem", "1 on node3")

	// A node that is cordoned to stop the failures is filled too.
	first.Kubectl("cordon", "node3")
	killWhileSending(t, bare, "node3", "fill")
	bare.Run("fill").Exits(1).Prints("not repaired").Says(lost.Image("api")+" is missing", "to build it again").Omits("waiting for the lock")
	for _, app := range []*harness.App{first, second} {
		harness.Eventually(t, "the pod to start", func() bool { return app.DaemonSet("agent").Status.NumberReady == 3 })
		harness.Equal(t, "releases", releaseStatuses(app), "healthy")
		app.NoLeftovers()
		for _, lease := range app.NodeLeases("node3") {
			harness.Matches(t, "the killed run's lease", lease, ".*containerd.io/gc.expire=.*")
		}
		bare.Must("fill", "-n", app.Namespace).Prints("nothing was missing")
	}
	harness.Equal(t, "unfinished uploads", harness.PartialBlobs(t, "node3"), []string{})
	lost.Must("fill", "-n", lost.Namespace) // this machine built it
	harness.Equal(t, "node3's images", lost.NodeImages("node3"), []string{lost.Image("api")})
	lost.Must("down", "--yes")
	harness.Equal(t, "node3's images after down", lost.NodeImages("node3"), nil)

	// One node that cannot be reached keeps no image from another.
	first.Kubectl("uncordon", "node3")
	removeNodeImage(t, "node3", second.Image("api"))
	second.Configure("nodes: {node1: {socket: /absent.sock}}")
	second.Cache = t.TempDir()
	second.Must("list", "-n", second.Namespace).Prints("1 on node3, not fully checked", "node1")
	second.Run("fill", "-n", second.Namespace).Exits(1).Prints("node3 got 1 image").Says("node1")
}

// The lab has no Spegel here, so a node that is to pull is sent the image in the end.
func TestSoakPromotionAndFillOfMirroredImages(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	views := withEnvironments(t, app, "dev", "shared: mirror: true", "plain")
	commit := app.Commit("Add environments")
	app.Up("dev")
	withoutBuilder(app).Up("shared", "--from", "dev").Omits("building")
	image := views[1].Image("api")
	harness.Matches(t, "image", image, "shipit.invalid/[0-9a-f]{32}/"+app.Name+"/api:"+commit)
	app.Must("down", "dev", "--yes")

	named := func() string {
		return harness.Ctr(t, "node2", "images", "list", "-q", "name~=shipit.invalid.*"+app.Name)
	}
	harness.Ctr(t, "node2", append([]string{"images", "remove", "--sync"}, strings.Fields(named())...)...)
	bare := withKubeconfigOnly(t, app)
	bare.Must("list", "--app", app.Name).Prints("1 on node2") // its containerd is too old to pull from a mirror
	bare.Must("fill", "--app", app.Name).Prints("node2 got 1 image")
	harness.Equal(t, "node2's image", named(), image)

	withoutBuilder(app).Up("plain", "--from", "shared").Omits("building")
	harness.Equal(t, "image", views[2].Image("api"), app.Name+"/api:"+commit)
	harness.Equal(t, "page", views[2].Page("api"), "api v1")
}
