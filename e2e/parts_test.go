package e2e

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

func TestOnlyLeavesTheRestAsReleased(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "web")
	app.AddManifest("extra", "{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}\n")
	app.Replace(apiYAML, settingsIn, "envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: keys}}]")
	app.Write(".env", "TOKEN=first-token\n")
	app.Configure("secrets: {keys: {envFile: .env}}")
	app.Run("up", "--only", "web").Exits(1).Says("has none", "shipit up")
	app.Up()
	api := app.PodIDs("api")

	app.Edit("api", "api two")
	app.Edit("web", "web two")
	app.Append("services/api/Dockerfile", "COPY absent /") // what is left out need not even build
	app.Replace(apiYAML, "replicas: 1", "replicas: 2")
	app.Replace(harness.Kustomization, "hello", "bonjour")
	app.Write(".env", "TOKEN=second-token\n")
	app.DropManifest("extra")
	app.Run("up", "--only", "wbe").Exits(2).Says("wbe", "deployment/web", "{{app}}/api")
	app.Run("up", "--only", "").Exits(2).Says("--only names nothing")
	app.Must("diff", "--only", "web").Prints("deployment/web", "bonjour").Omits("pruned", "secret/keys (live)")
	app.Up("--only", "web").Says("leaves out the edits to deployment/api, secret/keys").Omits("pruned", "TOKEN")
	harness.Equal(t, "web", app.Page("web"), "web two")
	harness.Equal(t, "api's pods", app.PodIDs("api"), api)
	harness.Equal(t, "the dropped object stays", app.Exists("configmap/extra"), true)
	harness.Equal(t, "api's Secret", string(app.Secret("keys").Data["TOKEN"]), "first-token")
	app.Up("--only", app.Name+"/web").Prints("nothing changed")

	var status struct {
		Healthy bool
		Drift   []struct{}
	}
	withKubeconfigOnly(t, app).Must("status", "--app", app.Name, "-o", "json").JSON(&status)
	harness.Equal(t, "healthy, with no drift", status.Healthy && len(status.Drift) == 0, true)
	app.Must("rollback")
	harness.Equal(t, "web after the rollback", app.Page("web"), "web v1")
	app.Must("rollback", "2")
	harness.Equal(t, "web in release 2", app.Page("web"), "web two")
	harness.Equal(t, "api's pods at the end", app.PodIDs("api"), api)
}

func TestSoakOnlyRefusesToChangeWhatIsShared(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.AddManifest("plain", "{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {COLOUR: red}}\n")
	app.Replace(apiYAML, settingsIn, "envFrom: [{configMapRef: {name: plain}}]")
	app.AddManifest("worker", strings.NewReplacer("name: api", "name: worker", "app: api", "app: worker").Replace(app.Read(apiYAML)))
	app.Configure("hooks: {pre: [" + podHook("echo migrated") + "]}")
	app.Commit("Worker")
	app.Up()
	pods := app.PodIDs("api", "worker")

	app.Replace("k8s/base/plain.yaml", "red", "blue")
	app.Run("up", "--only", "worker").Exits(1).Says("deployment/api uses configmap/plain", "--only worker,deployment/api")
	app.Git("checkout", ".")
	app.Edit("api", "two")
	app.Run("up", "--only", "worker").Exits(1).Says("deployment/api uses {{app}}/api")
	harness.Equal(t, "pods", app.PodIDs("api", "worker"), pods)
	app.Up("--only", app.Name+"/api").Says("pre | migrated")
	harness.Equal(t, "pages", app.Page("api")+app.Page("worker"), "twotwo")

	app.Container("worker", "env: [{name: A, value: b}]")
	app.Up("--only", "worker").Says("skipped, and stays due").Omits("pre | migrated")
	app.Up("--only", "worker").Prints("nothing changed")
	app.Up().Says("pre | migrated")
	app.Up().Prints("nothing changed")
}

