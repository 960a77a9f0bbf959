package e2e

import (
	"os"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestImagesAreReusedByTheirInputs(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Configure("builder: ${BUILDER:-auto}")
	app.Append(".gitignore", "local.txt")
	commit := app.Commit("Choose the builder")
	app.Up()

	// A commit that no image reads, on a machine with a cold cache and no builder.
	other := app.Elsewhere().With("BUILDER=unix:///absent")
	other.Append("README.md", "More.")
	other.Commit("Write more")
	other.Up().Prints("nothing changed")
	other.Run("up", "--rebuild").Exits(1).Says("unix:///absent")

	const page = "services/api/src/index.html"
	info, err := os.Stat(app.Path(page))
	harness.Check(t, err)
	app.Replace(page, "v1", "v2")
	harness.Check(t, os.Chtimes(app.Path(page), info.ModTime(), info.ModTime()))
	app.Up()
	harness.Equal(t, "page after an edit of the same size and time", app.Page("api"), "api v2")

	app.Replace(page, "v2", "v1")
	app.Write("services/api/src/local.txt", "ignored by git")
	app.Up().Says("git ignores: services/api/src/local.txt", ".dockerignore")
	harness.Equal(t, "the ignored file", app.Get("api", "/local.txt"), "ignored by git")
	harness.Matches(t, "tag", app.Tag("api"), commit+anyDirtyTag)

	app.Append(".dockerignore", "**/local.txt")
	commit = app.Commit("Follow the advice")
	app.Up().Omits("warning")
	harness.Equal(t, "tag", app.Tag("api"), commit)
}

func TestImageBuiltOnAnotherFollowsIt(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Write("external/Dockerfile", "FROM scratch\nCOPY outer.txt /www/\n")
	app.Write("external/outer.txt", "outer 1")
	external := pushImage(app, "external", "external")
	app.Write("base/Dockerfile", "FROM "+external+"\nCOPY base.txt /www/\n")
	app.Write("base/base.txt", "base 1")
	app.Replace("services/api/Dockerfile", "FROM scratch", "FROM base")
	app.Replace("deploy.yaml", "images:\n", "images:\n  {{app}}/base: base\n")
	app.Append("deploy.yaml", `    contexts: {base: "image:{{app}}/base"}`)
	app.Append(".gitignore", "external")
	commit := app.Commit("Share a base")
	app.Up()

	app.Write("external/outer.txt", "outer 2")
	pushImage(app, "external", "external")
	app.Up().Prints("nothing changed")
	app.Up("--rebuild")
	harness.Equal(t, "the refreshed base", app.Get("api", "/outer.txt"), "outer 2")
	harness.Matches(t, "tag", app.Tag("api"), commit+"-[0-9a-f]{8}")
	harness.Equal(t, "cause", app.Causes("api")[1], "deploy "+commit+": newer base image "+external+":latest")

	app.Write("base/base.txt", "base 2")
	app.Up()
	harness.Equal(t, "the edited base", app.Get("api", "/base.txt"), "base 2")
	harness.Matches(t, "tag", app.Tag("api"), commit+"-dirty-[0-9a-f]{8}")
}
