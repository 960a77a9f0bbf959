package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// apiPods is a pod template that runs the sample's api with another label.
func apiPods(label, fields string) string {
	return fmt.Sprintf(`selector: {matchLabels: {app: %s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {terminationGracePeriodSeconds: 1,
  containers: [{name: app, image: "{{app}}/api", %s}]}}`, label, fields)
}

// addStatefulSet adds db, whose claim data-db-0 binds to a volume in the mailbox's folder, and is mounted at /data.
func addStatefulSet(t *testing.T, app *harness.App, box mailbox) {
	app.Apply(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: "{{app}}"}, spec: {storageClassName: "{{app}}",
  capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], hostPath: {path: %s}}}`, box.dir))
	t.Cleanup(func() { app.Kubectl("delete", "pv", app.Name, "--wait=false") })
	app.AddManifest("db", `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {
  persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}, volumeClaimTemplates: [{metadata: {name: data},
  spec: {storageClassName: "{{app}}", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}],
  `+apiPods("db", "volumeMounts: [{name: data, mountPath: /data}]")+"}}\n")
}

func TestStopAndStartKeepCountsAndVolumes(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	addStatefulSet(t, app, newMailbox(t))
	app.Replace(apiYAML, "  replicas: 1\n", "")
	app.AddManifest("agent", "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {"+
		strings.Replace(apiPods("agent", ""), "spec: {", "spec: {nodeSelector: {kubernetes.io/hostname: node1}, ", 1)+"}}\n")
	app.AddManifest("report", `{apiVersion: batch/v1, kind: CronJob, metadata: {name: report}, spec: {schedule: "0 0 29 2 *",
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: "{{app}}/api"}]}}}}}}`+"\n")
	app.Commit("Every kind")
	app.Up()
	app.Kubectl("scale", "deployment/api", "--replicas", "2")
	state := func() string {
		return app.Kubectl("get", "deployment/api", "statefulset/db", "daemonset/agent", "cronjob/report", "pvc/data-db-0", "-o", "jsonpath="+
			`{range .items[*]}{.metadata.uid} {.spec.replicas} {.spec.suspend} {..whenScaled} {.spec.template.spec.nodeSelector}`+
			`{.metadata.deletionTimestamp}{.metadata.annotations.shipit-k8s\.github\.io/stopped};{end}`)
	}
	running := state()

	bare := withKubeconfigOnly(t, app)
	bare.Must("stop", "--app", app.Name).Prints("stopped cronjob/report, daemonset/agent, deployment/api, statefulset/db")
	harness.Equal(t, "pods", app.Kubectl("get", "pods", "--field-selector", "status.phase=Running", "-o", "name"), "")
	app.Must("stop").Prints("nothing had to be stopped")
	app.Must("status").Prints("release 1, stopped", "`shipit start` starts").Omits("drift", "healthy")
	app.Must("list", "-n", app.Namespace).Prints("stopped")
	app.Run("restart", "api").Exits(1).Says("`shipit start deployment/api` starts it")
	app.Must("start", "db")
	app.Must("status").Prints("release 1, partly stopped")
	app.Must("start")
	harness.Equal(t, "after start", state(), running)
	app.Must("status").Prints("release 1, healthy", "as release 1 left it")
	app.Up().Prints("nothing changed")

	app.Must("stop")
	app.Up().Prints("release 2 is live")
	harness.Equal(t, "after up", state(), running)
	harness.Equal(t, "pods", len(app.Pods("api"))+len(app.Pods("db"))+len(app.Pods("agent")), 4)

	app.Kubectl("scale", "deployment/api", "--replicas", "0")
	app.Must("status").Prints("1 problem (deployment/api)", "scaled to 0, and not by shipit")
	app.Must("start").Prints("started deployment/api")
	app.Must("stop")
	app.Must("down", "--yes")
	harness.Equal(t, "the claim exists", app.Exists("pvc/data-db-0"), true)
}

func TestHookStopsWorkloadsAndAFailureBringsThemBack(t *testing.T) {
	t.Parallel()
	app, box := harness.Sample(t, "api", "web"), newMailbox(t)
	app.Replace(apiYAML, "replicas: 1", "replicas: 2")
	app.Configure(fmt.Sprintf("hooks:\n  pre:\n    - stop: [deployment/api, web]\n      run: %q",
		fmt.Sprintf("echo pods: $(kubectl get pods --field-selector status.phase=Running -o name).; %s; [ ! -e %s ]", box.waitWhile("hold", "sleep"), box.path("fail"))))
	first := app.Commit("Stop for the hook")
	app.Up()

	app.Edit("api", "two")
	second := app.Commit("Say two")
	app.Must("diff").Prints("stop deployment/api, deployment/web", "start deployment/web")
	box.put("fail")
	app.Run("up").Exits(1).Says("pre | pods: .", "but to stop and start deployment/api, deployment/web")
	harness.Equal(t, "pages", []string{app.Page("api"), app.Page("web")}, []string{"api v1", "web v1"})
	harness.Equal(t, "pods", len(app.Pods("api")), 2)
	box.take("fail")

	box.put("hold")
	up := app.Start("up")
	up.Await("pre | pods: .")
	up.Signal(syscall.SIGKILL)
	up.Wait()
	box.take("hold")
	app.Must("status").Prints("stopped for a hook")
	app.Up().Says("pre | pods: .")
	harness.Equal(t, "pages", []string{app.Page("api"), app.Page("web")}, []string{"two", "web v1"})
	harness.Equal(t, "pods", len(app.Pods("api")), 2)
	harness.Equal(t, "causes", app.Causes("api"), []string{"deploy " + first + ": Stop for the hook", "deploy " + second + ": Say two"})
	app.Up().Prints("nothing changed")

	app.Replace("deploy.yaml", "web]", "wbe]")
	app.Run("up").Exits(2).Says("`stop: wbe`", "they have: deployment/api, deployment/web")
}

func TestSoakHookThatStopsItsStatefulSetGetsTheVolume(t *testing.T) {
	labtest.Soak(t)
	app, box := harness.Sample(t, "api"), newMailbox(t)
	app.DropManifest("api")
	addStatefulSet(t, app, box)
	app.Configure(`hooks: {pre: [{from: statefulset/db, stop: db, command: [/bin/busybox, sh, -c, "echo migrated >>/data/log"]}]}`)
	app.Up()
	app.Edit("api", "two")
	app.Up()
	harness.Equal(t, "the replica's file", app.Kubectl("exec", "db-0", "--", busybox, "cat", "/data/log"), "migrated\nmigrated")
	app.Must("rollback")
	harness.Equal(t, "the policy", app.Kubectl("get", "statefulset/db", "-o", "jsonpath={..whenScaled}"), "Delete")

	app.Replace("k8s/base/db.yaml", "{name: db}", "{name: store}")
	app.Replace("deploy.yaml", "from: statefulset/db, stop: db", "from: statefulset/store")
	app.Must("diff").Prints("persistentvolumeclaim/data-db-0", "leaves this claim behind", "statefulset/store gets claims of its own")
}

func TestSimultaneousRestartsTakeTurns(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Graceful("api")
	commit := app.Commit("Be graceful")
	app.Up()
	app.KeepRequesting("api")
	one, two := app.Start("restart", "-m", "Again"), app.Start("restart", "api", "-m", "Again")
	one.Wait().Exits(0).Prints("restarted deployment/api")
	two.Wait().Exits(0)
	app.Up().Prints("nothing changed: release 1")
	again := "restart " + commit + " (release 1): Again"
	harness.Equal(t, "causes", app.Causes("api"), []string{"deploy " + commit + ": Be graceful", again, again})
	app.Run("restart", "absent").Exits(2).Says(`no workload "absent"`)
}
