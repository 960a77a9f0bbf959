package e2e

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

const anyDirtyTag = "-dirty-[0-9a-f]{8}"

// compiledApp is a sample whose page is compiled from page.src to an ignored file. Its environment prod is protected.
func compiledApp(t *testing.T, hooks string) (app, prod *harness.App, commit string) {
	app, prod = harness.Sample(t, "api"), harness.Empty(t)
	app.Remove("services/api/src/index.html")
	app.Append(".gitignore", "*.html")
	app.Write("page.src", "committed")
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	app.Replace("k8s/overlays/home/kustomization.yaml", "namespace: {{app}}\n", "")
	app.Configure("environments: {dev: {namespace: {{app}}}, prod: {protect: true, namespace: " + prod.Namespace + "}}")
	app.Configure("hooks: {prepare: [" + hooks + "]}")
	return app, prod, app.Commit("Compile the page")
}

func TestOutputOfEditedSourceIsNotClean(t *testing.T) {
	t.Parallel()
	app, prod, commit := compiledApp(t, "cp page.src services/api/src/index.html")
	app.Up("dev")
	app.Write("page.src", "edited")
	app.Up("dev", "--only", "api", "--atomic")
	harness.Matches(t, "tag", app.Tag("api"), commit+anyDirtyTag)

	app.Git("restore", ".")
	app.Run("up", "prod", "--from", "dev").Exits(1).Says("was built from uncommitted changes")
	app.Up("prod", "--from", "dev", "--force")
	harness.Matches(t, "cause", prod.Causes("api")[0], `promote `+commit+` \(dirty\) .*`)

	app.Up("prod").Omits("warning")
	harness.Equal(t, "tag of a clean checkout", prod.Tag("api"), commit)

	// The image is the same, so an edit elsewhere rolls nothing.
	app.Up("dev")
	app.Append("README.md", "More.")
	app.Up("dev").Prints("nothing changed")
}

func TestOutputThatOutlivesItsEditIsNotClean(t *testing.T) {
	t.Parallel()
	// Like a compiler, the hook leaves the output of a source file that has been removed.
	app, prod, commit := compiledApp(t, `'for f in *.src; do cp $f services/api/src/$f.html; done'`)
	app.Write("extra.src", "never committed")
	app.Up("dev")
	app.Remove("extra.src")
	app.Run("up", "prod").Exits(1).Says("services/api/src/extra.src.html", "remove old output")
	app.Up("dev").Says("extra.src.html")
	harness.Matches(t, "tag", app.Tag("api"), commit+anyDirtyTag)

	app.Remove("services/api/src/extra.src.html")
	app.Up("prod")
	harness.Equal(t, "tag", prod.Tag("api"), commit)
}

func TestOnlyAHooksOutputIsClean(t *testing.T) {
	t.Parallel()
	const page = "services/api/src/index.html"
	app, prod, commit := compiledApp(t, "'test -e "+page+" || cp page.src "+page+"'")
	app.Exec("sh", "-ec", "echo edited >page.src; cp page.src $0; git restore .", page) // shipit never sees the edit
	app.Run("up", "prod").Exits(1).Says("git ignores: "+page, "remove old output")
	app.Must("build").Says(commit+"-dirty-", "git ignores: "+page)

	app.Remove(page)
	app.Up("prod").Omits("warning")
	harness.Equal(t, "tag", prod.Tag("api"), commit)

	t.Log("the output stays clean while the hook leaves it alone")
	app.Write("services/api/src/more", "text")
	commit = app.Commit("Add a file")
	app.Up("prod").Omits("warning")
	harness.Equal(t, "tag", prod.Tag("api"), commit)
}

func TestAContextInASecondRepository(t *testing.T) {
	t.Parallel()
	app, source := harness.Sample(t, "api"), harness.Sample(t, "api")
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	app.Replace("deploy.yaml", "dockerfile: services/api/Dockerfile",
		"context: "+source.Dir+"\n    dockerfile: "+source.Path("services/api/Dockerfile"))
	app.Configure("protect: true")
	app.Commit("Build from the other repository")
	source.Append("README.md", "No image reads this.")
	app.Up()
	harness.Equal(t, "tag", app.Tag("api"), source.Head())

	source.Edit("api", "edited")
	app.Run("up").Exits(1).Says("uncommitted changes", "services/api/src/index.html")
	app.Up("--force")
	harness.Matches(t, "tag", app.Tag("api"), source.Head()+anyDirtyTag)
	app.Must("show", "2").Prints("(dirty)")
	app.Must("rollback")
	harness.Equal(t, "tag after a rollback", app.Tag("api"), source.Head())
	app.Must("down", "--yes")
}

