package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// withEnvironments gives a sample an environment for each "NAME" or "NAME: SETTINGS", in a namespace
// of its own, and returns a view of each. $BUILDER chooses the builder.
func withEnvironments(t *testing.T, app *harness.App, environments ...string) (views []*harness.App) {
	t.Helper()
	app.Replace("k8s/overlays/home/kustomization.yaml", "namespace: {{app}}\n", "")
	text := "builder: ${BUILDER:-auto}\nenvironments:"
	for _, environment := range environments {
		name, settings, _ := strings.Cut(environment, ": ")
		view := app.With()
		view.Namespace = harness.Empty(t).Namespace
		views = append(views, view)
		text += fmt.Sprintf("\n  %s: {namespace: %s, %s}", name, view.Namespace, settings)
	}
	app.Configure(text)
	return views
}

// withoutBuilder is the app on another machine, which has an empty cache and cannot build.
func withoutBuilder(app *harness.App) *harness.App {
	return app.Elsewhere().With("BUILDER=unix:///absent")
}

// runningID is what containerd says that a service's pod runs.
func runningID(app *harness.App, service string) string {
	return app.Pods(service)[0].Status.ContainerStatuses[0].ImageID
}

type promotedFrom struct {
	Environment, Commit, Context string
	Release                      int
}

func promotions(app *harness.App, environment string) (all []promotedFrom) {
	var releases []struct{ Promoted promotedFrom }
	app.Must("history", environment, "-o", "json").JSON(&releases)
	for _, r := range releases {
		all = append(all, r.Promoted)
	}
	return all
}

func TestPromotionDeploysTheVeryImages(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Append("services/api/Dockerfile", `RUN ["/bin/busybox", "sh", "-c", "/bin/busybox cat /proc/sys/kernel/random/uuid >/www/build"]`)
	views := withEnvironments(t, app, "dev", "prod")
	dev, prod := views[0], views[1]
	tested, fullCommit := app.Commit("Add environments"), app.Git("rev-parse", "HEAD")
	app.Run("up", "prod", "--from", "dev").Exits(1).Says("dev has no release", dev.Namespace)
	app.Up("dev")

	ci := withoutBuilder(app)
	ci.Edit("api", "untested")
	ci.Remove("runtime/blob") // no input is read
	ci.Replace("deploy.yaml", "    dockerfile:", "    args: {TOKEN: \"${ONLY_FOR_BUILDS}\"}\n    dockerfile:")
	later := ci.Commit("Go on")
	ci.Must("diff", "prod", "--from", "dev").Prints("api:" + tested)
	ci.Up("prod", "--from", "dev").Says("images are from commit "+tested, "working tree, which is at "+later).Omits("building")
	harness.Equal(t, "image", []string{prod.Image("api"), runningID(prod, "api")}, []string{dev.Image("api"), runningID(dev, "api")})
	harness.Equal(t, "build", prod.Get("api", "/build"), dev.Get("api", "/build"))
	harness.Equal(t, "causes", prod.Causes("deployment/api"), []string{"promote " + tested + " from dev (release 1), manifests " + later + ": Add environments"})
	harness.Equal(t, "record", promotions(ci, "prod"), []promotedFrom{{Environment: "dev", Release: 1, Commit: fullCommit}})
	ci.Must("show", "1", "-e", "prod").Prints("release 1 of dev, commit " + tested)
	ci.Up("prod", "--from", "dev:1").Prints("nothing changed")
	app.With("BUILDER=unix:///absent").Up("prod").Prints("nothing changed")

	before := prod.State()
	ci.Run("up", "prod", "--from", "dev:7").Exits(1).Says("dev has no release 7")
	ci.Replace("deploy.yaml", "images:\n", "images:\n  {{app}}/new: services/api\n")
	ci.AddManifest("new", "{apiVersion: v1, kind: Pod, metadata: {name: new}, spec: {containers: [{name: app, image: {{app}}/new}]}}")
	ci.Run("up", "prod", "--from", "dev").Exits(1).Says("release 1 of dev has no image {{app}}/new")
	harness.Equal(t, "state after the refusals", prod.State(), before)

	// The promoted image is prod's too, and so outlives dev.
	app.Must("down", "dev", "--yes")
	for _, node := range harness.Nodes {
		harness.Equal(t, node+"'s images", app.NodeImages(node), []string{prod.Image("api")})
	}
}

func TestUpReusesAnotherEnvironmentsImage(t *testing.T) {
	t.Parallel()
	app := withOwnKubeconfig(t, harness.Sample(t, "api"))
	app.Replace("k8s/base/api.yaml", "replicas: 1", "replicas: 0")
	app.Kubectl("config", "set-cluster", "down", "--server", "https://127.0.0.1:1")
	app.Exec("kubectl", "config", "set-context", "down", "--cluster", "down", "--user", "admin")
	views := withEnvironments(t, app, "dev", "prod", "away: kubeContext: down", "absent: kubeContext: absent",
		"other: images: {{{app}}/api: {args: {MODE: other}}}")
	app.Append("services/api/Dockerfile", "ARG MODE\nENV MODE=$MODE")
	app.Commit("Add environments")
	app.Up("dev").Says("building").Omits("warning")

	ci := withoutBuilder(app)
	ci.Up("prod").Says("release 1 of dev has it with the same inputs").Omits("building", "warning")
	harness.Equal(t, "image", views[1].Image("api"), views[0].Image("api"))
	ci.Run("up", "other").Exits(1).Says("unix:///absent")
	ci.Run("up", "prod", "--from", "away").Exits(1).Says("--from away", "127.0.0.1:1").Omits("labelSelector")
}

