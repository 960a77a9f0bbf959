package e2e

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

// watching is a running `up --watch`.
type watching struct {
	*harness.Process
	t *testing.T
}

const idleLine = "watching for changes"

func startWatch(t *testing.T, app *harness.App, args ...string) watching {
	w := watching{app.Start(append([]string{"up", "--watch"}, args...)...), t}
	w.Await(idleLine)
	return w
}

// after saves, and waits until the watcher has dealt with that and is idle again.
func (w watching) after(save func()) {
	w.t.Helper()
	before := strings.Count(w.Output(), idleLine)
	save()
	harness.Eventually(w.t, "the watcher to deploy", func() bool { return !w.Running() || strings.Count(w.Output(), idleLine) > before })
	if !w.Running() {
		w.t.Fatal("the watcher has ended")
	}
}

func (w watching) rounds() int {
	return strings.Count(w.Output(), " changed: ") - strings.Count(w.Output(), "nothing changed: ")
}

// ignores gives the watcher time to react, which it must not.
func (w watching) ignores(what string, save func()) {
	w.t.Helper()
	before := w.rounds()
	save()
	time.Sleep(1500 * time.Millisecond)
	harness.Equal(w.t, "deploys after "+what, w.rounds(), before)
}

// sayPage makes a sample's pods print their page as they start.
func sayPage(app *harness.App, service, more string) {
	app.Replace("services/"+service+"/Dockerfile", "trap ", "echo serving $(/bin/busybox cat /www/index.html) "+more+"; trap ")
}

func TestWatchDeploysWhatMatters(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	sayPage(app, "api", "")
	const page, dockerfile = "services/api/src/index.html", "services/api/Dockerfile"
	w := startWatch(t, app, "--write")
	w.Await("| serving api v1")
	harness.Equal(t, "locks while idle", app.Kubectl("get", "leases", "-o", "name"), "")

	w.ignores("--write's edit and files that nothing reads", func() {
		app.Append("README.md", "more")
		app.Write("services/api/notes.txt", "not copied")
		app.Edit("api", "api v1")
	})

	for _, text := range []string{"renamed", "renamed again"} {
		w.after(func() {
			app.Write("services/api/draft", text)
			harness.Check(t, os.Rename(app.Path("services/api/draft"), app.Path(page)))
		})
		harness.Equal(t, "page", app.Page("api"), text)
		w.Await("| serving " + text + "\n")
	}

	for _, fault := range []struct{ file, text, said string }{
		{dockerfile, "COPY absent /", "absent"},
		{"deploy.yaml", "imgaes: {}", "imgaes"},
		{harness.Kustomization, "  - later/settings.yaml", "later/settings.yaml"},
	} {
		good := app.Read(fault.file)
		w.after(func() { app.Append(fault.file, fault.text) })
		w.Await(fault.said)
		if fault.file != harness.Kustomization {
			w.after(func() { app.Write(fault.file, good) })
		}
	}
	w.after(func() { app.Write("k8s/base/later/settings.yaml", plainConfigMap("later", "1")) })
	harness.Equal(t, "the file that fixes the overlay", app.ConfigMap("later").Data["value"], "1")

	w.after(func() { app.Write("services/api/src/new/deep/page", "one") })
	w.after(func() {
		for _, text := range []string{"a", "burst", "of", "saves", "two"} {
			app.Write("services/api/src/new/deep/page", text)
		}
	})
	harness.Equal(t, "a page in a new folder", app.Get("api", "/new/deep/page"), "two")

	w.Interrupt()
	w.Wait().Exits(130).Omits("interrupted")
	harness.Equal(t, "releases", len(app.History()), 6)
}

func plainConfigMap(name, value string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}\ndata: {value: '" + value + "'}\n"
}

func TestWatchLosesNoSave(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Container("api", "readinessProbe: {httpGet: {path: /index.html, port: 8080}, periodSeconds: 1}")
	app.Configure("timeout: 30m\nhooks:\n  post:\n    - run: echo at the gate; while test -e closed; do sleep 0.1; done")
	app.Write("closed", "")
	w := watching{app.Start("up", "--watch"), t}
	w.Await("| at the gate")
	app.Edit("api", "during the deploy")
	w.after(func() { app.Remove("closed") })
	harness.Equal(t, "page", app.Page("api"), "during the deploy")

	app.Remove("services/api/src/index.html")
	w.Await("statuscode: 404") // the digits alone can be part of a tag
	w.after(func() { app.Edit("api", "fixed") })
	harness.Equal(t, "page", app.Page("api"), "fixed")
	var outcomes []string
	for _, release := range app.History() {
		outcomes = append(outcomes, release.Status)
	}
	harness.Equal(t, "outcomes", outcomes, []string{"healthy", "healthy", "interrupted", "healthy"})
}

func TestWatchWithHooksAndAPlainFolder(t *testing.T) {
	t.Parallel()
	app := harness.Empty(t)
	app.Write("deploy.yaml", `name: {{app}}
namespace: {{app}}
overlay: k8s
secrets:
  token: {envFile: .env}
hooks:
  prepare:
    - run: |
        value=$(cat source/value)
        echo "read $value"
        while test -e ignored/closed; do sleep 0.1; done
        sed "s/VALUE/$value/" source/template >k8s/made.yaml
        echo $$ >last-run
        echo $$ >"log-$$"
`)
	app.Write(".gitignore", ".env\nignored\n")
	app.Write(".env", "TOKEN=first-token\n")
	app.Write("source/value", "one")
	app.Write("source/template", plainConfigMap("made", "VALUE"))
	app.Write("k8s/fixed.yaml", plainConfigMap("fixed", "1"))
	app.Commit("Start")
	kubeconfig := app.Cache + "/kubeconfig"
	app.Exec("sh", "-c", `kubectl config view --raw --minify >"$0"`, kubeconfig)
	w := startWatch(t, app, "-o", "json", "--kubeconfig", kubeconfig)
	app.Exec("kubectl", "--kubeconfig", kubeconfig, "config", "unset", "current-context") // which it must not notice
	harness.Equal(t, "deploys caused by the hook's files", w.rounds(), 0)

	w.after(func() {
		app.Write("ignored/closed", "")
		app.Write("source/value", "two")
		w.Await("| read two")
		app.Write("source/value", "three")
		app.Remove("ignored/closed")
	})
	harness.Equal(t, "a save while the hook ran", app.ConfigMap("made").Data["value"], "three")
	w.after(func() { app.Write("k8s/added.yaml", plainConfigMap("added", "2")) })
	harness.Equal(t, "a new manifest", app.ConfigMap("added").Data["value"], "2")
	w.after(func() { app.Write(".env", "TOKEN=second-token\n") })
	harness.Equal(t, "the Secret", string(app.Secret("token").Data["TOKEN"]), "second-token")
	w.ignores("an ignored file", func() { app.Write("ignored/cache", "x") })

	w.Interrupt()
	for line := range strings.Lines(w.Wait().Exits(130).Stdout) {
		harness.Matches(t, "a result", line, `\{"app":.*"status":"healthy".*\}\n`)
	}
}
