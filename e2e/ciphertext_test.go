package e2e

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/testkit/sopstest"
)

func TestWithoutTheKeyAChangedFileIsRefused(t *testing.T) {
	t.Parallel()
	key, app, stranger := withKey(t, configOnlyApp(t))
	app.Configure("secrets: {keys: {envFile: keys.env}}")
	encrypt := func(value string) (env, flux string) {
		return key.Encrypt("dotenv", "A="+value+"\n"), key.Encrypt("yaml", secretYAML("flux", "a", value), sopstest.FluxStyle...)
	}
	use := func(env, flux string) {
		app.Write("keys.env", env)
		app.Write("k8s/flux.yaml", flux)
	}
	env1, flux1 := encrypt("first-value")
	env2, flux2 := encrypt("second-value")
	use(env1, flux1)
	app.Commit("First")
	app.Up()
	stranger.Must("status").Prints("matches release 1")

	before := app.State()
	use(env2, flux1)
	stranger.Run("up").Exits(1).Says("secret keys", "no key for keys.env", "differs from release 1")
	stranger.Run("doctor").Exits(1).Prints("differs from release 1")
	use(env1, flux2)
	stranger.Run("diff").Exits(1).Says("secret flux", "no key for k8s/flux.yaml", "differs from release 1")
	use(env2, flux2)
	stranger.Must("status").Prints("differs in secret/flux, secret/keys")
	harness.Equal(t, "the objects", app.State(), before)

	app.Up()
	stranger.Up().Prints("nothing changed")

	// A rollback restores the Secret of the manifests, and leaves the one of `secrets:`.
	stranger.Must("rollback")
	stranger.Must("status").Prints("differs in secret/flux\n")
	use(env2, flux1)
	stranger.Up().Prints("nothing changed")

	// The same values under new ciphertext make no release, and count as deployed once someone has checked them.
	env3, _ := encrypt("second-value")
	use(env3, flux1)
	stranger.Run("up").Exits(1)
	app.Up().Prints("nothing changed")
	stranger.Up().Prints("nothing changed")
}

func TestSoakEveryCommandMasksAChartValueInAPod(t *testing.T) {
	labtest.Soak(t)
	const first, second = "first-passw0rd", "second-passw0rd"
	runner := harness.Folder(t)
	key, app, stranger := withKey(t, harness.Sample(t, "api").With("GITHUB_ACTIONS=true", "GITHUB_STEP_SUMMARY="+runner.Path("summary")))
	talkerChart(app)
	app.Configure(`tasks: {say: {from: deployment/talker, command: [/bin/busybox, sh, -c, 'printf "::error::$PASSWORD \033[2Jdone ##[error]\n"']}}`)
	app.Write("values.yaml", key.Encrypt("yaml", "password: "+first))
	app.Commit("First")
	app.Up().Omits(first)

	noProject := stranger.Elsewhere()
	noProject.Exec("rm", "deploy.yaml")
	for _, user := range []*harness.App{app, stranger} {
		user.Must("logs", "talker").Prints("login ***").Omits(first)
	}
	noProject.Must("logs", "talker", "--app", app.Name, "-n", app.Name).Prints("login ***").Omits(first)
	noProject.Run("exec", "--app", app.Name, "-n", app.Name, "talker", "--", "/absent/"+first).Omits(first)
	harness.Equal(t, "a task's log", stranger.Must("run", "say").Stdout, `\::error::*** done ##\[error]`+"\n")

	app.Write("values.yaml", key.Encrypt("yaml", "password: "+second))
	app.Must("diff").Omits(first, second)
	app.Up()
	app.Kubectl("create", "configmap", "switch", "--from-literal=fail=yes")
	noProject.Run("rollback", "--app", app.Name, "-n", app.Name).Exits(1).Says("login ***").Omits(first, second)
	noProject.Must("status", "--app", app.Name, "-n", app.Name).Omits(first, second)
	if summary := runner.Read("summary"); !strings.Contains(summary, "login ***") || strings.Contains(summary, first) {
		t.Errorf("the summary lacks the log, or has the password:\n%s", summary)
	}
}

const talkerEntry = "charts: {talker: {chart: ./chart, values: [values.yaml]}}"

// talkerChart runs a pod that logs its password. It fails if the ConfigMap "switch" says so.
func talkerChart(app *harness.App) {
	app.Write("chart/Chart.yaml", "{apiVersion: v2, name: talker, version: 1.0.0}")
	app.Write("chart/templates/talker.yaml", `{apiVersion: apps/v1, kind: Deployment, metadata: {name: talker}, spec: {
  selector: {matchLabels: {app: talker}}, template: {metadata: {labels: {app: talker}}, spec: {terminationGracePeriodSeconds: 0,
  containers: [{name: app, image: `+app.Name+`/api, env: [{name: PASSWORD, value: {{ .Values.password | quote }} }, {name: FAIL,
    valueFrom: {configMapKeyRef: {name: switch, key: fail, optional: true}}}],
    readinessProbe: {exec: {command: [/bin/busybox, sh, -c, 'test -z "$FAIL"']}, periodSeconds: 1},
    command: [/bin/busybox, sh, -c, 'echo "login $PASSWORD"; test -z "$FAIL" && exec /bin/busybox sleep 3600']}]}}}}`)
	app.Configure(talkerEntry)
}

func TestEncryptedFilesThatTheLastReleaseDeployed(t *testing.T) {
	t.Parallel()
	const password = "chart-passw0rd"
	commits := harness.ReleasedCommits(t)
	key, app, stranger := withKey(t, harness.Sample(t, "api"))
	talkerChart(app)
	app.Configure("secrets: {keys: {envFile: keys.env}}")
	app.Container("api", "env: [{name: A, valueFrom: {secretKeyRef: {name: keys, key: A}}}]")
	app.Write("values.yaml", key.Encrypt("yaml", "password: "+password))
	first := key.Encrypt("dotenv", "A=first-value\n")
	app.Write("keys.env", first)
	app.Commit("First")
	app.Released(commits[len(commits)-1]).Up()

	stranger.Must("logs", "talker").Prints("login ***").Omits(password)
	stranger.Must("status").Prints("not checked", "no release records").Omits("matches")
	stranger.Run("up").Exits(1).Says("no release records", "deploy once from a machine that has the key")
	app.Up().Prints("nothing changed")
	stranger.Up().Prints("nothing changed")

	// A part that does not read the Secret does not deploy its new version.
	app.Write("keys.env", key.Encrypt("dotenv", "A=second-value\n"))
	app.Write("values.yaml", key.Encrypt("yaml", "password: other-"+password))
	app.Up("--only", "deployment/talker")
	harness.Equal(t, "the live value", secretData(app, "keys")["A"], "first-value")
	stranger.Run("up").Exits(1).Says("no key for")

	// --atomic puts the value back, so the first version is known to be the live one again.
	app.Kubectl("create", "configmap", "switch", "--from-literal=fail=yes")
	app.Write("values.yaml", key.Encrypt("yaml", "password: third-"+password))
	app.Run("up", "--atomic").Exits(1).Omits(password)
	harness.Equal(t, "the value after --atomic", secretData(app, "keys")["A"], "first-value")
	app.Replace("deploy.yaml", talkerEntry, "")
	stranger.Run("up").Exits(1).Says("secret keys", "no key for keys.env")
	app.Git("checkout", "keys.env")
	stranger.Up()
}