func TestFromRefusesWhatNamesNoRelease(t *testing.T) {
	t.Parallel()
	app := offlineProject(t)
	for _, from := range []string{"dev:", "dev:0", "dev:x", ":3", "dev:1:2"} {
		app.Run("up", "prod", "--from", from).Exits(2).Says("names no release", "dev:4")
	}
	app.Run("up", "prod", "--from", "dev", "--rebuild").Exits(2).Says("--rebuild")
}

func TestSoakPromotionOfAnEarlierOrFailedRelease(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	views := withEnvironments(t, app, "dev: keep: 1", "stage", "prod: images: {{{app}}/api: {args: {MODE: prod}}}")
	stage, prod := views[1], views[2]
	first := app.Commit("Add environments")
	app.Up("dev")
	row := harness.Ctr(t, "node1", "images", "list", "name==docker.io/"+app.Name+"/api:"+first)
	manifest := regexp.MustCompile(`sha256:\w+`).FindString(row)
	app.Edit("api", "two")
	second := app.Commit("Say two")
	app.Up("dev")
	app.Edit("api", "three")
	app.Container("api", "command: [/absent]")
	app.Run("up", "dev").Exits(1)
	app.Git("checkout", ".")

	ci := withoutBuilder(app)
	ci.Run("up", "stage", "--from", "dev").Exits(1).Says("release 3 of dev", "not healthy (failed)", "--from dev:2", "--from dev:3")
	ci.Run("up", "stage", "--from", "absent").Exits(2).Says("absent", "dev")
	for _, node := range harness.Nodes { // its last pod may have kept it
		if image := app.Name + "/api:" + first; strings.Contains(strings.Join(app.NodeImages(node), " "), image) {
			removeNodeImage(t, node, image)
		}
		harness.Eventually(t, "containerd to collect the image on "+node, func() bool { // until then it can be promoted
			return !strings.Contains(harness.Ctr(t, node, "content", "list", "-q"), manifest)
		})
	}
	ci.Run("up", "stage", "--from", "dev:1").Exits(1).Says("no longer kept", "check out commit "+first)
	harness.Equal(t, "namespaces after the refusals", app.Kubectl("get", "namespace", stage.Namespace, "--ignore-not-found"), "")

	ci.Up("stage", "--from", "dev:2").Omits("warning")
	harness.Equal(t, "causes", stage.Causes("deployment/api"), []string{"promote " + second + " from dev (release 2): Say two"})
	ci.Up("prod", "--from", "stage").Says("other settings here (args)")
	ci.Up("prod", "--from", "dev:3").Says("not healthy (failed)", "uncommitted changes")
	harness.Equal(t, "page", prod.Page("api"), "three")
	harness.Matches(t, "tag", prod.Tag("api"), second+"-dirty-[0-9a-f]{8}")

	ci.Must("rollback", "-e", "prod")
	harness.Equal(t, "page after the rollback", prod.Page("api"), "two")
	all := promotions(ci, "prod")
	harness.Equal(t, "where the rollback's images are from", all[2], all[0])
}

func TestSoakPromotionThroughRegistries(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	names := []string{"dev", "one", "two", "same", "nodes"}
	views := withEnvironments(t, app, "dev", `one: registry: "http://workstation:5000/one"`, `two: registry: "http://workstation:5000/two", ssh: {port: 1}`,
		`same: registry: "http://workstation:5000/two", ssh: {port: 1}`, "nodes")
	// No pod runs in between, so that no node pulls what the last step has to fetch from the registry.
	app.Replace("k8s/base/api.yaml", "replicas: 1", "replicas: 0")
	commit := app.Commit("Add environments")
	var built, promoted struct{ Images []struct{ Digest string } }
	app.Up("dev", "-o", "json").JSON(&built)
	for i, name := range names[1:] {
		ci := withoutBuilder(app)
		if name == "nodes" {
			app.Must("down", "dev", "--yes")
			ci.Replace("k8s/base/api.yaml", "replicas: 0", "replicas: 1")
		}
		ci.Up(name, "--from", names[i], "-o", "json").Omits("building").JSON(&promoted)
		harness.Equal(t, "digest in "+name, promoted, built)
	}
	harness.Equal(t, "pushed image", views[2].Image("api"), "workstation:5000/two/"+app.Name+"/api:"+commit+"@"+built.Images[0].Digest)
	harness.Equal(t, "imported image", views[4].Image("api"), app.Name+"/api:"+commit)
	harness.Equal(t, "page", views[4].Page("api"), "api v1")
}

