package e2e

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

const webManifests = `apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations: {team: home}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: app
          image: lab.local/pause:1
          command: [/busybox, httpd, -f, -p, "8080"]
          env: [{name: KEPT, value: one}, {name: OLD, value: two}]
          ports: [{name: http, containerPort: 8080}]
          volumeMounts: [{name: scratch, mountPath: /scratch}]
      volumes: [{name: scratch}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data: {kept: one, old: two}
`

// plainApp has these manifests in k8s/all.yaml, and builds nothing.
func plainApp(t *testing.T, manifests string) *harness.App {
	app := harness.Empty(t)
	app.Write("deploy.yaml", "name: {{app}}\nnamespace: {{app}}\noverlay: k8s\nsettle: 0\n") // most of its pods only sleep
	app.Write("k8s/all.yaml", manifests)
	return app
}

func liveField(app *harness.App, object, path string) string {
	return app.Kubectl("get", object, "-o", "jsonpath="+path)
}

func editByHand(app *harness.App, object, sedScript string) {
	app.With("KUBE_EDITOR=sed -i '"+sedScript+"'").Kubectl("edit", object)
}

func TestWhatTheLastToolLeftFollowsTheManifest(t *testing.T) {
	t.Parallel()
	helm := func(serverSide string) func(*harness.App) {
		return func(app *harness.App) {
			app.Write("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")
			app.Write("chart/templates/all.yaml", app.Read("k8s/all.yaml"))
			app.Exec("helm", "install", "web", "chart", "-n", app.Namespace, "--server-side="+serverSide)
		}
	}
	kubectl := func(args ...string) func(*harness.App) {
		return func(app *harness.App) { app.Kubectl(append(args, "-f", "k8s/all.yaml")...) }
	}
	for name, tool := range map[string]struct {
		install   func(*harness.App)
		keepsData bool
	}{
		"helm client-side": {install: helm("false")},
		"helm server-side": {install: helm("true")},
		"flux's name":      {install: kubectl("apply", "--server-side", "--field-manager", "kustomize-controller")},
		"kubectl apply":    {install: kubectl("apply", "--server-side")},
		"unknown name":     {install: kubectl("apply", "--field-manager", "home-made")},
		"kubectl create":   {install: kubectl("create"), keepsData: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := plainApp(t, webManifests+"---\n{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {kept: one, gone: two}}\n")
			app.Kubectl("create", "namespace", app.Name)
			tool.install(app)
			const allocated = `{.spec.clusterIP} {.spec.ports[0].nodePort} {.metadata.annotations} {.metadata.labels.app\.kubernetes\.io/managed-by}`
			service, template := liveField(app, "service/web", allocated), app.Deployment("web").Spec.Template

			app.Replace("k8s/all.yaml", "  replicas: 0\n", "")
			app.Replace("k8s/all.yaml", ", old: two", "")
			app.Replace("k8s/all.yaml", ", gone: two", "")
			app.Up()
			harness.Equal(t, "template after the takeover", app.Deployment("web").Spec.Template, template)
			_, hasOld := app.ConfigMap("web").Data["old"]
			harness.Equal(t, "the dropped key is there", hasOld, tool.keepsData)
			_, hasGone := app.Secret("web").Data["gone"]
			harness.Equal(t, "the Secret's dropped key is there", hasGone, name != "kubectl apply")
			if name != "unknown name" { // its last-applied annotation goes
				harness.Equal(t, "the Service", liveField(app, "service/web", allocated), service)
			}

			app.Replace("k8s/all.yaml", ", {name: OLD, value: two}", "")
			app.Replace("k8s/all.yaml", "  annotations: {team: home}\n", "")
			app.Must("diff").Prints("name: OLD")
			app.Up()
			web := app.Deployment("web")
			harness.Equal(t, "variables", len(web.Spec.Template.Spec.Containers[0].Env), 1)
			harness.Equal(t, "the dropped annotation", web.Annotations["team"], "")
			harness.Equal(t, "replicas", *web.Spec.Replicas, 0)
			harness.Equal(t, "revisions", len(app.Causes("web")), 2)
			app.Up().Prints("nothing changed")
		})
	}
}

