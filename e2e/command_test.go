package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// buildctlTo is a program other than shipit that builds a sample's api, with this exporter.
func buildctlTo(output string) string {
	return `buildctl build --progress plain --frontend dockerfile.v0 --local context=. --local dockerfile=services/api` +
		` --opt platform=$SHIPIT_PLATFORMS --output ` + output
}

// byCommand has a script build a sample's api. No Dockerfile can be built then, since there is no builder.
func byCommand(app *harness.App, script, settings string) {
	app.Write("make-image", script+"\n")
	app.Replace("deploy.yaml", "    dockerfile: services/api/Dockerfile\n", "    command: sh -e ./make-image\n"+settings)
}

func TestCommandBuildsAnImage(t *testing.T) {
	t.Parallel()
	app, box := harness.Sample(t, "api").With("BUILDER=unix:///absent"), newMailbox(t)
	script := "echo ran >>" + box.path("runs") + "\n" + buildctlTo(`type=oci,dest="$SHIPIT_OUTPUT"`)
	const inputs = "    inputs: [make-image, runtime, services/api]\n"
	byCommand(app, script, inputs)
	views := withEnvironments(t, app, "dev", "prod")
	dev, prod := views[0], views[1]
	first := app.Commit("Build by a command")
	app.Up("dev")
	harness.Equal(t, "tag and page", []string{dev.Tag("api"), dev.Page("api")}, []string{first, "api v1"})

	app.Append("README.md", "More.")
	app.Commit("Write more")
	app.Elsewhere().Up("dev").Prints("nothing changed")
	app.Elsewhere().Up("prod", "--from", "dev")
	harness.Equal(t, "the promoted image", runningID(prod, "api"), runningID(dev, "api"))
	harness.Equal(t, "runs", box.words("runs"), "ran")

	app.Edit("api", "two")
	app.Up("dev")
	harness.Matches(t, "tag", dev.Tag("api"), app.Head()+anyDirtyTag)
	harness.Equal(t, "page", dev.Page("api"), "two")
	app.Must("rollback", "-e", "dev")
	harness.Equal(t, "page after the rollback", dev.Page("api"), "api v1")

	// With no inputs it always runs, and the same content keeps its tag.
	app.Edit("api", "api v1")
	app.Replace("deploy.yaml", inputs, "")
	app.Commit("List no inputs")
	app.Up("dev").Prints("nothing changed")
	app.Up("dev").Prints("nothing changed")
	harness.Equal(t, "runs", box.words("runs"), "ran ran ran ran")

	state := dev.State()
	app.Write("make-image", script+"\n"+`truncate -s 100000 "$SHIPIT_OUTPUT"`)
	app.Run("up", "dev").Exits(1).Says("building {{app}}/api", "cut short")
	app.Write("make-image", "SHIPIT_PLATFORMS=linux/s390x\n"+script)
	app.Run("up", "dev").Exits(1).Says("but for linux/s390x", "$SHIPIT_PLATFORMS")
	app.Write("make-image", "echo main.go:3: undefined; exit 7")
	app.Run("up", "dev").Exits(1).Says("exit status 7", "| main.go:3: undefined")
	harness.Equal(t, "state", dev.State(), state)
}

func TestCommandWithNoInputsGetsNoCleanTagForAnEdit(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	byCommand(app, "echo edited >services/api/src/index.html\n"+buildctlTo(`type=docker,dest="$SHIPIT_OUTPUT"`), "")
	commit := app.Commit("Edit during the build")
	app.Must("build").Says("services/api/src/index.html", "starting over").Prints("api:" + commit + "-dirty-")
}