func TestSoakUserWhoMayNotReadTheOtherEnvironment(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Configure("nodes: {node1: {}, node2: {}}")
	dev := withEnvironments(t, app, "dev", "prod")[0]
	app.Commit("Add environments")
	app.Up("prod")
	app.Kubectl("create", "namespace", dev.Namespace)
	user := limitedUser(t, dev)
	user.Run("up", "dev", "--from", "prod").Exits(1).Says("--from prod", "forbidden")
	user.Up("dev").Says("building").Omits("warning", "forbidden")

	for _, command := range []string{"list", "fill"} {
		user.Must(command, "-e", "dev").Says("may not list secrets across namespaces", "only namespace "+dev.Namespace).Prints("dev").Omits("prod")
		withKubeconfigOnly(t, user).Run(command).Exits(1).Says("may not list secrets across namespaces", "-n")
	}
}

// The arm64 Node has no kubelet, and borrows node2's containerd, which the app otherwise keeps off.
func TestSoakPromotionAndFillWithTwoPlatforms(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Append("services/api/Dockerfile", "ARG TARGETARCH\nENV ARCH=$TARGETARCH")
	app.PodSpec("api", "tolerations: [{key: pretend, operator: Exists}]", `affinity: {nodeAffinity: {
          requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: NotIn, values: [node2]}]}]}}}`)
	app.Configure("nodes: {pi: {ssh: node2}}")
	prod := withEnvironments(t, app, "dev", `prod: registry: "http://workstation:5000/prod"`)[1]
	app.Commit("Add environments")
	app.Up("dev")

	t.Cleanup(func() { app.Kubectl("delete", "node", "pi", "--ignore-not-found") })
	node := t.TempDir() + "/node.yaml"
	harness.Check(t, os.WriteFile(node, []byte(`{apiVersion: v1, kind: Node, metadata: {name: pi}, spec: {taints: [{key: pretend, effect: NoSchedule}]},
  status: {nodeInfo: {architecture: arm64, operatingSystem: linux, containerRuntimeVersion: "containerd://1.6.20"}, conditions: [{type: Ready, status: "True"}]}}`), 0o600))
	app.Kubectl("create", "-f", node)
	app.Run("up", "prod", "--from", "dev").Exits(1).Says("only for linux/amd64", "needs linux/arm64")
	harness.Equal(t, "namespaces after the refusal", app.Kubectl("get", "namespace", prod.Namespace, "--ignore-not-found"), "")
	app.Run("fill", "--app", app.Name).Exits(1).Says("was not built for linux/arm64, which pi needs", "shipit up -e dev")

	// Neither node has the index that the registry needs.
	app.Up("dev")
	ci := withoutBuilder(app)
	var promoted struct {
		Images []struct{ Platforms []string }
	}
	ci.Up("prod", "--from", "dev", "-o", "json").JSON(&promoted)
	harness.Equal(t, "platforms", promoted.Images[0].Platforms, []string{"linux/amd64", "linux/arm64"})
	harness.Equal(t, "page", prod.Page("api"), "api v1")
	app.Up("prod", "--from", "dev").Prints("nothing changed")
}

func TestSoakPromotionOfAPart(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api", "web")
	prod := withEnvironments(t, app, "dev", "prod: protect: true")[1]
	first := app.Commit("Add environments")
	app.Up("dev")
	app.Up("prod", "--from", "dev")
	app.Edit("api", "two")
	app.Edit("web", "two")
	second := app.Commit("Say two")
	app.Up("dev", "--only", "web")
	app.Up("prod", "--from", "dev").Says("deploy with --only", "older than commit "+second)
	harness.Equal(t, "tags", []string{prod.Tag("api"), prod.Tag("web")}, []string{first, second})

	app.Edit("web", "three")
	third := app.Commit("Say three")
	app.Up("dev")
	withoutBuilder(app).Up("prod", "--from", "dev", "--only", "api").Omits("warning")
	harness.Equal(t, "tags", []string{prod.Tag("api"), prod.Tag("web")}, []string{third, second})

	// What --only leaves in dev may be uncommitted, or older than prod's.
	app.Edit("api", "uncommitted")
	app.Up("dev")
	app.Git("checkout", ".")
	app.Edit("web", "four")
	app.Commit("Say four")
	app.Up("dev", "--only", "web")
	before := prod.State()
	app.Run("up", "prod", "--from", "dev").Exits(1).Says("protected", "built from uncommitted changes")
	app.Must("rollback", "1", "-e", "dev")
	app.Up("dev", "--only", "web")
	app.Run("up", "prod", "--from", "dev").Exits(1).Says("protected", "api:"+first+" may be older")
	harness.Equal(t, "state after the refusals", prod.State(), before)

	// A whole deploy that finds nothing to change shows that no image was left behind.
	app.Up("dev", "--only", "api")
	app.Up("dev").Prints("nothing changed")
	app.Up("prod", "--from", "dev").Omits("warning")
	harness.Equal(t, "page", prod.Page("web"), "four")
}
