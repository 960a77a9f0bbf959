package e2e

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// importByHand gives the nodes a sample's api as `docker save | ctr import` does: with its layers uncompressed.
func importByHand(t *testing.T, app *harness.App, tag string) {
	app.Must("build") // first, or the builder would go on using the form in which it exports the layers here
	name := "docker.io/" + app.Name + "/api:" + tag
	app.Exec("sh", "-ec", `buildctl build --progress quiet --frontend dockerfile.v0 --local context=. \
			--local dockerfile=services/api --output "type=docker,name=$1,dest=.git/image.tar,compression=uncompressed,force-compression=true"
		for node in node1 node2; do ssh "$node" ctr -n k8s.io images import - <.git/image.tar; done`, "sh", name)
	t.Cleanup(func() {
		for _, node := range harness.Nodes {
			harness.Ctr(t, node, "images", "remove", name)
		}
	})
}

// isWhole is containerd's own verdict on an image.
func isWhole(t *testing.T, node, ref string) bool {
	row := harness.Ctr(t, node, "images", "check", "name==docker.io/"+ref)
	return strings.Contains(row, " complete ")
}

// dropBaseBlob leaves a node as earlier releases did: with an image's lowest layer unpacked, and without its blob.
func dropBaseBlob(t *testing.T, node, ref string) {
	harness.Lab(t, "on", node, "sh", "-ec", `manifest=$(ctr -n k8s.io images list "name==$1" | awk 'NR == 2 { print $3 }')
		ctr -n k8s.io content rm "$(ctr -n k8s.io content get "$manifest" | grep -o 'sha256:[0-9a-f]*' | sed -n 2p)"`,
		"sh", "docker.io/"+ref)
	harness.Equal(t, "whole without its base", isWhole(t, node, ref), false)
}

func TestImagesAreWholeBesideAnotherCompression(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	app.Commit("Run no pod")
	importByHand(t, app, "fixed")
	app.Up().Says(" MB, node2 ") // the nodes have every layer unpacked, and no blob of them
	image := app.Image("api")
	for _, node := range harness.Nodes {
		harness.Equal(t, "whole on "+node, isWhole(t, node, image), true)
	}

	bare := withKubeconfigOnly(t, app)
	dropBaseBlob(t, "node2", image)
	bare.Must("fill", "-n", app.Namespace).Prints("node2 got 1 image")
	harness.Equal(t, "whole after fill", isWhole(t, "node2", image), true)

	t.Log("where no source has the blob, the image goes on running; the machine that built it mends it")
	for _, node := range harness.Nodes {
		dropBaseBlob(t, node, image)
	}
	bare.Must("fill", "-n", app.Namespace).Says("lacks the blob of a layer").Prints("1 warning")
	withoutBuilder(app).Up().Prints("nothing changed").Says("lacks the blob of a layer")
	app.Up().Prints("nothing changed").Omits("warning:")
	for _, node := range harness.Nodes {
		harness.Equal(t, "whole on "+node+" after up", isWhole(t, node, image), true)
		harness.Equal(t, "leases", app.NodeLeases(node), []string{})
	}
}

// The nodes then have the release's tag under a manifest that the release does not record.
func TestImageImportedByHandUnderTheSameTagCanBeCopied(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	importByHand(t, app, app.Commit("Run no pod"))
	app.Up()
	image := app.Image("api")
	harness.Equal(t, "tag", app.Tag("api"), app.Head())
	removeNodeImage(t, "node2", image)
	withKubeconfigOnly(t, app).Must("fill", "-n", app.Namespace).Prints("node2 got 1 image")
	harness.Equal(t, "whole", isWhole(t, "node2", image), true)
}

func TestSoakImagesThatAReleaseLeftIncompleteAreMended(t *testing.T) {
	labtest.Soak(t)
	for _, commit := range harness.ReleasedCommits(t) {
		if !strings.HasPrefix(commit, "b568df1") && !strings.HasPrefix(commit, "0c32798") {
			continue // later releases store every blob
		}
		app := harness.Sample(t, "api")
		importByHand(t, app, "fixed")
		app.Released(commit).Up()
		image, pods := app.Image("api"), app.PodIDs("api")
		harness.Equal(t, "whole after "+commit, isWhole(t, "node1", image), false)
		app.Up().Prints("nothing changed")
		harness.Equal(t, "whole", isWhole(t, "node1", image), true)
		harness.Equal(t, "pods", app.PodIDs("api"), pods)
	}
}

