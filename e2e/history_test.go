package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// configOnlyApp has one ConfigMap and no pod, for tests of the records alone.
func configOnlyApp(t *testing.T) *harness.App {
	app := harness.Empty(t)
	app.Write("deploy.yaml", "name: {{app}}\nnamespace: {{app}}\noverlay: k8s\n")
	writeConfigMap(app, "page", "one")
	return app
}

func writeConfigMap(app *harness.App, name, text string) {
	app.Write("k8s/"+name+".yaml", fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {text: %q}}\n", name, text))
}

func TestSoakManifestsLargerThanOneSecret(t *testing.T) {
	labtest.Soak(t)
	app := configOnlyApp(t)
	texts := map[string]string{}
	for _, name := range []string{"first", "second"} {
		noise := make([]byte, 600<<10)
		_, _ = rand.Read(noise)
		texts[name] = base64.StdEncoding.EncodeToString(noise)
		writeConfigMap(app, name, texts[name])
	}
	app.Commit("Large")
	app.Up()
	harness.Equal(t, "parts", len(strings.Fields(app.Kubectl("get", "secrets", "-l", "shipit-k8s.github.io/role=manifests", "-o", "name"))), 2)

	writeConfigMap(app, "first", "small")
	app.Remove("k8s/second.yaml")
	app.Commit("Small")
	app.Up().Says("pruned configmap/second")
	app.Must("rollback")
	for name, text := range texts {
		harness.Equal(t, name+" is back", app.ConfigMap(name).Data["text"] == text, true)
	}
}

func TestDirtyDeployIsNeverLost(t *testing.T) {
	t.Parallel()
	app := configOnlyApp(t)
	app.Configure("secrets: {keys: {envFile: keys.env}}")
	app.Write(".gitignore", "*.log\n")
	app.Write("notes.txt", "committed\n")
	app.Commit("First")
	app.Write("notes.txt", "stashed\n")
	app.Git("stash")
	app.Write("notes.txt", "staged\n")
	app.Git("add", "notes.txt")
	writeConfigMap(app, "page", "edited")
	writeConfigMap(app, "extra", "untracked")
	app.Write("build.log", "ignored-content\n")
	app.Write("keys.env", "KEY=not-for-the-snapshot\n")
	repository := func() []string {
		return []string{app.Git("status", "--porcelain"), app.Git("ls-files", "--stage"), app.Git("stash", "list"), app.Git("branch", "-av"), app.Git("reflog")}
	}
	before := repository()
	app.Up()
	harness.Equal(t, "the repository", repository(), before)

	app.Git("reset", "-q", "--hard")
	app.Remove("k8s/extra.yaml")
	app.Git("gc", "-q", "--prune=now")
	app.Must("show", "1").Prints("(dirty)", "shipit show 1 --patch")
	patch := app.Must("show", "1", "--patch").Omits("ignored-content", "not-for-the-snapshot", "keys.env")
	app.Write("lost.patch", patch.Stdout)
	app.Git("apply", "lost.patch")
	harness.Equal(t, "the staged file", app.Read("notes.txt"), "staged\n")
	harness.Matches(t, "the edited file", app.Read("k8s/page.yaml"), ".*edited.*\n")
	harness.Matches(t, "the untracked file", app.Read("k8s/extra.yaml"), ".*untracked.*\n")

	withKubeconfigOnly(t, app).Run("show", "1", "--patch", "--app", app.Name).Exits(1).Says("not in this repository", "ask on")
	app.Run("show", "7").Exits(1).Says("no release 7")
	app.Run("show", "dev").Exits(2)
}

func TestAnotherOwnersObjectIsRefused(t *testing.T) {
	t.Parallel()
	app := configOnlyApp(t)
	app.Configure("environments: {dev: {}}")
	app.Commit("First")
	app.Up()

	app.Must("status", "dev", "--context", "lab").Prints("`shipit up -e dev --context lab`")

	other := app.Elsewhere()
	writeConfigMap(other, "page", "theirs")
	other.Run("up", "dev").Exits(1).Says("configmap/page belongs to app {{app}}")
	other.Replace("deploy.yaml", "name: {{app}}", "name: other")
	other.Run("up").Exits(1).Says("configmap/page belongs to app {{app}}")
	other.Must("down", "--yes", "--volumes").Prints("nothing of other")
	harness.Equal(t, "the ConfigMap", app.ConfigMap("page").Data["text"], "one")
}

func TestUnreadableRecordStopsADeploy(t *testing.T) {
	t.Parallel()
	app := configOnlyApp(t)
	app.Commit("First")
	app.Up()
	writeConfigMap(app, "page", "two")
	record := "secret/shipit.1." + app.Name

	app.Kubectl("patch", record, "-p", `{"stringData": {"data": "junk"}}`)
	app.Run("up").Exits(1).Says("is damaged", "kubectl -n {{app}} delete secret")
	app.Kubectl("label", record, "--overwrite", "shipit-k8s.github.io/format=2")
	app.Run("up").Exits(1).Says("upgrade shipit").Omits("delete")
	harness.Equal(t, "the ConfigMap", app.ConfigMap("page").Data["text"], "one")

	app.Kubectl("delete", record)
	app.Up()
}
