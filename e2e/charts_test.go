package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
	"github.com/shipit-k8s/shipit/internal/testkit/sopstest"
)

// chartApp has no images, and the chart helm/db with these templates.
func chartApp(t *testing.T, templates string) *harness.App {
	t.Helper()
	app := harness.Empty(t)
	writeChart(app, "helm/db", templates)
	app.Write("deploy.yaml", "name: {{app}}\nnamespace: {{app}}\ncharts:\n  db:\n    chart: helm/db\n")
	app.Commit("First version")
	return app
}

func writeChart(app *harness.App, dir, templates string) {
	app.Write(dir+"/Chart.yaml", "apiVersion: v2\nname: "+filepath.Base(dir)+"\nversion: 1.0.0\n")
	app.Write(dir+"/values.yaml", "host: db\n")
	app.Write(dir+"/templates/all.yaml", templates)
}

// withoutHelm fails any run of helm.
func withoutHelm(t *testing.T, app *harness.App) *harness.App {
	t.Helper()
	dir := t.TempDir()
	for _, program := range []string{"git", "ssh", "sh"} {
		path, err := exec.LookPath(program)
		harness.Check(t, err)
		harness.Check(t, os.Symlink(path, filepath.Join(dir, program)))
	}
	return app.Through("env", "PATH="+dir)
}

func secretValue(app *harness.App, name, key string) string {
	return string(app.Secret(name).Data[key])
}

const chartSettings = `apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}"}
data:
  host: {{ .Values.host | quote }}
  release: "{{ .Release.Revision }} {{ .Release.IsInstall }} {{ .Release.IsUpgrade }}"
`

// chartWorkload has no pods: its generation shows whether they would roll.
const chartWorkload = `---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  replicas: 0
  selector: {matchLabels: {app: db}}
  template:
    metadata:
      labels: {app: db}
      annotations:
        checksum/secret: {{ include "secret" . | sha256sum }}
        deployed: {{ now | date "2006-01-02" | quote }}
    spec:
      containers:
        - name: db
          image: registry.invalid/db:1
          env:
            - {name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: password}}}
---
{{ include "secret" . }}
`

const generatingChart = chartSettings + `
{{- define "secret" }}
{{- $password := randAlphaNum 16 }}
{{- $ca := genCA "db" 365 }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  ca.crt: {{ $ca.Cert | b64enc }}
  ca.key: {{ $ca.Key | b64enc }}
stringData:
  password: {{ $password | quote }}
  url: postgres://app:{{ $password }}@{{ .Values.host }}/app
  auth: {{ htpasswd "app" $password | quote }}
  id: {{ uuidv4 | quote }}
{{- end }}
` + chartWorkload

const lookingUpChart = chartSettings + `
{{- define "secret" }}
{{- $live := lookup "v1" "Secret" .Release.Namespace "db" }}
{{- $password := dig "data" "password" (randAlphaNum 16 | b64enc) $live | b64dec }}
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData:
  password: {{ $password | quote }}
  url: postgres://app:{{ $password }}@{{ .Values.host }}/app
{{- end }}
` + chartWorkload

