package e2e

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// copyAllApp is a sample whose image has the whole project, .git included, and serves it below /src.
func copyAllApp(t *testing.T) *harness.App {
	app := harness.Sample(t, "api")
	app.Remove(".dockerignore")
	app.Append("services/api/Dockerfile", "WORKDIR /www/src\nCOPY . .")
	app.Commit("Copy everything")
	return app
}

// inPod runs a busybox command in a service's pod.
func inPod(app *harness.App, service string, command ...string) string {
	return app.Kubectl(append([]string{"exec", app.Pods(service)[0].Name, "--", "/bin/busybox"}, command...)...)
}

func TestSoakInitAndUpWithGitAmongTheInputs(t *testing.T) {
	labtest.Soak(t)
	app := copyAllApp(t)
	app.Remove("deploy.yaml")
	app.Commit("Before shipit")
	app.Must("init")
	app.Up().Prints("release 1 is live").Omits("starting over")
	harness.Matches(t, "tag", app.Tag("api"), app.Head()) // the new deploy.yaml is no input
	harness.Equal(t, "the commit in the image", app.Get("api", "/src/.git/refs/heads/main")[:7], app.Head())
	app.Up().Prints("nothing changed")

	app.Edit("api", "two")
	app.Up().Omits("starting over")
	harness.Equal(t, "page", app.Page("api"), "two")
	harness.Equal(t, "refs in the image", inPod(app, "api", "find", "/www/src/.git/refs", "-type", "f"), "/www/src/.git/refs/heads/main")

	// What an editor does in the background.
	app.Exec("sh", "-ec", "touch README.md; git status; git remote add origin .; git fetch -q; git gc -q")
	app.Up().Prints("nothing changed")
	app.Elsewhere().Up().Prints("nothing changed")
	app.Must("show", "2", "--patch").Prints("+two")

	commit := app.Commit("Say two")
	app.Up()
	harness.Equal(t, "the new commit in the image", app.Get("api", "/src/.git/refs/heads/main")[:7], commit)
	harness.Equal(t, "tag", app.Tag("api"), commit)
}

func TestSoakAFoldersNewModeReachesThePod(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	const folder = "services/api/src/assets"
	app.Write(folder+"/logo", "png")
	app.Exec("chmod", "700", folder)
	app.Commit("Add assets")
	app.Up()
	app.Exec("chmod", "755", folder)
	app.Up().Omits("nothing changed")
	harness.Equal(t, "mode", strings.TrimSpace(inPod(app, "api", "stat", "-c", "%a", "/www/assets")), "755")
	app.Up().Prints("nothing changed")
}

func TestSoakShipitsOwnFilesInTheContextAreNoChange(t *testing.T) {
	labtest.Soak(t)
	app := copyAllApp(t)
	app.Write("k8s/overlays/dev/kustomization.yaml", "namespace: {{app}}\nnameSuffix: -dev\nresources: [../../base]\nreplicas: [{name: api, count: 0}]\n")
	app.Configure("environments: {dev: {overlay: k8s/overlays/dev}}\nhooks: {prepare: [git status --short, cp README.md generated.md]}")
	app.Exec("cp", "README.md", "generated.md")
	commit := app.Commit("Add dev")
	// As in CI: the cache is in the checkout, and the output goes to a file beside it.
	ci := app.With("SHIPIT_CACHE_DIR=.cache/shipit").Through("sh", "-c", `"$@" >>deploy.log 2>&1`, "sh")
	ci.Up("--write")
	harness.Equal(t, "tag", app.Tag("api"), commit)
	harness.Equal(t, "own files in the image", inPod(app, "api", "find", "/www/src", "-name", "deploy.log", "-o", "-name", "shipit"), "")
	ci.Up("dev", "--write")
	ci.Up()
	log := app.Read("deploy.log")
	harness.Equal(t, "what the log says", []bool{strings.Contains(log, "nothing changed"), strings.Contains(log, "starting over"), strings.Contains(log, "dirty")}, []bool{true, false, false})

	app.Edit("api", "two")
	ci.Up()
	app.Must("show", "2", "--patch").Prints("+two").Omits("deploy.log", ".cache")
}

