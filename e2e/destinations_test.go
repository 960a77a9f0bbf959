package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// deploysAndEdits takes an app with a RUN step through a first deploy and a one-line edit.
// builder is how the output names the one that was used. What goes to the remote nodes is counted.
func deploysAndEdits(t *testing.T, app *harness.App, builder string, remote ...string) {
	app.Replace("services/api/Dockerfile", "ENTRYPOINT", `RUN ["/bin/busybox", "sh", "-c", "echo ran >/www/run.txt"]`+"\nENTRYPOINT")
	app.Commit("Run a step")
	app.Up().Says("building with " + builder)
	harness.Equal(t, "what the step wrote", app.Get("api", "/run.txt"), "ran")

	app.Edit("api", "two")
	commit := app.Commit("Say two")
	awaitHelpersGone(t, app) // or their end would be counted
	sent := -sentTo(t, remote)
	app.Up()
	sent += sentTo(t, remote)
	t.Logf("the edit sent %d bytes", sent)
	if sent <= 0 || sent >= 300_000 {
		t.Error("want under 300 kB")
	}
	harness.Equal(t, "page", app.Page("api"), "two")
	for _, node := range harness.Nodes {
		harness.Matches(t, node+"'s images", strings.Join(app.NodeImages(node), " "), ".*:"+commit+".*")
	}
}

func awaitHelpersGone(t *testing.T, app *harness.App) {
	harness.Eventually(t, "the helper pods to be gone", func() bool { return app.Kubectl("-n", "shipit-helper", "get", "pods", "-o", "name") == "" })
}

func sentTo(t *testing.T, nodes []string) (total int) {
	for _, node := range nodes {
		sent, err := strconv.Atoi(harness.Lab(t, "sent", node))
		harness.Check(t, err)
		total += sent
	}
	return total
}

func throughDocker(t *testing.T, kind string) {
	harness.Docker(t, kind)
	app := harness.Sample(t, "api")
	app.Configure("builder: docker")
	deploysAndEdits(t, app, "Docker", harness.Nodes...)
}

func TestDisruptDockerBuilds(t *testing.T) {
	labtest.Disruptive(t)
	throughDocker(t, "debian")
}

func TestSoakCurrentDockerBuilds(t *testing.T) {
	labtest.Soak(t)
	for _, kind := range []string{"classic", "containerd"} {
		t.Run(kind, func(t *testing.T) { throughDocker(t, kind) })
	}
}

// The node has no BuildKit and no Docker, and its own containerd is local.
func TestDisruptOnANodeWithNothingInstalled(t *testing.T) {
	labtest.Disruptive(t)
	deploysAndEdits(t, harness.Sample(t, "api").On("node1"), "embedded BuildKit", "node2")
}

func TestSoakBuilderOverSSH(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Configure("builder: ssh://node2" + os.Getenv("LAB_STATE") + "/buildkitd.sock")
	deploysAndEdits(t, app, "BuildKit at ssh://node2", harness.Nodes...)
}

// pushImage builds a folder into the lab's registry.
func pushImage(app *harness.App, dir, name string) string {
	ref := "workstation:5000/" + app.Name + "/" + name
	app.Exec("buildctl", "build", "--progress", "quiet", "--frontend", "dockerfile.v0", "--local", "context="+dir, "--local", "dockerfile="+dir,
		"--output", "type=image,push=true,registry.insecure=true,name="+ref)
	return ref
}

// withHelperImage is a sample whose helperImage stands in for the official BuildKit one.
func withHelperImage(t *testing.T) *harness.App {
	app := harness.Sample(t, "api")
	standIn := buildtest.BuildKitContext(t)
	buildtest.Program(t, standIn+"/root/bin", "busybox")
	for _, applet := range []string{"sh", "timeout", "head", "id", "df"} {
		harness.Check(t, os.Symlink("busybox", standIn+"/root/bin/"+applet))
	}
	app.Configure("helperImage: " + pushImage(app, standIn, "buildkit"))
	return app
}

func TestSoakClusterBuilder(t *testing.T) {
	labtest.Soak(t)
	app := withHelperImage(t)
	t.Cleanup(func() { app.Kubectl("delete", "namespace", "shipit-builder", "--ignore-not-found") })
	app.Configure("builder: cluster")
	deploysAndEdits(t, app, "BuildKit at the cluster's builder pod", harness.Nodes...)
}

func TestSoakThroughHelperPods(t *testing.T) {
	labtest.Soak(t)
	app := withHelperImage(t)
	app.Configure("via: pod\nssh: {port: 1} # no ssh is needed")
	deploysAndEdits(t, app, "BuildKit", harness.Nodes...)
	awaitHelpersGone(t, app)
}

