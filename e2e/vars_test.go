package e2e

import (
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

func TestSoakVarsFromAnEncryptedFile(t *testing.T) {
	labtest.Soak(t)
	const first, second = "first-secret.example", "second-secret.example"
	key, app, stranger := withKey(t, harness.Sample(t, "api"))
	app.Replace(apiYAML, "replicas: 1", "replicas: ${COUNT}")
	app.Replace(harness.Kustomization, "GREETING=hello", `"GREETING=${GREETING}"`)
	app.Replace("k8s/overlays/home/kustomization.yaml", "namespace: {{app}}", "namespace: ${NS}")
	app.Container("api", `env: [{name: COUNT, value: $COUNT}, {name: SHELL_TEXT, value: "${HOME}"}]`)
	app.AddManifest("ingress", `{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: api}, spec: {rules: [{host: "${DOMAIN}",
  http: {paths: [{path: /api, pathType: Prefix, backend: {service: {name: api, port: {number: 80}}}}]}}]}}`)
	app.Run("up").Exits(1).Says("ingress/api has ${DOMAIN} in spec.rules.host", "spec.replicas", "vars: {COUNT: VALUE, DOMAIN")

	app.Configure("protect: true\nvarsFile: site.env\nvars: {NS: {{app}}, COUNT: 1, DOMAIN: null, GREETING: '${HELLO:-hello}'}")
	app.Write("site.env", key.Encrypt("dotenv", "DOMAIN="+first))
	app.Commit("Variables")
	app.Up().Omits(first)
	host := func() string { return liveField(app, "ingress/api", "{.spec.rules[0].host}") }
	harness.Equal(t, "host", host(), first)
	harness.Equal(t, "env", liveField(app, "deployment/api", "{..env[*].value}"), "1 ${HOME}")
	app.Up().Prints("nothing changed")
	app.Must("render").Prints("replicas: 1\n", "host: '***'").Omits(first)
	stranger.Must("render").Prints("host: '***'")
	stranger.Must("status").Prints("release 1").Omits(first)
	stranger.Run("up").Exits(1).Says("site.env")

	app.Write("site.env", key.Encrypt("dotenv", "DOMAIN="+second+"\nHELLO=bonjour"))
	app.Must("diff").Prints("*** (after)").Omits(first, second)
	app.Run("up").Exits(1).Says("protected", "site.env")
	app.Commit("Another site")
	app.Up().Omits(second)
	harness.Equal(t, "host", host(), second)
	harness.Equal(t, "revisions, after new data under the same generated name", len(app.Causes("deployment/api")), 2)

	stranger.Must("rollback").Omits(first, second)
	harness.Equal(t, "host after the rollback", host(), first)
	stranger.Must("down", "--yes")
}

func TestVarsWithDevOnlyAndAtomic(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "web")
	app.Container("api", `env: [{name: SITE, value: "${SITE}"}]`)
	app.Container("web", `env: [{name: SITE, value: "${SITE}"}]`)
	app.Configure("varsFile: site.env\nvars: [SITE]")
	app.Write("site.env", "SITE=one")
	app.Commit("Variables")
	sites := func() []string {
		const value = "{..env[*].value}"
		return []string{liveField(app, "deployment/api", value), liveField(app, "deployment/web", value)}
	}
	dev := startDev(t, app)
	dev.after(func() { app.Write("site.env", "SITE=two") })
	harness.Equal(t, "values after a save", sites(), []string{"two", "two"})
	dev.Interrupt()
	dev.Wait()

	app.With("SITE=three").Up("--only", "api")
	harness.Equal(t, "values after --only", sites(), []string{"three", "two"})

	app.Append(apiDockerfile, `ENTRYPOINT ["/bin/busybox", "false"]`)
	app.With("SITE=four").Run("up", "--atomic").Exits(1).Says("is live again")
	harness.Equal(t, "values after --atomic", sites(), []string{"three", "two"})
}

func TestVarsFromCommands(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Container("api", `env: [{name: SITE, value: "${SITE}"}]`)
	app.Write("site", "one\n")
	app.Configure(`vars: {SITE: {command: 'echo computing >&2; cat site'}}`)
	site := func() string { return liveField(app, "deployment/api", "{..env[*].value}") }
	app.Up().Says("computing")
	harness.Equal(t, "value", site(), "one")

	app.Replace("deploy.yaml", "cat site", "kubectl get deployment api -o name")
	app.Must("status").Prints("deployment/api").Says("computing")
	app.Up()
	harness.Equal(t, "value from the app's cluster and namespace", site(), "deployment.apps/api")

	app.Replace("deploy.yaml", "kubectl get deployment api -o name", "exit 3")
	app.Run("up").Exits(1).Says("vars: SITE: its command failed: exit status 3")
	app.Replace("deploy.yaml", "exit 3", "echo")
	app.Run("diff").Exits(1).Says("vars: SITE: its command printed nothing")
	app.Must("rollback").Omits("computing")
	harness.Equal(t, "value after the rollback", site(), "one")
	app.Must("logs").Omits("computing")
	app.Must("down", "--yes").Omits("computing")
}

func TestVarsInACustomResourceAndExclude(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	t.Cleanup(func() { app.Kubectl("delete", "crd", "caches."+app.Name+".example.com", "--wait=false") })
	app.Apply(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: caches.{{app}}.example.com},
  spec: {group: {{app}}.example.com, scope: Namespaced, names: {kind: Cache, plural: caches}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {size: {type: integer}, version: {type: string}}}}}}}]}}`)
	app.Kubectl("wait", "--for=condition=Established", "--timeout=2m", "crd/caches."+app.Name+".example.com")
	app.AddManifest("cache", `{apiVersion: {{app}}.example.com/v1, kind: Cache, metadata: {name: c}, spec: {size: $N, version: $N}}`)
	app.AddManifest("sealed", `{apiVersion: {{app}}.absent.example/v1, kind: SealedSecret, metadata: {name: db}}`)
	app.AddManifest("extra", `{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}`)
	app.Configure("vars: {N: 7}\nexclude: [deploy/api, sealedsecret/bd]")
	app.Run("up").Exits(2).Says("exclude: the manifests have no sealedsecret/bd")

	app.Replace("deploy.yaml", "/bd", "/db")
	app.Up().Omits("{{app}}/api")
	harness.Equal(t, "spec", liveField(app, "caches."+app.Name+".example.com/c", "{.spec}"), `{"size":7,"version":"7"}`)
	expectExisting(t, app, false, "deployment/api")

	app.Replace("deploy.yaml", "deploy/api", "deploy/api, configmap/extra")
	app.Up()
	expectExisting(t, app, false, "configmap/extra")
	app.Must("rollback")
	expectExisting(t, app, true, "configmap/extra")
}