func TestSoakWatchWithGitAmongTheInputs(t *testing.T) {
	labtest.Soak(t)
	app := copyAllApp(t)
	app.Edit("api", "dirty")
	w := startWatch(t, app, "--write")
	w.ignores("its own snapshot, and an editor's git", func() { app.Exec("sh", "-ec", "touch README.md; git status; git gc -q") })
	w.after(func() { app.Edit("api", "two") })
	w.Await("changed: services/api/src/index.html\n")
	harness.Equal(t, "page", app.Page("api"), "two")
	w.after(func() { app.Git("tag", "v1") })
	w.Await("changed: .git\n")
	harness.Equal(t, "the tag in the image", strings.HasSuffix(app.Get("api", "/src/.git/packed-refs"), "refs/tags/v1"), true)
	harness.Equal(t, "releases", len(app.History()), 3)
}

func TestSoakASourceThatKeepsChangingIsNamed(t *testing.T) {
	labtest.Soak(t)
	app := copyAllApp(t)
	during := midBuild(t, app)
	var write func()
	write = func() {
		during.arm(write)
		if err := os.WriteFile(app.Path("server.log"), []byte(rand.Text()), 0o644); err != nil {
			t.Error(err)
		}
	}
	write()
	app.Run("up").Exits(1).Says("error: server.log, which {{app}}/api is built from, changed during the build", ".dockerignore")
}

func TestCopyingASecretIntoAnImageIsRefused(t *testing.T) {
	t.Parallel()
	app := copyAllApp(t)
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	app.Append(harness.Kustomization, "secretGenerator: [{name: made, envs: [made.env]}]")
	app.Replace("deploy.yaml", "    dockerfile:", "    secrets: {npm: {file: .npmrc}}\n    dockerfile:")
	app.Configure("secrets: {keys: {envFile: .env}, token: {keys: {T: {command: cat token.txt}}}}")
	app.Configure("environments: {prod: {secrets: {keys: {envFile: prod.env}, absent: {envFile: absent.env}}}}")
	for _, file := range []string{".env", "prod.env", ".npmrc", "k8s/base/made.env"} {
		app.Write(file, "KEY=hunter2\n")
	}
	app.Write("token.txt", "the-token\n")
	for _, command := range []string{"up", "build"} {
		app.Run(command).Exits(1).Omits("absent.env", "building").
			Says("{{app}}/api copies .env, the file of the Secret keys: add the line .env to .dockerignore").
			Says("prod.env", "the build secret npm", "name it in a COPY line")
	}
	app.Write(".dockerignore", "prod.env\n.npmrc\n")
	app.Append("services/api/Dockerfile", "COPY .env /etc/")
	app.Run("up").Exits(1).Says("copies token.txt").Omits("copies .env")
	app.Append(".dockerignore", "token.txt")
	app.Up().Says("warning: {{app}}/api copies secrets", "k8s/base/made.env")
}

func TestACorruptLayerOfABaseImageHeals(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "web")
	app.Write("base/Dockerfile", "FROM scratch\nCOPY noise /\n")
	app.Write("base/noise", "")
	writeNoise(t, app, "base/noise", 3)
	for _, service := range []string{"api", "web"} {
		dockerfile := "services/" + service + "/Dockerfile"
		app.Replace(dockerfile, "FROM scratch", "FROM base")
		app.Replace("deploy.yaml", dockerfile, dockerfile+"\n    contexts: {base: \"image:{{app}}/base\"}")
	}
	app.Configure("  {{app}}/base: base")
	app.Must("build")
	blob := app.Exec("find", app.Cache, "-path", "*/blobs/sha256/*", "-size", "+2900k")
	app.Exec("dd", "if=/dev/zero", "of="+blob, "bs=1k", "seek=100", "count=1", "conv=notrunc")
	convergesOn(t, app, "api v1").Omits("failed")
	harness.Equal(t, "the other image on that base", app.Page("web"), "web v1")
}