func TestAMissingSubmoduleIsRefused(t *testing.T) {
	t.Parallel()
	app, library := harness.Sample(t, "api"), harness.Sample(t, "web")
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	for _, path := range []string{"services/api/src/lib", "unused"} {
		app.Git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library.Dir, path)
	}
	commit := app.Commit("Add submodules")
	app.Git("submodule", "-q", "deinit", "--all")
	for _, command := range []string{"up", "build"} {
		app.Run(command).Exits(1).Says("submodule services/api/src/lib", "git submodule update --init")
	}
	app.Git("submodule", "-q", "update", "--init", "services/api/src/lib")
	app.Up()
	harness.Equal(t, "tag", app.Tag("api"), commit)
}

func TestSoakDeployYAMLIsAnInputOnlyByName(t *testing.T) {
	labtest.Soak(t)
	app := copyAllApp(t)
	app.Write(".dockerignore", ".git\n")
	app.Commit("Leave out git")
	app.Up()
	harness.Equal(t, "deploy.yaml in the image", inPod(app, "api", "find", "/www/src", "-name", "deploy.yaml"), "")
	app.Configure("# a comment")
	app.Up().Prints("nothing changed").Omits("building")

	app.Append("services/api/Dockerfile", "ARG MODE\nENV MODE=$MODE")
	commit := app.Commit("Take an argument")
	app.Replace("deploy.yaml", "    dockerfile:", "    args: {MODE: debug}\n    dockerfile:")
	app.Must("build").Says(commit + "-dirty-")

	app.Append("services/api/Dockerfile", "COPY deploy.yaml /www/")
	app.Up()
	app.Configure("# another comment")
	app.Up()
	harness.Equal(t, "the comment in the image", strings.Contains(app.Get("api", "/deploy.yaml"), "another"), true)
}

func TestUpgradeKeepsAnImageThatHasDeployYAML(t *testing.T) {
	t.Parallel()
	app := copyAllApp(t)
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	app.Commit("Run no pod")
	app.Released("0c32798d7b96").Up()
	app.Up().Prints("nothing changed").Omits("building")
	app.Configure("# a comment")
	app.Up().Prints("nothing changed").Omits("building")
}

func TestSnapshotsJudgeFilesByContent(t *testing.T) {
	t.Parallel()
	app := configOnlyApp(t)
	app.Configure(`secrets: {keys: {keys: {T: {command: "cat tok*"}}}}`)
	writeConfigMap(app, "page", "first")
	app.Commit("First")
	secret := map[string]string{
		"token.txt": "sesame-1234\n",
		"notes.md":  "curl -H 'Authorization: sesame-1234'\n",
		"age.txt":   "AGE-SECRET-KEY-1" + strings.Repeat("Q", 58) + "\n",
	}
	for name, content := range secret {
		app.Write(name, content)
	}
	app.Write("main.py", "token = read_token()\n")
	app.Up().Says("the snapshot leaves out the files that may hold secrets: age.txt, notes.md, token.txt")
	app.Must("show", "1", "--patch").Prints("read_token").Omits("sesame", "AGE-SECRET")
}

func TestAnImageWithBuildSecretsIsReusedOnlyWithFrom(t *testing.T) {
	t.Parallel()
	app, _, _ := compiledApp(t, "cp page.src services/api/src/index.html")
	app.Replace("deploy.yaml", "    dockerfile:", "    secrets: {token: {env: BUILD_TOKEN}}\n    dockerfile:")
	app.Commit("Take a build secret")
	app.With("BUILD_TOKEN=for-dev").Up("dev")
	app.Must("diff", "prod", "--from", "dev").Omits("building")
	app.With("BUILD_TOKEN=for-prod").Up("prod").Says("building").Omits("is not built")
}
