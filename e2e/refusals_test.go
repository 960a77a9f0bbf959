package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

const databaseManifests = `apiVersion: v1
kind: PersistentVolume
metadata: {name: {{app}}}
spec:
  {storageClassName: {{app}}, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /var/lib/{{app}}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 0
      containers: [{name: app, image: "lab.local/pause:1", volumeMounts: [{name: data, mountPath: /data}]}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: {{app}}, accessModes: [ReadWriteOnce], resources: {requests: {storage: 500Mi}}}
`

func TestAdviceForAChangedClaimTemplateKeepsTheClaim(t *testing.T) {
	t.Parallel()
	app := plainApp(t, databaseManifests)
	t.Cleanup(func() { app.Kubectl("delete", "pv", app.Name, "--wait=false", "--ignore-not-found") })
	app.Up()
	claim, pods := liveField(app, "pvc/data-db-0", "{.metadata.uid}"), app.PodIDs("db")

	app.Replace("k8s/all.yaml", "500Mi", "800Mi")
	refused := app.Run("up").Exits(1).Says("spec.volumeClaimTemplates: cannot be changed", "keep their old size, 500Mi")
	advised := regexp.MustCompile(`kubectl .* delete .*`).FindString(refused.Stderr)
	harness.Equal(t, "advice", advised, "kubectl -n "+app.Namespace+" delete statefulset/db --cascade=orphan")
	app.Exec("sh", "-c", advised)
	app.Up()
	harness.Equal(t, "claim", liveField(app, "pvc/data-db-0", "{.metadata.uid}{.metadata.deletionTimestamp}"), claim)
	harness.Equal(t, "pods", app.PodIDs("db"), pods)
}

func TestClaimWithDataIsNeverAdvisedToBeDeleted(t *testing.T) {
	t.Parallel()
	volume, _, _ := strings.Cut(databaseManifests, "---")
	app := plainApp(t, volume+`---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
  spec: {storageClassName: {{app}}, volumeName: {{app}}, accessModes: ["ReadWriteOnce"], resources: {requests: {storage: 500Mi}}}}`)
	t.Cleanup(func() { app.Kubectl("delete", "pv", app.Name, "--wait=false", "--ignore-not-found") })
	app.Up()
	harness.Eventually(t, "the claim to be bound", func() bool { return liveField(app, "pvc/data", "{.status.phase}") == "Bound" })
	for _, c := range []struct{ old, new, says string }{
		{"500Mi", "100Mi", "a claim cannot shrink: ask for 500Mi again"},
		{"500Mi", "900Mi", "set allowVolumeExpansion"},
		{`"ReadWriteOnce"`, `"ReadWriteMany"`, "spec.accessModes: cannot be changed"},
		{"/var/lib/", "/run/", "deleting this one can delete its data"},
	} {
		app.Replace("k8s/all.yaml", c.old, c.new)
		app.Run("up").Exits(1).Says(c.says).Omits("kubectl", "also has fields")
		app.Replace("k8s/all.yaml", c.new, c.old)
	}

	app.Write("k8s/pending.yaml", `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: pending},
  spec: {storageClassName: absent, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	app.Up()
	app.Replace("k8s/pending.yaml", "1Gi", "2Gi")
	app.Run("up").Exits(1).Says("has no volume yet, and so no data", "delete persistentvolumeclaim/pending")
}

func TestAPIServersWarningIsShownOnce(t *testing.T) {
	t.Parallel()
	app := plainApp(t, webManifests)
	app.Replace("k8s/all.yaml", "          env:", "          resources: {limits: {memory: 512m}}\n          env:")
	output := app.Up().Says("warning: deployment/web: ").Stderr
	harness.Equal(t, "warnings", strings.Count(output, `fractional byte value "512m"`), 1)
}

func TestAppInATerminatingNamespaceIsNeitherHealthyNorFilled(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	app.Up()
	// A finalizer keeps the records, as they stay for the first seconds of any namespace's deletion.
	secrets := strings.Fields(app.Kubectl("get", "secrets", "-o", "name"))
	setFinalizers := func(list string) {
		for _, secret := range secrets {
			app.Kubectl("patch", secret, "--type=merge", "-p", `{"metadata": {"finalizers": `+list+`}}`)
		}
	}
	setFinalizers(`["example.com/hold"]`)
	defer setFinalizers("null")
	app.Kubectl("delete", "namespace", app.Namespace, "--wait=false")

	bare := withKubeconfigOnly(t, app)
	bare.Must("fill", "--app", app.Name).Says("namespace {{app}} is being deleted")
	bare.Must("list", "--app", app.Name).Prints("terminating").Omits("healthy", "shipit fill")
	bare.Must("status", "--app", app.Name, "-n", app.Namespace, "-o", "json").Prints("it is being deleted")
}