func TestSoakLocalHookRunsAgainForWhatAPartLeftOut(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api", "web")
	app.Configure("hooks: {post: [{run: echo purged, when: services/web}]}")
	app.Up()
	app.Edit("api", "two")
	app.Up("--only", "api").Omits("post | purged")
	app.Edit("web", "two")
	app.Up("--only", "api").Says("post | purged")
	app.Up("--only", "api").Prints("nothing changed")
	app.Up().Says("post | purged")

	app.Replace("k8s/base/web.yaml", "name: web", "name: site")
	app.Edit("web", "three")
	app.Run("up", "--only", app.Name+"/web").Exits(1).Says("deployment/web uses {{app}}/web", "deploy the whole app")
}

func TestSoakSimultaneousPartsBothArrive(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api", "web")
	app.Up()
	app.Edit("api", "api two")
	app.Edit("web", "web two")
	first, second := app.Start("up", "--only", "api"), app.Start("up", "--only", "web")
	first.Wait().Exits(0)
	second.Wait().Exits(0)
	harness.Equal(t, "pages", app.Page("api")+", "+app.Page("web"), "api two, web two")
	app.Up().Prints("nothing changed")
}

func TestHooksRunOnlyWhenDue(t *testing.T) {
	t.Parallel()
	app, box := harness.Sample(t, "api"), newMailbox(t)
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	app.Write("migrations/1.sql", "one\n")
	app.Append(".gitignore", "*.pyc")
	logs := func(word string) string { return "echo " + word + " >>" + box.path("log") }
	app.Configure("hooks:\n  pre:")
	app.Configure("    - {run: '" + logs("migrate") + "; ! test -e " + box.path("fail") + "', when: migrations/}")
	app.Configure("    - {run: '" + logs("image") + "', when: [{{app}}/api]}")
	app.Configure("  post: ['" + logs("always") + "']")
	ran := func(what, want string) {
		t.Helper()
		harness.Equal(t, what, box.words("log"), want)
		box.put("log")
	}
	app.Up()
	ran("the first deploy", "migrate image always")

	app.Edit("api", "two")
	app.Write("migrations/1.pyc", "ignored")
	app.Up().Omits("echo migrate")
	ran("an edit of the image", "image always")

	app.Write("migrations/2.sql", "two\n")
	app.Must("diff").Prints("pre hook", "echo migrate").Omits("echo image")
	box.put("fail")
	app.Run("up").Exits(1)
	box.take("fail")
	app.Remove("migrations/2.sql")
	app.Up()
	ran("a failure, and the edit undone", "migrate migrate always")

	app.Edit("api", "three")
	var result struct{ HooksSkipped bool }
	app.Up("--skip-hooks", "-o", "json").Says("skipped, and stays due").JSON(&result)
	harness.Equal(t, "hooksSkipped", result.HooksSkipped, true)
	app.Up("--skip-hooks").Prints("nothing changed")
	ran("--skip-hooks", "")
	app.Elsewhere().Up()
	ran("the next deploy", "image always")
	app.Up().Prints("nothing changed")

	app.Replace("deploy.yaml", "migrations/", "migration/")
	app.Run("up").Exits(2).Says("deploy.yaml:", "migration is neither an image nor a path")
}

func TestSoakSkippedHelmHooksStayDue(t *testing.T) {
	labtest.Soak(t)
	c := newHookedChart(t)
	hook := func(name, events string) string {
		return chartObject("Job", name, hookJob(c.podSpec(name, "true", "", ""), ""), events)
	}
	c.template("all", chartDeployment("api", "{{app}}/api", "", 1), hook("install", "post-install"), hook("upgrade", "pre-upgrade"))
	c.Up("--skip-hooks").Says("the Helm hook job/install is skipped")
	harness.Equal(t, "hooks", c.ran(), "")
	c.Up()
	harness.Equal(t, "hooks of the next deploy", c.ran(), "install")

	c.Edit("api", "two")
	c.Up("--skip-hooks")
	c.Must("rollback")
	harness.Equal(t, "hooks", c.ran(), "")
	c.Up("--only", "api")
	harness.Equal(t, "hooks after a rollback", c.ran(), "upgrade")
	c.Up().Prints("nothing changed")
}