func TestFirstDeployAfterHelmIsOneRevision(t *testing.T) {
	t.Parallel()
	app := plainApp(t, webManifests)
	app.Write("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")
	app.Write("chart/templates/all.yaml", webManifests)
	app.Exec("helm", "install", "web", "chart", "-n", app.Namespace, "--create-namespace", "--server-side=false")
	deploymentRevision(t, app, "web") // A template that the controller has not seen gets no revision.
	nodePort := liveField(app, "service/web", "{.spec.ports[0].nodePort}")

	app.Replace("k8s/all.yaml", ", {name: OLD, value: two}", "")
	app.Replace("k8s/all.yaml", "containerPort: 8080", "containerPort: 9090")
	app.Replace("k8s/all.yaml", "port: 80,", "port: 90,")
	app.Replace("k8s/all.yaml", "volumes: [{name: scratch}]", "volumes: [{name: scratch, configMap: {name: web}}]")
	app.Must("diff").Prints("name: OLD", "emptyDir", "port: 90")
	app.Up()
	harness.Equal(t, "container", liveField(app, "deployment/web", "{..env[*].name} {..containerPort}"), "KEPT 9090")
	harness.Equal(t, "ports", liveField(app, "service/web", "{.spec.ports[*].port} {.spec.ports[*].nodePort}"), "90 "+nodePort)
	harness.Equal(t, "revisions", len(app.Causes("web")), 2)
	app.Up().Prints("nothing changed")
}

func TestEditsByHandFollowTheManifest(t *testing.T) {
	t.Parallel()
	app := plainApp(t, webManifests)
	app.Up()
	service, template := liveField(app, "service/web", "{.spec}"), app.Deployment("web").Spec.Template

	for i, restore := range [][]string{{"up"}, {"rollback", "1"}} {
		editByHand(app, "service/web", "s/ port: 80$/ port: 81/")
		editByHand(app, "deployment/web", "s/Port: 8080/Port: 9090/; s,/scratch,/other,; s/OLD/RENAMED/; s,emptyDir:.*,hostPath: {path: /tmp},")
		app.Kubectl("set", "env", "deployment/web", "DEBUG=1")
		app.Kubectl("patch", "deployment/web", "--field-manager", "node-fetch", "-p", `{"spec": {"template": {"spec": {"nodeSelector": {"disk": "ssd"}}}}}`)
		owners := liveField(app, "service/web", "{.metadata.resourceVersion}")
		app.Must("status").Prints(fmt.Sprintf("service/web differs from release %d, changed by kubectl-edit", i+1), "kubectl-set", "node-fetch")
		app.Must("diff").Prints("port: 81", "port: 80", "DEBUG", "RENAMED", "/other", "hostPath", "disk: ssd")
		harness.Equal(t, "the Service's version after status and diff", liveField(app, "service/web", "{.metadata.resourceVersion}"), owners)

		generation := app.Deployment("web").Generation
		app.Must(restore...).Says("service/web was changed by kubectl-edit, and follows the manifest again").Prints(fmt.Sprintf("release %d is live", i+2))
		harness.Equal(t, "service", liveField(app, "service/web", "{.spec}"), service)
		harness.Equal(t, "template", app.Deployment("web").Spec.Template, template)
		if grown := app.Deployment("web").Generation - generation; grown > 2 { // the apply, and the controller's revision annotation
			t.Errorf("the Deployment was changed %d times", grown)
		}
		app.Must("status").Prints("the cluster is as")
	}
	app.Up().Prints("nothing changed")
}

func TestWhatIsDoneByHandOnPurposeStays(t *testing.T) {
	t.Parallel()
	app := plainApp(t, strings.Replace(webManifests, "  replicas: 0\n", "", 1)+`---
{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {password: one}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: web}, spec: {schedule: "0 0 29 2 *", jobTemplate: {spec: {template: {spec:
  {restartPolicy: Never, containers: [{name: app, image: "lab.local/pause:1"}]}}}}}}
`)
	app.Up()
	app.Kubectl("scale", "deployment/web", "--replicas", "2")
	app.Kubectl("patch", "deployment/web", "-p", `{"spec": {"replicas": 0}, "metadata": {"labels": {"by": "hand"}, "annotations": {"note": "mine"}}}`)
	app.Kubectl("rollout", "restart", "deployment/web")
	app.Kubectl("patch", "cronjob/web", "-p", `{"spec": {"suspend": true}}`)
	app.Kubectl("patch", "secret/web", "-p", `{"stringData": {"added": "by hand"}}`)
	app.Kubectl("patch", "configmap/web", "-p", `{"data": {"added": "by hand"}}`)
	app.Kubectl("set", "env", "deployment/web", "INJECTED=1", "--field-manager", "some-operator")
	app.Up().Prints("nothing changed")
	app.Must("status").Prints("the cluster is as")

	app.Kubectl("set", "env", "deployment/web", "DEBUG=1")
	app.Replace("k8s/all.yaml", "password: one", "password: two")
	app.Replace("k8s/all.yaml", "kept: one", "kept: two")
	app.Replace("k8s/all.yaml", "0 0 29", "1 0 29")
	app.Up()
	web := app.Deployment("web")
	harness.Equal(t, "variables", liveField(app, "deployment/web", "{..env[*].name}"), "KEPT OLD INJECTED")
	harness.Equal(t, "replicas, label and annotation", fmt.Sprint(*web.Spec.Replicas, " ", web.Labels["by"], " ", web.Annotations["note"]), "0 hand mine")
	harness.Equal(t, "restartedAt is there", web.Spec.Template.Annotations["kubectl.kubernetes.io/restartedAt"] != "", true)
	harness.Equal(t, "suspend", liveField(app, "cronjob/web", "{.spec.suspend}"), "true")
	harness.Equal(t, "the Secret's key", string(app.Secret("web").Data["added"]), "by hand")
	harness.Equal(t, "the ConfigMap's key", app.ConfigMap("web").Data["added"], "by hand")

	app.Kubectl("rollout", "pause", "deployment/web")
	app.Must("status").Prints("the cluster is as")
}

