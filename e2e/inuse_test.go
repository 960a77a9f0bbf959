package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

// pinnedOn lists the nodes that have an image, pinned.
func pinnedOn(t *testing.T, ref string) []string {
	t.Helper()
	return slices.DeleteFunc(slices.Clone(harness.Nodes), func(node string) bool {
		return !strings.Contains(harness.Ctr(t, node, "images", "list", "name==docker.io/"+ref), "pinned=pinned")
	})
}

func otherNode(node string) string {
	return harness.Nodes[1-slices.Index(harness.Nodes, node)]
}

func TestImageOfAPodThatStillServesIsKept(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Configure("keep: 1\nhooks: {post: [{run: 'test -z \"$BREAK\"'}]}")
	app.Container("api", "readinessProbe: {httpGet: {path: /index.html, port: 8080}, periodSeconds: 1}")
	app.Commit("Clean")
	app.Up()

	app.Edit("api", "two")
	app.With("BREAK=1").Run("up").Exits(1)
	serving, pod := app.Image("api"), app.Pods("api")[0]
	app.Remove("services/api/src/index.html")
	app.Write("services/api/src/other", "never ready")
	app.Run("up", "--timeout", "2s").Exits(1)
	harness.Equal(t, "nodes with the serving pod's image", pinnedOn(t, serving), harness.Nodes)
	app.Must("status").Omits("missing image")

	spare := otherNode(pod.Spec.NodeName)
	harness.Ctr(t, spare, "images", "remove", "--sync", "docker.io/"+serving)
	app.Must("status").Prints("missing image: " + spare + " lacks " + serving)
	app.Run("up", "--timeout", "2s").Exits(1)
	harness.Equal(t, "nodes with it after another failed deploy", pinnedOn(t, serving), harness.Nodes)

	app.Edit("api", "three")
	app.Up()
	harness.Equal(t, "nodes with it once it has been replaced", pinnedOn(t, serving), []string{})
}

func TestImagesOfWhatWasNotUpdatedAreKept(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "web")
	app.Configure("keep: 1\nhooks: {post: [{run: 'test -z \"$BREAK\"'}]}")
	app.Replace(apiYAML, "kind: Deployment", "kind: StatefulSet")
	app.Replace(apiYAML, "replicas: 1", "replicas: 1\n  updateStrategy: {rollingUpdate: {partition: 1}}")
	app.DropManifest("web")
	app.AddManifest("nightly", `{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}, spec: {schedule: "0 0 1 1 *",
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: "{{app}}/web"}]}}}}}}`)
	app.Edit("api", "one")
	app.Edit("web", "one")
	app.Up()
	partitioned := app.Pods("api")[0].Spec.Containers[0].Image

	// The CronJob leaves the manifests in a release that fails, and so is not pruned.
	app.Edit("api", "two")
	app.Edit("web", "two")
	app.With("BREAK=1").Run("up").Exits(1)
	scheduled := app.Kubectl("get", "cronjob/nightly", "-o", "jsonpath={..image}")
	app.DropManifest("nightly")
	app.Replace("deploy.yaml", "  {{app}}/web:\n    dockerfile: services/web/Dockerfile\n", "")
	app.With("BREAK=1").Run("up").Exits(1)
	harness.Equal(t, "nodes with the unpruned CronJob's image", pinnedOn(t, scheduled), harness.Nodes)

	app.Up().Says("pruned cronjob/nightly")
	harness.Equal(t, "nodes with the pruned CronJob's image", pinnedOn(t, scheduled), []string{})
	harness.Equal(t, "nodes with the image behind the partition", pinnedOn(t, partitioned), harness.Nodes)
	harness.Ctr(t, otherNode(app.Pods("api")[0].Spec.NodeName), "images", "remove", "--sync", "docker.io/"+partitioned)
	app.Up().Prints("nothing changed")
	harness.Equal(t, "nodes with it after a deploy that changes nothing", pinnedOn(t, partitioned), harness.Nodes)
}

func TestDownLeavesNoImage(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.DropManifest("api")
	app.AddManifest("nightly", `{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}, spec: {schedule: "0 0 1 1 *", misspelt: true,
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, terminationGracePeriodSeconds: 3,
    containers: [{name: app, image: "{{app}}/api", command: [/bin/busybox, sleep, "1000"]}]}}}}}}`)
	noImages := func(when string) {
		t.Helper()
		for _, node := range harness.Nodes {
			harness.Equal(t, node+"'s images "+when, app.NodeImages(node), nil)
		}
	}
	app.Kubectl("create", "namespace", app.Name) // without it, the dry run comes before the build
	app.Run("up").Exits(1).Says("misspelt")
	harness.Equal(t, "images that the refused deploy imported", len(app.NodeImages("node1")), 1)
	app.Must("down")
	noImages("after a deploy that made no release")

	app.Replace("k8s/base/nightly.yaml", " misspelt: true,", "")
	app.Up()
	app.Kubectl("create", "job", "by-hand", "--from", "cronjob/nightly")
	harness.Eventually(t, "the Job's pod runs", func() bool {
		return app.Kubectl("get", "pods", "-o", "jsonpath={.items[*].status.phase}") == "Running"
	})
	app.Must("down", "--yes").Omits("may stay")
	noImages("after a CronJob that was running")
}
