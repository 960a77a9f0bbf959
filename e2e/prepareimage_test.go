package e2e

import (
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

// compiles has a command make the page of a sample's web from web.in. It fails on a typo, and notes each run.
func compiles(app *harness.App, box mailbox) {
	const page = "services/web/src/index.html"
	app.Git("rm", "-q", page)
	app.Append(".gitignore", page)
	app.Write("web.in", "one")
	app.Write("compile", "echo ran >>"+box.path("runs")+"\n"+
		"if grep typo web.in; then exit 3; fi\nmkdir -p services/web/src\ntr a-z A-Z <web.in >"+page+"\n")
	app.Replace("deploy.yaml", "web/Dockerfile\n", "web/Dockerfile\n    prepare: {run: sh compile, inputs: [compile, web.in]}\n")
}

func TestPrepareRunsOnlyForItsImage(t *testing.T) {
	t.Parallel()
	app, box := harness.Sample(t, "api", "web"), newMailbox(t)
	compiles(app, box)
	dev := withEnvironments(t, app, "dev", "prod")[0]
	first := app.Commit("Compile the page")
	app.Edit("api", "uncommitted")
	app.Up("dev")
	harness.Equal(t, "tag and page", []string{dev.Tag("web"), dev.Page("web")}, []string{first, "ONE"})

	app.Edit("api", "api v1")
	app.Must("build", "dev").Prints("web:" + first + " ")
	app.Write("web.in", "typo")
	app.Must("status", "-e", "dev").Prints("{{app}}/web")
	app.Up("dev", "--only", "api")
	app.Up("prod", "--from", "dev")
	harness.Equal(t, "runs", box.words("runs"), "ran")
	app.Run("up", "dev").Exits(1).Says("preparing {{app}}/web", "exit status 3")

	app.Write("web.in", "two")
	app.Must("build", "dev").Prints("web:" + first + "-dirty-")
	second := app.Commit("Say two")
	app.Must("build", "dev").Prints("web:" + second + " ")
	harness.Equal(t, "runs", box.words("runs"), "ran ran ran")
	app.Write("services/web/src/index.html", "by hand")
	app.Up("dev")
	harness.Equal(t, "tag and page", []string{dev.Tag("web"), dev.Page("web")}, []string{second, "TWO"})
}

func TestOneImagesFailureHoldsUpNoSync(t *testing.T) {
	t.Parallel()
	app, box := harness.Sample(t, "api", "web"), newMailbox(t)
	compiles(app, box)
	app.Replace("deploy.yaml", "api/Dockerfile\n", "api/Dockerfile\n    sync: true\n")
	app.Commit("Compile the page")
	w := startDev(t, app)
	pods := app.PodIDs("api")

	app.Write("web.in", "typo")
	w.Await("exit status 3")
	app.Edit("api", "after a typo")
	app.AwaitPage("api", "after a typo")
	harness.Equal(t, "runs", box.words("runs"), "ran ran")

	// The build fails, and another save comes with the one that breaks it.
	whole := app.Read("services/web/Dockerfile")
	app.Write("web.in", "two")
	app.Append("services/web/Dockerfile", "COPY absent /")
	app.Edit("api", "along with it")
	w.Await(`"/absent": not found`)
	app.AwaitPage("api", "along with it")
	app.Edit("api", "after a failed build")
	app.AwaitPage("api", "after a failed build")
	harness.Equal(t, "pods", app.PodIDs("api"), pods)
	harness.Equal(t, "releases", len(app.History()), 1)

	w.after(func() { app.Write("services/web/Dockerfile", whole) })
	app.AwaitPage("web", "TWO")
	app.AwaitPage("api", "after a failed build")
	harness.Equal(t, "runs", box.words("runs"), "ran ran ran")
	w.Interrupt()
	w.Wait()
	harness.Equal(t, "releases", len(app.History()), 2)
}