func TestFieldsThatExcludeEachOther(t *testing.T) {
	t.Parallel()
	app := plainApp(t, webManifests)
	app.Replace("k8s/all.yaml", "      containers:", "      serviceAccountName: builder\n      containers:")
	app.Up()
	// An unknown manager's fields stay, unless the manifest's cannot stand beside them.
	app.Kubectl("patch", "deployment/web", "--field-manager", "some-operator", "-p", `{"spec": {"template": {"spec": {"containers": [{"name": "app",
	  "env": [{"name": "NODE", "value": "x"}], "readinessProbe": {"httpGet": {"port": 80}}}]}}}}`)
	deploymentRevision(t, app, "web") // A template that the controller has not seen gets no revision.
	app.Kubectl("patch", "service/web", "--field-manager", "some-operator", "--type", "json", "-p", `[{"op": "replace", "path": "/spec/ports/0/port", "value": 81}]`)

	app.Replace("k8s/all.yaml", "      serviceAccountName: builder\n", "")
	app.Replace("k8s/all.yaml", "volumes: [{name: scratch}]", "volumes: [{name: scratch, configMap: {name: web}}]")
	app.Replace("k8s/all.yaml", "{name: OLD, value: two}]", "{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]\n          readinessProbe: {tcpSocket: {port: 80}}")
	app.Replace("k8s/all.yaml", "replicas: 0", "replicas: 0\n  strategy: {type: Recreate, rollingUpdate: null}")
	app.Must("diff").Prints("emptyDir", "tcpSocket", "valueFrom", "Recreate", "port: 81")
	app.Up()
	harness.Equal(t, "what the manifest rules out",
		liveField(app, "deployment/web", "{..emptyDir}{..httpGet}{..rollingUpdate}{..serviceAccountName}{..env[1].value}"), "")
	harness.Equal(t, "revisions", len(app.Causes("web")), 3)
	app.Up().Prints("nothing changed")

	was := "type: NodePort"
	for _, now := range []string{"type: LoadBalancer\n  externalTrafficPolicy: Local", "type: ExternalName\n  externalName: db.example", "type: NodePort", "type: ClusterIP"} {
		app.Replace("k8s/all.yaml", was, now)
		app.Up()
		harness.Equal(t, "type", liveField(app, "service/web", "{.spec.type}"), strings.Fields(now)[1])
		was = now
	}
	app.Up().Prints("nothing changed")
}

func TestImmutableFieldOfTheLastToolIsNamed(t *testing.T) {
	t.Parallel()
	app := plainApp(t, `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {replicas: 0, podManagementPolicy: Parallel,
  selector: {matchLabels: {app: db}}, template: {metadata: {labels: {app: db}}, spec: {containers: [{name: app, image: "lab.local/pause:1"}]}}}}`)
	app.Kubectl("create", "namespace", app.Name)
	app.Kubectl("create", "-f", "k8s/all.yaml")
	app.Replace("k8s/all.yaml", "podManagementPolicy: Parallel", "minReadySeconds: 1")
	app.Run("up").Exits(1).Says("statefulset/db", "kubectl-create", "add it to the manifest")

	app.Replace("k8s/all.yaml", "minReadySeconds: 1", "podManagementPolicy: Parallel, updateStrategy: {type: OnDelete}")
	app.Up()
	harness.Equal(t, "strategy", liveField(app, "statefulset/db", "{.spec.updateStrategy}"), `{"type":"OnDelete"}`)
}