func TestSoakImageThatOnlyAConfigMapNamesGoesToTheNodes(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api", "worker")
	app.PodSpec("api", "nodeSelector: {kubernetes.io/hostname: node1}")
	app.DropManifest("worker")
	app.AddManifest("launcher", "{apiVersion: v1, kind: ConfigMap, metadata: {name: launcher}, data: {image: {{app}}/worker}}")
	app.Commit("Launch the worker on demand")
	app.Up()
	first := app.ConfigMap("launcher").Data["image"]
	harness.Equal(t, "node2's images", app.NodeImages("node2"), []string{first})

	app.Edit("worker", "two")
	app.Commit("Say two")
	app.Up("--only", app.Name+"/worker")
	second := app.ConfigMap("launcher").Data["image"]
	harness.Equal(t, "the new tag", second, app.Name+"/worker:"+app.Head())
	harness.Equal(t, "whole on node2", isWhole(t, "node2", second), true)

	removeNodeImage(t, "node2", first)
	withKubeconfigOnly(t, app).Must("rollback", "--app", app.Name, "-n", app.Namespace)
	harness.Equal(t, "whole after a rollback", isWhole(t, "node2", first), true)
	app.Must("down", "--yes")
	harness.Equal(t, "node2's images after down", app.NodeImages("node2"), nil)
}

// After a failed rollout, the old pod goes on launching the image that its variable names.
func TestImageThatALivePodPassesOnIsKept(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "worker")
	app.DropManifest("worker")
	app.AddManifest("launcher", "{apiVersion: v1, kind: ConfigMap, metadata: {name: launcher}, data: {image: {{app}}/worker}}")
	app.Append(harness.Kustomization, `replacements:
  - source: {kind: ConfigMap, name: launcher, fieldPath: data.image}
    targets: [{select: {kind: Deployment}, fieldPaths: [spec.template.spec.containers.0.env.0.value]}]`)
	app.Container("api", "env: [{name: WORKER, value: unset}]")
	app.Configure("keep: 1")
	app.Commit("Launch the worker on demand")
	app.Up()
	first := app.Deployment("api").Spec.Template.Spec.Containers[0].Env[0].Value
	harness.Equal(t, "the variable", first, app.Name+"/worker:"+app.Head())

	app.Edit("worker", "two")
	app.Container("api", "command: [/absent]")
	app.Run("up").Exits(1)
	removeNodeImage(t, "node2", first)
	app.Run("up").Exits(1)
	harness.Equal(t, "whole", isWhole(t, "node2", first), true)
}

// Kubernetes 1.34 has image volumes behind a feature gate.
func TestSoakImageThatOnlyAVolumeNames(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api", "web")
	t.Cleanup(func() { harness.Restart(t, "apiserver") })
	app.Exec("sh", "-ec", `pid=$(cat /run/apiserver.pid); command=$(tr '\0' ' ' </proc/$pid/cmdline)
		kill -KILL $pid; while ps -L -o stat= -p $pid | grep -qv ^Z; do sleep 0.1; done
		cd /; setsid $command --feature-gates ImageVolume=true </dev/null >/var/log/apiserver.log 2>&1 &
		echo $! >/run/apiserver.pid
		timeout 120 sh -c 'until kubectl get --raw /readyz; do sleep 1; done'`)
	addNodeWithFeature(t, "ImageVolume")
	namesByID := harness.Ctr(t, "node3", "images", "list", "-q", "name~=^sha256:")
	app.DropManifest("web")
	app.PodSpec("api", "nodeName: node3")
	app.PodSpec("api", "volumes: [{name: web, image: {reference: {{app}}/web}}]")
	app.Container("api", "volumeMounts: [{name: web, mountPath: /www/web}]")
	first := app.Name + "/web:" + app.Commit("Mount the web image")
	app.Up()
	const page = "/web/www/index.html"
	harness.Equal(t, "page", app.Get("api", page), "web v1")
	harness.Equal(t, "node1's images", app.NodeImages("node1"), nil)
	app.Up().Prints("nothing changed")

	app.Edit("web", "two")
	app.Up("--only", app.Name+"/web", "--atomic")
	harness.Equal(t, "the edited page", app.Get("api", page), "two")

	removeNodeImage(t, "node3", first)
	app.Must("rollback")
	harness.Equal(t, "the page after a rollback", app.Get("api", page), "web v1")
	harness.Equal(t, "whole", isWhole(t, "node3", first), true)
	app.Must("down", "--yes")
	harness.Equal(t, "node3's images after down", app.NodeImages("node3"), nil)
	harness.Equal(t, "names by ID", harness.Ctr(t, "node3", "images", "list", "-q", "name~=^sha256:"), namesByID)
}
