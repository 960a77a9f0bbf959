package e2e

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// mirroredImages are the tags of the app's mirrored images on a node, sorted, each with " pinned" if it is.
func mirroredImages(t *testing.T, app *harness.App, node string) (images []string) {
	t.Helper()
	for line := range strings.Lines(harness.Ctr(t, node, "images", "list")) {
		if name, _, _ := strings.Cut(line, " "); mirrorname.Is(name) && strings.Contains(name, "/"+app.Name+"/") && !strings.Contains(name, "@") {
			if strings.Contains(line, "io.cri-containerd.pinned=pinned") {
				name += " pinned"
			}
			images = append(images, name)
		}
	}
	slices.Sort(images)
	return images
}

// pinned is what mirroredImages gives for a node that keeps these images of pods.
func pinned(refs ...string) (images []string) {
	for _, ref := range refs {
		images = append(images, ref+" pinned")
	}
	slices.Sort(images)
	return images
}

// digestIn is the start of the image's digest, which a mirrored name has.
func digestIn(ref string) string { return strings.Split(ref, "/")[1] }

func pullPolicy(app *harness.App, deployment string) string {
	return string(app.Deployment(deployment).Spec.Template.Spec.Containers[0].ImagePullPolicy)
}

// The lab's two nodes run no Spegel, and both are sent each image.
func TestSoakMirrorIsTurnedOnAndOff(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Up()
	plain, file := app.Image("api"), app.Read("deploy.yaml")

	app.Configure("mirror: true")
	app.Commit("Share the images")
	app.Up().Omits("could not pull")
	mirrored := app.Image("api")
	harness.Matches(t, "image", mirrored, "shipit.invalid/[0-9a-f]{32}/"+plain)
	harness.Equal(t, "pull policy", pullPolicy(app, "api"), "IfNotPresent")
	for _, node := range harness.Nodes {
		harness.Equal(t, "images on "+node, mirroredImages(t, app, node), pinned(mirrored))
	}
	// Some versions of Spegel announce only a blob that says where it is from.
	sourced := harness.Ctr(t, "node1", "content", "list", "-q", `labels."containerd.io/distribution.source.shipit.invalid"=="`+digestIn(mirrored)+"/"+app.Name+`/api"`)
	harness.Equal(t, "blobs with a source: three layers, the manifest and the configuration", len(strings.Fields(sourced)), 5)
	state := app.State()
	app.Elsewhere().Up()
	harness.Equal(t, "the state after a deploy from another machine", app.State(), state)
	app.Run("doctor").Exits(1).Prints("no node could pull a test image", "registries.yaml")

	// As if a kubelet had pulled another environment's image of the same name.
	foreign := mirrorname.Repository(app.Name+"/api", digest.FromString("another")) + ":1ded273"
	harness.Ctr(t, "node1", "images", "tag", "--local", "lab.local/pause:1", foreign)
	removeForeign := sync.OnceFunc(func() { harness.Ctr(t, "node1", "images", "remove", foreign) })
	t.Cleanup(removeForeign)

	app.Write("deploy.yaml", file)
	app.Commit("Stop sharing")
	app.Up()
	harness.Equal(t, "image and pull policy", []string{app.Image("api"), pullPolicy(app, "api")}, []string{plain, "Never"})
	app.Must("rollback")
	harness.Equal(t, "image and page", []string{app.Image("api"), app.Page("api")}, []string{mirrored, "api v1"})
	app.Must("down", "--yes")
	left := harness.Ctr(t, "node1", "images", "list", `name=="`+foreign+`"`)
	harness.Equal(t, "the other environment's copy is there, unmarked", strings.Contains(left, foreign) && !strings.Contains(left, "shipit-k8s"), true)
	removeForeign()
	for _, node := range harness.Nodes {
		harness.Equal(t, "images on "+node, slices.Concat(mirroredImages(t, app, node), app.NodeImages(node)), nil)
	}
}

func startSpegel(t *testing.T, nodes ...string) {
	t.Helper()
	harness.Lab(t, append([]string{"spegel", "on"}, nodes...)...)
	t.Cleanup(func() { harness.Lab(t, append([]string{"spegel", "off"}, nodes...)...) })
}