func TestSoakDevRunsACommandBesideAPulledImage(t *testing.T) {
	labtest.Soak(t)
	app, upstream := harness.Sample(t, "api", "web"), thirdParty{harness.Sample(t, "api")}
	byCommand(app, buildctlTo(`type=oci,dest="$SHIPIT_OUTPUT"`), "    inputs: [make-image, runtime, services/api]\n")
	repository := upstream.publish("pulled")
	app.Replace("k8s/base/web.yaml", "{{app}}/web", repository)
	app.Replace("deploy.yaml", "{{app}}/web:\n    dockerfile: services/web/Dockerfile",
		repository+": {pull: true, plainHTTP: true}")
	app.Commit("Build one by a command, and pull the other")
	dev := startDev(t, app)
	pulled := app.PodIDs("web")

	dev.after(func() { app.Edit("api", "two") })
	harness.Equal(t, "pages", []string{app.Page("api"), app.Page("web")}, []string{"two", "pulled"})
	harness.Equal(t, "the pulled image's pods", app.PodIDs("web"), pulled)
	dev.Interrupt()
	dev.Wait()

	app.Append(apiDockerfile, `ENTRYPOINT ["/bin/busybox", "false"]`)
	app.Run("up", "--atomic").Exits(1).Says("is live again")
	harness.Equal(t, "page after --atomic", app.Page("api"), "two")
}

func throughDockerCommand(t *testing.T, kind string) {
	harness.Docker(t, kind)
	app := harness.Sample(t, "api")
	byCommand(app, buildctlTo(`type=docker,name="$SHIPIT_IMAGE" | docker load`), "")
	commit := app.Commit("Leave the image in Docker")
	app.Up()
	harness.Equal(t, "tag and page", []string{app.Tag("api"), app.Page("api")}, []string{commit, "api v1"})
	harness.Equal(t, "images in Docker", app.Exec("docker", "images", "-q", app.Name+"/api"), "")
	app.Write("make-image", "true")
	app.Run("up").Exits(1).Says("has left no archive", `"$SHIPIT_IMAGE"`)
}

func TestSoakCommandLeavesItsImageInDocker(t *testing.T) {
	labtest.Soak(t)
	for _, kind := range []string{"debian", "classic", "containerd"} {
		t.Run(kind, func(t *testing.T) { throughDockerCommand(t, kind) })
	}
}

const koProgram = `package main

import (
	"fmt"
	"net/http"
)

func main() {
	page := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ko v1") }
	panic(http.ListenAndServe(":8080", http.HandlerFunc(page)))
}
`

func TestSoakKoBuildsAnImage(t *testing.T) {
	labtest.Soak(t)
	if _, err := exec.LookPath("ko"); err != nil {
		t.Fatal("needs ko: run e2e/lab install ko")
	}
	// ko has flags of its own for Go, and the tests' would make it compile the standard library once more.
	app := harness.Sample(t, "api").With("GOFLAGS=")
	app.Write("base/Dockerfile", "FROM scratch\nCOPY Dockerfile /\n")
	app.Write(".ko.yaml", "defaultBaseImage: "+pushImage(app, "base", "base")+"\n")
	app.Write("go.mod", "module example.com/shop\n\ngo 1.22\n")
	app.Write("cmd/api/main.go", koProgram)
	const archive, layout = `--tarball "$SHIPIT_OUTPUT"`, `--oci-layout-path "$SHIPIT_OUTPUT" --platform "$SHIPIT_PLATFORMS"`
	app.Replace("deploy.yaml", "    dockerfile: services/api/Dockerfile\n", fmt.Sprintf(
		"    command: ko build --insecure-registry --push=false %s ./cmd/api\n    inputs: [cmd, go.mod, .ko.yaml]\n", archive))
	first := app.Commit("Build with ko")
	app.Up()
	harness.Equal(t, "tag and page", []string{app.Tag("api"), app.Page("api")}, []string{first, "ko v1"})

	app.Append("README.md", "More.")
	app.Commit("Write more")
	app.Up().Prints("nothing changed").Omits("building")

	app.Replace("cmd/api/main.go", "v1", "v2")
	app.Replace("deploy.yaml", archive, layout)
	second := app.Commit("Say two")
	app.Up()
	harness.Equal(t, "tag and page", []string{app.Tag("api"), app.Page("api")}, []string{second, "ko v2"})
	harness.Matches(t, "node2's images", strings.Join(app.NodeImages("node2"), " "), ".*:"+second+".*")

	app.Replace("cmd/api/main.go", "panic(", "panik(")
	app.Run("up").Exits(1).Says("undefined: panik")
	app.Must("rollback")
	harness.Equal(t, "page after the rollback", app.Page("api"), "ko v1")
}
