package e2e

import (
	"fmt"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestSoakGuideDatabase(t *testing.T) {
	r := afterTutorial(t)
	r.app, _ = withDataFolder(t, r.app)
	// The lab has one version of PostgreSQL, so the upgrade is to another name of that image, and to an empty folder.
	const postgres = "workstation:5000/postgres:15"
	r.inLab = append(r.inLab, "s|postgres:15|postgres:16|", "s|postgres:15|&@"+postgresDigest(r.app)+"|",
		"postgres:15", postgres)
	// It has no StorageClass either.
	for _, claim := range []string{"data-db-0", "files"} {
		name := r.app.Name + "-" + claim
		r.app.Apply(fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  claimRef: {namespace: {{app}}, name: %[2]s}
  hostPath: {path: /var/lib/%[1]s, type: DirectoryOrCreate}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node1]}]}]}}
`, name, claim))
		t.Cleanup(func() {
			r.app.Kubectl("delete", "persistentvolume", name, "--wait=false")
			harness.Lab(t, "on", "node1", "rm", "-rf", "/var/lib/"+name)
		})
	}
	r.project().Up()
	r.follow("docs/how-to/database.md")
	harness.Equal(t, "the versions' folders", harness.Lab(t, "on", "node1", "ls", "/var/lib/"+r.app.Name+"-data-db-0"),
		"15\n16")
	r.project().Must("down", "--yes")
}

func postgresDigest(app *harness.App) string {
	return app.Exec("curl", "-fsS", "-o", "/dev/null", "-w", "%header{docker-content-digest}",
		"-H", "Accept: application/vnd.oci.image.manifest.v1+json", "http://workstation:5000/v2/postgres/manifests/15")
}