func TestGeneratedValuesStay(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		templates string
		kustomize bool
	}{"charts": {generatingChart, false}, "lookup": {lookingUpChart, false}, "helmCharts": {generatingChart, true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := chartApp(t, test.templates)
			if test.kustomize {
				app.Write("deploy.yaml", "name: {{app}}\noverlay: k8s\n")
				app.Write("k8s/kustomization.yaml", "namespace: {{app}}\nhelmGlobals: {chartHome: ../helm}\nhelmCharts: [{name: db, releaseName: db}]\n")
			}
			app.Up()
			first, password := app.Secret("db").Data, secretValue(app, "db", "password")
			harness.Equal(t, "release", app.ConfigMap("db").Data["release"], "1 true false")
			withoutHelm(t, app.Elsewhere()).Up().Prints("nothing changed")

			app.Append("helm/db/values.yaml", "unused: 1")
			app.Must("diff").Omits(password, "deployment/db")
			app.Up().Omits(password, "warning")
			harness.Equal(t, "release", app.ConfigMap("db").Data["release"], "2 false true")
			harness.Equal(t, "revisions", len(app.Causes("db")), 1)

			app.Write("helm/db/values.yaml", "host: other\n")
			withoutHelm(t, app).Up().Omits(password, "warning")
			first["url"] = []byte("postgres://app:" + password + "@other/app")
			harness.Equal(t, "the Secret", app.Secret("db").Data, first)
			harness.Equal(t, "revisions after the checksum has changed", len(app.Causes("db")), 2)

			app.Must("down", "--yes").Prints("secret/shipit.generated." + app.Name)
			harness.Equal(t, "the Secret after down", app.Exists("secret/db"), false)
			app.Elsewhere().Up()
			harness.Equal(t, "the Secret after down and up", app.Secret("db").Data, first)
			harness.Equal(t, "release", app.ConfigMap("db").Data["release"], "1 true false")

			app.Must("down", "--yes", "--volumes")
			harness.Equal(t, "Secrets", app.Kubectl("get", "secrets", "-o", "name"), "")
			harness.Equal(t, "files in the cache with the password", app.Exec("sh", "-c", `grep -rl "$0" "$1" || true`, password, app.Cache), "")
		})
	}
}

func TestChartFromHelmCreate(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Exec("helm", "create", "api")
	app.Replace("deploy.yaml", "overlay: k8s/overlays/home", "namespace: {{app}}\ncharts:\n  api: {chart: api, values: home.yaml, set: {service.port: 8080, podLabels.app: api}}")
	app.Replace("api/templates/deployment.yaml", "{{ .Values.image.repository }}", "{{ .Values.image.registry }}/{{ .Values.image.repository }}")
	const values = "image:\n  registry: docker.io\n  repository: {{app}}/api # built here\n  pullPolicy: Always\n"
	app.Write("home.yaml", values)
	app.Append(".dockerignore", "api")
	commit := app.Commit("Use a chart")
	app.Must("render").Prints(app.Name + "/api:" + commit)
	file := app.Read("deploy.yaml")
	app.Configure("mirror: true")
	app.Run("up", "--write").Exits(2).Says("--write cannot store the tag of {{app}}/api", "leave out --write")
	app.Write("deploy.yaml", file)
	app.Up("--write")
	harness.Equal(t, "page", app.Page("api"), "api v1")
	harness.Equal(t, "values", app.Read("home.yaml"), strings.NewReplacer("{{app}}", app.Name, "image:\n", "image:\n  tag: \""+commit+"\"\n").Replace(values))
	app.Up("--write").Prints("nothing changed").Omits("dirty")
	app.Must("status").Omits("dirty")

	watch := startWatch(t, app)
	watch.after(func() { app.Write("api/templates/new.yaml", plainConfigMap("added", "{{ .Release.Name }}")) })
	harness.Equal(t, "the new template's value", app.ConfigMap("added").Data["value"], "api")
	watch.Interrupt()
	watch.Wait()
	app.Must("show", "2", "--patch").Prints("api/templates/new.yaml")

	withoutHelm(t, app).Must("rollback")
	harness.Equal(t, "the ConfigMap after the rollback", app.Exists("configmap/added"), false)
}

