package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

// storedRecords is all that the app's records and their manifests hold, unpacked.
func storedRecords(t *testing.T, app *harness.App) (text string) {
	t.Helper()
	listed := app.Kubectl("get", "secrets", "-l", "shipit-k8s.github.io/role in (release,manifests)", "-o", "jsonpath={.items[*].data.data}")
	for encoded := range strings.FieldsSeq(listed) {
		packed, err := base64.StdEncoding.DecodeString(encoded)
		harness.Check(t, err)
		reader, err := gzip.NewReader(bytes.NewReader(packed))
		harness.Check(t, err)
		plain, err := io.ReadAll(reader)
		harness.Check(t, err)
		text += string(plain)
	}
	return text
}

func TestRollbackNamesWhatItDoesNotUndo(t *testing.T) {
	t.Parallel()
	app := configOnlyApp(t)
	app.Configure("keep: 2\nsecrets: {keys: {envFile: .env}}")
	app.Configure(`hooks: {pre: ['echo migrating; sleep ${PAUSE:-0}'], post: [{run: "false", onFailure: ignore}]}`)
	app.Write(".gitignore", ".env\n")
	app.Write(".env", "PASSWORD=first-value\nGONE=gone-value\nSAME=same-value\nHAND=hand-value\n")
	app.Commit("One")
	app.Up()
	writeConfigMap(app, "page", "two")
	writeConfigMap(app, "extra", "new")
	app.Write(".env", "PASSWORD=second-value\nSAME=same-value\nHAND=hand-value\n")
	app.Commit("Two")
	app.Up()
	writeConfigMap(app, "page", "three")
	killed := app.With("PAUSE=60").Start("up")
	killed.Await("pre | migrating")
	killed.Signal(syscall.SIGKILL)
	killed.Wait()
	app.Run("status", "--exit-code").Exits(3).Prints("the last deploy was interrupted: release 3")
	harness.Eventually(t, "an edit by hand to be later than release 1", func() bool {
		app.Kubectl("patch", "secret/keys", "-p", `{"stringData": {"HAND": "edited"}}`)
		app.Kubectl("patch", "secret/keys", "-p", `{"stringData": {"HAND": "edited-value"}}`)
		return strings.Contains(app.Quietly().Must("rollback", "--dry-run").Stdout, "HAND")
	})

	named := []string{
		"the pre hook `echo migrating; sleep ${PAUSE:-0}` ran in release 2\n", "the post hook `false` ran in release 2, and failed",
		"ran in release 3, and was interrupted", "PASSWORD in secret/keys was changed in release 2",
		"GONE in secret/keys was changed in release 2", "HAND in secret/keys was changed by kubectl-patch",
	}
	hidden := []string{"-value", "SAME", "ran in release 1"}
	bare, before := withKubeconfigOnly(t, app), storedRecords(t, app)
	bare.Must("rollback", "--dry-run", "--app", app.Name).Prints(named...).Omits(hidden...).
		Prints("rollback would make release 4", "-  text: two\n+  text: one", "pruned")
	harness.Equal(t, "the records after the dry run", storedRecords(t, app), before)
	harness.Equal(t, "the page after the dry run", app.ConfigMap("page").Data["text"], "two")
	harness.Equal(t, "a record has a value", strings.Contains(before, "-value"), false)

	var result struct {
		NotUndone struct{ Hooks []struct{ Release int } }
	}
	app.Must("rollback", "-o", "json").Says(named...).Omits(hidden...).JSON(&result)
	harness.Equal(t, "the hooks in JSON", result.NotUndone.Hooks, []struct{ Release int }{{2}, {2}, {3}})
	app.Must("status", "--exit-code").Omits("the last deploy")
	app.Must("show", "--against", "2").Prints("release 4 against release 2", "-  text: two\n+  text: one", "configmap/extra (release 2)")

	// Going back and forth does not use up `keep`.
	app.Must("rollback", "2")
	app.Must("rollback", "5").Prints("nothing changed").Omits("does not undo")
	app.Must("rollback", "1")
	app.Must("rollback", "2")
}

