package e2e

import (
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestOtherEnvironmentsSecretsStayOutOfSnapshots(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ prod, file, key string }{
		"a default beside an unset variable": {`{kubeContext: "${UNSET}", secrets: {s: {envFile: "${F:-prod.env}"}}}`, "prod.env", "A"},
		"an invalid value":                   {`{timeout: 300, secrets: {s: {envFile: prod.env}}}`, "prod.env", "A"},
		"an unknown dotenv file":             {`{secrets: {s: {envFile: "${UNSET}"}}}`, "live", "PASSWORD"},
		"an overlay that does not render":    {`{overlay: prod}`, "prod/values", "PASSWORD"},
		"an overlay that renders":            {`{overlay: good}`, "good/values", "A"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := configOnlyApp(t)
			app.Configure("environments: {prod: " + test.prod + "}")
			app.Write("prod/kustomization.yaml", "resources: [absent.yaml]\nsecretGenerator: [{name: s, envs: [values]}]\n")
			app.Write("good/kustomization.yaml", "secretGenerator: [{name: s, envs: [values]}]\n")
			app.Commit("First")
			app.Write(test.file, test.key+"=hunter2\n")
			app.Write("main.py", "import os\n\ndef main():\n    x = 1\n    print(x)\n")
			writeConfigMap(app, "page", "edited")
			app.Up().Says("the snapshot leaves out", test.file).Omits("warning")
			app.Must("show", "1", "--patch").Prints("edited", "main.py").Omits("hunter2")
		})
	}
}

func TestCommandsThatBuildNothingNeedNoBuildArgument(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	app.Configure(`    args: {VERSION: "${VERSION}"}
namespace: ${NS:-{{app}}}
timeout: ${TIMEOUT:-2m}
secrets: {db: {keys: {URL: "db://${VERSION}"}}}
tasks: {where: echo in $SHIPIT_NAMESPACE}`)
	app.Commit("Use variables")
	app.With("VERSION=first").Up()
	app.With("VERSION=second").Up()

	app.Run("up").Exits(2).Says("VERSION is not set")
	app.Must("status").Prints("release 2", "not checked: the working tree", "VERSION is not set")
	app.Must("run", "where").Prints("in {{app}}")
	app.Must("rollback")
	harness.Equal(t, "the Secret", string(app.Secret("db").Data["URL"]), "db://second")
	app.Run("status", "--app", "nosuch").Exits(2).Says("no release of an app called nosuch", "--app {{app}}").Omits("no deploy.yaml")

	// What finds the app is never guessed, and a flag can give it.
	app.Replace("deploy.yaml", "${NS:-{{app}}}", "${NS}")
	app.Run("down", "--yes").Exits(2).Says("NS is not set")
	app.Must("down", "--yes", "-n", app.Namespace)
	harness.Equal(t, "deployments", app.Kubectl("get", "deployments", "-o", "name"), "")
}

func TestBlankAndUnexpandedDotenvValues(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace(apiYAML, settingsIn, "envFrom: [{secretRef: {name: keys}}]")
	startWith(app, "api", `echo "[${SMTP_PASSWORD-unset}] $A $B" >/www/env`)
	app.Configure("secrets: {keys: {envFile: .env}}")
	app.Write(".env", "SMTP_PASSWORD=\nA=$(cat hunter2)\nB=${HUNTER2}\nC='$(meant)'\n")
	app.Up().Says("warning: .env:2: A has a command substitution", "warning: .env:3: B refers to a variable").Omits("hunter2", "HUNTER2", ".env:4")
	harness.Equal(t, "the pod's variables", app.Get("api", "/env"), "[] $(cat hunter2) ${HUNTER2}")
	app.Up().Prints("nothing changed")
	app.Must("render").Says("warning: .env:2: A")

	other := app.Elsewhere()
	other.Remove(".env")
	other.Up().Says("the live ones are kept").Prints("nothing changed")

	app.Replace(".env", "SMTP_PASSWORD=\n", "")
	app.Up()
	harness.Equal(t, "without the line", app.Get("api", "/env")[:7], "[unset]")

	app.Replace("deploy.yaml", "{envFile: .env}", "{envFile: .env, keys: [A]}")
	app.Write(".env", "A=\n")
	app.Run("up").Exits(1).Says("no value for A")
}

func TestAMistakeInASecretShowsNoValue(t *testing.T) {
	t.Parallel()
	app := configOnlyApp(t)
	app.Commit("First")
	app.Up()
	const head = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\n"
	for _, secret := range []string{
		head + "stringdata: {password: hunter2}",
		head + "string_data: {password: hunter2}",
		head + "  stringData: {password: hunter2}",
		head + "stringData: [password=hunter2]",
		head + "stringData: {password=hunter2}",
		head + "data: {password: hunter2}",
		head + "stringData: {pin: 90210555}",
		"apiVersion: v1\nkind: secret\nmetadata: {name: db}\nstringData: {password: hunter2}",
	} {
		app.Write("k8s/secret.yaml", secret+"\n")
		app.Must("render").Prints("name: db", "***").Omits("hunter2", "90210555")
		app.Must("render", "-o", "json").Omits("hunter2", "90210555")
		for _, command := range []string{"diff", "up"} {
			app.Run(command).Exits(1).Says("db").Omits("hunter2", "90210555")
		}
		app.Run("status").Omits("hunter2", "90210555")
	}
}