func TestRemoteChartsAreFetchedOnce(t *testing.T) {
	t.Parallel()
	publisher := harness.Empty(t)
	for _, name := range []string{"db", "cache", "sub"} {
		writeChart(publisher, name, strings.Replace(chartSettings, ".Release.Name", ".Chart.Name", 1))
		publisher.Exec("helm", "package", name)
	}
	registry := "oci://workstation:5000/" + publisher.Name
	publisher.Exec("helm", "push", "db-1.0.0.tgz", registry, "--plain-http")
	server := httptest.NewServer(http.FileServer(http.Dir(publisher.Dir)))
	defer server.Close()
	publisher.Exec("helm", "repo", "index", ".")

	app := harness.Empty(t)
	other := app.Name + "-data"
	t.Cleanup(func() { _ = exec.Command("kubectl", "delete", "namespace", other, "--wait=false").Run() })
	writeChart(app, "helm/shop", chartSettings)
	writeChart(app, "helm/library", `{{ define "unused" }}{{ end }}`+plainConfigMap("library", "local"))
	app.Append("helm/shop/Chart.yaml", "dependencies:\n  - {name: sub, version: 1.x, repository: '"+server.URL+"'}\n  - {name: library, version: 1.0.0, repository: 'file://../library'}")
	app.Write("helm/shop/Chart.lock", "dependencies: [{name: sub, version: 1.0.0, repository: '"+server.URL+"'}]")
	app.Write("infra/a.yaml", plainConfigMap("infra", "one"))
	app.Write("k8s/kustomization.yaml", "configMapGenerator: [{name: shared, files: [../shared.txt], options: {disableNameSuffixHash: true}}]")
	app.Write("shared.txt", "from above")
	app.Write("deploy.yaml", `name: {{app}}
namespace: {{app}}
overlay: [infra, k8s]
charts:
  shop: {chart: helm/shop, set: {sub.host: "a,b=c"}}
  db: {chart: "`+registry+`/db", version: 1.0.0, namespace: `+other+`, plainHTTP: true}
  cache: {chart: cache, repo: "`+server.URL+`", version: 1.0.0}
`)
	app.Commit("First version")
	withoutHelm(t, app).Up()
	harness.Equal(t, "ConfigMaps", strings.Fields(app.Kubectl("get", "configmaps", "-l", "shipit-k8s.github.io/app", "-o", "jsonpath={..metadata.name}")),
		[]string{"cache", "infra", "library", "shared", "shop", "sub"})
	harness.Equal(t, "the dependency's value", app.ConfigMap("sub").Data["host"], "a,b=c")
	harness.Equal(t, "the OCI chart's value", app.Kubectl("get", "configmap/db", "-n", other, "-o", "jsonpath={.data.host}"), "db")
	harness.Equal(t, "git status", app.Git("status", "--porcelain", "--ignored"), "")

	server.Close()
	withoutHelm(t, app).Up().Prints("nothing changed")
	app.Replace("deploy.yaml", "version: 1.0.0}", "version: 1.0.0, set: {host: offline}}")
	app.Up()
	harness.Equal(t, "value", app.ConfigMap("cache").Data["host"], "offline")

	app.Write("infra/b.yaml", plainConfigMap("cache", "again"))
	app.Run("up").Exits(1).Says("configmap/cache", "the overlay infra", "the chart cache")
	app.Replace("deploy.yaml", "[infra, k8s]", "helm/shop")
	app.Run("up").Exits(1).Says("is a Helm chart", "`charts`")
}

func TestChartSeesTheCluster(t *testing.T) {
	t.Parallel()
	app := chartApp(t, `apiVersion: v1
kind: ConfigMap
metadata: {name: seen}
data:
  version: {{ .Capabilities.KubeVersion.Minor | quote }}
  apis: "{{ .Capabilities.APIVersions.Has "policy/v1beta1" }} {{ .Capabilities.APIVersions.Has "{{app}}.example/v1/Widget" }}"
  found: {{ lookup "v1" "ConfigMap" .Release.Namespace "foreign" | dig "data" "value" "nothing" }}
---
apiVersion: {{app}}.example/v1
kind: Widget
metadata:
  name: one
  annotations: {shipit-k8s.github.io/wait: "false"}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kept
  annotations: {helm.sh/resource-policy: keep}
`)
	crd := "widgets." + app.Name + ".example"
	t.Cleanup(func() { _ = exec.Command("kubectl", "delete", "crd", crd, "--wait=false").Run() })
	app.Write("helm/db/crds/widget.yaml", `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: `+crd+`}
spec:
  group: {{app}}.example
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`)
	app.With("KUBECONFIG="+os.DevNull).Must("render").Prints("found: nothing", "kind: CustomResourceDefinition")

	// Neither the current context nor helm's own variables may choose the cluster.
	context := app.Kubectl("config", "current-context")
	kubeconfig := filepath.Join(t.TempDir(), "config")
	harness.Check(t, os.WriteFile(kubeconfig, []byte(app.Kubectl("config", "view", "--raw", "--flatten")), 0o600))
	app.Exec("kubectl", "--kubeconfig", kubeconfig, "config", "unset", "current-context")
	app.With("HELM_KUBECONTEXT=absent").Up("--kubeconfig", kubeconfig, "--context", context)
	minor := strings.Split(app.Kubectl("get", "node", "node1", "-o", "jsonpath={.status.nodeInfo.kubeletVersion}"), ".")[1]
	harness.Equal(t, "what the chart saw", app.ConfigMap("seen").Data, map[string]string{"version": minor, "apis": "false true", "found": "nothing"})
	app.Up().Prints("nothing changed")

	app.Apply(plainConfigMap("foreign", "something"))
	app.Up()
	harness.Equal(t, "what lookup found", app.ConfigMap("seen").Data["found"], "something")

	app.Write("helm/db/templates/all.yaml", chartSettings)
	app.Up().Says("configmap/kept", "resource-policy")
	app.Must("down", "--yes", "--volumes").Prints("configmap/kept", "resource-policy", "is down")
	harness.Equal(t, "what is left", []bool{app.Exists("configmap/kept"), app.Exists("configmap/seen"), app.Exists("configmap/db"), app.Exists("crd/" + crd)},
		[]bool{true, false, false, true})
}

