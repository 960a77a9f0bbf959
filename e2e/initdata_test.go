package e2e

import (
	"os"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

func TestSoakInitKeepsAVolumesDataAcrossDeploys(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t, "api")
	app.Exec("rm", "-r", "deploy.yaml", "k8s")
	app.Append("services/api/Dockerfile", `EXPOSE 8080
VOLUME /data
HEALTHCHECK --interval=5m CMD ["/bin/busybox", "wget", "-q", "-O", "-", "http://127.0.0.1:8080/"]`)
	app.Must("init").Prints("VOLUME /data", "api-data")
	app.Append("deploy.yaml", "namespace: {{app}}")
	// The lab has no default StorageClass. A node's path serves as the volume, so the pod has to stay on that node.
	app.Apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: {{app}}}, spec: {
  accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /var/lib/{{app}}, type: DirectoryOrCreate},
  claimRef: {name: api-data, namespace: {{app}}},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node1]}]}]}}}}`)
	t.Cleanup(func() { app.Kubectl("delete", "pv", app.Name, "--wait=false") })
	saved := func() string { return app.Must("exec", "api", "--", "/bin/busybox", "cat", "/data/note").Stdout }

	app.Up()
	app.Must("exec", "api", "--", "/bin/busybox", "sh", "-c", "echo kept >/data/note")
	app.Edit("api", "two")
	app.Up()
	harness.Equal(t, "page", app.Page("api"), "two")
	harness.Equal(t, "data after a deploy", saved(), "kept\n")

	// The server starts, but the HEALTHCHECK gets a 404.
	app.Exec("mv", "services/api/src/index.html", "services/api/src/other.html")
	app.Run("up", "--timeout", "5s").Exits(1)
	app.Must("rollback")
	harness.Equal(t, "data after a rollback", saved(), "kept\n")

	app.Must("down", "--yes")
	harness.Equal(t, "the claim is there after down", app.Exists("pvc/api-data"), true)
}

func TestInitKeepsTheEnvFileOutOfTheImage(t *testing.T) {
	t.Parallel()
	app := harness.Folder(t).With("KUBECONFIG=" + os.DevNull)
	app.Write("Dockerfile", "FROM scratch\nCOPY . /\n")
	app.Write(".dockerignore", "*.log")
	app.Write(".env", "TOKEN=hunter2\n")
	app.Write("k8s/pod.yaml", `apiVersion: v1
kind: Pod
metadata: {name: api}
spec: {containers: [{name: api, image: api, envFrom: [{secretRef: {name: app}}]}]}
`)
	app.Must("init").Prints("added .env to .dockerignore").Omits("hunter2")
	harness.Equal(t, ".dockerignore", app.Read(".dockerignore"), "*.log\n.env\n")
	app.Remove("deploy.yaml")
	app.Must("init").Omits("added .env")
}