// A container stands in for a kind node: it has the node's name, a relay, and a path to its containerd.
func TestSoakThroughDockerExec(t *testing.T) {
	labtest.Soak(t)
	harness.Docker(t, "debian")
	app := harness.Sample(t, "api")
	root := t.TempDir()
	buildtest.Program(t, root+"/bin", "busybox")
	buildtest.Program(t, root+"/bin", "buildctl")
	harness.Check(t, os.Symlink("busybox", root+"/bin/sh"))
	app.Exec("sh", "-c", `tar -C "$0" -c . | docker import - stand-in`, root)
	t.Cleanup(func() { app.Exec("docker", "rm", "--force", "node2") })
	app.Exec("docker", "run", "--detach", "--name", "node2", "--network", "none", "--pid", "host", "--cap-add", "SYS_PTRACE", "stand-in", "/bin/busybox", "sleep", "600")
	kubelet := app.Exec("pgrep", "--oldest", "--full", `^kubelet .*\.12$`)
	app.Configure(fmt.Sprintf("nodes: {node2: {via: docker, socket: /proc/%s/root/run/containerd/containerd.sock}}", kubelet))
	deploysAndEdits(t, app, "BuildKit", harness.Nodes...)
	app.Must("doctor").Prints("docker exec node2")
}

func TestRegistryInsteadOfImporting(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Configure("registry: http://workstation:5000/team\nssh: {port: 1} # no node is contacted")
	takePageFromVariable(app)
	first := app.Commit("Use a registry")
	app.Up()
	image := app.Image("api")
	harness.Matches(t, "image", image, "workstation:5000/team/"+app.Name+"/api:"+first+"@sha256:[0-9a-f]{64}")
	harness.Equal(t, "pull policy", string(app.Deployment("api").Spec.Template.Spec.Containers[0].ImagePullPolicy), "IfNotPresent")

	noBuilder := app.Elsewhere().With("BUILDKIT_HOST=unix:///absent")
	noBuilder.Up().Prints("nothing changed").Omits("building")

	// Other content under the same commit must not move the tag.
	app.With("PAGE=other").Up()
	harness.Matches(t, "image", app.Image("api"), ".*/api:"+first+"-[0-9a-f]{8}@sha256:.*")

	noBuilder.Must("rollback")
	harness.Equal(t, "image after the rollback", app.Image("api"), image)
	harness.Equal(t, "page", app.Page("api"), "api v1")
}

func TestImagesGoOnlyWherePodsCan(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "web")
	app.PodSpec("api", "nodeSelector: {kubernetes.io/hostname: node1}")
	app.PodSpec("web", "nodeName: node2")
	commit := app.Commit("Place the services")
	app.Up()
	harness.Equal(t, "node1's images", app.NodeImages("node1"), []string{app.Name + "/api:" + commit})
	harness.Equal(t, "node2's images", app.NodeImages("node2"), []string{app.Name + "/web:" + commit})

	before := app.State()
	app.Replace("k8s/base/api.yaml", "hostname: node1", "hostname: node9")
	app.Run("up").Exits(1).Says("deployment/api cannot be scheduled", "nodeSelector")
	harness.Equal(t, "state", app.State(), before)
}

// The arm64 Node has no kubelet, and borrows node2's containerd, which the app otherwise keeps off.
func TestDisruptEachNodeGetsItsOwnPlatform(t *testing.T) {
	labtest.Disruptive(t)
	app := harness.Sample(t, "api")
	app.Write("hello/main.go", "package main\n\nfunc main() {}\n")
	for _, arch := range []string{"amd64", "arm64"} {
		app.With("GOARCH="+arch, "GOFLAGS=", "CGO_ENABLED=0").Exec("go", "build", "-o", "hello/"+arch, "hello/main.go")
	}
	app.Append("services/api/Dockerfile", "ARG TARGETARCH\nCOPY hello/$TARGETARCH /www/hello")
	app.PodSpec("api", "tolerations: [{key: pretend, operator: Exists}]", `affinity: {nodeAffinity: {
          requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: NotIn, values: [node2]}]}]}}}`)
	app.Configure("nodes: {pi: {ssh: node2}}")
	commit := app.Commit("Build for two CPUs")

	// With no room for pods, the scheduler leaves it alone.
	t.Cleanup(func() { app.Kubectl("delete", "node", "pi", "--ignore-not-found") })
	app.Write(".git/node.yaml", `{apiVersion: v1, kind: Node, metadata: {name: pi}, spec: {taints: [{key: pretend, effect: NoSchedule}]},
  status: {nodeInfo: {architecture: arm64, operatingSystem: linux, containerRuntimeVersion: "containerd://1.6.20"}, conditions: [{type: Ready, status: "True"}]}}`)
	app.Kubectl("create", "-f", ".git/node.yaml")
	app.Up()
	harness.Equal(t, "page", app.Page("api"), "api v1")
	for node, platform := range map[string]string{"node1": "linux/amd64", "node2": "linux/arm64"} {
		listed := harness.Ctr(t, node, "images", "list", "name==docker.io/"+app.Name+"/api:"+commit)
		harness.Matches(t, node+"'s image", listed, `(?s).*iB\s+`+platform+`\s.*`)
	}

	before := app.State()
	app.Append("services/api/Dockerfile", `RUN ["/www/hello"]`)
	app.Run("up").Exits(1).Says("linux/arm64", "BUILDPLATFORM")
	harness.Equal(t, "state", app.State(), before)
}
