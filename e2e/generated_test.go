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

const passwordChart = "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: '{{ randAlphaNum 16 }}'}}\n"

func rotate(app *harness.App, password string) {
	app.Kubectl("patch", "secret/db", "-p", `{"stringData":{"password":"`+password+`"}}`)
}

// releasedChart has what the first release with charts kept by matching text.
const releasedChart = `{{ $ca := genCA "ca" 365 }}{{ $cert := genSignedCert "db" nil (list "db") 365 $ca }}
---
{apiVersion: v1, kind: Secret, metadata: {name: tls}, stringData: {ca: {{ quote $ca.Cert }}, cert: {{ quote $cert.Cert }}, key: {{ quote $cert.Key }},
  token: {{ randAlphaNum 24 | sha256sum | quote }} } }
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: 'run-{{ randAlphaNum 5 | lower }}'} }
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: users},
  data: {users: '{{ dict "ann" 1 "bob" 2 "cy" 3 "di" 4 "ed" 5 "flo" 6 "gus" 7 "hal" 8 "ida" 9 | keys | join "," }}'} }
---
`

func TestChartsOfEachReleaseCarryOver(t *testing.T) {
	t.Parallel()
	commits := harness.ReleasedCommits(t)
	for name, test := range map[string]struct {
		commit, templates string
		kustomize         bool
	}{
		"charts":           {commits[1], releasedChart + generatingChart, false},
		"lookup":           {commits[1], lookingUpChart, false},
		"helmCharts":       {commits[1], generatingChart, true},
		"first helmCharts": {commits[0], generatingChart, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app, secretName := chartApp(t, test.templates), "db"
			if test.kustomize {
				secretName = "home-db"
				app.Write("deploy.yaml", "name: {{app}}\noverlay: helm\n")
				app.Write("helm/kustomization.yaml",
					"namespace: {{app}}\nnamePrefix: home-\nhelmGlobals: {chartHome: .}\nhelmCharts: [{name: db, releaseName: db, namespace: {{app}}}]\n")
			}
			secrets := func() string {
				return app.Kubectl("get", "secrets", "--field-selector=type=Opaque", "-o", "jsonpath={.items[*].data}")
			}
			old := app.Released(test.commit)
			old.Up()
			first := secrets()
			withoutHelm(t, app).Up().Prints("nothing changed")
			app.Append("helm/db/values.yaml", "unused: 1")
			app.Up()
			harness.Equal(t, "the Secrets", secrets(), first)
			harness.Equal(t, "revisions", len(app.Causes(secretName)), 1)
			if test.commit == commits[0] {
				return // its `down` kept no passwords
			}
			app.Must("down", "--yes", "--volumes")
			old.Up()
			first = secrets()
			old.Must("down", "--yes")
			app.Up()
			harness.Equal(t, "the Secrets after the release's down", secrets(), first)
		})
	}
}

func TestRotatedPasswordSurvivesPartsAndRollbacks(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	writeChart(app, "helm/db", passwordChart+"---\n"+chartSettings)
	app.Write("helm/db/templates/NOTES.txt", `Sign in to {{ .Release.Name }}.`)
	app.Configure("charts: {db: helm/db}")
	app.Commit("Add a chart")
	app.Up().Says("Sign in to db.")
	app.Up().Prints("nothing changed")

	app.Edit("api", "two")
	app.Up().Omits("Sign in")
	harness.Equal(t, "the release after a change to an image", app.ConfigMap("db").Data["release"], "2 false true")
	app.Up().Prints("nothing changed")
	app.Must("status").Prints("matches release 2")

	rotate(app, "rotated-once")
	app.Edit("api", "three")
	app.Up("--only", "api")
	harness.Equal(t, "the password after --only", secretValue(app, "db", "password"), "rotated-once")
	rotate(app, "rotated-twice")
	app.Must("rollback", "1")
	harness.Equal(t, "the password after a rollback", secretValue(app, "db", "password"), "rotated-twice")
	rotate(app, "rotated-again")
	app.Container("api", `command: [/bin/busybox, "false"]`)
	app.Run("up", "--atomic").Exits(1).Says("is live again")
	harness.Equal(t, "the password after --atomic", secretValue(app, "db", "password"), "rotated-again")
}

func damage(app *harness.App, store string) {
	app.Kubectl("patch", "secret/"+store, "-p", `{"stringData":{"data":"damaged"}}`)
}

func TestSoakRotatedPasswordSurvivesADamagedStore(t *testing.T) {
	labtest.Soak(t)
	app := chartApp(t, passwordChart+"---\n"+chartSettings+`{{ define "secret" }}{{ end }}`+chartWorkload)
	store := "shipit.generated." + app.Name
	app.Up()
	rotate(app, "rotated-once")
	damage(app, store)
	app.Run("rollback", "1").Exits(1).Says(store+" is damaged", "password in secret/db")
	app.Write("helm/db/values.yaml", "host: other\n")
	app.Up()
	app.Must("rollback", "1")
	harness.Equal(t, "the host after a rollback", app.ConfigMap("db").Data["host"], "db")
	harness.Equal(t, "the password after a rollback", secretValue(app, "db", "password"), "rotated-once")

	app.Write("k8s/kustomization.yaml", "resources: [web.yaml]\n")
	app.Write("k8s/web.yaml", `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 0, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "registry.invalid/web:1"}]}}}}`)
	app.Append("deploy.yaml", "overlay: k8s")
	rotate(app, "rotated-twice")
	damage(app, store)
	app.Up("--only", "web")
	harness.Equal(t, "the password after --only", secretValue(app, "db", "password"), "rotated-twice")
}