func uplinkBytes(t *testing.T, do func()) int {
	t.Helper()
	sent := func() int {
		bytes, err := strconv.Atoi(harness.Lab(t, "sent", "uplink"))
		harness.Check(t, err)
		return bytes
	}
	before := sent()
	do()
	return sent() - before
}

// everywhere is the sample's api with a pod on each node besides, and with mirror on.
func everywhere(t *testing.T, runtimeMB int) *harness.App {
	app := harness.SizedSample(t, runtimeMB, 1, "api")
	app.AddManifest("each", `apiVersion: apps/v1
kind: DaemonSet
metadata: {name: each}
spec:
  selector: {matchLabels: {app: each}}
  updateStrategy: {rollingUpdate: {maxUnavailable: 100%}}
  template:
    metadata: {labels: {app: each}}
    spec:
      terminationGracePeriodSeconds: 1
      containers: [{name: app, image: "{{app}}/api", imagePullPolicy: Never}]`)
	app.Configure("mirror: true\nkeep: 2")
	app.Commit("Run everywhere")
	return app
}

// node1, node3 and node4 run Spegel, which node2's containerd is too old for.
func TestSoakSpegel(t *testing.T) {
	labtest.Soak(t)
	harness.AddNode(t, "node3", "")
	harness.AddNode(t, "node4", "")
	startSpegel(t, "node1", "node3", "node4")

	t.Run("doctor", func(t *testing.T) {
		app := everywhere(t, 1)
		var found checkup
		app.Must("doctor", "-o", "json").JSON(&found)
		for _, node := range []string{"node1", "node3", "node4"} {
			harness.Matches(t, node, found.finding(node, "mirror"), "ok\npulled a test image from node[134], and served one to node[134]\n")
		}
		harness.Matches(t, "node2", found.finding("node2", "mirror"), "warning\n.*too old.*\n.*")

		harness.Lab(t, "spegel", "off", "node4")
		app.Must("doctor", "-o", "json").JSON(&found)
		harness.Matches(t, "node4", found.finding("node4", "mirror"), "(?s)warning\nit could not pull.*registries.yaml")
		app.Up().Says("node4 could not pull", "shipit doctor")
		harness.Equal(t, "page", app.Page("each"), "api v1")
		harness.Lab(t, "spegel", "on", "node4")
		for _, node := range []string{"node1", "node2", "node3", "node4"} {
			harness.Equal(t, "a test image is on "+node, strings.Contains(harness.Ctr(t, node, "images", "list", "-q"), "shipit-doctor"), false)
		}
	})

	t.Run("a node that shipit cannot reach, and one that joins", func(t *testing.T) {
		app := everywhere(t, 20)
		app.Configure(`hooks: {pre: [{from: deployment/api, command: [/bin/busybox, "true"]}]}`)
		app.Commit("Add a hook")
		app.Up().Says("node4 pulled it", "node2 is sent the images", "containerd 1.6").Omits("could not")
		first := app.Image("api")
		harness.Equal(t, "images on node4", mirroredImages(t, app, "node4"), pinned(first))

		file := app.Read("deploy.yaml")
		app.Configure("nodes: {node1: {ssh: absent@node1}}")
		var refs []string
		for _, page := range []string{"two", "three", "four"} {
			app.Edit("api", page)
			app.Commit(page)
			app.Up().Says("node1 is left to pull")
			harness.Equal(t, "page", app.Page("each"), page)
			refs = append(refs, app.Image("api"))
		}
		app.Must("status").Omits("lacks", "node1:")
		app.Must("rollback")
		harness.Equal(t, "page", app.Page("each"), "three")

		app.Write("deploy.yaml", file)
		app.Commit("Reach node1 again")
		// What node1's kubelet pulled for releases that are no longer kept is the kubelet's to collect.
		managed := func(node string) []string {
			return slices.DeleteFunc(mirroredImages(t, app, node), func(s string) bool { return node == "node1" && (s == refs[0] || s == refs[2]) })
		}
		// An image that a container has only loses its pin, and the kubelet may take a minute to remove one that has ended.
		harness.Eventually(t, "node1 to have no container of the first release", func() bool {
			return !strings.Contains(harness.Ctr(t, "node1", "containers", "list"), digestIn(first))
		})
		app.Up()
		harness.Equal(t, "images on node1", managed("node1"), pinned(refs[1], app.Image("api")))

		harness.AddNode(t, "node5", "")
		startSpegel(t, "node5")
		sent := uplinkBytes(t, func() {
			harness.Eventually(t, "a pod on the new node", func() bool { return app.DaemonSet("each").Status.NumberReady == 5 })
		})
		harness.Equal(t, "page", app.Page("each"), "four")
		if sent > 3e6 {
			t.Errorf("the workstation sent %d bytes while node5 got its image", sent)
		}
		app.Edit("api", "five") // a release, so that node5 is recorded
		app.Up()
		last := app.Image("api")
		app.Must("down", "--yes")
		for _, node := range []string{"node1", "node2", "node3", "node4", "node5"} {
			harness.Equal(t, "images on "+node, strings.Join(managed(node), " "), "")
			harness.Equal(t, "the manifest is on "+node, strings.Contains(harness.Ctr(t, node, "content", "list", "-q"), digestIn(last)), false)
		}
	})

	t.Run("nodes share a layer that came as a delta", func(t *testing.T) {
		app := everywhere(t, 1).With(alwaysDeltas)
		writeNoise(t, app, "services/api/src/noise", 1)
		app.Replace("deploy.yaml", "mirror: true", "mirror: false") // the base has a plain name
		app.Up()
		app.Replace("deploy.yaml", "mirror: false", "mirror: true")
		app.Edit("api", "two")
		app.Up().Says("delta of", "node4 pulled it").Omits("node4 could not")
		harness.Equal(t, "page", app.Page("each"), "two")

		app.Edit("api", "three")
		app.Commit("Say three")
		app.Up("--write").Says("delta of")
		harness.Matches(t, "kubectl's image", app.Kubectl("kustomize", app.Path("k8s/overlays/home")), "(?s).*image: "+app.Image("api")+"\n.*")
		app.Up().Prints("nothing changed")
	})

	t.Run("a lone node loses its images", func(t *testing.T) {
		app := harness.Sample(t, "api")
		app.PodSpec("api", "nodeName: node4")
		app.Configure("mirror: true")
		app.Commit("Run on one node")
		app.Up()
		image := pinned(app.Image("api"))
		harness.Equal(t, "the second copy", mirroredImages(t, app, "node1"), image)
		lose := func(nodes ...string) {
			for _, node := range nodes {
				names := harness.Ctr(t, node, "images", "list", "-q", "target.digest~="+digestIn(image[0]))
				harness.Ctr(t, node, append([]string{"images", "remove", "--sync"}, strings.Fields(names)...)...)
			}
		}
		app.Kubectl("scale", "deployment/api", "--replicas=0")
		app.Kubectl("wait", "--for=delete", "pods", "--all", "--timeout=2m")
		lose("node4")
		app.Kubectl("scale", "deployment/api", "--replicas=1")
		app.AwaitPage("api", "api v1")

		var status struct{ MissingImages []struct{ Node string } }
		lose("node1", "node4")
		app.Run("status", "-o", "json").JSON(&status)
		harness.Equal(t, "nodes that lack it with no copy left", status.MissingImages, []struct{ Node string }{{"node4"}})
		app.Up()
		harness.Equal(t, "images on node4", mirroredImages(t, app, "node4"), image)
	})

	t.Run("two platforms", func(t *testing.T) {
		app := harness.Sample(t, "api")
		app.Apply("{apiVersion: v1, kind: Node, metadata: {name: arm, labels: {kubernetes.io/os: linux, kubernetes.io/arch: arm64}}}")
		t.Cleanup(func() { app.Kubectl("delete", "node", "arm") })
		app.Configure("mirror: true")
		app.Commit("Share the images")
		app.Up().Says("node4 pulled it", "arm is NotReady, so it is skipped")
		index := harness.Ctr(t, "node4", "content", "list", "-q", "digest~="+digestIn(app.Image("api")))
		harness.Matches(t, "the index on node4", harness.Ctr(t, "node4", "content", "get", index), `(?s).*"arm64".*`)
		harness.Equal(t, "page", app.Page("api"), "api v1")
		app.Elsewhere().Up().Says("unchanged").Omits("pulled it")
	})
}
