package e2e

import (
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

func TestSoakChangeByHandThatTheManifestsFollowIsARelease(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	first := app.Head()
	app.Up()
	app.Edit("api", "two")
	second := app.Commit("Say two")
	app.Up()

	app.Kubectl("rollout", "undo", "deployment/api")
	app.Must("rollback", "1").Prints("release 3 is live")
	app.Must("show", "2").Prints("api:" + second + "   linux").Omits("api:" + first + "   linux")
	app.Must("status").Prints("the cluster is as release 3 left it")

	// A default that is spelled out changes nothing, so the record stays true.
	app.Git("revert", "--no-edit", "HEAD")
	app.Replace("k8s/base/api.yaml", "replicas: 1", "replicas: 1\n  revisionHistoryLimit: 10")
	app.Up().Prints("nothing changed")

	app.Kubectl("set", "env", "deployment/api", "DEBUG=1")
	app.Must("status").Prints("deployment/api differs from release 3 (manifest), changed by kubectl-set").Omits("the cluster is as")
	app.Container("api", "env: [{name: DEBUG, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]")
	app.Up()
	harness.Equal(t, "the value set by hand", app.Deployment("api").Spec.Template.Spec.Containers[0].Env[0].Value, "")
}

func TestTakeoverOfWhatKubectlDefaulted(t *testing.T) {
	t.Parallel()
	app := harness.Empty(t)
	app.Write("deploy.yaml", "name: {{app}}\nnamespace: {{app}}\noverlay: k8s\n")
	app.Write("k8s/db.yaml", `apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  replicas: 0
  minReadySeconds: 1
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: app, image: "db:latest"}]}
`)
	app.Write("k8s/scaler.yaml", `{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: db},
  spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: db}}}`)
	app.Kubectl("create", "namespace", app.Name)
	app.Kubectl("create", "--save-config", "-f", "k8s/db.yaml")
	app.Replace("k8s/db.yaml", "db:latest", "db:7")
	app.Kubectl("apply", "-f", "k8s/db.yaml")
	template := app.Deployment("db").Spec.Template

	app.Replace("k8s/db.yaml", "minReadySeconds: 1", "minReadySeconds: -1")
	owners := len(app.Deployment("db").ManagedFields)
	app.Run("up").Exits(1).Says("minReadySeconds")
	harness.Equal(t, "kubectl's entries after a refusal", len(app.Deployment("db").ManagedFields) >= owners, true)

	app.Replace("k8s/db.yaml", "minReadySeconds: -1", "strategy: {type: Recreate}")
	app.Must("diff").Prints("type: Recreate").Omits("rolls:")
	app.Up()
	db := app.Deployment("db")
	harness.Equal(t, "template", db.Spec.Template, template)
	harness.Equal(t, "the dropped field", db.Spec.MinReadySeconds, 0)
	harness.Equal(t, "strategy", string(db.Spec.Strategy.Type), "Recreate")

	// Back to the default, and away from it again, now with no kubectl in between.
	app.Replace("k8s/db.yaml", "strategy: {type: Recreate}", "paused: false")
	app.Up()
	harness.Equal(t, "strategy", string(app.Deployment("db").Spec.Strategy.Type), "RollingUpdate")
	app.Replace("k8s/db.yaml", "paused: false", "strategy: {type: Recreate}")
	app.Up()
	app.Up().Prints("nothing changed")

	app.Write("k8s/kustomization.yaml", "resources: []\n")
	app.Run("up").Exits(1).Says("no objects")
	harness.Equal(t, "db exists", app.Exists("deployment/db"), true)
}

func TestJobThatCannotFinishHoldsNothingUp(t *testing.T) {
	t.Parallel()
	app := harness.Empty(t)
	app.Write("deploy.yaml", "name: {{app}}\nnamespace: {{app}}\noverlay: k8s\n")
	app.Configure("hooks: {pre: ['true']}") // it may create the ConfigMap, so the Job is applied
	app.Write("k8s/job.yaml", `{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never,
  containers: [{name: app, image: "lab.local/pause:1", command: [/busybox, sh, -c, 'test "$OK" = yes'], envFrom: [{configMapRef: {name: absent}}]}]}}}}`)
	app.Run("up", "--timeout", "2s").Exits(1)

	app.Replace("k8s/job.yaml", "name: absent", "name: outside")
	app.Kubectl("create", "configmap", "outside", "--from-literal", "OK=no")
	app.Run("up").Exits(1).Says("job/once", "exit code 1").Omits("to finish")

	app.Kubectl("patch", "configmap", "outside", "-p", `{"data": {"OK": "yes"}}`)
	app.Up()
	harness.Equal(t, "completions", app.Job("once").Status.Succeeded, 1)
}

func TestOnlyWhatCannotHurtComesBeforeTheHooks(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.AddManifest("namespace", "{apiVersion: v1, kind: Namespace, metadata: {name: {{app}}, labels: {team: home}}}")
	app.Configure(`hooks: {pre: [{run: 'test ! -e abort && kubectl get namespace "$SHIPIT_NAMESPACE" --show-labels | grep team=home'}]}`)
	app.Up()

	app.Write("abort", "")
	app.AddManifest("late", `
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: api},
  spec: {minReplicas: 3, maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: api}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: early}}`)
	app.Run("up").Exits(1)
	for object, want := range map[string]bool{"networkpolicy/deny": false, "hpa/api": false, "configmap/early": true} {
		harness.Equal(t, object+" exists", app.Exists(object), want)
	}
}