func TestTheMorningAfterAFailedDeploy(t *testing.T) {
	t.Parallel()
	const old, rotated, run = "old-4f9a1c77", "new-b20e55d1", "https://git.example/me/shop/actions/runs/42"
	app, box := harness.Sample(t, "api"), newMailbox(t)
	app.Replace(apiYAML, settingsIn, "envFrom: [{secretRef: {name: keys}}]")
	startWith(app, "api", "echo $PASSWORD $ADDED >/www/env")
	app.AddManifest("report", `{apiVersion: batch/v1, kind: CronJob, metadata: {name: report}, spec: {schedule: "0 3 29 2 *",
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: dump, image: "postgres:16"}]}}}}}}`)
	app.Configure("secrets: {keys: {envFile: .env}}")
	app.Configure(`hooks:
  pre: [echo migrated]
  post: ['! grep ADDED .env >/dev/null || { echo cannot log in with $(head -1 .env); exit 4; }']
  failed: ["false", 'echo "[$SHIPIT_RELEASE] $SHIPIT_ERROR" >>` + box.path("told") + `']`)
	app.Write(".env", "PASSWORD="+old+"\n")
	app.Commit("Fine")
	app.Up().Says("cronjob/report", "does not roll")
	app.Up().Omits("cronjob/report")
	app.Must("status", "--exit-code")

	app.Write(".env", "PASSWORD="+rotated+"\nADDED=added-value\n")
	app.Replace("k8s/base/report.yaml", "postgres:16", "postgres:17")
	app.Commit("Rotate the password")
	ci := app.With("GITHUB_ACTIONS=true", "GITHUB_SERVER_URL=https://git.example", "GITHUB_REPOSITORY=me/shop", "GITHUB_RUN_ID=42",
		"GITHUB_RUN_ATTEMPT=1", "GITHUB_STEP_SUMMARY=")
	ci.Run("up", "--atomic").Exits(1).Omits(old, rotated, "was changed in release").Says("release 1 is live again, as release 3",
		"put back as before: ADDED in secret/keys, PASSWORD in secret/keys", "`echo migrated` ran in release 2", "the failed hook `false` failed",
		"`shipit show 2` keeps the end of the log")
	harness.Equal(t, "the Secret", secretData(app, "keys"), map[string]string{"PASSWORD": old})
	harness.Equal(t, "what the pod has", app.Get("api", "/env"), old)
	harness.Matches(t, "the notification", box.words("told"), `\[2\] the post hook .* exit status 4 .* release 1 is live again.*`)
	harness.Matches(t, "the records", storedRecords(t, app), `.*cannot log in with PASSWORD=\*\*\*.*`)
	harness.Equal(t, "a record has a value", strings.Contains(storedRecords(t, app), rotated), false)

	bare, told := withKubeconfigOnly(t, app), []string{"release 2 at", "undone by release 3", "exit status 4", run, "shipit show 2"}
	bare.Must("status", "--app", app.Name).Prints(told...)
	bare.Run("status", "--app", app.Name, "--exit-code", "-o", "json").Exits(3).Prints(`"lastFailure"`)
	bare.Must("list", "--app", app.Name).Prints(told...).Prints("healthy, but release 2 failed")
	bare.Must("history", "--app", app.Name).Prints("failed, undone", "healthy, automatic")
	bare.Must("show", "--app", app.Name).Prints("release 3", "an automatic rollback")
	bare.Must("show", "2", "--app", app.Name).Omits(old, rotated).
		Prints(run, "cannot log in with PASSWORD=***", "`echo migrated`", "postgres:16 → postgres:17")
	app.Must("show", "2", "--against", "1").Prints("postgres:16 → postgres:17", "release 2 is no longer kept")

	// A deploy that stops before it is recorded is reported too.
	app.Write("k8s/base/report.yaml", "kind: [")
	box.take("told")
	app.Run("up").Exits(1)
	harness.Matches(t, "the notification", box.words("told"), `\[\] .*report.yaml.*`)

	app.Git("reset", "-q", "--hard")
	app.Git("revert", "--no-edit", "HEAD")
	app.Write(".env", "PASSWORD="+old+"\n")
	app.Up().Prints("nothing changed")
	app.Must("status", "--exit-code").Omits("the last deploy")
}

func TestFailedFirstAtomicDeployGoesBackToWhatRan(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"kubectl", "helm"} {
		t.Run(tool, func(t *testing.T) {
			t.Parallel()
			const before = `{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {CODE: "0", OLD: kept}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {terminationGracePeriodSeconds: 0, containers: [{name: app, image: "lab.local/pause:1",
    env: [{name: DROPPED, value: x}], envFrom: [{configMapRef: {name: web}}, {secretRef: {name: keys}}],
    readinessProbe: {exec: {command: [/busybox, sh, -c, 'exit $CODE']}, periodSeconds: 1},
    command: [/busybox, sh, -c, 'test $CODE = 0 && exec /busybox sleep 3600; echo bad code; exit 1']}]}}}}
`
			app := plainApp(t, strings.NewReplacer(`CODE: "0", OLD: kept`, `CODE: "1"`, "DROPPED", "ADDED").Replace(before)+
				"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: new}}\n")
			app.Configure("secrets: {keys: {envFile: .env}}")
			app.Write(".env", "PASSWORD=new-password\n")
			app.Write("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")
			app.Write("chart/templates/all.yaml", before)
			app.Kubectl("create", "namespace", app.Name)
			app.Kubectl("create", "secret", "generic", "keys", "--from-literal=PASSWORD=old-password", "--from-literal=OTHER=other-value")
			if tool == "helm" {
				app.Exec("helm", "install", "web", "chart", "-n", app.Namespace)
			} else {
				app.Apply(before)
			}
			app.Kubectl("rollout", "status", "deployment/web")
			specs := func() string {
				return app.Kubectl("get", "deployment/web", "service/web", "configmap/web", "secret/keys",
					"-o", `jsonpath={range .items[*]}{.metadata.uid} {.spec} {.data}{"\n"}{end}`)
			}
			found, pods := specs(), app.PodIDs("web")

			app.Run("up", "--atomic").Exits(1).Says("release 1 failed, so what ran before it is live again, as release 2")
			harness.Equal(t, "the objects", specs(), found)
			harness.Equal(t, "the pods", app.PodIDs("web"), pods)
			harness.Equal(t, "the new object exists", app.Exists("configmap/new"), false)
			harness.Equal(t, "a record has the password", strings.Contains(storedRecords(t, app), "b2xkLXBhc3N3b3Jk"), false)
			app.Must("show", "1").Prints("bad code")
			app.Run("status", "--exit-code").Exits(3).Prints("undone by release 2", "the cluster is as release 2 left it")

			app.Replace("k8s/all.yaml", `CODE: "1"`, `CODE: "0"`)
			app.Up("--atomic").Prints("release 3 is live")
			app.Must("rollback")
			harness.Equal(t, "the old setting", app.ConfigMap("web").Data["OLD"], "kept")
		})
	}
}