func TestTakingOverHelmsRelease(t *testing.T) {
	t.Parallel()
	for name, templates := range map[string]string{"generated": generatingChart, "lookup": lookingUpChart} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := chartApp(t, templates+`---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], storageClassName: none, resources: {requests: {storage: 1Mi}}}
`)
			app.Exec("helm", "install", "db", "helm/db", "-n", app.Namespace, "--create-namespace")
			secret, claim := app.Secret("db").Data, liveField(app, "pvc/data", "{.metadata.uid}")
			app.Up().Says("`helm uninstall db` would now delete the app")
			harness.Equal(t, "the Secret", app.Secret("db").Data, secret)
			harness.Equal(t, "revisions", len(app.Causes("db")), 1)
			app.Kubectl("delete", "secret", "-l", "owner=helm,name=db")
			app.Up().Prints("nothing changed").Omits("helm uninstall")

			app.Must("down", "--yes")
			app.Up()
			harness.Equal(t, "the Secret after down and up", app.Secret("db").Data, secret)
			harness.Equal(t, "the claim", liveField(app, "pvc/data", "{.metadata.uid}"), claim)
		})
	}
}

func TestEncryptedChartValues(t *testing.T) {
	t.Parallel()
	app := chartApp(t, chartSettings+"---\n{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: '{{ .Values.password }}', dsn: '{{ .Values.dsn }}'}}\n")
	key := sopstest.NewKey(t)
	app.Write("secret.yaml", key.Encrypt("yaml", "password: correct-horse\n"))
	app.Write("plain.yaml", "dsn: battery-staple\n")
	app.Append("deploy.yaml", "    values: [secret.yaml, plain.yaml]")
	app.Run("up").Exits(1).Says("no key")
	unlocked := app.With("SOPS_AGE_KEY_FILE=" + key.File)
	unlocked.Up().Omits("correct-horse")
	harness.Equal(t, "password", secretValue(app, "db", "password"), "correct-horse")
	app.Must("show", "1", "--patch").Prints("secret.yaml").Omits("battery-staple")
	app.Up().Prints("nothing changed").Says("no key")

	app.Append("helm/db/templates/all.yaml", `{{ fail .Values.password }}`)
	app.Run("up").Exits(1).Says("no key")
	unlocked.Run("up").Exits(1).Says("templates/all.yaml").Omits("correct-horse")
}

func TestDiffWithoutTheKeyHidesAChartsDecryptedValues(t *testing.T) {
	t.Parallel()
	app := chartApp(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: db}, data: {host: db, password: '{{ .Values.password }}'}}\n")
	key := sopstest.NewKey(t)
	app.Write("secret.yaml", key.Encrypt("yaml", "password: correct-horse\n"))
	app.Append("deploy.yaml", "    values: [secret.yaml]")
	app.With("SOPS_AGE_KEY_FILE=" + key.File).Up()
	app.Kubectl("patch", "configmap/db", "-p", `{"data":{"host":"edited"}}`)
	app.Must("diff").Prints("host: edited", "password: '***'").Omits("correct-horse")
}