func TestSoakPlaceholdersStayFilledIn(t *testing.T) {
	labtest.Soak(t)
	app := plainApp(t, `
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: {{app}}, creationTimestamp: null}, rules: [],
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: {{app}}}}]}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: {{app}}-part, labels: {part-of: {{app}}}},
  rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: {{app}}}, webhooks: [{name: no-rules.example.com,
  sideEffects: None, admissionReviewVersions: [v1], namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{app}}}},
  clientConfig: {caBundle: Cg==, service: {name: web, namespace: {{app}}}}}]}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}, secrets: []}
---
{apiVersion: v1, kind: Secret, metadata: {name: token, annotations: {kubernetes.io/service-account.name: robot}},
  type: kubernetes.io/service-account-token, data: {token: ""}}
---
{apiVersion: v1, kind: Secret, metadata: {name: tls}, type: kubernetes.io/tls, data: {tls.crt: "", tls.key: ""}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: state}, data: {}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, clusterIP: "", ports: [{port: 80, nodePort: 0}]}, status: {loadBalancer: {}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: {{app}}}, spec: {capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce],
  storageClassName: {{app}}, hostPath: {path: /var/lib/{{app}}}, claimRef: {name: data, namespace: {{app}}}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, status: {},
  spec: {volumeName: "", storageClassName: {{app}}, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
`)
	t.Cleanup(func() {
		app.Kubectl("delete", "--ignore-not-found", "--wait=false", "clusterrole/"+app.Name, "clusterrole/"+app.Name+"-part",
			"validatingwebhookconfiguration/"+app.Name, "pv/"+app.Name)
	})
	app.Up()
	// These stand for cert-manager and the like, and for a script that injects a certificate.
	app.Kubectl("patch", "secret/tls", "--field-manager", "some-operator", "-p", `{"stringData": {"tls.crt": "certificate", "tls.key": "key"}}`)
	app.Kubectl("patch", "configmap/state", "--field-manager", "some-operator", "-p", `{"data": {"leader": "one"}}`)
	app.Kubectl("patch", "serviceaccount/robot", "--field-manager", "some-operator", "-p", `{"secrets": [{"name": "token"}]}`)
	app.Kubectl("patch", "validatingwebhookconfiguration/"+app.Name, "-p", `{"webhooks": [{"name": "no-rules.example.com", "clientConfig": {"caBundle": "Y2E="}}]}`)
	filled := func() (values []string) {
		for _, field := range [][2]string{
			{"clusterrole/" + app.Name, "{.rules[*]}"}, {"validatingwebhookconfiguration/" + app.Name, "{..caBundle}"}, {"serviceaccount/robot", "{.secrets}"},
			{"secret/token", "{.data.token}"}, {"secret/tls", "{.data}"}, {"configmap/state", "{.data}"}, {"service/web", "{.spec.clusterIP} {..nodePort}"},
			{"pv/" + app.Name, "{.spec.claimRef.uid}"}, {"pvc/data", "{.spec.volumeName}"},
		} {
			values = append(values, liveField(app, field[0], field[1]))
		}
		return values
	}
	harness.Eventually(t, "the controllers to fill in their fields", func() bool {
		return liveField(app, "clusterrole/"+app.Name, "{.rules[*]}") != "" && liveField(app, "pvc/data", "{.status.phase}") == "Bound" &&
			liveField(app, "secret/token", "{.data.token}") != ""
	})
	before := filled()
	app.Up().Prints("nothing changed")
	app.Must("status").Prints("the cluster is as")

	// Every object is written, for a label.
	app.Write("k8s/kustomization.yaml", "{resources: [all.yaml], labels: [{pairs: {round: two}}]}")
	app.Up().Prints("release 2")
	harness.Equal(t, "the filled-in values", filled(), before)
	app.Up().Prints("nothing changed")
}

func TestInjectedCABundleOfADefinitionStays(t *testing.T) {
	t.Parallel()
	app := plainApp(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.{{app}}.example.com},
  spec: {group: {{app}}.example.com, scope: Namespaced, names: {kind: Widget, plural: widgets},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}],
    conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {caBundle: "", service: {name: web, namespace: {{app}}}}}}},
  status: {acceptedNames: {kind: "", plural: ""}, conditions: [], storedVersions: []}}`)
	definition := "crd/widgets." + app.Name + ".example.com"
	t.Cleanup(func() { app.Kubectl("delete", definition, "--ignore-not-found", "--wait=false") })
	app.Up()
	harness.Eventually(t, "the cluster's certificate", func() bool { return app.Exists("configmap/kube-root-ca.crt") })
	bundle := base64.StdEncoding.EncodeToString([]byte(app.ConfigMap("kube-root-ca.crt").Data["ca.crt"]))
	app.Kubectl("patch", definition, "--field-manager", "cainjector", "-p", `{"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": "`+bundle+`"}}}}}`)
	app.Up().Prints("nothing changed")

	app.Replace("k8s/all.yaml", "plural: widgets}", "plural: widgets, listKind: WidgetList, categories: [{{app}}]}")
	app.Up().Prints("release 2")
	harness.Equal(t, "caBundle", liveField(app, definition, "{..caBundle}"), bundle)
}
