package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

const applyAnnotation = "shipit-k8s.github.io/apply"

// foreignImage is an image that the app does not build. The lab can pull nothing, so another app puts it on the nodes.
func foreignImage(t *testing.T) string {
	other := harness.Sample(t, "db")
	other.Replace("k8s/base/db.yaml", "replicas: 1", "replicas: 0")
	other.Up()
	return other.Image("db")
}

// addKind gives a sample a CRD with no controller, in a group of its own.
func addKind(t *testing.T, app *harness.App, kind string) {
	plural := strings.ToLower(kind) + "s"
	t.Cleanup(func() {
		app.Kubectl("delete", "crd", plural+"."+app.Name+".example.com", "--ignore-not-found", "--wait=false")
	})
	app.AddManifest(plural, fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s.{{app}}.example.com},
  spec: {group: {{app}}.example.com, scope: Namespaced, names: {kind: %s, plural: %[1]s},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, plural, kind))
}

func ingressManifest(name, service string) string {
	return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s}, spec: {rules: [{host: {{app}}.test,
  http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: %s, port: {number: 8080}}}}]}}]}}`, name, service)
}

// renameAPI gives the sample's Deployment and its pods another name.
func renameAPI(app *harness.App, from, to string) {
	text := strings.ReplaceAll(app.Read(apiYAML), "app: "+from+"}", "app: "+to+"}")
	app.Write(apiYAML, strings.Replace(text, "name: "+from+"\n", "name: "+to+"\n", 1))
}

func TestFailedHookLeavesRunningPodsUntouchedByNewObjects(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	addKind(t, app, "Gadget")
	app.AddManifest("service", harness.ServiceManifest("api"))
	app.Replace(apiYAML, settingsIn, "envFrom: [{configMapRef: {name: extra, optional: true}}]")
	app.Up()

	pod := `template: {metadata: {labels: {app: api, role: other}}, spec: {%s containers: [{name: c, image: absent}]}}`
	job := fmt.Sprintf(pod, "restartPolicy: Never,")
	held := map[string]string{
		"resourcequota/none":       `{apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {pods: "0"}}}`,
		"limitrange/tiny":          `{apiVersion: v1, kind: LimitRange, metadata: {name: tiny}, spec: {limits: [{type: Container, max: {memory: 1Mi}}]}}`,
		"poddisruptionbudget/keep": `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: keep}, spec: {maxUnavailable: 0, selector: {}}}`,
		"networkpolicy/closed":     `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}`,
		"service/public":           `{apiVersion: v1, kind: Service, metadata: {name: public}, spec: {type: NodePort, selector: {app: api}, ports: [{port: 8080}]}}`,
		"endpointslice/more":       `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: more, labels: {kubernetes.io/service-name: api}}, addressType: IPv4, endpoints: []}`,
		"configmap/extra":          `{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}, data: {EXTRA: new}}`,
		"deployment/canary":        `{apiVersion: apps/v1, kind: Deployment, metadata: {name: canary}, spec: {selector: {matchLabels: {role: other}}, ` + fmt.Sprintf(pod, "") + `}}`,
		"job/once":                 `{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {` + job + `}}`,
		"cronjob/often":            `{apiVersion: batch/v1, kind: CronJob, metadata: {name: often}, spec: {schedule: "* * * * *", jobTemplate: {spec: {` + job + `}}}}`,
		"gadget/route":             `{apiVersion: {{app}}.example.com/v1, kind: Gadget, metadata: {name: route}}`,
		"ingress/front":            ingressManifest("front", "api"),
	}
	for name, manifest := range held {
		app.AddManifest(strings.ReplaceAll(name, "/", "-"), manifest)
	}
	app.Configure("hooks: {pre: [" + podHook("echo sees $EXTRA; exit 3") + "]}")
	before := app.PodIDs("api")
	failed := app.Run("up").Exits(1).Says("pre | sees new", "held back", applyAnnotation+": before-hooks", "it would get the traffic of service/api")
	for name := range held {
		kind, object, _ := strings.Cut(name, "/")
		harness.Equal(t, name+" exists", app.Exists(strings.Replace(kind, "gadget", "gadgets."+app.Name+".example.com", 1)+"/"+object), false)
		if kind != "configmap" { // the hook has seen that one
			failed.Says(name + ": ")
		}
	}
	harness.Equal(t, "pods", app.PodIDs("api"), before)

	app.Replace("k8s/base/poddisruptionbudget-keep.yaml", "name: keep", "name: keep, annotations: {"+applyAnnotation+": first}")
	app.Run("up").Exits(1).Says("poddisruptionbudget/keep", `cannot be "first"`, "before-hooks")
	app.Replace("k8s/base/poddisruptionbudget-keep.yaml", "first", "before-hooks")
	app.Run("up").Exits(1).Omits("poddisruptionbudget/keep")
	harness.Equal(t, "the annotated object exists", app.Exists("poddisruptionbudget/keep"), true)
}

func TestHookGetsWhatItRefersTo(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	addKind(t, app, "Vault")
	vault := func(name string) string {
		app.AddManifest("vault-"+name, "{apiVersion: {{app}}.example.com/v1, kind: Vault, metadata: {name: "+name+"}}")
		return "vaults." + app.Name + ".example.com/" + name
	}
	app.Configure("hooks:\n  pre:\n    - run: kubectl get " + vault("first"))
	app.Up() // nothing runs yet, so an unknown kind can do no harm

	needed, unrelated := vault("db"), vault("other")
	app.AddManifest("account", "{apiVersion: v1, kind: ServiceAccount, metadata: {name: migrator}}")
	app.AddManifest("service", "{apiVersion: v1, kind: Service, metadata: {name: backend}, spec: {selector: {app: api}, ports: [{port: 8080}]}}")
	app.PodSpec("api", "serviceAccountName: migrator")
	app.Replace(apiYAML, settingsIn, `envFrom: [{secretRef: {name: db-app}}]`)
	app.Configure("    - run: test -z \"$(kubectl get " + unrelated + " --ignore-not-found)\"")
	app.Configure("    - " + podHook("echo user $WHO; "+busybox+" timeout 3 "+busybox+" wget -qO- http://backend:8080", "onFailure: retry", "timeout: 90s"))
	up := app.Start("up")
	harness.Eventually(t, "the resource that makes the Secret", func() bool { return app.Exists(needed) })
	app.Apply("{apiVersion: v1, kind: Secret, metadata: {name: db-app}, stringData: {WHO: ada}}") // as its operator would
	up.Wait().Exits(0).Says("pre 3 | user", "pre 3 | api v1")
	harness.Equal(t, "the other resource exists afterwards", app.Exists(unrelated), true)
}

func TestDisruptServiceFollowsARenamedWorkloadOnceItIsReady(t *testing.T) {
	labtest.Disruptive(t)
	app, box := harness.Sample(t, "api"), newMailbox(t)
	app.Graceful("api")
	box.mount(app, "api")
	startWith(app, "api", box.waitWhile("hold", busybox+" sleep"))
	app.AddManifest("service", harness.ServiceManifest("api"))
	app.Up()
	app.KeepRequesting("api")
	selected := func() string { return app.Kubectl("get", "service/api", "-o", "jsonpath={.spec.selector.app}") }

	renameAPI(app, "api", "shop")
	app.Replace("k8s/base/service.yaml", "app: api", "app: shop")
	app.AddManifest("ingress", ingressManifest("front", "api"))
	box.put("hold")
	for range 2 { // the second time, the old workload is in no current release
		app.Run("up", "--timeout", "2s").Exits(1).Says("deployment/shop", "not applied: ", "service/api", "ingress/front", applyAnnotation+": with-workloads")
		harness.Equal(t, "the Service's pods", selected(), "api")
		harness.Equal(t, "the Ingress exists", app.Exists("ingress/front"), false)
	}
	box.take("hold")
	app.Up().Says("service/api is applied after the rollout of deployment/shop", "pruned deployment/api")
	harness.Equal(t, "the Service's pods", selected(), "shop")
	harness.Equal(t, "the Ingress exists", app.Exists("ingress/front"), true)

	box.put("hold")
	back := app.Start("rollback", "1")
	harness.Eventually(t, "the old workload to start", func() bool { return len(app.Pods("api")) > 0 && app.Pods("api")[0].Status.Phase == "Running" })
	harness.Equal(t, "the Service's pods during the rollback", selected(), "shop")
	box.take("hold")
	back.Wait().Exits(0)
	harness.Equal(t, "the Service's pods after the rollback", selected(), "api")
}

func TestServiceFollowsNewLabelsAndPortsOfARollingWorkload(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Graceful("api")
	app.Container("api", "ports: [{name: http, containerPort: 8080}]")
	app.Replace(apiYAML, "  labels: {app: api}", "  labels: {app: api, version: one}")
	app.AddManifest("service", "{apiVersion: v1, kind: Service, metadata: {name: api}, spec: {selector: {app: api, version: one}, ports: [{port: 80, targetPort: http}]}}")
	app.Up()
	app.KeepRequesting("api")

	for _, file := range []string{apiYAML, "k8s/base/service.yaml"} {
		app.Replace(file, "version: one", "version: two")
	}
	app.Replace(apiYAML, "name: http", "name: web")
	app.Replace("k8s/base/service.yaml", "http", "web")
	app.Up()
	harness.Equal(t, "the Service", app.Kubectl("get", "service/api", "-o", "jsonpath={.spec.selector.version} {..targetPort}"), "two web")
	app.Up().Prints("nothing changed")
}

func TestWorkloadThatNeedsItsServiceIsNotDeadlocked(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.AddManifest("service", `{apiVersion: v1, kind: Service, metadata: {name: peers}, spec: {publishNotReadyAddresses: true, selector: {app: api}, ports: [{port: 8080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: chosen, annotations: {`+applyAnnotation+`: with-workloads}}, spec: {selector: {app: api}, ports: [{port: 8080}]}}`)
	app.Up()

	renameAPI(app, "api", "shop")
	app.Write("k8s/base/service.yaml", strings.ReplaceAll(app.Read("k8s/base/service.yaml"), "app: api", "app: shop"))
	app.Edit("api", "two")
	app.Container("api", `readinessProbe: {periodSeconds: 1, timeoutSeconds: 10, exec: {command: [/bin/busybox, sh, -c, "/bin/busybox wget -qO- http://peers:8080 | /bin/busybox grep two"]}}`)
	app.Up().Omits("is applied after")
	harness.Equal(t, "page", app.Page("shop"), "two")
}