func TestDownKeepsTheLivePassword(t *testing.T) {
	t.Parallel()
	app := chartApp(t, "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: '{{ randAlphaNum 16 }}'}}\n")
	app.Up()
	app.Kubectl("patch", "secret/db", "-p", `{"stringData":{"password":"changed-by-hand"}}`)
	app.Must("down", "--yes")
	app.Up()
	harness.Equal(t, "password", secretValue(app, "db", "password"), "changed-by-hand")
}

func TestChartThatComesBackIsInstalledAnew(t *testing.T) {
	t.Parallel()
	app := chartApp(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: db}, data: {install: '{{ .Release.IsInstall }}'}}\n")
	withChart := app.Read("deploy.yaml")
	app.Up()
	app.Write("k8s/other.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}")
	app.Write("deploy.yaml", "name: {{app}}\nnamespace: {{app}}\noverlay: k8s\n")
	app.Up()
	app.Write("deploy.yaml", withChart)
	app.Write("helm/db/values.yaml", "host: other\n")
	app.Up()
	harness.Equal(t, "IsInstall", app.ConfigMap("db").Data["install"], "true")
}

func TestHookSecretThatIsRenderedOnceStays(t *testing.T) {
	t.Parallel()
	for name, condition := range map[string]string{"lookup": `not (lookup "v1" "Secret" .Release.Namespace "db")`, "install": ".Release.IsInstall"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := chartApp(t, chartSettings+"{{ if "+condition+` }}
---
{apiVersion: v1, kind: Secret, metadata: {name: db, annotations: {helm.sh/hook: pre-install} }, stringData: {password: '{{ randAlphaNum 16 }}'} }
{{ end }}`)
			app.Up()
			password := secretValue(app, "db", "password")
			app.Write("helm/db/values.yaml", "host: other\n")
			app.Up().Omits("pruned")
			harness.Equal(t, "password", secretValue(app, "db", "password"), password)
			app.Up().Prints("nothing changed")
			app.Must("down", "--yes")
			harness.Equal(t, "the Secret after down", app.Exists("secret/db"), false)
			app.Up()
			harness.Equal(t, "password after down and up", secretValue(app, "db", "password"), password)
		})
	}
}

func TestSoakVisitsExample(t *testing.T) {
	labtest.Soak(t)
	app := exampleCopy(t, "visits-dev", "examples/visits").In("examples/visits")
	app.Kubectl("delete", "persistentvolume", "visits-dev", "--ignore-not-found")
	harness.Lab(t, "on", "node1", "rm", "-rf", "/var/lib/visits-dev")
	harness.Lab(t, "push-images")
	app.Name = "visits"
	app = app.With("VISITS_BASE=workstation:5000/flask:12", "VISITS_POSTGRES=workstation:5000/postgres", "SOPS_AGE_KEY_FILE="+filepath.Join(t.TempDir(), "key"))
	_, commands, _ := strings.Cut(app.Read("README.md"), "visits.key\n")
	commands, _, _ = strings.Cut(commands, "shipit up")
	app.Exec("sh", "-ec", commands)

	app.Up("dev").Omits("change-me", "warning")
	harness.Equal(t, "password", secretValue(app, "db", "POSTGRES_PASSWORD"), "change-me")
	harness.Equal(t, "page", app.Page("visits"), "Visit 1")
	app.Up("dev").Prints("nothing changed")

	t.Log("the chart would generate a password, and the database has the old one")
	app.Replace("deploy.yaml", "    values: [helm/secrets.enc.yaml]\n", "")
	app.Up("dev").Prints("nothing changed")
	app.Must("down", "dev", "--yes")
	app.Up("dev")
	harness.Equal(t, "page after down and up", app.Page("visits"), "Visit 2")
	app.Must("down", "dev", "--yes", "--volumes")
}
