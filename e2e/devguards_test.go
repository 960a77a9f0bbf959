package e2e

import (
	"os"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestSyncLeavesALinkIntoAVolumeAlone(t *testing.T) {
	t.Parallel()
	for name, setting := range map[string]string{"containerd": "", "tar": "registry: http://workstation:5000"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := harness.Sample(t, "api")
			app.Replace("deploy.yaml", "Dockerfile\n", "Dockerfile\n    sync: true\n")
			if setting != "" {
				app.Configure(setting)
				installApplets(app)
			}
			// The link is made as the container starts, so the image does not show it.
			app.Replace(apiDockerfile, "trap ", "cd /www; /bin/busybox rm -rf uploads; "+
				"/bin/busybox ln -s ../data current; /bin/busybox ln -s current uploads; trap ")
			app.PodSpec("api", "nodeName: node2")
			app.PodSpec("api", "volumes: [{name: data, hostPath: {path: /var/lib/{{app}}, type: DirectoryOrCreate}}]")
			app.Container("api", "volumeMounts: [{name: data, mountPath: /data}]")
			t.Cleanup(func() { harness.Lab(t, "on", "node2", "rm", "-rf", "/var/lib/"+app.Name) })
			w := startDev(t, app)
			const volume = "cd /var/lib/$0; "
			harness.Lab(t, "on", "node2", "sh", "-c", volume+"echo precious >photo", app.Name)
			app.Edit("api", "synced")
			w.Await("synced " + apiSource + "index.html to 1 container")

			w.after(func() { app.Write(apiSource+"uploads/photo", "placeholder") })
			w.after(func() { harness.Check(t, os.Remove(app.Path(apiSource+"uploads/photo"))) })
			w.Await("/www/uploads/photo leads into the volume at /data")
			harness.Equal(t, "the volume", harness.Lab(t, "on", "node2", "sh", "-c", volume+"ls -A; cat photo", app.Name), "photo\nprecious")
			w.Interrupt()
			w.Wait().Exits(130).Omits("synced " + apiSource + "uploads")
		})
	}
}

func TestDevNoticesDeploysFromElsewhere(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace("deploy.yaml", "Dockerfile\n", "Dockerfile\n    sync: true\n")
	app.Commit("Sync")
	app.Up()
	app.Edit("api", "two")
	app.Commit("Two")
	w := startDev(t, app)
	elsewhere := app.Elsewhere()

	elsewhere.Must("rollback")
	w.after(func() { app.Edit("api", "after the rollback") })
	w.Await("not synced: the app has been changed from elsewhere")
	app.AwaitPage("api", "after the rollback")

	t.Log("the environment is protected from another checkout, with the image that is being synced")
	elsewhere.Edit("api", "after the rollback")
	elsewhere.Configure("protect: true")
	elsewhere.Commit("Protect")
	app.Edit("api", "synced")
	app.AwaitPage("api", "synced")
	elsewhere.Up()
	w.after(func() { app.Edit("api", "not committed") })
	w.Await("is protected")
	app.AwaitPage("api", "after the rollback")
	harness.Equal(t, "marked pods", markedPods(app), 0)
	w.Interrupt()
	w.Wait().Exits(130).Omits("0 containers", "deploying the working tree")
}