func TestPartDoesNotInstallAChart(t *testing.T) {
	t.Parallel()
	app := chartApp(t, generatingChart)
	writeChart(app, "helm/first", chartSettings)
	app.Write("deploy.yaml", "name: {{app}}\nnamespace: {{app}}\ncharts:\n  first: helm/first\n")
	app.Up()
	app.Append("deploy.yaml", "  db: helm/db")
	app.Run("up", "--only", "db").Exits(1).Says("--only cannot install the chart db")
	app.Up()
	harness.Equal(t, "the release", app.ConfigMap("db").Data["release"], "1 true false")
	app.Up("--only", "db")
}

func TestPasswordSurvivesDown(t *testing.T) {
	t.Parallel()
	app := chartApp(t, passwordChart)
	app.Up()
	password := secretValue(app, "db", "password")
	damage(app, "shipit.generated."+app.Name)
	app.Must("down", "--yes")
	app.Append("deploy.yaml", "defaultEnvironment: dev\nenvironments: {dev: {}}")
	app.Up()
	harness.Equal(t, "the password", secretValue(app, "db", "password"), password)
	harness.Equal(t, "the store of no environment", app.Exists("secret/shipit.generated."+app.Name), false)

	store := "shipit.generated." + app.Name + ".dev"
	damage(app, store)
	app.Up().Prints("nothing changed").Says(store + " is damaged")
	app.Must("down", "--yes")
	damage(app, store)
	app.Run("up").Exits(1).Says("is damaged", "regenerate: [secret/db]")
	app.Append("deploy.yaml", "regenerate: [secret/db]")
	app.Up()
}

func TestSoakChartsLargerThanOneSecret(t *testing.T) {
	labtest.Soak(t)
	app := harness.Empty(t)
	file := "name: {{app}}\nnamespace: {{app}}\ncharts:\n"
	for _, name := range []string{"one", "two", "three"} {
		blob := make([]byte, 360<<10)
		_, _ = rand.Read(blob) // it cannot fail
		writeChart(app, name, fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, data: {blob: %s, password: {{ randAlphaNum 16 | b64enc }} } }",
			name, base64.StdEncoding.EncodeToString(blob)))
		file += fmt.Sprintf("  %s: %[1]s\n", name)
	}
	app.Write("deploy.yaml", file)
	app.Up()
	password := secretValue(app, "three", "password")
	app.Up().Prints("nothing changed")
	app.Must("down", "--yes")
	app.Up()
	harness.Equal(t, "the password", secretValue(app, "three", "password"), password)
	app.Must("down", "--yes", "--volumes")
	harness.Equal(t, "Secrets", app.Kubectl("get", "secrets", "-o", "name"), "")
}

func TestChartLooksUpTheDeploysSecret(t *testing.T) {
	t.Parallel()
	app := chartApp(t, `{{ $password := (lookup "v1" "Secret" .Release.Namespace "login").data.PASSWORD | b64dec }}
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {url: "db://{{ $password }}@db", cert: {{ (genSelfSignedCert "db" nil nil 30).Cert | quote }} }`)
	app.Write("helm/db/templates/NOTES.txt", `The password is {{ (lookup "v1" "Secret" .Release.Namespace "login").data.PASSWORD | b64dec }}.`)
	app.Append("deploy.yaml", "secrets: {login: {envFile: .env}}")
	for _, password := range []string{"first-password", "second-password"} {
		app.Write(".env", "PASSWORD="+password+"\n")
		if run := app.Up().Omits(password); password == "first-password" {
			run.Says("The password is ***.")
		}
		harness.Equal(t, "the URL", secretValue(app, "db", "url"), "db://"+password+"@db")
		app.Up().Prints("nothing changed")
	}
	app.Must("status").Prints("certificate, in secret/db, expires on")
}

func TestChartWithAMisplacedField(t *testing.T) {
	t.Parallel()
	app := chartApp(t, strings.Replace(generatingChart, "          env:\n", "          fsGroup: 1\n          env:\n", 1))
	app.Exec("helm", "install", "db", "helm/db", "-n", app.Namespace, "--create-namespace", "--server-side=false", "--disable-openapi-validation")
	secret := app.Secret("db").Data
	app.Run("up").Exits(1).Says("Helm 3 ignores", "helmCharts", "{op: remove, path: /spec/template/spec/containers/0/fsGroup}")

	app.Write("deploy.yaml", "name: {{app}}\noverlay: k8s\n")
	app.Write("k8s/kustomization.yaml", `namespace: {{app}}
helmGlobals: {chartHome: ../helm}
helmCharts: [{name: db, releaseName: db}]
patches: [{target: {kind: Deployment, name: db}, patch: '- {op: remove, path: /spec/template/spec/containers/0/fsGroup}'}]
`)
	app.Up()
	harness.Equal(t, "the Secret", app.Secret("db").Data, secret)
	harness.Equal(t, "revisions", len(app.Causes("db")), 1)
}
